/* Finding case files. */
#ifndef LS_RUNNER_DISCOVER_H
#define LS_RUNNER_DISCOVER_H

#include "harness/runner/names.h"

#include <limits.h>

typedef struct {
    const char *path;  /* as the user would type it; shorter than PATH_MAX, like the others */
    const char *real;  /* absolute, with links resolved */
    const char *label; /* the file's part of its cases' ids */
    bool named;        /* given itself, not found in a folder */
} ls_found_file;

typedef struct {
    ls_found_file *items;
    int count;
} ls_found_files;

/* The bundled cases/ folder; relative when it lies under the current one. */
bool ls_bundled_cases(char path[PATH_MAX], ls_error *error);

/* The files named, and the .lua files under the folders named (the bundled cases if `paths` is
 * empty), each once. Folders are read in the byte order of their names, without hidden entries and
 * without cases/faults/. */
bool ls_find_files(ls_arena *arena, const ls_names *paths, ls_found_files *files, ls_error *error);

#endif
