/* Choosing the experts of each token. */
#include "reference/ops/family.h"

#include <inttypes.h>

enum { K };

static bool infer_top_k_mask(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const ls_type *x = signature->inputs;
    const int64_t k = signature->args->attrs.ints[K];
    if (!ls_expect_rows(x, "the input", error))
        return false;
    if (k < 0 || k > ls_row_length(x))
        return ls_fail(error, LS_INVALID, "a row of %s has no %" PRId64 " elements to choose",
                       ls_type_text(x).text, k);
    return ls_yield(outputs, *x);
}

static bool is_larger(double a, double b) {
    return a > b || (isnan(a) && !isnan(b));
}

/* `best` lists the places of the k largest so far, from the largest down. A newcomer passes only
 * those that are smaller, so among equals the first stays ahead. */
static void top_k_mask_row(ls_task *task, int64_t index) {
    const ls_kernel *kernel = task->kernel;
    const int64_t n = ls_row_length(&kernel->inputs[0].type), k = kernel->attrs->ints[K];
    double *row = task->scratch, *best = row + n;
    ls_load(kernel, 0, index * n, n, row);
    for (int64_t i = 0; i < n; i++) {
        int64_t place = i < k ? i : k;
        for (; place > 0 && is_larger(row[i], row[(int64_t)best[place - 1]]); place--)
            best[place] = best[place - 1];
        best[place] = (double)i;
    }
    for (int64_t i = 0; i < n; i++)
        row[i] = 0;
    for (int64_t place = 0; place < k; place++)
        row[(int64_t)best[place]] = 1;
    ls_store(task, 0, index * n, n, row, NULL);
}

static bool top_k_mask_kernel(ls_kernel *kernel, ls_error *error) {
    const ls_type *x = &kernel->inputs[0].type;
    const int64_t n = ls_row_length(x);
    return ls_run_loop(kernel, &(ls_loop){top_k_mask_row, ls_rows(x), n, 2 * n + 1}, error);
}

static void sample_top_k_mask(ls_sampler *sampler) {
    ls_type x;
    for (int i = 0; ls_sample_rows(sampler, i, &x); i++) {
        const int64_t n = ls_row_length(&x), k = i % 2 ? 8 : 1;
        const ls_args args = {.attrs.ints = {k < n ? k : n}};
        /* Whole numbers, so that rows have ties. */
        LS_OFFER(sampler, &args, {x, i % 4 == 3 ? LS_DRAW_WHOLE : LS_DRAW_ANY, -3, 3});
    }
    LS_OFFER(sampler, (&(ls_args){.attrs.ints = {2}}),
             {LS_TYPE(sampler->dtype, 33, 4), LS_DRAW_WHOLE, 0, 2});
}

static const ls_op_def ops[] = {
    {.name = "top_k_mask",
     .signature = "x[.., n] -> y[.., n]",
     .meaning = "Along the last axis, 1 at the `k` largest elements and +0 elsewhere. Among equals "
                "the first wins, and NaN is larger than any number. No gradient flows through it.",
     .ints = {"k"},
     LS_INPUTS(1),
     .flags = LS_OP_PUBLIC | LS_OP_EXACT | LS_OP_FEATURE,
     .infer = infer_top_k_mask,
     .label = ls_label_rows,
     .kernel = top_k_mask_kernel,
     .sample = sample_top_k_mask},
};

const ls_family ls_routing_ops = {"Routing", ops, LS_LENGTH(ops)};
