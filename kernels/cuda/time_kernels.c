/* time-kernels MODULE [ROWS [KEY=VALUE...]]: how fast a device's kernels are. After the device's
 * description it prints lines of two kinds:
 *
 *   bandwidth DTYPE LABEL GB/s RATIO [below]   on tensors of ROWS * 4096 elements, counting each
 *                                              input and output once, against a copy in the device
 *   matmul DTYPE SIZE GFLOP/s RATIO [below]    the bare product of two random matrices of side
 *                                              ROWS / 2, and the share of that which is left when
 *                                              spread and spread_check run with every product
 *
 * `below` marks a ratio that misses its aim. */
#include "kernels/cuda/deadline.h"
#include "reference/base/error.h"
#include "reference/number/random.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COLUMNS = 4096, DEFAULT_ROWS = 16384, MAX_ROWS = 65536, MAX_TENSORS = 32, MAX_OPTIONS = 16 };
enum { ROUNDS = 3, TABLE = 61 };
#define BANDWIDTH_AIM 0.7
#define MATMUL_AIM 0.9

/* A letter for each tensor. In the dtype being timed: x [rows, columns], t its transposition,
 * w [8 rows, columns], c [columns], r [rows], s a scalar, T a table. In f32: X, S, and a scalar 0.
 * Then m, a mask. In i64: i, a scalar; l, ids of rows; p and q, places in a table. */
typedef struct {
    const char *label, *op, *inputs, *outputs;
    ls_attrs attrs;
    int64_t columns; /* if not COLUMNS */
} benchmark;

/* A collective of one rank is the device's plain copy. */
static const benchmark benchmarks[] = {
    {"copy", "all_reduce", "x", "x"},
    {"relu", "relu", "x", "x"},
    {"exp", "exp", "x", "x"},
    {"gelu", "gelu", "x", "x"},
    {"gelu_grad", "gelu_grad", "xx", "x"},
    {"cast/to-f32", "cast", "x", "X"},
    {"add", "add", "xx", "x"},
    {"add/bias", "add", "xc", "x"},
    {"dropout", "dropout", "xi", "xmi", {{1, 0, COLUMNS, 1}, {0.1}}},
    {"transpose", "transpose", "x", "t", {.ints = {0, 1}}},
    {"sum/rows", "sum", "x", "r", {.ints = {1, 2}}},
    {"sum/columns", "sum", "x", "c", {.ints = {0, 1}}},
    {"squared_norm", "squared_norm", "x", "s"},
    {"softmax", "softmax", "x", "x"},
    {"softmax_grad", "softmax_grad", "xx", "x"},
    {"layer_norm", "layer_norm", "xcc", "x", {.reals = {1e-5}}},
    {"layer_norm_grad", "layer_norm_grad", "xxc", "xcc", {.reals = {1e-5}}},
    {"cross_entropy/50257", "cross_entropy", "xl", "r", .columns = 50257},
    {"cross_entropy/128256", "cross_entropy", "xl", "r", .columns = 128256},
    {"cross_entropy_grad/50257", "cross_entropy_grad", "rxl", "x", .columns = 50257},
    {"cross_entropy_grad/128256", "cross_entropy_grad", "rxl", "x", .columns = 128256},
    {"embedding", "embedding", "xl", "x"},
    {"embedding_grad", "embedding_grad", "xl", "w"},
    {"unscale", "unscale", "xS0", "xS"},
    {"adamw", "adamw", "xxS0XXSS", "xXXSS", {.reals = {0.01, 0.9, 0.999, 1e-8}}},
    {"spread", "spread", "Tpq", "x"},
    {"spread_check", "spread_check", "xTTpq", "ll"},
};

typedef struct {
    const char *name;
    ls_dtype dtype;
} number_type;

static const number_type dtypes[] = {
    {"f64", LS_F64}, {"f32", LS_F32}, {"f16", LS_F16}, {"bf16", LS_BF16}};

typedef struct {
    ls_device *device;
    int64_t size;          /* ROWS */
    int64_t rows, columns; /* of the tensors being made */
    ls_dtype dtype;
    ls_tensor tensors[MAX_TENSORS];
    int n_tensors;
    ls_error error;
} timer;

static ls_type type_of(const timer *b, char letter) {
    const ls_dtype dtype = strchr("XS0", letter)    ? LS_F32
                           : strchr("ilpq", letter) ? LS_I64
                           : letter == 'm'          ? LS_U8
                                                    : b->dtype;
    if (strchr("xXmw", letter))
        return (ls_type){dtype, 2, {letter == 'w' ? 8 * b->rows : b->rows, b->columns}};
    if (strchr("tT", letter))
        return letter == 't' ? (ls_type){dtype, 2, {b->columns, b->rows}}
                             : (ls_type){dtype, 2, {TABLE, TABLE}};
    if (strchr("cqrlp", letter))
        return (ls_type){dtype, 1, {strchr("cq", letter) ? b->columns : b->rows}};
    return (ls_type){dtype};
}

static ls_tensor *allocate(timer *b, ls_type type) {
    void *data = b->device->allocate(b->device, 0, ls_bytes(&type), &b->error);
    if (!data)
        return NULL;
    b->tensors[b->n_tensors] = (ls_tensor){type, data};
    return &b->tensors[b->n_tensors++];
}

/* Indices below `limit` that visit all of them if they can; or f64 numbers in [-1, 1). */
static bool upload_random(timer *b, const ls_tensor *tensor, int64_t limit) {
    union {
        int64_t index;
        double number;
    } *host = malloc(ls_bytes(&tensor->type));
    if (!host)
        return ls_out_of_memory(&b->error);
    for (int64_t i = 0; i < ls_elements(&tensor->type); i++)
        if (tensor->type.dtype == LS_I64)
            host[i].index = i * 65537 % limit;
        else
            host[i].number = (double)(ls_hash_word(1, (uint64_t)i) >> 11) * 0x1p-52 - 1;
    const bool ok =
        b->device->upload(b->device, 0, tensor->data, host, ls_bytes(&tensor->type), &b->error);
    free(host);
    return ok;
}

static bool run(timer *b, const ls_call *call) {
    if (strcmp(call->op, "all_reduce") != 0)
        return b->device->run(b->device, 0, call, &b->error);
    const ls_collective alone = {call->op, 1, {0}, {call->inputs[0]}, {call->outputs[0]}};
    return b->device->collective(b->device, &alone, &b->error);
}

static bool initialise(timer *b, char letter, const ls_tensor *tensor) {
    if (strchr("lpq", letter))
        return upload_random(b, tensor, letter == 'l' ? b->rows : TABLE);
    if (letter != 'T')
        return run(
            b,
            &(ls_call){"fill", 0, 1, NULL, tensor, {.reals = {strchr("0im", letter) ? 0 : 0.75}}});
    const ls_tensor *numbers = allocate(b, (ls_type){LS_F64, 2, {TABLE, TABLE}});
    return numbers && upload_random(b, numbers, 0) &&
           run(b, &(ls_call){"cast", 1, 1, numbers, tensor});
}

/* The tensors lie side by side, and stay until `release`. NULL after a failure. */
static const ls_tensor *make(timer *b, const char *letters) {
    const ls_tensor *first = &b->tensors[b->n_tensors];
    for (int i = 0; letters[i]; i++)
        if (!allocate(b, type_of(b, letters[i])))
            return NULL;
    for (int i = 0; letters[i]; i++)
        if (!initialise(b, letters[i], &first[i]))
            return NULL;
    return first;
}

/* Prints the cause of a failure. */
static bool release(timer *b, bool ok, const char *label) {
    while (b->n_tensors > 0)
        b->device->release(b->device, 0, b->tensors[--b->n_tensors].data);
    if (!ok)
        fprintf(stderr, "%s: %s\n", label, b->error.message);
    return ok;
}

/* The seconds that the calls take together: the best of a few rounds, each of at least `shortest`
 * seconds at the default size. The first round loads the kernels, and does not count. */
static bool time_calls(timer *b, const ls_call *calls, int count, double shortest,
                       double *seconds) {
    *seconds = 0;
    for (int round = -1, repeats = 1; round < ROUNDS;) {
        const double start = ls_cuda_now();
        for (int i = 0; i < repeats * count; i++)
            if (!run(b, &calls[i % count]))
                return false;
        if (!b->device->finish(b->device, &b->error))
            return false;
        const double taken = ls_cuda_now() - start;
        if (round >= 0 && taken < shortest * (double)b->size / DEFAULT_ROWS)
            repeats *= 2;
        else if (round++ >= 0 && (*seconds == 0 || taken / repeats < *seconds))
            *seconds = taken / repeats;
    }
    return true;
}

/* In GB/s; 0 after a failure. */
static double measure_bandwidth(timer *b, const benchmark *which) {
    b->columns = which->columns ? which->columns : COLUMNS;
    b->rows = (b->size * COLUMNS + b->columns - 1) / b->columns;
    const ls_tensor *inputs = make(b, which->inputs),
                    *outputs = inputs ? make(b, which->outputs) : NULL;
    const ls_call call = {
        which->op,   (int)strlen(which->inputs), (int)strlen(which->outputs), inputs, outputs,
        which->attrs};
    double bytes = 0, seconds = 0;
    for (int i = 0; outputs && i < call.n_inputs + call.n_outputs; i++)
        bytes += (double)ls_bytes(i < call.n_inputs ? &inputs[i].type
                                                    : &outputs[i - call.n_inputs].type);
    const bool ok = outputs && time_calls(b, &call, 1, 0.01, &seconds);
    return release(b, ok, which->label) ? bytes / seconds * 1e-9 : 0;
}

static bool print_bandwidths(timer *b, const number_type *type) {
    b->dtype = type->dtype;
    bool ok = true;
    double copy = 0;
    for (int i = 0; i < LS_LENGTH(benchmarks) && (i == 0 || copy > 0); i++) {
        const double rate = measure_bandwidth(b, &benchmarks[i]);
        copy = i == 0 ? rate : copy;
        ok = ok && rate > 0;
        if (rate > 0)
            printf("bandwidth %-4s %-25s %9.2f %5.2f%s\n", type->name, benchmarks[i].label, rate,
                   rate / copy, rate / copy < BANDWIDTH_AIM ? " below" : "");
    }
    return ok;
}

/* Constant operands would draw less power, and so run faster than any real ones. */
static bool print_matmul(timer *b, const number_type *type) {
    b->dtype = type->dtype;
    b->rows = b->columns = (b->size + 1) / 2;
    const ls_tensor *t = make(b, "xxxTTpqll"); /* a, b, y, two tables, their places, two findings */
    if (!t)
        return release(b, false, "matmul");
    const ls_call calls[] = {{"spread", 3, 1, &t[4], &t[0]},
                             {"spread", 3, 1, &t[4], &t[1]},
                             {"spread", 3, 1, &t[4], &t[2]},
                             {"matmul", 2, 1, &t[0], &t[2]},
                             {"spread_check", 5, 2, &t[2], &t[7]}};
    double bare = 0, checked = 0;
    const bool ok = run(b, &calls[0]) && run(b, &calls[1]) &&
                    time_calls(b, &calls[3], 1, 0.2, &bare) &&
                    time_calls(b, &calls[2], 3, 0.2, &checked);
    const double side = (double)b->rows;
    if (ok)
        printf("matmul    %-4s %-23lld %11.2f %5.2f%s\n", type->name, (long long)b->rows,
               2e-9 * side * side * side / bare, bare / checked,
               bare / checked < MATMUL_AIM ? " below" : "");
    return release(b, ok, "matmul");
}

static bool print_tables(timer *b) {
    ls_device *device = b->device;
    printf("device: %s%s\n", device->name, device->gpu ? "" : " (these are not GPU timings)");
    for (const ls_property *fact = device->describe ? device->describe(device) : NULL;
         fact && fact->key; fact++)
        printf("%s: %s\n", fact->key, fact->value);
    if (!device->collective) {
        fputs("the device has no collectives, and so no copy to compare with\n", stderr);
        return false;
    }
    bool ok = true;
    for (int i = 0; i < LS_LENGTH(dtypes); i++)
        if (dtypes[i].dtype != LS_F64) /* most GPUs are slow at its arithmetic */
            ok = print_bandwidths(b, &dtypes[i]) && ok;
    for (int i = LS_LENGTH(dtypes) - 1; i >= 0; i--)
        ok = print_matmul(b, &dtypes[i]) && ok;
    return ok;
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
    setvbuf(stdout, NULL, _IOLBF, 0); /* a run that is cut off keeps its lines */
    timer b = {0};
    ls_property options[MAX_OPTIONS];
    if (!read_arguments(argc, argv, &b.size, options)) {
        fprintf(stderr, "usage: time-kernels MODULE [ROWS [KEY=VALUE...]], with ROWS in 1..%d\n",
                MAX_ROWS);
        return 2;
    }
    void *library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    const ls_module *module = library ? dlsym(library, "lockstep_module") : NULL;
    if (!module || module->version > LS_DEVICE_VERSION) {
        fprintf(stderr, "%s\n", module ? "the module is of a later version" : dlerror());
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
