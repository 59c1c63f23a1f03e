#include "kernels/cpu/walk.h"

enum { LONGEST_RUN = 8192 }; /* so that threads can share even a single row */

ls_strides ls_broadcast_strides(const ls_type *type, int ndim) {
    ls_strides strides = {{0}};
    for (int axis = 0; axis < type->ndim; axis++)
        if (type->shape[axis] != 1)
            strides.of[ndim - type->ndim + axis] = ls_span(type, axis + 1, type->ndim);
    return strides;
}

ls_walk ls_new_walk(const ls_type *dense, const ls_strides *a, const ls_strides *b) {
    ls_walk walk = {.ndim = 1, .shape = {1}};
    if (ls_elements(dense) == 0)
        return walk;
    for (int axis = 0; axis < dense->ndim; axis++) {
        const int64_t length = dense->shape[axis];
        if (length == 1)
            continue;
        int last = walk.ndim - 1;
        const bool continues = walk.strides[0].of[last] == a->of[axis] * length &&
                               walk.strides[1].of[last] == b->of[axis] * length;
        if (!continues && walk.shape[last] > 1) {
            last = walk.ndim++;
            walk.shape[last] = 1;
        }
        walk.shape[last] *= length;
        walk.strides[0].of[last] = a->of[axis];
        walk.strides[1].of[last] = b->of[axis];
    }
    const int64_t row = walk.shape[walk.ndim - 1];
    walk.runs_per_row = (row + LONGEST_RUN - 1) / LONGEST_RUN;
    walk.n_runs = ls_elements(dense) / row * walk.runs_per_row;
    return walk;
}

ls_walk_run ls_walk_at(const ls_walk *walk, int64_t index) {
    const int last = walk->ndim - 1;
    int64_t row = index / walk->runs_per_row;
    const int64_t column = index % walk->runs_per_row * LONGEST_RUN;
    const int64_t left = walk->shape[last] - column;
    ls_walk_run run = {.first = row * walk->shape[last] + column,
                       .count = left < LONGEST_RUN ? left : LONGEST_RUN};
    for (int view = 0; view < 2; view++) {
        run.step[view] = walk->strides[view].of[last];
        run.start[view] = column * run.step[view];
    }
    for (int axis = last - 1; axis >= 0; axis--) {
        const int64_t position = row % walk->shape[axis];
        row /= walk->shape[axis];
        for (int view = 0; view < 2; view++)
            run.start[view] += position * walk->strides[view].of[axis];
    }
    return run;
}
