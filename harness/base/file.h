/* Descriptors, and the small text files of /proc and /sys. */
#ifndef LS_BASE_FILE_H
#define LS_BASE_FILE_H

#include <limits.h>
#include <stdbool.h>

/* Closes a descriptor and sets it to -1, unless it is -1 already. */
void ls_close(int *descriptor);
/* A local descriptor that is closed at the end of its scope. */
#define ls_auto_descriptor int __attribute__((cleanup(ls_close)))

/* Copies what follows `prefix` on the first line of FOLDER/NAME that starts with it. */
bool ls_read_line(const char *folder, const char *name, const char *prefix, char rest[PATH_MAX]);

#endif
