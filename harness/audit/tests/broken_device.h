/* The cpu device with one defect. As on a GPU, its downloads arrive only with `finish`. */
#ifndef LS_AUDIT_TESTS_BROKEN_DEVICE_H
#define LS_AUDIT_TESTS_BROKEN_DEVICE_H

#include "reference/base/arena.h"

typedef enum {
    SOUND,
    TF32, /* these five strike matmuls without batches */
    HALF_ACCUMULATOR,
    HALF_SPLIT_K,
    DROPPED_TAIL,
    TRUNCATED_PRODUCT,
    TRUNCATING_CAST,
    UNWRITTEN, /* the rest strike `op` */
    FLIP,      /* of the lowest bit, once: in call number `strike` */
    FLIPS,     /* the same in every element */
    FLUSH,
    OVERRUN,
    UNDERRUN,
    DAMAGED_INPUT,
    DISAGREEMENT, /* the last member's result is one step off */
    HALF_HOPS,    /* an f32 sum keeps 16 bits fewer */
    BAD_DOWNLOAD, /* one bit, in download number `strike` */
} defect;

typedef struct {
    void *to, *copy;
    size_t bytes;
} pending_download;

typedef struct {
    ls_device device, *cpu;
    defect defect;
    const char *op;
    int strike;
    int calls, finishes; /* so far; calls of `op`, or downloads */
    pending_download *pending;
    int n_pending;
    ls_arena arena;
} broken_device;

broken_device *open_broken_device(defect which, const char *op);

#endif
