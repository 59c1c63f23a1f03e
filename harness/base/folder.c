#include "harness/base/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/sendfile.h>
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

bool ls_is_same_folder(const char *a, const char *b) {
    struct stat left, right;
    return stat(a, &left) == 0 && stat(b, &right) == 0 && left.st_dev == right.st_dev &&
           left.st_ino == right.st_ino;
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

/* Sets errno when it fails. */
static bool copy_file(const FTSENT *entry, const char *to) {
    const int in = open(entry->fts_path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    if (in < 0)
        return false;
    const int out =
        open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, entry->fts_statp->st_mode & 0777);
    ssize_t sent = out < 0 ? -1 : 1;
    while (sent > 0)
        sent = sendfile(out, in, NULL, 1 << 30);
    close(in);
    return out >= 0 && close(out) == 0 && sent == 0;
}

bool ls_copy_tree(const char *from, const char *to, ls_error *error) {
    FTS *tree = fts_open((char *[]){(char *)from, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    bool ok = tree;
    for (const FTSENT *entry = NULL; ok && (entry = fts_read(tree));) {
        char path[2 * PATH_MAX];
        snprintf(path, sizeof path, "%s%s", to, entry->fts_path + strlen(from));
        errno = entry->fts_errno;
        ok = entry->fts_info == FTS_D   ? mkdir(path, 0777) == 0
             : entry->fts_info == FTS_F ? copy_file(entry, path)
                                        : !errno;
    }
    ok = ok || ls_fail(error, LS_FAILED, "cannot copy %s to %s: %s", from, to, strerror(errno));
    if (tree)
        fts_close(tree);
    return ok;
}
