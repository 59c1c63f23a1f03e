/* Dropout. A draw depends on the element's global index, so every plan gets the same mask. */
#include "reference/ops/family.h"

#include "reference/number/random.h"

enum { SEED, FIRST, STRIDES };

static bool infer_dropout(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const ls_type *x = signature->inputs, *rng = x + 1;
    double p = signature->args->attrs.reals[0];
    if (!(p >= 0 && p <= 1))
        return ls_fail(error, LS_INVALID, "p must be from 0 to 1, not %g", p);
    return ls_expect_float(x, "the input", error) &&
           ls_expect_type(rng, ls_scalar_type(LS_I64), "rng", error) && ls_yield(outputs, *x) &&
           ls_yield(outputs, ls_with_dtype(*x, LS_U8)) && ls_yield(outputs, *rng);
}

static void place(ls_attrs *attrs, int ndim, const ls_region *region) {
    int64_t stride = 1;
    attrs->ints[FIRST] = 0;
    for (int axis = ndim - 1; axis >= 0; axis--) {
        attrs->ints[STRIDES + axis] = stride;
        attrs->ints[FIRST] += region->origin[axis] * stride;
        stride *= region->shape[axis];
    }
}

static void locate_dropout(ls_op *op) {
    place(&op->args.attrs, op->inputs[0]->type.ndim, &op->inputs[0]->region);
}

static double keep_factor(double p) {
    return p < 1 ? 1 / (1 - p) : 0;
}

/* The words of local elements [first, first + count), in runs of adjacent global indices. */
static void draw_words(const ls_kernel *kernel, int64_t first, int64_t count, uint32_t *words) {
    const ls_type *x = &kernel->inputs[0].type;
    const int64_t *ints = kernel->attrs->ints;
    uint64_t stream = (uint64_t)ls_load_integer(kernel, 1, 0);
    int64_t run = 1;
    for (int axis = x->ndim - 1; axis >= 0 && ints[STRIDES + axis] == run; axis--)
        run *= x->shape[axis];
    for (int64_t done = 0; done < count;) {
        int64_t rest = first + done, global = ints[FIRST];
        int64_t length = ls_block_length(count, done, run - rest % run);
        for (int axis = x->ndim - 1; axis >= 0; axis--) {
            global += rest % x->shape[axis] * ints[STRIDES + axis];
            rest /= x->shape[axis];
        }
        ls_random_words(words + done, (uint64_t)ints[SEED], stream, global, length);
        done += length;
    }
}

static void dropout_tile(ls_task *task, int64_t tile) {
    const ls_kernel *kernel = task->kernel;
    int64_t first = tile * LS_TILE;
    int64_t count = ls_block_length(ls_elements(&kernel->inputs[0].type), first, LS_TILE);
    double p = kernel->attrs->reals[0], y[LS_TILE];
    uint32_t words[LS_TILE];
    uint8_t mask[LS_TILE];
    draw_words(kernel, first, count, words);
    ls_load(kernel, 0, first, count, y);
    ls_scale(kernel, y, y, ls_round(kernel->compute, keep_factor(p)), count);
    for (int64_t i = 0; i < count; i++) {
        mask[i] = ls_random_unit(words[i]) < 1 - p;
        y[i] = mask[i] ? y[i] : 0;
    }
    ls_store(task, 0, first, count, y, NULL);
    ls_store_bits(task, 1, first, count, mask);
}

static bool dropout_kernel(ls_kernel *kernel, ls_error *error) {
    ls_store_integer(kernel, 2, (int64_t)((uint64_t)ls_load_integer(kernel, 1, 0) + 1));
    return ls_run_tiles(kernel, dropout_tile, ls_elements(&kernel->inputs[0].type), NULL, error);
}

LS_GRADIENT_RULE(dropout_gradient) {
    ls_args args = {.attrs.reals = {keep_factor(op->args.attrs.reals[0])}};
    return input == 0 ? LS_EMIT(builder, "masked", &args, dy, op->outputs[1]) : NULL;
}

static void offer_dropout(ls_sampler *sampler, ls_type x, ls_region region, double p) {
    ls_args args = {.attrs = {.ints = {0x0123456789abcdef}, .reals = {p}}};
    place(&args.attrs, x.ndim, &region);
    LS_OFFER(sampler, &args, {x}, {ls_scalar_type(LS_I64), LS_DRAW_WHOLE, 0, 0x1p40});
}

static void sample_dropout(ls_sampler *sampler) {
    ls_type x;
    for (int i = 0; ls_sample_shape(sampler, i, &x); i++)
        offer_dropout(sampler, x, ls_whole_region(&x), i % 2 ? 0.5 : 0.1);
    x = LS_TYPE(sampler->dtype, 3, 5, 7);
    offer_dropout(sampler, x, ls_whole_region(&x), 0);
    offer_dropout(sampler, x, ls_whole_region(&x), 1);
    offer_dropout(sampler, x, (ls_region){{9, 5, 7}, {3, 0, 0}}, 0.2);
    offer_dropout(sampler, x, (ls_region){{6, 5, 21}, {3, 0, 7}}, 0.7);
}

static bool infer_masked(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const ls_type *x = signature->inputs;
    return ls_expect_float(x, "the input", error) &&
           ls_expect_type(x + 1, ls_with_dtype(*x, LS_U8), "the mask", error) &&
           ls_yield(outputs, *x);
}

static void masked_values(const ls_kernel *kernel, ls_tile *tile) {
    ls_scale(kernel, tile->y, tile->x[0], ls_real_attr(kernel, 0), tile->count);
#pragma omp simd
    for (int64_t i = 0; i < tile->count; i++) {
        double scaled = tile->y[i];
        tile->y[i] = tile->x[1][i] != 0 ? scaled : 0;
    }
}

LS_MAP_KERNEL(masked, NULL)

LS_GRADIENT_RULE(masked_gradient) {
    ls_args args = {op->args.attrs};
    return input == 0 ? LS_EMIT(builder, "masked", &args, dy, op->inputs[1]) : NULL;
}

static void sample_masked(ls_sampler *sampler) {
    ls_type x;
    for (int i = 0; ls_sample_shape(sampler, i, &x); i++)
        LS_OFFER(sampler, &(ls_args){.attrs.reals = {keep_factor(i % 2 ? 0.5 : 0.1)}}, {x},
                 {ls_with_dtype(x, LS_U8)});
}

static const ls_op_def ops[] = {
    {.name = "dropout",
     .signature = "x, rng -> y, mask, next_rng",
     .meaning = "rng is an i64 scalar, and `next_rng = rng + 1`. The element at `(i0, i1, ..)` has "
                "the global index `g = first + i0 * stride0 + i1 * stride1 + ..`. Its draw is word "
                "`g % 4` of Philox4x32-10 with the key {low, high half of `seed`} and the counter "
                "{low, high half of `g / 4`, low, high half of rng}. It is kept if "
                "`(draw >> 8) / 2^24 < 1 - p`, compared in f64. mask is u8: 1 where kept, else 0. "
                "y is `masked(x, mask)` with the factor `1 / (1 - p)`, worked out in f64; p = 1 "
                "keeps nothing.",
     .ints = {"seed", "first", "stride0", "stride1", "stride2", "stride3", "stride4", "stride5",
              "stride6", "stride7"},
     .reals = {"p"},
     LS_INPUTS(2),
     .flags = LS_OP_PUBLIC | LS_OP_EXACT,
     .amp = LS_AMP_GRAY,
     .infer = infer_dropout,
     .gradient = dropout_gradient,
     .label = ls_label_elementwise,
     .locate = locate_dropout,
     .kernel = dropout_kernel,
     .sample = sample_dropout},
    {LS_ELEMENTWISE(masked, 2), .signature = "x, mask -> y",
     .meaning = "`y = mask ? x * factor : +0`. mask is u8, of x's shape. The product is rounded to "
                "C, and then to T.",
     .reals = {"factor"}, .flags = LS_OP_EXACT, .amp = LS_AMP_GRAY, .infer = infer_masked,
     .gradient = masked_gradient, .sample = sample_masked},
};

const ls_family ls_dropout_ops = {"Dropout", ops, LS_LENGTH(ops)};
