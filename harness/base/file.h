/* Descriptors, and the small text files of /proc and /sys. */
#ifndef LS_BASE_FILE_H
#define LS_BASE_FILE_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

/* Closes a descriptor and sets it to -1, unless it is -1 already. */
void ls_close(int *descriptor);
/* A local descriptor that is closed at the end of its scope. That may be its only use, as a lock's.
 */
#define ls_auto_descriptor int __attribute__((cleanup(ls_close), unused))
/* Sends all the bytes `from` a buffer, or if that is NULL receives them `to` one. On failure errno
 * says why: EPIPE if the other end is closed. */
bool ls_transfer(int socket, const char *from, char *to, size_t bytes);

/* Copies what follows `prefix` on the first line of FOLDER/NAME that starts with it. */
bool ls_read_line(const char *folder, const char *name, const char *prefix, char rest[PATH_MAX]);

#endif
