/* A device module to start from: add, relu and matmul, in f32 and in host memory.
 *
 *     cc -shared -fPIC $(pkg-config --cflags lockstep) example.c -o example.so
 *     lockstep run layer.lua --backend ./example.so
 */
#include <lockstep/device.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool fail(ls_error *error, ls_status status, const char *what, const char *name) {
    error->status = status;
    snprintf(error->message, sizeof error->message, "the example device has no %s%s", what, name);
    return false;
}

/* The element of `from` that broadcasts to element `index` of `to`. */
static int64_t broadcast(const ls_type *from, const ls_type *to, int64_t index) {
    int64_t place = 0, stride = 1;
    for (int back = 1; back <= from->ndim; back++) {
        const int64_t length = from->shape[from->ndim - back];
        place += length == 1 ? 0 : index % length * stride;
        stride *= length;
        index /= to->shape[to->ndim - back];
    }
    return place;
}

static void add(const ls_call *call) {
    const ls_tensor *a = &call->inputs[0], *b = &call->inputs[1], *y = &call->outputs[0];
    for (int64_t i = 0; i < ls_elements(&y->type); i++)
        ((float *)y->data)[i] = ((const float *)a->data)[broadcast(&a->type, &y->type, i)] +
                                ((const float *)b->data)[broadcast(&b->type, &y->type, i)];
}

static void relu(const ls_call *call) {
    const float *x = call->inputs[0].data;
    float *y = call->outputs[0].data;
    for (int64_t i = 0; i < ls_elements(&call->outputs[0].type); i++)
        y[i] = x[i] <= 0 ? 0 : x[i]; /* written this way round, NaN stays NaN */
}

/* y[m, n] = a[m, k] b[k, n]. The two attributes say which operands are stored transposed. */
static void matmul(const ls_call *call) {
    const bool transpose_a = call->attrs.ints[0], transpose_b = call->attrs.ints[1];
    const int64_t m = call->outputs[0].type.shape[0], n = call->outputs[0].type.shape[1];
    const int64_t k = call->inputs[0].type.shape[transpose_a ? 0 : 1];
    const float *a = call->inputs[0].data, *b = call->inputs[1].data;
    float *y = call->outputs[0].data;
    for (int64_t row = 0; row < m; row++) {
        for (int64_t column = 0; column < n; column++) {
            float sum = 0;
            for (int64_t i = 0; i < k; i++)
                sum += a[transpose_a ? i * m + row : row * k + i] *
                       b[transpose_b ? column * k + i : i * n + column];
            y[row * n + column] = sum;
        }
    }
}

static const struct {
    const char *name;
    void (*kernel)(const ls_call *call);
    int most_axes;
} ops[] = {
    {"add", add, LS_MAX_DIMS},
    {"relu", relu, LS_MAX_DIMS},
    {"matmul", matmul, 2},
};

static bool run(ls_device *device, int rank, const ls_call *call, ls_error *error) {
    (void)device, (void)rank;
    for (size_t index = 0; index < sizeof ops / sizeof *ops; index++) {
        if (strcmp(ops[index].name, call->op) != 0)
            continue;
        if (call->outputs[0].type.dtype != LS_F32)
            return fail(error, LS_UNSUPPORTED, "type but f32 for ", call->op);
        if (call->outputs[0].type.ndim > ops[index].most_axes)
            return fail(error, LS_UNSUPPORTED, "batched ", call->op);
        ops[index].kernel(call);
        return true;
    }
    return fail(error, LS_UNSUPPORTED, "op ", call->op);
}

static void *allocate(ls_device *device, int rank, size_t bytes, ls_error *error) {
    (void)device, (void)rank;
    void *address = malloc(bytes + 1);
    if (!address)
        fail(error, LS_FAILED, "memory left", "");
    return address;
}

static void release(ls_device *device, int rank, void *address) {
    (void)device, (void)rank;
    free(address);
}

static bool copy(ls_device *device, int rank, void *to, const void *from, size_t bytes,
                 ls_error *error) {
    (void)device, (void)rank, (void)error;
    if (bytes > 0)
        memcpy(to, from, bytes);
    return true;
}

/* Nothing is deferred here. A device with a queue would wait for it. */
static bool finish(ls_device *device, ls_error *error) {
    (void)device, (void)error;
    return true;
}

static void close_device(ls_device *device) {
    free(device);
}

static ls_device *open_device(const ls_device_config *config, ls_error *error) {
    if (config->n_options > 0) {
        fail(error, LS_INVALID, "option ", config->options[0].key);
        return NULL;
    }
    ls_device *device = malloc(sizeof *device);
    if (!device) {
        fail(error, LS_FAILED, "memory left", "");
        return NULL;
    }
    *device = (ls_device){.name = "example",
                          .allocate = allocate,
                          .release = release,
                          .upload = copy,
                          .download = copy,
                          .run = run,
                          .finish = finish,
                          .close = close_device};
    return device;
}

__attribute__((visibility("default")))
const ls_module lockstep_module = {LS_DEVICE_VERSION, open_device};
