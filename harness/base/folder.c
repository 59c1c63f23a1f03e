#include "harness/base/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

bool ls_make_folder(const char *folder, ls_error *error) {
    char path[PATH_MAX];
    if (!*folder || snprintf(path, sizeof path, "%s/", folder) >= PATH_MAX)
        return ls_fail(error, LS_INVALID, "the folder's path is empty or too long");
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, 0777) != 0 && errno != EEXIST)
            return ls_fail(error, LS_FAILED, "cannot make the folder %s: %s", path,
                           strerror(errno));
        *slash = '/';
    }
    return true;
}

int ls_lock_folder(const char *folder, bool wait) {
    const int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0 ||
        TEMP_FAILURE_RETRY(flock(descriptor, LOCK_EX | (wait ? 0 : LOCK_NB))) == 0 || wait)
        return descriptor;
    close(descriptor);
    return -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status;
    (void)kind;
    (void)place;
    remove(path); /* what cannot be removed only takes up room */
    return 0;
}

void ls_remove_tree(const char *path) {
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}
