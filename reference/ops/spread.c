/* Building a large matrix from a small one, and checking a large matrix against a small one. No
 * model uses these: with them, a device checks every element of a large product by itself. */
#include "reference/ops/family.h"

#include <string.h>

/* `places` are the two lists that say which row and column of the table each element takes. */
static bool spread_type(const ls_type *table, const ls_type *places, ls_type *y, ls_error *error) {
    if (!ls_is_fp8(table->dtype) && !ls_expect_float(table, "the table", error))
        return false;
    if (table->ndim != 2 || ls_elements(table) == 0)
        return ls_fail(error, LS_INVALID, "the table must be a matrix with elements, but is %s",
                       ls_type_text(table).text);
    *y = LS_TYPE(table->dtype, ls_elements(&places[0]), ls_elements(&places[1]));
    return ls_expect_type(&places[0], LS_TYPE(LS_I64, y->shape[0]), "rows", error) &&
           ls_expect_type(&places[1], LS_TYPE(LS_I64, y->shape[1]), "columns", error);
}

static bool infer_spread(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    ls_type y;
    return spread_type(signature->inputs, signature->inputs + 1, &y, error) && ls_yield(outputs, y);
}

static bool infer_spread_check(const ls_signature *signature, ls_outputs *outputs,
                               ls_error *error) {
    const ls_type *inputs = signature->inputs;
    ls_type y;
    return spread_type(&inputs[1], &inputs[3], &y, error) &&
           ls_expect_type(&inputs[0], y, "y", error) &&
           ls_expect_type(&inputs[2], inputs[1], "greatest", error) &&
           ls_yield(outputs, inputs[3]) && ls_yield(outputs, inputs[3]);
}

/* The place in the table of element [row, column]. The last three inputs are the table and lists.
 */
static int64_t table_index(const ls_kernel *kernel, int64_t row, int64_t column) {
    const int table = kernel->n_inputs - 3;
    return ls_load_integer(kernel, table + 1, row) * kernel->inputs[table].type.shape[1] +
           ls_load_integer(kernel, table + 2, column);
}

static void spread_row(ls_task *task, int64_t row) {
    const ls_kernel *kernel = task->kernel;
    const int64_t n = kernel->outputs[0].type.shape[1];
    const size_t size = ls_dtype_size(kernel->outputs[0].type.dtype);
    char *y = (char *)task->scratch;
    for (int64_t column = 0; column < n; column++)
        memcpy(y + (size_t)column * size,
               ls_address(&kernel->inputs[0], table_index(kernel, row, column)), size);
    ls_store_bits(task, 0, row * n, n, y);
}

static bool spread_kernel(ls_kernel *kernel, ls_error *error) {
    const int64_t *shape = kernel->outputs[0].type.shape;
    return ls_run_loop(kernel, &(ls_loop){spread_row, shape[0], shape[1], shape[1]}, error);
}

static void check_row(ls_task *task, int64_t row) {
    const ls_kernel *kernel = task->kernel;
    const ls_tensor *y = &kernel->inputs[0];
    const int64_t n = y->type.shape[1];
    int64_t first = -1;
    uint64_t digest = 0;
    for (int64_t column = n - 1; column >= 0; column--) {
        const int64_t at = table_index(kernel, row, column);
        const double x = ls_load_one(kernel, 0, row * n + column);
        if (!(x >= ls_load_one(kernel, 1, at) && x <= ls_load_one(kernel, 2, at)))
            first = column;
        uint64_t bits = 0;
        memcpy(&bits, ls_address(y, row * n + column), ls_dtype_size(y->type.dtype));
        digest += bits * (2 * (uint64_t)column + 1);
    }
    ls_store_bits(task, 0, row, 1, &first);
    ls_store_bits(task, 1, row, 1, &digest);
}

static bool spread_check_kernel(ls_kernel *kernel, ls_error *error) {
    const int64_t *shape = kernel->inputs[0].type.shape;
    return ls_run_loop(kernel, &(ls_loop){check_row, shape[0], shape[1]}, error);
}

static void sample_spread(ls_sampler *sampler) {
    const ls_type table = LS_TYPE(sampler->dtype, 5, 7);
    ls_type y;
    for (int i = 0; ls_sample_rows(sampler, i, &y); i++) {
        y = LS_TYPE(y.dtype, ls_rows(&y), ls_row_length(&y));
        const ls_sample_input rows = {LS_TYPE(LS_I64, y.shape[0]), LS_DRAW_WHOLE, 0, 4};
        const ls_sample_input columns = {LS_TYPE(LS_I64, y.shape[1]), LS_DRAW_WHOLE, 0, 6};
        if (sampler->def->kernel == spread_kernel)
            LS_OFFER(sampler, NULL, {table}, rows, columns);
        else /* ordinary values lie within 3 of zero, so that few are out of range */
            LS_OFFER(sampler, NULL, {y}, {table, LS_DRAW_BETWEEN, -3.5, -2},
                     {table, LS_DRAW_BETWEEN, 2, 3.5}, rows, columns);
    }
}

static const ls_op_def ops[] = {
    {.name = "spread",
     .signature = "table[p, q], rows[m], columns[n] -> y[m, n]",
     .meaning =
         "`y[i, j] = table[rows[i], columns[j]]`. rows and columns are i64, and lie within "
         "the table. This op and the next are sent only to a device that names them among "
         "its features; for any other, lockstep copies the tensors and does the work itself.",
     LS_INPUTS(3),
     .flags = LS_OP_EXACT | LS_OP_FEATURE,
     .infer = infer_spread,
     .kernel = spread_kernel,
     .sample = sample_spread},
    {.name = "spread_check",
     .signature =
         "y[m, n], least[p, q], greatest[p, q], rows[m], columns[n] -> first[m], digest[m]",
     .meaning = "`first[i]` is the lowest j for which `least[r, c] <= y[i, j] <= greatest[r, c]` "
                "does not hold, with `r = rows[i]` and `c = columns[j]`; or -1. It does not hold "
                "for NaN. `digest[i]` is the sum over j of `(2 * j + 1) * bits(y[i, j])`, with the "
                "bits read as an unsigned number, modulo 2^64. Both are i64.",
     LS_INPUTS(5),
     .flags = LS_OP_EXACT | LS_OP_FEATURE,
     .infer = infer_spread_check,
     .kernel = spread_check_kernel,
     .sample = sample_spread},
};

const ls_family ls_spread_ops = {"Checking large products", ops, LS_LENGTH(ops)};
