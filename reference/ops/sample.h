/* Calls that exercise an op, and seeded inputs for them. Each op offers its own, so whatever is
 * driven from here covers a new op unasked. */
#ifndef LS_OPS_SAMPLE_H
#define LS_OPS_SAMPLE_H

#include "reference/graph/op.h"

enum { LS_MAX_SAMPLE_INPUTS = 8, LS_SAMPLE_AXES = 4 };

/* The values that an input takes. */
typedef enum {
    LS_DRAW_ANY,           /* either sign; with special values, anything that the dtype holds */
    LS_DRAW_POSITIVE,      /* with special values, anything at all */
    LS_DRAW_SIZE,          /* never negative, even among special values */
    LS_DRAW_BETWEEN,       /* in [low, high]; with special values, anything at all */
    LS_DRAW_SETTING,       /* in [low, high], always */
    LS_DRAW_WHOLE,         /* whole numbers in [low, high], always: indices, counts, flags */
    LS_DRAW_PROBABILITIES, /* rows that sum to 1; with special values, anything at all */
} ls_domain;

typedef struct {
    ls_type type;
    ls_domain domain;
    double low, high;
} ls_sample_input;

static inline bool ls_takes_any_value(const ls_sample_input *input) {
    return ls_is_float(input->type.dtype) && input->domain != LS_DRAW_SETTING &&
           input->domain != LS_DRAW_WHOLE;
}

/* A collective's sample is one member's call; args.attrs.ints[LS_COLLECTIVE_SIZE] is the number of
 * members, each of which needs inputs from a seed of its own. */
typedef struct {
    int n_inputs;
    ls_sample_input inputs[LS_MAX_SAMPLE_INPUTS];
    ls_args args;
    ls_outputs outputs;
} ls_sample;

typedef struct {
    ls_sample *items;
    int count;
} ls_samples;

/* The op's calls for a dtype, in the arena. None if the op has no kernel or not that dtype. */
bool ls_list_samples(const ls_op_def *def, ls_dtype dtype, ls_samples *samples, ls_arena *arena,
                     ls_error *error);

/* The op's calls at these lengths: rows and columns for most ops; m, n, k and batches for a matmul;
 * the table's rows, its width and the number of ids for an embedding. None if the op has no axis
 * for the longest of them. */
bool ls_list_samples_at(const ls_op_def *def, ls_dtype dtype, const int64_t lengths[LS_SAMPLE_AXES],
                        ls_samples *samples, ls_arena *arena, ls_error *error);

/* Makes a sample's n_inputs tensors in the arena. With `special`, they are laced with zeros of both
 * signs, subnormals, the largest numbers, infinities, NaN and numbers of every size; the seed
 * decides which and how thickly. */
bool ls_draw_sample(const ls_sample *sample, uint64_t seed, bool special, ls_tensor *inputs,
                    ls_arena *arena, ls_error *error);

/* The rest is for the ops' `sample` functions. */
struct ls_sampler {
    const ls_op_def *def;
    ls_dtype dtype; /* floating, unless the op is LS_OP_ANY_DTYPE */
    ls_samples *samples;
    ls_arena *arena;
    ls_error *error;
    const int64_t *lengths; /* NULL when the op is to offer its own list of shapes */
    bool failed;
};

/* The length that was asked for on this axis, or else the op's own. */
static inline int64_t ls_length_or(const ls_sampler *sampler, int axis, int64_t own) {
    return sampler->lengths ? sampler->lengths[axis] : own;
}

#define LS_COUNT_OF(type, ...) ((int)(sizeof((type[]){__VA_ARGS__}) / sizeof(type)))
#define LS_TYPE(dtype, ...) ((ls_type){dtype, LS_COUNT_OF(int64_t, __VA_ARGS__), {__VA_ARGS__}})

void ls_offer(ls_sampler *sampler, const ls_args *args, const ls_sample_input *inputs, int count);
/* LS_OFFER(sampler, NULL, {type}, {type, LS_DRAW_POSITIVE}) */
#define LS_OFFER(sampler, args, ...)                                                               \
    ls_offer(sampler, args, (ls_sample_input[]){__VA_ARGS__},                                      \
             LS_COUNT_OF(ls_sample_input, __VA_ARGS__))

/* Shapes that are empty, single, odd, or just past the edge of a tile. Each sets `type` to its
 * shape number `index` in the sampler's dtype, and returns false past the last. Row shapes have at
 * least one axis. When lengths were asked for, both give rows by columns, twice. */
bool ls_sample_shape(const ls_sampler *sampler, int index, ls_type *type);
bool ls_sample_rows(const ls_sampler *sampler, int index, ls_type *type);

/* `sample` for an op whose inputs all have one type and take any value. */
void ls_sample_alike(ls_sampler *sampler);

#endif
