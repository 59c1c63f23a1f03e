/* time-kernels MODULE [ROWS [KEY=VALUE...]]: the bandwidth of a device's kernels on [ROWS, 4096]
 * tensors, beside that of a copy within the device. It counts each input and output once. */
#include "kernels/cuda/deadline.h"
#include "reference/base/error.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COLUMNS = 4096, DEFAULT_ROWS = 16384, MAX_ROWS = 65536, MAX_TENSORS = 8, MAX_OPTIONS = 16 };
enum { ROUNDS = 3, CALLS = 10, AIM_PERCENT = 70 };

/* A letter for each tensor. In the dtype being timed: x [rows, columns], t its transposition,
 * c [columns], r [rows], s a scalar. In f32: X and S. Then m, a mask; l, labels; i, an i64. */
typedef struct {
    const char *label, *op, *inputs, *outputs;
    ls_attrs attrs;
} benchmark;

/* A collective of one rank is the device's plain copy. */
static const benchmark copy = {"copy", "all_reduce", "x", "x"};
static const benchmark benchmarks[] = {
    {"relu", "relu", "x", "x"},
    {"exp", "exp", "x", "x"},
    {"gelu", "gelu", "x", "x"},
    {"gelu_grad", "gelu_grad", "xx", "x"},
    {"cast to f32", "cast", "x", "X"},
    {"add", "add", "xx", "x"},
    {"add a bias", "add", "xc", "x"},
    {"dropout", "dropout", "xi", "xmi", {{1, 0, COLUMNS, 1}, {0.1}}},
    {"transpose", "transpose", "x", "t", {.ints = {0, 1}}},
    {"sum of rows", "sum", "x", "r", {.ints = {1, 2}}},
    {"sum of columns", "sum", "x", "c", {.ints = {0, 1}}},
    {"squared_norm", "squared_norm", "x", "s"},
    {"softmax", "softmax", "x", "x"},
    {"softmax_grad", "softmax_grad", "xx", "x"},
    {"layer_norm", "layer_norm", "xcc", "x", {.reals = {1e-5}}},
    {"layer_norm_grad", "layer_norm_grad", "xxc", "xcc", {.reals = {1e-5}}},
    {"cross_entropy", "cross_entropy", "xl", "r"},
    {"cross_entropy_grad", "cross_entropy_grad", "rxl", "x"},
    {"adamw", "adamw", "xxS0XXSS", "xXXSS", {.reals = {0.01, 0.9, 0.999, 1e-8}}},
};

typedef struct {
    ls_device *device;
    int64_t rows;
    ls_error error;
} bench;

static ls_type type_of(char letter, ls_dtype dtype, int64_t rows) {
    switch (letter) {
    case 'x':
    case 'X':
    case 'm':
        return (ls_type){letter == 'x'   ? dtype
                         : letter == 'X' ? LS_F32
                                         : LS_U8,
                         2,
                         {rows, COLUMNS}};
    case 't':
        return (ls_type){dtype, 2, {COLUMNS, rows}};
    case 'c':
        return (ls_type){dtype, 1, {COLUMNS}};
    case 'r':
    case 'l':
        return (ls_type){letter == 'r' ? dtype : LS_I64, 1, {rows}};
    default:
        return (ls_type){.dtype = letter == 's' ? dtype : letter == 'i' ? LS_I64 : LS_F32};
    }
}

/* Adds the tensors' sizes to `bytes`. The letter 0 is an f32 zero. */
static bool make(bench *b, const char *letters, ls_dtype dtype, ls_tensor *tensors, double *bytes) {
    for (int i = 0; letters[i]; i++) {
        ls_tensor *tensor = &tensors[i];
        tensor->type = type_of(letters[i], dtype, b->rows);
        tensor->data = b->device->allocate(b->device, 0, ls_bytes(&tensor->type), &b->error);
        const double value = strchr("0lim", letters[i]) ? 0 : 0.75;
        const ls_call fill = {"fill", 0, 1, NULL, tensor, {.reals = {value}}};
        if (!tensor->data || !b->device->run(b->device, 0, &fill, &b->error))
            return false;
        *bytes += (double)ls_bytes(&tensor->type);
    }
    return true;
}

static bool call_once(bench *b, const ls_call *call) {
    if (strcmp(call->op, copy.op) != 0)
        return b->device->run(b->device, 0, call, &b->error);
    const ls_collective alone = {call->op, 1, {0}, {call->inputs[0]}, {call->outputs[0]}};
    return b->device->collective(b->device, &alone, &b->error);
}

/* The best of a few rounds, so that loading the kernel does not count. */
static bool time_call(bench *b, const ls_call *call, double *seconds) {
    for (int round = 0; round < ROUNDS; round++) {
        const double start = ls_cuda_now();
        for (int i = 0; i < CALLS; i++)
            if (!call_once(b, call))
                return false;
        if (!b->device->finish(b->device, &b->error))
            return false;
        const double each = (ls_cuda_now() - start) / CALLS;
        if (round == 0 || each < *seconds)
            *seconds = each;
    }
    return true;
}

/* In GB/s; 0 after a failure, which it prints. */
static double measure(bench *b, const benchmark *which, ls_dtype dtype) {
    ls_tensor inputs[MAX_TENSORS] = {0}, outputs[MAX_TENSORS] = {0};
    const ls_call call = {
        which->op,   (int)strlen(which->inputs), (int)strlen(which->outputs), inputs, outputs,
        which->attrs};
    double bytes = 0, seconds = 0;
    const bool ok = make(b, which->inputs, dtype, inputs, &bytes) &&
                    make(b, which->outputs, dtype, outputs, &bytes) &&
                    b->device->finish(b->device, &b->error) && time_call(b, &call, &seconds);
    for (int i = 0; i < 2 * MAX_TENSORS; i++) {
        void *data = (i % 2 ? outputs : inputs)[i / 2].data;
        if (data)
            b->device->release(b->device, 0, data);
    }
    if (!ok)
        fprintf(stderr, "%s: %s\n", which->label, b->error.message);
    return ok ? bytes / seconds * 1e-9 : 0;
}

static bool print_table(bench *b, ls_dtype dtype, const char *name) {
    const double base = measure(b, &copy, dtype);
    if (base == 0)
        return false;
    printf("\n%s[%lld, %d]\n%-20s %9s %8s\n%-20s %9.1f\n", name, (long long)b->rows, COLUMNS, "",
           "GB/s", "of copy", copy.label, base);
    bool ok = true;
    for (int i = 0; i < LS_LENGTH(benchmarks); i++) {
        const double rate = measure(b, &benchmarks[i], dtype), percent = 100 * rate / base;
        ok = ok && rate > 0;
        if (rate > 0)
            printf("%-20s %9.1f %7.0f%%%s\n", benchmarks[i].label, rate, percent,
                   percent < AIM_PERCENT ? "  below the aim" : "");
    }
    return ok;
}

static bool print_tables(bench *b) {
    ls_device *device = b->device;
    printf("device: %s%s\n", device->name, device->gpu ? "" : " (these are not GPU timings)");
    for (const ls_property *fact = device->describe ? device->describe(device) : NULL;
         fact && fact->key; fact++)
        printf("%s: %s\n", fact->key, fact->value);
    if (!device->collective) {
        fputs("the device has no collectives, and so no copy to compare with\n", stderr);
        return false;
    }
    const bool f32 = print_table(b, LS_F32, "f32"), f16 = print_table(b, LS_F16, "f16");
    return print_table(b, LS_BF16, "bf16") && f32 && f16;
}

static bool read_arguments(int argc, char **argv, int64_t *rows, ls_property *options) {
    char *end = "";
    *rows = argc > 2 ? strtol(argv[2], &end, 10) : DEFAULT_ROWS;
    if (argc < 2 || argc > 3 + MAX_OPTIONS || *end || *rows < 1 || *rows > MAX_ROWS)
        return false;
    for (int i = 3; i < argc; i++) {
        char *equals = strchr(argv[i], '=');
        if (!equals)
            return false;
        *equals = '\0';
        options[i - 3] = (ls_property){argv[i], equals + 1};
    }
    return true;
}

int main(int argc, char **argv) {
    bench b = {0};
    ls_property options[MAX_OPTIONS];
    if (!read_arguments(argc, argv, &b.rows, options)) {
        fprintf(stderr, "usage: time-kernels MODULE [ROWS [KEY=VALUE...]], with ROWS in 1..%d\n",
                MAX_ROWS);
        return 2;
    }
    void *library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    const ls_module *module = library ? dlsym(library, "lockstep_module") : NULL;
    if (!module || module->version != LS_DEVICE_VERSION) {
        fprintf(stderr, "%s\n", module ? "the module is of another version" : dlerror());
        return 3;
    }
    const ls_device_config config = {options, argc > 3 ? argc - 3 : 0, .only_rank = -1,
                                     .timeout_seconds = 60};
    b.device = module->open(&config, &b.error);
    if (!b.device) {
        fprintf(stderr, "%s\n", b.error.message);
        return b.error.status == LS_INVALID ? 2 : 3;
    }
    const bool ok = print_tables(&b);
    b.device->close(b.device);
    return ok ? 0 : 1;
}
