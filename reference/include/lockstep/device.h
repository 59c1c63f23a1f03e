/* The interface between lockstep and a device under test. A device module needs this header and
 * nothing else of lockstep's. docs/devices.md is the guide; docs/reference/ops.md defines each op.
 */
#ifndef LOCKSTEP_DEVICE_H
#define LOCKSTEP_DEVICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Modules that were built for an earlier version keep loading. Version 2 added ls_extension. */
#define LS_DEVICE_VERSION 2

enum { LS_MAX_DIMS = 8, LS_MAX_RANKS = 8, LS_INT_ATTRS = 12, LS_REAL_ATTRS = 6 };

/* The element types. A row gives the enumerator, the bytes in an element, its fraction bits (0 for
 * an integer), whether it has infinities, its name in safetensors, its name in lockstep, and any
 * other spellings. Rows are only ever added at the end. LS_U8 holds masks: 0 or 1. LS_E4M3 has no
 * infinity: what would round past its largest number, 448, becomes that, and so does infinity. */
#define LS_DTYPE_ROWS(ROW)                                                                         \
    ROW(LS_F64, 8, 52, true, "F64", "f64", "float64", "fp64", "double")                            \
    ROW(LS_F32, 4, 23, true, "F32", "f32", "float32", "fp32", "float")                             \
    ROW(LS_F16, 2, 10, true, "F16", "f16", "float16", "fp16", "half")                              \
    ROW(LS_BF16, 2, 7, true, "BF16", "bf16", "bfloat16")                                           \
    ROW(LS_I64, 8, 0, false, "I64", "i64", "int64", "long")                                        \
    ROW(LS_U8, 1, 0, false, "BOOL", "u8", "uint8", "bool")                                         \
    ROW(LS_E4M3, 1, 3, false, "F8_E4M3", "e4m3", "float8_e4m3fn", "fp8_e4m3")                      \
    ROW(LS_E5M2, 1, 2, true, "F8_E5M2", "e5m2", "float8_e5m2", "fp8_e5m2")

#define LS_ENUMERATOR(enumerator, ...) enumerator,
typedef enum { LS_DTYPE_ROWS(LS_ENUMERATOR) } ls_dtype;

typedef enum {
    LS_OK,
    LS_UNSUPPORTED, /* the request is sound, but this device or backend lacks the feature */
    LS_INVALID,     /* the request is wrong: a mistake in a case, a flag or a file */
    LS_UNAVAILABLE, /* the device or backend does not exist on this machine */
    LS_FAILED,      /* something broke while running */
} ls_status;

/* A function that returns false or NULL has filled in the ls_error that it was given. */
typedef struct {
    ls_status status;
    char message[2048];
} ls_error;

/* Tensors are dense and row-major. A scalar has ndim 0. Any axis may have length 0. */
typedef struct {
    ls_dtype dtype;
    int ndim;
    int64_t shape[LS_MAX_DIMS];
} ls_type;

typedef struct {
    ls_type type;
    void *data;
} ls_tensor;

/* An op's attributes, in the order that docs/reference/ops.md lists them. */
typedef struct {
    int64_t ints[LS_INT_ATTRS];
    double reals[LS_REAL_ATTRS];
} ls_attrs;

/* One op on one rank. Outputs are allocated, uninitialised, and overlap no other tensor. */
typedef struct {
    const char *op;
    int n_inputs, n_outputs;
    const ls_tensor *inputs, *outputs;
    ls_attrs attrs;
} ls_call;

/* One collective. Member i is rank ranks[i]; the members' tensors all have the same types.
 * Members that live in another process have NULL data. */
typedef struct {
    /* all_reduce, all_gather or reduce_scatter; or send or all_to_all, if named in `features` */
    const char *op;
    int size;
    int ranks[LS_MAX_RANKS];
    ls_tensor inputs[LS_MAX_RANKS], outputs[LS_MAX_RANKS];
} ls_collective;

/* How a device may depart from f32 arithmetic that rounds to nearest. The judges allow what is
 * declared here and nothing more. */
typedef struct {
    double ulps; /* worst error of exp, log, sin, cos, tanh, erf and rsqrt, in f32 or f64 ULPs */
    bool half_accumulator;   /* 16-bit matmuls may accumulate in their own type */
    bool half_split_k;       /* 16-bit matmuls may round partial sums to their own type */
    bool tf32;               /* f32 matmuls may cut their inputs to 10 fraction bits */
    bool truncating_matmul;  /* matmuls may accumulate toward zero, as tensor cores do */
    bool flushes_subnormals; /* subnormal inputs and results may become zero */
    /* FP8 products may be added, 16 or more at once, by an adder that keeps only so many fraction
     * bits below its largest term; 0 for f32's. Its sum moves to f32 after at most `fp8_sum_span`
     * products; 0 for never. Read only if `features` names scaled_matmul: they were padding. */
    uint8_t fp8_sum_bits;
    uint16_t fp8_sum_span;
    const char *const *unrepeatable; /* NULL-terminated names of ops whose bits vary; or NULL */
} ls_liberties;

typedef struct {
    const char *key, *value;
} ls_property;

typedef struct {
    /* The user's --option KEY=VALUE pairs. Refuse an unknown key with LS_INVALID. */
    const ls_property *options;
    int n_options;
    /* The one rank that this process runs, or -1 when it runs them all. */
    int only_rank;
    /* With only_rank: its index among the ranks on this machine, and how many of them there are. */
    int local_index, local_count;
    /* With only_rank: copies `data` from ranks[0] to the other ranks listed, all of which call it.
     * For setting up a collective library. */
    bool (*broadcast)(void *context, const int *ranks, int size, void *data, size_t bytes,
                      ls_error *error);
    void *context;
    /* The longest that a call may wait for the hardware or for other ranks. */
    double timeout_seconds;
} ls_device_config;

/* One piece of hardware with a memory of its own. */
typedef struct {
    char name[96];
    char uuid[48];         /* as NVML spells it, if that knows the card; may be empty */
    uint64_t memory_bytes; /* that were free when the device was opened */
} ls_card;

/* What a device may tell beyond ls_device. Members are only ever added at the end, and lockstep
 * reads those that `size` does not cover as zero, so adding one needs no new version. */
typedef struct {
    size_t size; /* sizeof(ls_extension) */
    /* Rank r runs on cards[r % n_cards]. With none, the device uses the host's memory. */
    const ls_card *cards;
    int n_cards;
    /* NULL-terminated, or NULL. An op, a collective or a type that version 1 did not have is only
     * sent to a device that names it here. */
    const char *const *features;
} ls_extension;

/* Embed this as the first member of the device's own state. One thread makes all calls.
 * Work on one rank takes effect in the order of the calls, and may be deferred until `finish`. */
typedef struct ls_device ls_device;
struct ls_device {
    const char *name;
    bool gpu;       /* real GPU hardware does the work */
    bool simulated; /* a model of some hardware does the work */
    ls_liberties liberties;

    /* What reports should record: models, versions, math modes, what has been exercised so far.
     * Ends with a NULL key, and stays valid until the next call on the device. May be NULL. */
    const ls_property *(*describe)(ls_device *device);

    /* Returns an address to which byte offsets may be added, even for 0 bytes. */
    void *(*allocate)(ls_device *device, int rank, size_t bytes, ls_error *error);
    /* Work that was already asked for may still be using the memory. */
    void (*release)(ls_device *device, int rank, void *address);
    /* `from` may be reused as soon as this returns. */
    bool (*upload)(ls_device *device, int rank, void *to, const void *from, size_t bytes,
                   ls_error *error);
    /* `to` need not hold the data until `finish` returns. */
    bool (*download)(ls_device *device, int rank, void *to, const void *from, size_t bytes,
                     ls_error *error);

    /* An op or type that the device lacks is LS_UNSUPPORTED, never a fallback. */
    bool (*run)(ls_device *device, int rank, const ls_call *call, ls_error *error);
    /* NULL when the device has no collectives. */
    bool (*collective)(ls_device *device, const ls_collective *collective, ls_error *error);
    /* Waits for every rank. Even after a failure, no download is pending when it returns. */
    bool (*finish)(ls_device *device, ls_error *error);
    void (*close)(ls_device *device);

    /* Set by lockstep, from the module's `lockstep_extend`. May be NULL. */
    const ls_extension *extension;
};

/* A module exports one of these under the name `lockstep_module`. */
typedef struct {
    int version; /* LS_DEVICE_VERSION; stays the first member in every version */
    ls_device *(*open)(const ls_device_config *config, ls_error *error);
} ls_module;

/* A module may also export one of these under the name `lockstep_extend`. It is called once, after
 * `open`. The answer, and what it points to, must stay valid until the device is closed. */
typedef const ls_extension *ls_extender(ls_device *device);

#define LS_DTYPE_SIZE(enumerator, bytes, ...) bytes,
static inline size_t ls_dtype_size(ls_dtype dtype) {
    static const unsigned char sizes[] = {LS_DTYPE_ROWS(LS_DTYPE_SIZE)};
    return sizes[dtype];
}

/* The product of the lengths of axes [from, to). */
static inline int64_t ls_span(const ls_type *type, int from, int to) {
    int64_t count = 1;
    for (int axis = from; axis < to; axis++)
        count *= type->shape[axis];
    return count;
}

static inline int64_t ls_elements(const ls_type *type) {
    return ls_span(type, 0, type->ndim);
}

static inline size_t ls_bytes(const ls_type *type) {
    return (size_t)ls_elements(type) * ls_dtype_size(type->dtype);
}

#ifdef __cplusplus
}
#endif
#endif
