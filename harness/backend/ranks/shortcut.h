/* A pipe straight from rank 0 to the program, for when both are on one machine. Launchers forward
 * stdout in small pieces, which is slow for traces. */
#ifndef LS_RANKS_SHORTCUT_H
#define LS_RANKS_SHORTCUT_H

#include <stdint.h>

/* Where the pipe is, and what tells it from any file at that path on another machine. */
typedef struct {
    char path[64], boot[40];
    uint64_t device, inode;
} ls_shortcut;

/* `descriptor` is either end of a pipe, and stays open. */
ls_shortcut ls_offer_shortcut(int descriptor);
/* A new descriptor that writes to the pipe, or -1 where it is out of reach. */
int ls_take_shortcut(const ls_shortcut *shortcut);

#endif
