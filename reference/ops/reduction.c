/* Sums and means over adjacent axes, and their gradient. A sum is exact before its one rounding. A
 * long column is read in pieces, whose exact totals can be joined in any order. */
#include "reference/ops/family.h"

#include "reference/number/exact_sum.h"

#include <inttypes.h>
#include <stdlib.h>

enum { FROM, TO, KEEPDIM };
enum {
    BLOCK_COLUMNS = 32,
    PIECE = 4 * LS_RUN, /* rows of a long column that are loaded at once */
    PARTS = 16,         /* of such a column, for threads to share when there are few blocks */
};

static ls_type reduced_type(const ls_type *x, const int64_t *ints, bool keepdim) {
    ls_type y = {x->dtype};
    for (int axis = 0; axis < x->ndim; axis++) {
        bool reduced = axis >= ints[FROM] && axis < ints[TO];
        if (!reduced || keepdim)
            y.shape[y.ndim++] = reduced ? 1 : x->shape[axis];
    }
    return y;
}

static bool infer_reduction(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const ls_type *x = signature->inputs;
    const int64_t *ints = signature->args->attrs.ints;
    if (!ls_expect_float(x, "the input", error) || !ls_expect_flag(ints[KEEPDIM], "keepdim", error))
        return false;
    if (ints[FROM] < 0 || ints[FROM] > ints[TO] || ints[TO] > x->ndim)
        return ls_fail(error, LS_INVALID, "%s has no axes [%" PRId64 ", %" PRId64 ")",
                       ls_type_text(x).text, ints[FROM], ints[TO]);
    return ls_yield(outputs, reduced_type(x, ints, ints[KEEPDIM]));
}

static void label_reduction(const ls_signature *signature, const ls_outputs *types LS_UNUSED,
                            ls_labels *inputs, ls_labels *outputs) {
    const int64_t *ints = signature->args->attrs.ints;
    ls_label_leading(inputs, signature->inputs[0].ndim);
    for (int axis = 0, own = 0; axis < signature->inputs[0].ndim; axis++) {
        if (axis < ints[FROM] || axis >= ints[TO])
            outputs->of[own++] = axis + 1;
        else if (ints[KEEPDIM])
            own++;
    }
}

/* Only mean has one. */
static double divisor_of(const ls_op_def *def, const ls_attrs *attrs) {
    return def->reals[0] ? attrs->reals[0] : 1;
}

LS_GRADIENT_RULE(reduction_gradient) {
    const ls_type *x = &op->inputs[0]->type;
    ls_type kept = reduced_type(x, op->args.attrs.ints, true);
    ls_args args = {.attrs.reals = {divisor_of(op->def, &op->args.attrs)}, .result = *x};
    if (op->args.attrs.ints[FROM] > 0)
        dy = ls_emit_reshape(builder, dy, &kept);
    return LS_EMIT(builder, "expand", &args, dy);
}

/* The sum of a column, or of a part of one. */
typedef struct {
    ls_exact_total total;
    ls_terms terms;
} column_sum;

/* The input as [outer, length, inner], summed in blocks of adjacent columns. */
typedef struct {
    int64_t length, inner;
    int64_t parts;
    column_sum *sums; /* [blocks, parts, BLOCK_COLUMNS], if there are several parts */
} reduction;

typedef struct {
    int64_t outer, column, width;
} block;

static block block_at(const reduction *shape, int64_t index) {
    const int64_t blocks = ls_blocks(shape->inner, BLOCK_COLUMNS);
    const int64_t column = index % blocks * BLOCK_COLUMNS;
    return (block){index / blocks, column, ls_block_length(shape->inner, column, BLOCK_COLUMNS)};
}

/* Loads rows [first, first + count) of a block into the scratch. */
static void load_rows(const ls_task *task, block at, int64_t first, int64_t count) {
    const reduction *shape = task->context;
    const int64_t start = (at.outer * shape->length + first) * shape->inner + at.column;
    if (at.width == shape->inner)
        ls_load(task->kernel, 0, start, count * at.width, task->scratch);
    else
        for (int64_t row = 0; row < count; row++)
            ls_load(task->kernel, 0, start + row * shape->inner, at.width,
                    task->scratch + row * at.width);
}

/* Stores y = sums / divisor. */
static void store_block(ls_task *task, block at, double *y, const column_sum *sums) {
    const ls_kernel *kernel = task->kernel;
    const reduction *shape = task->context;
    const double divisor = divisor_of(kernel->def, kernel->attrs);
    double slack[BLOCK_COLUMNS];
    for (int64_t i = 0; i < at.width; i++) {
        y[i] /= divisor;
        slack[i] = kernel->wants_slack ? ls_quotient_slack(kernel, &sums[i].terms, 0, divisor) : 0;
        task->tally.n_inconclusive += ls_is_inconclusive(kernel, &sums[i].terms);
    }
    ls_store(task, 0, at.outer * shape->inner + at.column, at.width, y, slack);
}

static void sum_short_columns(ls_task *task, int64_t item) {
    const ls_kernel *kernel = task->kernel;
    const reduction *shape = task->context;
    const block at = block_at(shape, item);
    column_sum sums[BLOCK_COLUMNS];
    double y[BLOCK_COLUMNS];
    load_rows(task, at, 0, shape->length);
    for (int64_t i = 0; i < at.width; i++) {
        const double *x = task->scratch + i;
        y[i] = ls_exact_sum(kernel->outputs[0].type.dtype, x, at.width, shape->length);
        ls_start_terms(kernel, &sums[i].terms, shape->length);
        if (kernel->wants_slack)
            ls_add_terms(kernel, &sums[i].terms, x, at.width, shape->length);
    }
    store_block(task, at, y, sums);
}

static void store_totals(ls_task *task, block at, const column_sum *sums) {
    double y[BLOCK_COLUMNS];
    for (int64_t i = 0; i < at.width; i++)
        y[i] = ls_total_value(&sums[i].total);
    store_block(task, at, y, sums);
}

static void sum_long_columns(ls_task *task, int64_t item) {
    const ls_kernel *kernel = task->kernel;
    const reduction *shape = task->context;
    const block at = block_at(shape, item / shape->parts);
    const int64_t pieces = ls_blocks(shape->length, PIECE), part = item % shape->parts;
    column_sum own[BLOCK_COLUMNS], *sums = shape->sums ? shape->sums + item * BLOCK_COLUMNS : own;
    for (int64_t i = 0; i < at.width; i++) {
        sums[i].total = (ls_exact_total){kernel->outputs[0].type.dtype};
        ls_start_terms(kernel, &sums[i].terms, shape->length);
    }
    for (int64_t piece = pieces * part / shape->parts; piece < pieces * (part + 1) / shape->parts;
         piece++) {
        const int64_t count = ls_block_length(shape->length, piece * PIECE, PIECE);
        load_rows(task, at, piece * PIECE, count);
        for (int64_t i = 0; i < at.width; i++) {
            ls_add_to_total(&sums[i].total, task->scratch + i, at.width, count);
            if (kernel->wants_slack)
                ls_add_terms(kernel, &sums[i].terms, task->scratch + i, at.width, count);
        }
    }
    if (!shape->sums)
        store_totals(task, at, sums);
}

static void join_parts(ls_task *task, int64_t item) {
    const reduction *shape = task->context;
    const block at = block_at(shape, item);
    column_sum *sums = shape->sums + item * shape->parts * BLOCK_COLUMNS;
    for (int64_t part = 1; part < shape->parts; part++) {
        for (int64_t i = 0; i < at.width; i++) {
            ls_join_totals(&sums[i].total, &sums[part * BLOCK_COLUMNS + i].total);
            ls_join_terms(&sums[i].terms, &sums[part * BLOCK_COLUMNS + i].terms);
        }
    }
    store_totals(task, at, sums);
}

static bool reduction_kernel(ls_kernel *kernel, ls_error *error) {
    const ls_type *x = &kernel->inputs[0].type;
    const int from = (int)kernel->attrs->ints[FROM], to = (int)kernel->attrs->ints[TO];
    reduction shape = {ls_span(x, from, to), ls_span(x, to, x->ndim), 1};
    const int64_t blocks = ls_span(x, 0, from) * ls_blocks(shape.inner, BLOCK_COLUMNS);
    const int64_t width = ls_block_length(shape.inner, 0, BLOCK_COLUMNS),
                  cost = shape.length * width;
    if (shape.length <= LS_LONGEST_CHAIN || blocks == 0)
        return ls_run_loop(kernel, &(ls_loop){sum_short_columns, blocks, cost, cost, &shape},
                           error);
    ls_loop loop = {sum_long_columns, blocks, cost, PIECE * width, &shape};
    if (blocks >= PARTS || x->dtype == LS_F64) /* which is added from left to right */
        return ls_run_loop(kernel, &loop, error);
    shape.parts = PARTS;
    loop.items *= PARTS;
    loop.cost /= PARTS;
    shape.sums = malloc((size_t)loop.items * BLOCK_COLUMNS * sizeof *shape.sums);
    const bool ok =
        shape.sums
            ? ls_run_loop(kernel, &loop, error) &&
                  ls_run_loop(kernel, &(ls_loop){join_parts, blocks, .context = &shape}, error)
            : ls_out_of_memory(error);
    free(shape.sums);
    return ok;
}

static void sample_reduction(ls_sampler *sampler) {
    static const struct {
        ls_type x;
        int from, to;
    } calls[] = {
        {{.ndim = 0}, 0, 0},
        {{.ndim = 1, {1}}, 0, 1},
        {{.ndim = 2, {3, 0}}, 1, 2},
        {{.ndim = 2, {0, 3}}, 1, 2},
        {{.ndim = 2, {5, 33}}, 1, 2},
        {{.ndim = 2, {7, 65}}, 0, 1},
        {{.ndim = 2, {257, 3}}, 0, 1},
        {{.ndim = 3, {3, 129, 2}}, 1, 2},
        {{.ndim = 2, {2, 1025}}, 1, 2},
        {{.ndim = 4, {2, 3, 5, 7}}, 1, 3},
        {{.ndim = 3, {17, 1, 241}}, 0, 3},
    };
    for (int i = 0; i < LS_LENGTH(calls); i++) {
        ls_type x = ls_with_dtype(calls[i].x, sampler->dtype);
        for (int axis = 0; sampler->lengths && axis < x.ndim; axis++)
            x.shape[axis] = sampler->lengths[axis];
        ls_args args = {.attrs.ints = {calls[i].from, calls[i].to, i % 2}};
        /* Every third call is a shard, whose divisor counts other ranks' elements too. */
        if (sampler->def->reals[0])
            args.attrs.reals[0] = (double)ls_span(&x, calls[i].from, calls[i].to) + (i % 3 == 2);
        LS_OFFER(sampler, &args, {x});
    }
}

static bool infer_expand(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const ls_type *x = signature->inputs;
    ls_type wanted = ls_with_dtype(signature->args->result, x->dtype), y;
    if (!ls_expect_float(x, "the input", error) || !ls_check_type(&wanted, error))
        return false;
    if (!ls_broadcast(x, &wanted, &y) || !ls_same_shape(&y, &wanted))
        return ls_fail(error, LS_INVALID, "%s does not broadcast to %s", ls_type_text(x).text,
                       ls_type_text(&wanted).text);
    return ls_yield(outputs, y);
}

static void expand_values(const ls_kernel *kernel, ls_tile *tile) {
    double divisor = kernel->attrs->reals[0];
#pragma omp simd
    for (int64_t i = 0; i < tile->count; i++)
        tile->y[i] = tile->x[0][i] / divisor;
}

static void expand_slack(const ls_kernel *kernel, ls_tile *tile) {
    double error = kernel->attrs->reals[0] == 1 ? 0 : ls_roundings(kernel, 3);
    for (int64_t i = 0; i < tile->count; i++)
        tile->slack[i] = error * fabs(tile->y[i]);
}

LS_MAP_KERNEL(expand, expand_slack)

LS_GRADIENT_RULE(expand_gradient) {
    ls_value *sum = ls_emit_unbroadcast(builder, dy, &op->inputs[0]->type);
    const ls_args args = {op->args.attrs, sum->type};
    return args.attrs.reals[0] == 1 ? sum : LS_EMIT(builder, "expand", &args, sum);
}

static void sample_expand(ls_sampler *sampler) {
    const int64_t rows = ls_length_or(sampler, 0, 5), columns = ls_length_or(sampler, 1, 65);
    const ls_type pairs[][2] = {
        {{.ndim = 0}, {.ndim = 0}},
        {{.ndim = 0}, {.ndim = 1, {1025}}},
        {{.ndim = 2, {rows, 1}}, {.ndim = 2, {rows, ls_length_or(sampler, 1, 33)}}},
        {{.ndim = 1, {columns}}, {.ndim = 2, {ls_length_or(sampler, 0, 3), columns}}},
        {{.ndim = 3, {3, 1, 7}}, {.ndim = 4, {2, 3, 5, 7}}},
        {{.ndim = 2, {3, 1}}, {.ndim = 2, {3, 0}}},
    };
    for (int i = 0; i < 2 * LS_LENGTH(pairs); i++) {
        ls_args args = {.attrs.reals = {i % 2 ? 1 : 33}, .result = pairs[i / 2][1]};
        LS_OFFER(sampler, &args, {ls_with_dtype(pairs[i / 2][0], sampler->dtype)});
    }
}

#define REDUCTION                                                                                  \
    .signature = "x -> y", .ints = {"from", "to", "keepdim"}, LS_INPUTS(1), .flags = LS_OP_PUBLIC, \
    .amp = LS_AMP_BLACK_AT_O1, .linear = 1, .infer = infer_reduction,                              \
    .gradient = reduction_gradient, .label = label_reduction, .kernel = reduction_kernel,          \
    .sample = sample_reduction

static const ls_op_def ops[] = {
    {.name = "sum",
     .meaning = "Sums the adjacent axes `[from, to)` in C, and rounds to T once. "
                "With `keepdim` they stay, with length 1. An empty sum is +0.",
     REDUCTION},
    {.name = "mean",
     .meaning = "As `sum`, divided by `divisor` before the rounding. The divisor is the count in "
                "the global tensor, of which x may be a part.",
     .reals = {"divisor"},
     REDUCTION},
    {LS_ELEMENTWISE(expand, 1), .signature = "x -> y",
     .meaning = "`y = x / divisor`, with x broadcast to y's shape as in NumPy.",
     .reals = {"divisor"}, .flags = LS_OP_PUBLIC, .linear = 1, .infer = infer_expand,
     .gradient = expand_gradient, .sample = sample_expand},
};

const ls_family ls_reduction_ops = {"Reductions", ops, LS_LENGTH(ops)};
