/* Patterns for names and scopes. */
#ifndef LS_BASE_GLOB_H
#define LS_BASE_GLOB_H

#include <stdbool.h>

/* `*` matches any text and `?` any one byte; everything else stands for itself. */
bool ls_glob_matches(const char *glob, const char *text);
/* Whether the glob matches the scope or one that encloses it: "a" and "a.b" both cover "a.b.c". */
bool ls_glob_covers(const char *glob, const char *scope);
/* What follows `prefix` in `text`, or NULL if the text starts otherwise. */
const char *ls_after_prefix(const char *text, const char *prefix);

#endif
