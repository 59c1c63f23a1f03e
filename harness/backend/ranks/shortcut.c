#include "harness/backend/ranks/shortcut.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PIPE_BYTES = 1 << 20 };

/* Fills in all but the path, from the file that is there now. */
static bool identify(ls_shortcut *shortcut) {
    struct stat status;
    if (stat(shortcut->path, &status) != 0 || !S_ISFIFO(status.st_mode))
        return false;
    shortcut->device = status.st_dev;
    shortcut->inode = status.st_ino;
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    const bool read = file && fgets(shortcut->boot, sizeof shortcut->boot, file);
    if (file)
        fclose(file);
    return read;
}

ls_shortcut ls_offer_shortcut(int descriptor) {
    ls_shortcut shortcut = {0};
    fcntl(descriptor, F_SETPIPE_SZ, PIPE_BYTES); /* the usual size works too */
    snprintf(shortcut.path, sizeof shortcut.path, "/proc/%d/fd/%d", (int)getpid(), descriptor);
    return identify(&shortcut) ? shortcut : (ls_shortcut){0};
}

int ls_take_shortcut(const ls_shortcut *shortcut) {
    ls_shortcut here = *shortcut;
    const bool same = identify(&here) && here.device == shortcut->device &&
                      here.inode == shortcut->inode && strcmp(here.boot, shortcut->boot) == 0;
    return same ? open(shortcut->path, O_WRONLY | O_CLOEXEC) : -1;
}
