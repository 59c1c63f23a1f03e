/* Ops that move or convert elements and compute nothing. */
#include "kernels/cpu/convert.h"
#include "kernels/cpu/kernel.h"
#include "kernels/cpu/walk.h"

#include <string.h>

#define GATHER(type)                                                                               \
    for (int64_t i = 0; i < count; i++)                                                            \
    ((type *)to)[i] = ((const type *)from)[i * step]

/* to[i] = from[i * step], for elements of `size` bytes. */
static void gather(void *restrict to, const void *restrict from, int64_t step, int64_t count,
                   size_t size) {
    if (step == 1)
        memcpy(to, from, (size_t)count * size);
    else if (size == 8)
        GATHER(uint64_t);
    else if (size == 4)
        GATHER(uint32_t);
    else if (size == 2)
        GATHER(uint16_t);
    else
        GATHER(uint8_t);
}

static void copy_view(const ls_tensor *y, const void *x, const ls_strides *strides) {
    const size_t size = ls_dtype_size(y->type.dtype);
    const ls_walk walk = ls_new_walk(&y->type, strides, strides);
    LS_PARALLEL(ls_elements(&y->type))
    for (int64_t index = 0; index < walk.n_runs; index++) {
        const ls_walk_run run = ls_walk_at(&walk, index);
        gather((char *)y->data + (size_t)run.first * size,
               (const char *)x + (size_t)run.start[0] * size, run.step[0], run.count, size);
    }
}

static void fill(const ls_call *call) {
    union {
        double f64;
        int64_t i64;
        uint8_t u8;
    } value = {0};
    const ls_dtype dtype = call->outputs[0].type.dtype;
    if (dtype == LS_I64)
        value.i64 = (int64_t)call->attrs.reals[0];
    else if (dtype == LS_U8)
        value.u8 = (uint8_t)call->attrs.reals[0];
    else
        ls_cpu_convert(&value, dtype, &call->attrs.reals[0], LS_F64, 1);
    copy_view(&call->outputs[0], &value, &(ls_strides){{0}});
}

static void cast(const ls_call *call) {
    const ls_tensor *x = &call->inputs[0], *y = &call->outputs[0];
    ls_cpu_convert(y->data, y->type.dtype, x->data, x->type.dtype, ls_elements(&x->type));
}

static void transpose(const ls_call *call) {
    const ls_tensor *x = &call->inputs[0];
    const int64_t a = call->attrs.ints[0], b = call->attrs.ints[1];
    const ls_strides plain = ls_broadcast_strides(&x->type, x->type.ndim);
    ls_strides swapped = plain;
    swapped.of[a] = plain.of[b];
    swapped.of[b] = plain.of[a];
    copy_view(&call->outputs[0], x->data, &swapped);
}

/* Copies `length` positions of `axis`, between tensors that agree on every other axis. */
static void copy_range(const ls_tensor *to, int64_t to_first, const ls_tensor *from,
                       int64_t from_first, int axis, int64_t length) {
    const int64_t outer = ls_span(&to->type, 0, axis);
    const int64_t inner = ls_span(&to->type, axis + 1, to->type.ndim);
    const size_t bytes = (size_t)inner * ls_dtype_size(to->type.dtype);
    if (length == 0 || inner == 0)
        return;
    LS_PARALLEL(outer * length * inner)
    for (int64_t i = 0; i < outer; i++)
        memcpy((char *)to->data + (size_t)(i * to->type.shape[axis] + to_first) * bytes,
               (const char *)from->data + (size_t)(i * from->type.shape[axis] + from_first) * bytes,
               (size_t)length * bytes);
}

static void slice(const ls_call *call) {
    const int axis = (int)call->attrs.ints[0];
    const ls_tensor *y = &call->outputs[0];
    copy_range(y, 0, &call->inputs[0], call->attrs.ints[1], axis, y->type.shape[axis]);
}

static void pad(const ls_call *call) {
    const int axis = (int)call->attrs.ints[0];
    const ls_tensor *x = &call->inputs[0], *y = &call->outputs[0];
    memset(y->data, 0, ls_bytes(&y->type));
    copy_range(y, call->attrs.ints[1], x, 0, axis, x->type.shape[axis]);
}

static void concat(const ls_call *call) {
    const int axis = (int)call->attrs.ints[0];
    int64_t first = 0;
    for (int input = 0; input < call->n_inputs; input++) {
        const ls_tensor *x = &call->inputs[input];
        copy_range(&call->outputs[0], first, x, 0, axis, x->type.shape[axis]);
        first += x->type.shape[axis];
    }
}

/* y[i] = table[ids[i] - first], or zeros where this shard of the table lacks the row. */
static void embedding(const ls_call *call) {
    const ls_tensor *table = &call->inputs[0], *y = &call->outputs[0];
    const int64_t *ids = call->inputs[1].data, count = ls_elements(&call->inputs[1].type);
    const size_t bytes = (size_t)table->type.shape[1] * ls_dtype_size(table->type.dtype);
    LS_PARALLEL(ls_elements(&y->type))
    for (int64_t i = 0; i < count; i++) {
        const int64_t row = ls_cpu_local_id(ids[i], call->attrs.ints[0], table->type.shape[0]);
        char *to = (char *)y->data + (size_t)i * bytes;
        if (row < 0)
            memset(to, 0, bytes);
        else
            memcpy(to, (const char *)table->data + (size_t)row * bytes, bytes);
    }
}

const ls_cpu_layout_op ls_cpu_layout_ops[] = {
    {"fill", fill}, {"cast", cast},     {"transpose", transpose}, {"slice", slice},
    {"pad", pad},   {"concat", concat}, {"embedding", embedding}, {NULL},
};
