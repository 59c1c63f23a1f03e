#ifndef LS_BASE_FOLDER_H
#define LS_BASE_FOLDER_H

#include "reference/base/error.h"

/* Makes a folder and those above it, as far as they are missing. */
bool ls_make_folder(const char *folder, ls_error *error);
/* False too if either does not exist. */
bool ls_is_same_folder(const char *a, const char *b);

/* Copies a folder, to a place that does not exist yet, without links and special files. */
bool ls_copy_tree(const char *from, const char *to, ls_error *error);
/* Removes a file, or a folder with all in it, as far as it can. Links are not followed. */
void ls_remove_tree(const char *path);
/* Holds a folder against other writers until the descriptor is closed; -1, with errno, is a
 * failure. Where the file system has no locks, a caller that would wait goes on without one, and
 * one that only tries gets -1. */
int ls_lock_folder(const char *folder, bool wait);

#endif
