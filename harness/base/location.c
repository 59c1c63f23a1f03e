#include "harness/base/location.h"

#include "build_config.h"
#include "reference/base/error.h"
#include "reference/base/glob.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool ls_program_path(char path[PATH_MAX], ls_error *error) {
    return realpath("/proc/self/exe", path) ||
           ls_fail(error, LS_FAILED, "cannot find the program's own file: %s", strerror(errno));
}

static bool resolve(const char *folder, const char *middle, const char *name, char path[PATH_MAX]) {
    char joined[PATH_MAX];
    return snprintf(joined, sizeof joined, "%s/%s/%s", folder, middle, name) < PATH_MAX &&
           realpath(joined, path);
}

static bool in_build_folder(const char *program) {
    char build[PATH_MAX];
    const char *rest = realpath(LS_BUILD_FOLDER, build) ? ls_after_prefix(program, build) : NULL;
    return rest && (*rest == '/' || *rest == '\0');
}

bool ls_bundled_path(const char *name, char path[PATH_MAX], ls_error *error) {
    char folder[PATH_MAX];
    if (!ls_program_path(folder, error))
        return false;
    *strrchr(folder, '/') = '\0';
    /* The prefix of an installation may itself lie inside the build folder. */
    const bool installed = ls_glob_matches("*/bin", folder);
    if (!installed && in_build_folder(folder))
        return resolve(LS_SOURCE_FOLDER, ".", name, path) ||
               ls_fail(error, LS_UNAVAILABLE, "cannot find %s/%s", LS_SOURCE_FOLDER, name);
    return resolve(folder, "../share/lockstep", name, path) ||
           ls_fail(error, LS_UNAVAILABLE, "cannot find %s/../share/lockstep/%s", folder, name);
}

const char *ls_python(void) {
    const char *named = getenv("LOCKSTEP_PYTHON");
    return named && *named ? named : "python3";
}
