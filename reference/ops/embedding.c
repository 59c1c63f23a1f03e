/* Looking rows up in a table. */
#include "reference/ops/family.h"

#include <stdlib.h>

enum { FIRST, STRIP = 64 };

/* The type of the rows that `ids` selects. */
static bool lookup_type(const ls_type *table, const ls_type *ids, ls_type *rows, ls_error *error) {
    if (!ls_expect_float(table, "the table", error) ||
        !ls_expect_type(ids, ls_with_dtype(*ids, LS_I64), "the ids", error))
        return false;
    if (table->ndim != 2)
        return ls_fail(error, LS_INVALID, "the table must have 2 axes, but is %s",
                       ls_type_text(table).text);
    if (ids->ndim == LS_MAX_DIMS)
        return ls_fail(error, LS_INVALID, "the ids may have at most %d axes", LS_MAX_DIMS - 1);
    *rows = ls_with_dtype(*ids, table->dtype);
    rows->shape[rows->ndim++] = table->shape[1];
    return true;
}

static bool infer_embedding(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    ls_type y;
    return lookup_type(&signature->inputs[0], &signature->inputs[1], &y, error) &&
           ls_yield(outputs, y);
}

static bool infer_embedding_grad(const ls_signature *signature, ls_outputs *outputs,
                                 ls_error *error) {
    const ls_type *dy = signature->inputs;
    ls_type table = ls_with_dtype(signature->args->result, dy->dtype), y;
    return ls_check_type(&table, error) && lookup_type(&table, &signature->inputs[1], &y, error) &&
           ls_expect_type(dy, y, "dy", error) && ls_yield(outputs, table);
}

static void label_embedding(const ls_signature *signature LS_UNUSED, const ls_outputs *types,
                            ls_labels *inputs, ls_labels *outputs) {
    int ndim = types->types[0].ndim;
    inputs[0] = (ls_labels){{ndim + 1, ndim}};
    ls_label_leading(&inputs[1], ndim - 1);
    ls_label_leading(outputs, ndim);
}

static void locate_embedding(ls_op *op) {
    op->args.attrs.ints[FIRST] = op->inputs[0]->region.origin[0];
}

LS_GRADIENT_RULE(embedding_gradient) {
    ls_args args = {op->args.attrs, op->inputs[0]->type};
    return input == 0 ? LS_EMIT(builder, "embedding_grad", &args, dy, op->inputs[1]) : NULL;
}

static void look_up(ls_task *task, int64_t index) {
    const ls_kernel *kernel = task->kernel;
    const ls_tensor *table = &kernel->inputs[0];
    int64_t width = table->type.shape[1];
    int64_t row = ls_load_index(kernel, 1, index, kernel->attrs->ints[FIRST], table->type.shape[0]);
    if (row < 0)
        ls_store_zeros(task, 0, index * width, width);
    else
        ls_store_bits(task, 0, index * width, width, ls_address(table, row * width));
}

static bool embedding_kernel(ls_kernel *kernel, ls_error *error) {
    const ls_type *y = &kernel->outputs[0].type;
    return ls_run_loop(kernel, &(ls_loop){look_up, ls_rows(y), ls_row_length(y) / 4}, error);
}

/* For each row of the table, a list of the positions that use it, in rising order; -1 ends it. */
typedef struct {
    int64_t *head, *count, *next;
    int64_t *used, n_used; /* the rows whose list is not empty */
} uses;

static void zero_if_unused(ls_task *task, int64_t row) {
    const int64_t width = task->kernel->outputs[0].type.shape[1];
    if (((const uses *)task->context)->count[row] == 0)
        ls_store_zeros(task, 0, row * width, width);
}

/* Items go down a strip of columns, so that threads share even one very frequent row. */
static void sum_uses(ls_task *task, int64_t item) {
    const ls_kernel *kernel = task->kernel;
    const uses *list = task->context;
    const int64_t row = list->used[item % list->n_used], first = item / list->n_used * STRIP;
    const int64_t width = kernel->outputs[0].type.shape[1];
    const int64_t count = ls_block_length(width, first, STRIP);
    ls_terms terms[STRIP];
    double values[STRIP], slack[STRIP];
    for (int64_t i = 0; i < count; i++)
        ls_start_terms(kernel, &terms[i], list->count[row]);
    for (int64_t use = list->head[row]; use >= 0; use = list->next[use]) {
        ls_load(kernel, 0, use * width + first, count, values);
        for (int64_t i = 0; i < count; i++)
            ls_add_term(&terms[i], values[i]);
    }
    for (int64_t i = 0; i < count; i++) {
        values[i] = terms[i].sum;
        slack[i] = kernel->wants_slack ? ls_quotient_slack(kernel, &terms[i], 0, 1) : 0;
        task->tally.n_inconclusive += ls_is_inconclusive(kernel, &terms[i]);
    }
    ls_store(task, 0, row * width + first, count, values, slack);
}

static bool embedding_grad_kernel(ls_kernel *kernel, ls_error *error) {
    const ls_type *table = &kernel->outputs[0].type;
    const int64_t rows = table->shape[0], width = table->shape[1];
    const int64_t positions = ls_elements(&kernel->inputs[1].type);
    ls_auto_free int64_t *links = calloc((size_t)(3 * rows + positions + 1), sizeof *links);
    if (!links)
        return ls_out_of_memory(error);
    uses list = {links, links + rows, links + 3 * rows, links + 2 * rows};
    for (int64_t use = positions - 1; use >= 0; use--) {
        const int64_t row = ls_load_index(kernel, 1, use, kernel->attrs->ints[FIRST], rows);
        if (row < 0)
            continue;
        if (list.count[row]++ == 0) {
            list.used[list.n_used++] = row;
            list.head[row] = -1;
        }
        list.next[use] = list.head[row];
        list.head[row] = use;
    }
    const ls_loop sums = {sum_uses, list.n_used * ls_blocks(width, STRIP),
                          ls_block_length(width, 0, STRIP) * positions / (list.n_used + 1), 0,
                          &list};
    return ls_run_loop(kernel, &(ls_loop){zero_if_unused, rows, width / 4, 0, &list}, error) &&
           ls_run_loop(kernel, &sums, error);
}

static void offer_lookup(ls_sampler *sampler, int64_t rows, int64_t width, int64_t first,
                         ls_type ids) {
    ls_type table = LS_TYPE(sampler->dtype, rows, width);
    ls_type dy = ls_with_dtype(ids, sampler->dtype);
    dy.shape[dy.ndim++] = width;
    ls_args args = {.attrs.ints = {first}, .result = table};
    /* A shard's ids fall on both sides of it. */
    double last = (double)(rows + 2 * first - 1);
    LS_OFFER(sampler, &args, {sampler->def->gradient ? table : dy}, {ids, LS_DRAW_WHOLE, 0, last});
}

static void sample_embedding(ls_sampler *sampler) {
    static const struct {
        int64_t rows, width, first;
        ls_type ids;
    } calls[] = {
        {1, 1, 0, {LS_I64, 0}},          {5, 3, 0, {LS_I64, 1, {0}}},
        {3, 0, 0, {LS_I64, 1, {4}}},     {0, 3, 2, {LS_I64, 1, {4}}},
        {7, 33, 0, {LS_I64, 2, {3, 5}}}, {65, 5, 65, {LS_I64, 1, {129}}},
        {2, 3, 0, {LS_I64, 1, {1025}}},  {3, 513, 3, {LS_I64, 1, {7}}},
    };
    const int64_t *asked = sampler->lengths;
    if (asked)
        offer_lookup(sampler, asked[0], asked[1], 0, LS_TYPE(LS_I64, asked[2]));
    for (int i = 0; !asked && i < LS_LENGTH(calls); i++)
        offer_lookup(sampler, calls[i].rows, calls[i].width, calls[i].first, calls[i].ids);
}

static const ls_op_def ops[] = {
    {.name = "embedding",
     .signature = "table[v, d], ids[..] -> y[.., d]",
     .meaning = "For each i64 id, row `id - first` of the table, or +0 where that is outside "
                "`[0, v)`.",
     .ints = {"first"},
     LS_INPUTS(2),
     .flags = LS_OP_PUBLIC | LS_OP_EXACT,
     .amp = LS_AMP_BLACK,
     .linear = 1,
     .infer = infer_embedding,
     .gradient = embedding_gradient,
     .label = label_embedding,
     .locate = locate_embedding,
     .kernel = embedding_kernel,
     .sample = sample_embedding},
    {.name = "embedding_grad",
     .signature = "dy[.., d], ids[..] -> dtable[v, d]",
     .meaning = "Row r is the sum of the rows of dy whose `id - first` is r, taken in C and "
                "rounded to T once; +0 where there are none. The order must be the same in every "
                "run unless the device declares the op unrepeatable.",
     .ints = {"first"},
     LS_INPUTS(2),
     .linear = 1,
     .infer = infer_embedding_grad,
     .kernel = embedding_grad_kernel,
     .sample = sample_embedding},
};

const ls_family ls_embedding_ops = {"Embedding", ops, LS_LENGTH(ops)};
