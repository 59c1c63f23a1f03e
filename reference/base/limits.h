/* Limits, all well above real use. A request past one is refused by name before it allocates. */
#ifndef LS_BASE_LIMITS_H
#define LS_BASE_LIMITS_H

#include <stdint.h>

/* In one tensor. It keeps sizes from overflowing; whether they fit in memory is asked apart. */
#define LS_MAX_ELEMENTS (INT64_C(1) << 38)

enum {
    LS_MAX_OPS = 1 << 20, /* in one program, after every pass */
    LS_MAX_STEPS = 100000,
    LS_MAX_MICRO_BATCHES = 1024,
    LS_MAX_NAME = 200, /* bytes in a tensor's name, with the prefixes of its blocks */
};

#endif
