/* A walk visits the points of an index space and gives each point's offset in up to three tensors.
 * Axes are listed from the innermost out, and merged wherever all the tensors allow. */
#ifndef LS_CUDA_OPS_WALK_H
#define LS_CUDA_OPS_WALK_H

#include <lockstep/device.h>

enum { LS_WALK_TENSORS = 3 };

typedef struct {
    int ndim; /* at least 1 */
    int64_t length[LS_MAX_DIMS];
    int64_t stride[LS_MAX_DIMS][LS_WALK_TENSORS];
} ls_cuda_walk;

/* The walk over a single point. */
static inline ls_cuda_walk ls_cuda_walk_start(void) {
    const ls_cuda_walk walk = {1, {1}, {{0}}};
    return walk;
}

/* Adds an axis outside those that the walk has. */
static inline void ls_cuda_walk_add(ls_cuda_walk *walk, int64_t length, int64_t stride0,
                                    int64_t stride1, int64_t stride2) {
    if (length == 1)
        return;
    const int64_t stride[LS_WALK_TENSORS] = {stride0, stride1, stride2};
    int last = walk->ndim - 1;
    bool continues = walk->length[last] != 1;
    for (int t = 0; t < LS_WALK_TENSORS; t++)
        continues = continues && stride[t] == walk->stride[last][t] * walk->length[last];
    if (continues) {
        walk->length[last] *= length;
        return;
    }
    if (walk->length[last] != 1)
        last = walk->ndim++;
    walk->length[last] = length;
    for (int t = 0; t < LS_WALK_TENSORS; t++)
        walk->stride[last][t] = stride[t];
}

/* The stride of the axis that has `inner` axes after it; 0 where the tensor is broadcast. */
static inline int64_t ls_cuda_broadcast_stride(const ls_type *type, int inner) {
    const int axis = type->ndim - 1 - inner;
    return axis < 0 || type->shape[axis] == 1 ? 0 : ls_span(type, axis + 1, type->ndim);
}

/* Over the axes of y but its last `skipped`, with a and b broadcast to it. */
static inline ls_cuda_walk ls_cuda_broadcast_walk(const ls_type *y, const ls_type *a,
                                                  const ls_type *b, int skipped) {
    ls_cuda_walk walk = ls_cuda_walk_start();
    for (int inner = skipped; inner < y->ndim; inner++)
        ls_cuda_walk_add(&walk, y->shape[y->ndim - 1 - inner], ls_cuda_broadcast_stride(y, inner),
                         ls_cuda_broadcast_stride(a, inner), ls_cuda_broadcast_stride(b, inner));
    return walk;
}

/* How many times the innermost axis is walked. */
static inline int64_t ls_cuda_walk_rows(const ls_cuda_walk *walk) {
    int64_t rows = 1;
    for (int axis = 1; axis < walk->ndim; axis++)
        rows *= walk->length[axis];
    return rows;
}

#endif
