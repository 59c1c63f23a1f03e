/* Constants, casts and the four operations. One f64 operation on narrower numbers, rounded again,
 * is correctly rounded, because 53 bits are more than twice 24 plus 2. */
#include "reference/ops/family.h"

static bool infer_fill(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const ls_type *result = &signature->args->result;
    double value = signature->args->attrs.reals[0];
    if (!ls_check_type(result, error))
        return false;
    bool fits = result->dtype == LS_U8 ? value == 0 || value == 1
                                       : value == floor(value) && fabs(value) <= 0x1p53;
    if (!ls_is_float(result->dtype) && !fits)
        return ls_fail(error, LS_INVALID, "%s cannot hold %g", ls_dtype_name(result->dtype), value);
    return ls_yield(outputs, *result);
}

static void fill_tile(ls_task *task, int64_t tile) {
    const ls_kernel *kernel = task->kernel;
    const ls_type *type = &kernel->outputs[0].type;
    int64_t first = tile * LS_TILE, count = ls_block_length(ls_elements(type), first, LS_TILE);
    double values[LS_TILE], encoded[LS_TILE];
    for (int64_t i = 0; i < count; i++)
        values[i] = kernel->attrs->reals[0];
    if (ls_is_float(type->dtype)) {
        ls_store(task, 0, first, count, values, NULL);
        return;
    }
    ls_encode(encoded, type->dtype, values, count);
    ls_store_bits(task, 0, first, count, encoded);
}

static bool fill_kernel(ls_kernel *kernel, ls_error *error) {
    return ls_run_tiles(kernel, fill_tile, ls_elements(&kernel->outputs[0].type), NULL, error);
}

static void sample_fill(ls_sampler *sampler) {
    /* The last two lie just past a tie of f16 and of bf16, where rounding twice goes wrong. */
    static const double values[] = {
        0.1, 1, -0.0, -INFINITY, 3e-8, 1 + 0x1p-11 + 0x1p-30, 1 + 0x1p-8 + 0x1p-30};
    ls_args args = {0};
    for (int i = 0; ls_sample_shape(sampler, i, &args.result); i++) {
        args.attrs.reals[0] = ls_is_float(sampler->dtype) ? values[i % LS_LENGTH(values)] : i % 2;
        ls_offer(sampler, &args, NULL, 0);
    }
}

static bool infer_cast(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    ls_type result = ls_with_dtype(signature->inputs[0], signature->args->result.dtype);
    return (ls_is_fp8(result.dtype) || ls_expect_float(&result, "the result", error)) &&
           ls_yield(outputs, result);
}

LS_GRADIENT_RULE(cast_gradient) {
    ls_dtype dtype = op->inputs[0]->type.dtype;
    return ls_is_float(dtype) ? ls_emit_cast(builder, dy, dtype) : NULL;
}

/* A double that rounds to a narrower type as x does: the bits that do not fit leave a 1 behind. */
static double integer_rounded_to_odd(int64_t x) {
    uint64_t size = x < 0 ? -(uint64_t)x : (uint64_t)x;
    if (size >> 53 && size & 0x7ff)
        size = (size & ~(uint64_t)0x7ff) | 0x800;
    return x < 0 ? -(double)size : (double)size;
}

static void cast_tile(ls_task *task, int64_t tile) {
    const ls_kernel *kernel = task->kernel;
    const ls_type *from = &kernel->inputs[0].type;
    int64_t first = tile * LS_TILE, count = ls_block_length(ls_elements(from), first, LS_TILE);
    double values[LS_TILE];
    if (from->dtype == LS_I64 && kernel->compute != LS_F64)
        for (int64_t i = 0; i < count; i++)
            values[i] = integer_rounded_to_odd(ls_load_integer(kernel, 0, first + i));
    else
        ls_load(kernel, 0, first, count, values);
    ls_store(task, 0, first, count, values, NULL);
}

static bool cast_kernel(ls_kernel *kernel, ls_error *error) {
    return ls_run_tiles(kernel, cast_tile, ls_elements(&kernel->inputs[0].type), NULL, error);
}

static void sample_cast(ls_sampler *sampler) {
    ls_type x;
    for (int target = 0; target < LS_DTYPES; target++) {
        const ls_args args = {.result.dtype = (ls_dtype)target};
        if (!ls_is_float(args.result.dtype) || args.result.dtype == sampler->dtype)
            continue;
        for (int i = 0; ls_sample_shape(sampler, i, &x); i++)
            LS_OFFER(sampler, &args, {x});
    }
}

static bool infer_binary(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const ls_type *a = &signature->inputs[0], *b = &signature->inputs[1];
    ls_type result;
    if (!ls_expect_float(a, "the left operand", error) ||
        !ls_expect_float(b, "the right operand", error) ||
        !ls_expect_type(b, ls_with_dtype(*b, a->dtype), "the right operand", error))
        return false;
    if (!ls_broadcast(a, b, &result))
        return ls_fail(error, LS_INVALID, "the shapes of %s and %s do not broadcast",
                       ls_type_text(a).text, ls_type_text(b).text);
    return ls_yield(outputs, result);
}

#define BINARY_KERNEL(name, operator)                                                              \
    LS_VECTORISED static void name##_values(const ls_kernel *kernel LS_UNUSED, ls_tile *tile) {    \
        _Pragma("omp simd") for (int64_t i = 0; i < tile->count; i++) tile->y[i] =                 \
            tile->x[0][i] operator tile->x[1][i];                                                  \
    }                                                                                              \
    static bool name##_kernel(ls_kernel *kernel, ls_error *error) {                                \
        return ls_map(kernel, name##_values, NULL, error);                                         \
    }

BINARY_KERNEL(add, +)
BINARY_KERNEL(sub, -)
BINARY_KERNEL(mul, *)
BINARY_KERNEL(div, /)

LS_GRADIENT_RULE(add_gradient) {
    return ls_emit_unbroadcast(builder, dy, &op->inputs[input]->type);
}

LS_GRADIENT_RULE(sub_gradient) {
    ls_value *sum = ls_emit_unbroadcast(builder, dy, &op->inputs[input]->type);
    return input == 0 ? sum : LS_EMIT(builder, "neg", NULL, sum);
}

LS_GRADIENT_RULE(mul_gradient) {
    ls_value *product = LS_EMIT(builder, "mul", NULL, dy, op->inputs[1 - input]);
    return ls_emit_unbroadcast(builder, product, &op->inputs[input]->type);
}

/* da = dy / b; db = -(dy / b) * y. */
LS_GRADIENT_RULE(div_gradient) {
    if (!*memo)
        *memo = ls_emit_op(builder, "div", (ls_value *[]){dy, op->inputs[1]}, 2, NULL);
    ls_value *term = (*memo)->outputs[0];
    if (input == 1)
        term = LS_EMIT(builder, "mul", NULL, term, op->outputs[0]);
    return sub_gradient(builder, op, input, term, memo);
}

static void sample_binary(ls_sampler *sampler) {
    ls_dtype dtype = sampler->dtype;
    const int64_t rows = ls_length_or(sampler, 0, 5), columns = ls_length_or(sampler, 1, 65);
    const ls_type pairs[][2] = {
        {LS_TYPE(dtype, rows, ls_length_or(sampler, 1, 33)), ls_scalar_type(dtype)},
        {LS_TYPE(dtype, ls_length_or(sampler, 0, 9), columns), LS_TYPE(dtype, columns)},
        {LS_TYPE(dtype, rows, ls_length_or(sampler, 1, 129)), LS_TYPE(dtype, rows, 1)},
        {LS_TYPE(dtype, 3, 1, 7), LS_TYPE(dtype, 5, 1)},
        {LS_TYPE(dtype, 2, 3, 4, 5), LS_TYPE(dtype, 2, 1, 4, 1)},
        {LS_TYPE(dtype, 0, 3), LS_TYPE(dtype, 1, 3)},
    };
    ls_sample_alike(sampler);
    for (int i = 0; i < LS_LENGTH(pairs); i++) {
        LS_OFFER(sampler, NULL, {pairs[i][0]}, {pairs[i][1]});
        LS_OFFER(sampler, NULL, {pairs[i][1]}, {pairs[i][0]});
    }
}

#define BINARY(op, symbol)                                                                         \
    .name = #op, .signature = "a, b -> y",                                                         \
    .meaning = "`y = a " symbol " b`. The shapes broadcast as in NumPy.", .min_inputs = 2,         \
    .max_inputs = 2, .flags = LS_OP_PUBLIC | LS_OP_EXACT, .amp = LS_AMP_GRAY,                      \
    .infer = infer_binary, .gradient = op##_gradient, .label = ls_label_elementwise,               \
    .kernel = op##_kernel, .sample = sample_binary

static const ls_op_def ops[] = {
    {.name = "fill",
     .signature = "-> y",
     .meaning = "Every element is `value`, rounded once, straight to y's dtype. That may be i64 or "
                "u8, and then holds the value.",
     .reals = {"value"},
     .flags = LS_OP_PUBLIC | LS_OP_EXACT | LS_OP_ANY_DTYPE,
     .infer = infer_fill,
     .label = ls_label_elementwise,
     .kernel = fill_kernel,
     .sample = sample_fill},
    {.name = "cast",
     .signature = "x -> y",
     .meaning = "x, of any dtype, rounded once to y's, which is floating. Going from f64 or i64 to "
                "16 or 8 bits by way of f32 rounds twice, and is wrong. e4m3 saturates at 448, "
                "infinities too; e5m2 overflows to infinity.",
     LS_INPUTS(1),
     .flags = LS_OP_PUBLIC | LS_OP_EXACT | LS_OP_ANY_DTYPE,
     .infer = infer_cast,
     .gradient = cast_gradient,
     .label = ls_label_elementwise,
     .kernel = cast_kernel,
     .sample = sample_cast},
    {BINARY(add, "+"), .additive = true},
    {BINARY(sub, "-"), .additive = true},
    {BINARY(mul, "*"), .linear = 3},
    {BINARY(div, "/"), .linear = 1},
};

const ls_family ls_arithmetic_ops = {"Arithmetic", ops, LS_LENGTH(ops)};
