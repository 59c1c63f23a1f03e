/* What the program exits with. */
#ifndef LS_BASE_EXIT_STATUS_H
#define LS_BASE_EXIT_STATUS_H

enum {
    LS_EXIT_PASSED = 0,
    LS_EXIT_FAILED = 1,      /* a case failed, crashed or timed out */
    LS_EXIT_MISTAKE = 2,     /* bad usage, or a mistake in a case file */
    LS_EXIT_UNAVAILABLE = 3, /* the backend is unavailable, or nothing ran */
};

#endif
