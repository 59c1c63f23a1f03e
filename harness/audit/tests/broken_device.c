#include "harness/audit/tests/broken_device.h"

#include "harness/audit/probe.h"
#include "harness/device/devices.h"
#include "reference/base/tests/suite.h"
#include "reference/number/round.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SPLITS = 4, TAIL_BLOCK = 8 };

static double truncated(ls_dtype dtype, double x) {
    return isfinite(x) ? trunc(x / ls_ulp(dtype, x)) * ls_ulp(dtype, x) : x;
}

static double cut_to(int bits, double x) {
    const double unit = isfinite(x) && x != 0 ? ldexp(1, ilogb(x) + 1 - bits) : 1;
    return trunc(x / unit) * unit;
}

static double dot(defect which, const ls_call *device_call, const ls_lines lines[2], int64_t row,
                  int64_t column) {
    const ls_dtype dtype = device_call->outputs[0].type.dtype, compute = ls_compute_dtype(dtype);
    const int64_t k = lines[0].length, split = (k + SPLITS - 1) / SPLITS;
    const int64_t end = which == DROPPED_TAIL && k > TAIL_BLOCK ? k - k % TAIL_BLOCK : k;
    double sum = 0, part = 0;
    for (int64_t i = 0; i < end; i++) {
        double product = 1;
        for (int side = 0; side < 2; side++) {
            const int64_t start = ls_line_start(&lines[side], side ? column : row);
            const double x =
                ls_tensor_get(&device_call->inputs[side], start + i * lines[side].stride);
            product *= which == TF32 && dtype == LS_F32 ? cut_to(11, x) : x;
        }
        part = ls_round(which == HALF_ACCUMULATOR ? dtype : compute, part + product);
        if (which == HALF_SPLIT_K && ((i + 1) % split == 0 || i + 1 == end)) {
            sum = ls_round(compute, sum + ls_round(dtype, part));
            part = 0;
        }
    }
    return which == TRUNCATED_PRODUCT ? truncated(dtype, part) : sum + part;
}

static void multiply(defect which, const ls_call *device_call) {
    const ls_op_call call = ls_op_call_of(ls_find_op("matmul"), 0, device_call);
    const ls_lines lines[2] = {ls_operand_lines(&call, 0), ls_operand_lines(&call, 1)};
    const int64_t n = device_call->outputs[0].type.shape[1];
    for (int64_t i = 0; i < ls_elements(&device_call->outputs[0].type); i++)
        ls_tensor_set(&device_call->outputs[0], i, dot(which, device_call, lines, i / n, i % n));
}

static unsigned char *byte_of(const ls_tensor *tensor, int64_t index) {
    return (unsigned char *)tensor->data + index * (int64_t)ls_dtype_size(tensor->type.dtype);
}

static void spoil_element(const broken_device *self, const ls_call *device_call, int64_t i) {
    const ls_tensor *y = &device_call->outputs[0];
    const int64_t count = ls_elements(&y->type);
    if (self->defect == TRUNCATING_CAST)
        ls_tensor_set(y, i, truncated(y->type.dtype, ls_tensor_get(&device_call->inputs[0], i)));
    if (self->defect == FLUSH && fabs(ls_tensor_get(y, i)) < ls_smallest_normal(y->type.dtype))
        ls_tensor_set(y, i, copysign(0, ls_tensor_get(y, i)));
    if (self->calls == self->strike &&
        (self->defect == FLIPS || (self->defect == FLIP && i == count / 2)))
        *byte_of(y, i) ^= 1;
    if (self->defect == OVERRUN && i == count - 1)
        memcpy(byte_of(y, count), byte_of(&device_call->inputs[0], count),
               ls_dtype_size(y->type.dtype));
    if (self->defect == UNDERRUN && i == 0)
        *byte_of(y, -1) = 0;
    if (self->defect == DAMAGED_INPUT && i == count - 1)
        *byte_of(&device_call->inputs[0], i) ^= 1;
}

static bool run(ls_device *device, int rank, const ls_call *device_call, ls_error *error) {
    broken_device *self = (broken_device *)device;
    const ls_tensor *y = &device_call->outputs[0];
    const int64_t count = ls_elements(&y->type);
    if (strcmp(device_call->op, self->op) != 0 || count == 0)
        return self->cpu->run(self->cpu, rank, device_call, error);
    self->calls++;
    if (self->defect >= TF32 && self->defect <= TRUNCATED_PRODUCT && y->type.ndim == 2) {
        multiply(self->defect, device_call);
        return true;
    }
    uint64_t last = 0;
    if (self->defect == UNWRITTEN)
        memcpy(&last, byte_of(y, count - 1), ls_dtype_size(y->type.dtype));
    if (!self->cpu->run(self->cpu, rank, device_call, error))
        return false;
    if (self->defect == UNWRITTEN)
        memcpy(byte_of(y, count - 1), &last, ls_dtype_size(y->type.dtype));
    for (int64_t i = 0; i < count; i++)
        spoil_element(self, device_call, i);
    return true;
}

static bool run_collective(ls_device *device, const ls_collective *collective, ls_error *error) {
    broken_device *self = (broken_device *)device;
    if (!self->cpu->collective(self->cpu, collective, error))
        return false;
    const int64_t count =
        strcmp(collective->op, self->op) == 0 ? ls_elements(&collective->outputs[0].type) : 0;
    if (self->defect == DISAGREEMENT && count > 0)
        *byte_of(&collective->outputs[collective->size - 1], 0) ^= 1;
    for (int member = 0; self->defect == HALF_HOPS && member < collective->size; member++)
        for (int64_t i = 0; i < count; i++)
            ls_tensor_set(&collective->outputs[member], i,
                          cut_to(8, ls_tensor_get(&collective->outputs[member], i)));
    return true;
}

static bool download(ls_device *device, int rank, void *to, const void *from, size_t bytes,
                     ls_error *error) {
    (void)rank, (void)error;
    broken_device *self = (broken_device *)device;
    unsigned char *copy = ls_arena_alloc(&self->arena, bytes, 1);
    self->pending =
        ls_arena_grow(&self->arena, self->pending, self->n_pending, sizeof *self->pending);
    if (!copy || !self->pending)
        abort();
    memcpy(copy, from, bytes);
    if (self->defect == BAD_DOWNLOAD && ++self->calls == self->strike)
        copy[0] ^= 1;
    self->pending[self->n_pending++] = (pending_download){to, copy, bytes};
    return true;
}

static bool finish(ls_device *device, ls_error *error) {
    (void)error;
    broken_device *self = (broken_device *)device;
    for (int i = 0; i < self->n_pending; i++)
        memcpy(self->pending[i].to, self->pending[i].copy, self->pending[i].bytes);
    ls_arena_free(&self->arena);
    self->pending = NULL;
    self->n_pending = 0;
    self->finishes++;
    return true;
}

static void close_device(ls_device *device) {
    broken_device *self = (broken_device *)device;
    ck_assert_int_eq(self->n_pending, 0);
    self->cpu->close(self->cpu);
    free(self);
}

broken_device *open_broken_device(defect which, const char *op) {
    ls_error error;
    ls_device *cpu = ls_open_device("cpu", &(ls_device_config){.only_rank = -1}, &error);
    ck_assert_ok(cpu, error);
    broken_device *self = malloc(sizeof *self);
    ck_assert_ptr_nonnull(self);
    *self = (broken_device){*cpu, cpu, which, op}; /* the host's memory functions keep no state */
    self->device.describe = NULL;
    self->device.run = run;
    self->device.collective = run_collective;
    self->device.download = download;
    self->device.finish = finish;
    self->device.close = close_device;
    return self;
}
