/* What follows the backward pass: the scaler, clipping, the schedule and the optimizers. */
#include "kernels/cpu/convert.h"
#include "kernels/cpu/real.h"

#include <string.h>

/* Finiteness is tested on the result as it will be stored. */
static void unscale(const ls_cpu_work *work) {
    const real *scaled = work->in[0], reciprocal = 1 / scalar_input(work, 1);
    real *g = work->out[0];
    const int64_t count = ls_elements(input_type(work, 0));
    LS_PARALLEL(count)
    for (int64_t i = 0; i < count; i++)
        g[i] = scaled[i] * reciprocal;
    ls_cpu_round(g, LS_REAL, output_type(work, 0)->dtype, count);
    int found = scalar_input(work, 2) != 0;
    for (int64_t i = 0; i < count; i++)
        found |= !isfinite(g[i]);
    *(real *)work->out[1] = (real)found;
}

/* Each square is rounded to the gradient's dtype before the sum. */
static void squared_norm(const ls_cpu_work *work) {
    const real *g = work->in[0];
    real *squares = work->scratch;
    const int64_t count = ls_elements(input_type(work, 0));
    LS_PARALLEL(count)
    for (int64_t i = 0; i < count; i++)
        squares[i] = g[i] * g[i];
    ls_cpu_round(squares, LS_REAL, input_type(work, 0)->dtype, count);
    *(real *)work->out[0] = TYPED(ls_cpu_threaded_sum)(squares, count);
}

static void clip_factor(const ls_cpu_work *work) {
    const real limit = real_attr(work, 0);
    const real norm = MATH(sqrt)(scalar_input(work, 0)) + real_attr(work, 1);
    *(real *)work->out[0] = limit / (norm < limit ? limit : norm);
}

static void schedule(const ls_cpu_work *work) {
    const real *rates = work->in[0];
    const int64_t count = *(const int64_t *)work->in[1];
    const int64_t last = ls_elements(input_type(work, 0)) - 1;
    *(real *)work->out[0] = rates[count < 0 ? 0 : count < last ? count : last];
    *(uint64_t *)work->out[1] = (uint64_t)count + (scalar_input(work, 2) == 0);
}

static void update_scale(const ls_cpu_work *work) {
    const int64_t grow_after = work->call->attrs.ints[0], shrink_after = work->call->attrs.ints[1];
    const bool found = scalar_input(work, 3) != 0;
    real scale = scalar_input(work, 0);
    int64_t good = found ? 0 : *(const int64_t *)work->in[1] + 1;
    int64_t bad = found ? *(const int64_t *)work->in[2] + 1 : 0;
    if (found && bad >= shrink_after) {
        scale = MATH(fmax)(scale * real_attr(work, 1), MATH(fmin)(scale, real_attr(work, 2)));
        bad = 0;
    } else if (!found && good >= grow_after) {
        const real grown = scale * real_attr(work, 0);
        scale = isinf(grown) ? scale : grown;
        good = 0;
    }
    *(real *)work->out[0] = scale;
    *(int64_t *)work->out[1] = good;
    *(int64_t *)work->out[2] = bad;
}

/* Every optimizer takes these inputs, then its states. It gives w, then the same states. */
enum { WEIGHT, GRADIENT, RATE, SKIP, FIRST_STATE };

static inline real decayed(real g, real decay, real w) {
    return decay != 0 ? g + decay * w : g;
}

static void step_sgd(const ls_cpu_work *work, int64_t count) {
    const real *w = work->in[WEIGHT], *g = work->in[GRADIENT];
    real *new_w = work->out[0];
    const real rate = scalar_input(work, RATE), decay = real_attr(work, 0);
    LS_PARALLEL(count)
    for (int64_t i = 0; i < count; i++)
        new_w[i] = w[i] - rate * decayed(g[i], decay, w[i]);
}

static void step_momentum(const ls_cpu_work *work, int64_t count) {
    const real *w = work->in[WEIGHT], *g = work->in[GRADIENT], *velocity = work->in[FIRST_STATE];
    real *new_w = work->out[0], *new_velocity = work->out[1];
    const real rate = scalar_input(work, RATE), decay = real_attr(work, 0);
    const real momentum = real_attr(work, 1);
    LS_PARALLEL_SIMD(count)
    for (int64_t i = 0; i < count; i++) {
        new_velocity[i] = velocity[i] * momentum + decayed(g[i], decay, w[i]);
        new_w[i] = w[i] - rate * new_velocity[i];
    }
}

/* `decay` joins the gradient, as in Adam; `shrink` multiplies the weight, as in AdamW. */
static void step_moments(const ls_cpu_work *work, int64_t count, real decay, real shrink) {
    const real *w = work->in[WEIGHT], *g = work->in[GRADIENT];
    const real *m = work->in[FIRST_STATE], *v = work->in[FIRST_STATE + 1];
    real *new_w = work->out[0], *new_m = work->out[1], *new_v = work->out[2];
    const real beta1 = real_attr(work, 1), beta2 = real_attr(work, 2), eps = real_attr(work, 3);
    const real power1 = scalar_input(work, FIRST_STATE + 2);
    const real power2 = scalar_input(work, FIRST_STATE + 3);
    const real rate = scalar_input(work, RATE) / (1 - power1), unbias = MATH(sqrt)(1 - power2);
    LS_PARALLEL_SIMD(count)
    for (int64_t i = 0; i < count; i++) {
        const real gradient = decayed(g[i], decay, w[i]);
        new_m[i] = beta1 * m[i] + (1 - beta1) * gradient;
        new_v[i] = beta2 * v[i] + (1 - beta2) * gradient * gradient;
        new_w[i] = w[i] * shrink - new_m[i] / (MATH(sqrt)(new_v[i]) / unbias + eps) * rate;
    }
    *(real *)work->out[3] = power1 * beta1;
    *(real *)work->out[4] = power2 * beta2;
}

static void step_adam(const ls_cpu_work *work, int64_t count) {
    step_moments(work, count, real_attr(work, 0), 1);
}

static void step_adamw(const ls_cpu_work *work, int64_t count) {
    step_moments(work, count, 0, 1 - scalar_input(work, RATE) * real_attr(work, 0));
}

static void copy_output(const ls_cpu_work *work, int output, const void *from) {
    memcpy(work->out[output], from, (size_t)ls_elements(output_type(work, output)) * sizeof(real));
}

static void optimize(const ls_cpu_work *work, void (*step)(const ls_cpu_work *, int64_t)) {
    if (scalar_input(work, SKIP) == 0) {
        step(work, ls_elements(input_type(work, WEIGHT)));
    } else {
        copy_output(work, 0, work->in[WEIGHT]);
        for (int input = FIRST_STATE; input < work->call->n_inputs; input++)
            copy_output(work, 1 + input - FIRST_STATE, work->in[input]);
    }
    const bool multi_precision = work->call->attrs.ints[0];
    if (multi_precision)
        copy_output(work, work->call->n_outputs - 1, work->out[0]);
}

static void sgd(const ls_cpu_work *work) {
    optimize(work, step_sgd);
}

static void momentum(const ls_cpu_work *work) {
    optimize(work, step_momentum);
}

static void adam(const ls_cpu_work *work) {
    optimize(work, step_adam);
}

static void adamw(const ls_cpu_work *work) {
    optimize(work, step_adamw);
}

const ls_cpu_op TYPED(ls_cpu_update)[] = {
    {"unscale", unscale},
    {"squared_norm", squared_norm, .needs_scratch = true},
    {"clip_factor", clip_factor},
    {"schedule", schedule},
    {"update_scale", update_scale},
    {"sgd", sgd},
    {"momentum", momentum},
    {"adam", adam},
    {"adamw", adamw},
    {NULL},
};
