/* Ops in which each output element depends on one element of each input. */
#include "kernels/cpu/real.h"
#include "kernels/cpu/walk.h"

#include <Random123/philox.h>

/* Defines the kernel out[i] = formula, in which `x` is the first input's element. */
#define UNARY(name, formula)                                                                       \
    static void name(const ls_cpu_work *work) {                                                    \
        const real *xs = work->in[0];                                                              \
        real *out = work->out[0];                                                                  \
        const int64_t count = ls_elements(output_type(work, 0));                                   \
        LS_PARALLEL(count)                                                                         \
        for (int64_t i = 0; i < count; i++) {                                                      \
            const real x = xs[i];                                                                  \
            out[i] = formula;                                                                      \
        }                                                                                          \
    }

/* The same for two inputs, which broadcast, and whose elements are named `a` and `b`. The loops
 * differ only in what the compiler knows about the steps. */
#define BINARY_LOOP(a, a_step, b, b_step, formula)                                                 \
    for (int64_t i = 0; i < run.count; i++) {                                                      \
        const real a = as[i * (a_step)], b = bs[i * (b_step)];                                     \
        out[i] = formula;                                                                          \
    }
#define BINARY(name, a, b, formula)                                                                \
    static void name(const ls_cpu_work *work) {                                                    \
        const ls_walk walk = broadcast(work);                                                      \
        LS_PARALLEL(ls_elements(output_type(work, 0)))                                             \
        for (int64_t index = 0; index < walk.n_runs; index++) {                                    \
            const ls_walk_run run = ls_walk_at(&walk, index);                                      \
            const real *as = (const real *)work->in[0] + run.start[0];                             \
            const real *bs = (const real *)work->in[1] + run.start[1];                             \
            real *restrict out = (real *)work->out[0] + run.first;                                 \
            if (run.step[0] == 0)                                                                  \
                BINARY_LOOP(a, 0, b, 1, formula)                                                   \
            else if (run.step[1] == 0)                                                             \
                BINARY_LOOP(a, 1, b, 0, formula)                                                   \
            else                                                                                   \
                BINARY_LOOP(a, 1, b, 1, formula)                                                   \
        }                                                                                          \
    }

/* Steps are 0 or 1, and both are 0 only in a run of one element. */
static ls_walk broadcast(const ls_cpu_work *work) {
    const ls_type *type = output_type(work, 0);
    const ls_strides a = ls_broadcast_strides(input_type(work, 0), type->ndim);
    const ls_strides b =
        ls_broadcast_strides(input_type(work, work->call->n_inputs - 1), type->ndim);
    return ls_new_walk(type, &a, &b);
}

/* exp never overflows here, so tiny results keep their digits. */
static inline real logistic(real x) {
    const real small = MATH(exp)(-MATH(fabs)(x));
    return (x < 0 ? small : 1) / (1 + small);
}

static const real root_half = (real)M_SQRT1_2;
static const real root_two_over_pi = (real)(M_2_SQRTPI * M_SQRT1_2);
static const real gelu_cubic = (real)0.044715;

static inline real normal_cdf(real x) {
    return (1 + MATH(erf)(x * root_half)) / 2;
}

static inline real normal_density(real x) {
    return root_two_over_pi / 2 * MATH(exp)(-x * x / 2);
}

/* (1 + tanh(z)) / 2 is logistic(2z), which is quicker and does not cancel. */
static inline real gelu_tanh_gate(real x) {
    return logistic(2 * root_two_over_pi * (x + gelu_cubic * x * x * x));
}

static inline real gelu_tanh_slope(real x) {
    const real gate = gelu_tanh_gate(x), bell = 2 * gate * (1 - gate);
    /* Where the gate has saturated, the inner slope may have overflowed. */
    const real inner_slope = bell == 0 ? 0 : root_two_over_pi * (1 + 3 * gelu_cubic * x * x);
    return gate + x * bell * inner_slope;
}

UNARY(negate, -x)
UNARY(square_root, MATH(sqrt)(x))
UNARY(reciprocal_root, 1 / MATH(sqrt)(x))
UNARY(exponential, MATH(exp)(x))
UNARY(logarithm, MATH(log)(x))
UNARY(sine, MATH(sin)(x))
UNARY(cosine, MATH(cos)(x))
UNARY(relu, x <= 0 ? 0 : x)
UNARY(hyperbolic_tangent, MATH(tanh)(x))
UNARY(sigmoid, logistic(x))
UNARY(gelu_erf, normal_cdf(x) * x)
UNARY(gelu_tanh, gelu_tanh_gate(x) * x)

BINARY(add, a, b, a + b)
BINARY(subtract, a, b, a - b)
BINARY(multiply, a, b, (a * b))
BINARY(divide, a, b, a / b)
BINARY(sqrt_grad, dy, y, dy / (2 * y))
BINARY(rsqrt_grad, dy, y, -dy *y *y *(y / 2))
BINARY(relu_grad, dy, y, y > 0 ? dy : 0)
BINARY(tanh_grad, dy, y, (1 - y * y) * dy)
BINARY(sigmoid_grad, dy, y, (1 - y) * y * dy)
BINARY(gelu_erf_grad, dy, x, (normal_cdf(x) + x * normal_density(x)) * dy)
BINARY(gelu_tanh_grad, dy, x, gelu_tanh_slope(x) * dy)

static void gelu(const ls_cpu_work *work) {
    (work->call->attrs.ints[0] ? gelu_tanh : gelu_erf)(work);
}

static void gelu_grad(const ls_cpu_work *work) {
    (work->call->attrs.ints[0] ? gelu_tanh_grad : gelu_erf_grad)(work);
}

/* y = broadcast(x) / divisor. */
static void expand(const ls_cpu_work *work) {
    const real divisor = real_attr(work, 0);
    const ls_walk walk = broadcast(work);
    LS_PARALLEL(ls_elements(output_type(work, 0)))
    for (int64_t index = 0; index < walk.n_runs; index++) {
        const ls_walk_run run = ls_walk_at(&walk, index);
        const real *x = (const real *)work->in[0] + run.start[0];
        real *y = (real *)work->out[0] + run.first;
        for (int64_t i = 0; i < run.count; i++)
            y[i] = x[i * run.step[0]] / divisor;
    }
}

static void apply_mask(real *y, const real *x, const uint8_t *mask, real factor, int64_t count) {
    LS_PARALLEL(count)
    for (int64_t i = 0; i < count; i++) {
        const real kept = x[i] * factor;
        y[i] = mask[i] ? kept : 0;
    }
}

static void masked(const ls_cpu_work *work) {
    apply_mask(work->out[0], work->in[0], work->in[1], real_attr(work, 0),
               ls_elements(output_type(work, 0)));
}

/* mask[i] tells whether word first + i * step of the Philox stream, as a fraction, is below `keep`.
 */
static void draw_mask(uint8_t *mask, uint64_t seed, uint64_t stream, double keep, int64_t first,
                      int64_t step, int64_t count) {
    const philox4x32_key_t key = {{(uint32_t)seed, (uint32_t)(seed >> 32)}};
    philox4x32_ctr_t words = {{0}};
    uint64_t drawn = UINT64_MAX;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t word = (uint64_t)(first + i * step), block = word / 4;
        if (block != drawn) {
            const philox4x32_ctr_t counter = {{(uint32_t)block, (uint32_t)(block >> 32),
                                               (uint32_t)stream, (uint32_t)(stream >> 32)}};
            words = philox4x32(counter, key);
            drawn = block;
        }
        mask[i] = (double)(words.v[word % 4] >> 8) * 0x1p-24 < keep;
    }
}

static void dropout(const ls_cpu_work *work) {
    const ls_attrs *attrs = &work->call->attrs;
    const ls_type *type = input_type(work, 0);
    const uint64_t stream = *(const uint64_t *)work->in[1];
    const double keep = 1 - attrs->reals[0];
    ls_strides global;
    for (int axis = 0; axis < LS_MAX_DIMS; axis++)
        global.of[axis] = attrs->ints[2 + axis];
    const ls_walk walk = ls_new_walk(type, &global, &global);
    uint8_t *mask = work->out[1];
    LS_PARALLEL(ls_elements(type))
    for (int64_t index = 0; index < walk.n_runs; index++) {
        const ls_walk_run run = ls_walk_at(&walk, index);
        draw_mask(mask + run.first, (uint64_t)attrs->ints[0], stream, keep,
                  attrs->ints[1] + run.start[0], run.step[0], run.count);
    }
    apply_mask(work->out[0], work->in[0], mask, keep > 0 ? (real)(1 / keep) : 0, ls_elements(type));
    *(uint64_t *)work->out[2] = stream + 1;
}

const ls_cpu_op TYPED(ls_cpu_pointwise)[] = {
    {"add", add},
    {"sub", subtract},
    {"mul", multiply},
    {"div", divide},
    {"neg", negate},
    {"sqrt", square_root},
    {"sqrt_grad", sqrt_grad},
    {"rsqrt", reciprocal_root},
    {"rsqrt_grad", rsqrt_grad},
    {"exp", exponential},
    {"log", logarithm},
    {"sin", sine},
    {"cos", cosine},
    {"relu", relu},
    {"relu_grad", relu_grad},
    {"tanh", hyperbolic_tangent},
    {"tanh_grad", tanh_grad},
    {"sigmoid", sigmoid},
    {"sigmoid_grad", sigmoid_grad},
    {"gelu", gelu},
    {"gelu_grad", gelu_grad},
    {"expand", expand},
    {"dropout", dropout},
    {"masked", masked},
    {NULL},
};
