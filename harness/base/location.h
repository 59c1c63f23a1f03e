/* Where the program and the files that come with it are. */
#ifndef LS_BASE_LOCATION_H
#define LS_BASE_LOCATION_H

#include <limits.h>
#include <lockstep/device.h>

/* The absolute path of the running program. */
bool ls_program_path(char path[PATH_MAX], ls_error *error);

/* The absolute path of a file or folder that comes with the program, named as in the source tree:
 * "cases", "results/expectations", "tools/adapters". A program in its build folder takes it from
 * the source tree; any other from ../share/lockstep, seen from its own folder, where the same
 * names are installed. LS_UNAVAILABLE when it is not there. */
bool ls_bundled_path(const char *name, char path[PATH_MAX], ls_error *error);

/* The interpreter to start: $LOCKSTEP_PYTHON, or python3. */
const char *ls_python(void);

#endif
