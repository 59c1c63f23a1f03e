/* Whether a device overflows cannot be foretold exactly, so one reference assumes the worst: it
 * fills an op's outputs with NaN if a sum inside it may overflow, or if it makes a number within a
 * factor of two of its type's largest. NaN then marks every result that such an overflow could
 * reach, and no other. An op that only hands on a number that was already so large is left alone.
 * Either that number was marked when it was made, or it is one of the job's own, such as a mask's
 * "most negative float", which is the same on every device. */
#include "harness/judge/envelope/references.h"

#include "harness/judge/envelope/distance.h"
#include "harness/judge/envelope/fp8.h"
#include "reference/number/random.h"
#include "reference/number/round.h"
#include "reference/run/executor.h"
#include "reference/run/reference_device.h"

#include <math.h>
#include <string.h>

typedef struct {
    ls_watcher watcher;
    int variant;
    const ls_dtype *meant; /* NULL except in an f64 step */
    bool marks_overflows, marked_forward;
    const ls_trace_check *check;
} step_watcher;

void ls_jitter(const ls_tensor *tensor, ls_dtype dtype, uint64_t salt) {
    const double ulp = 2 * ls_unit_roundoff(dtype);
    double *x = tensor->data;
    for (int64_t i = 0, count = ls_elements(&tensor->type); i < count; i++) {
        uint64_t bits;
        memcpy(&bits, &x[i], sizeof bits);
        const double share = 2 * ls_random_unit((uint32_t)ls_hash_word(salt, bits)) - 1;
        x[i] += isfinite(x[i]) ? x[i] * ulp * share : 0;
    }
}

static bool holds_large_number(const ls_tensor *tensors, int count) {
    for (const ls_tensor *x = tensors; x < tensors + count; x++) {
        for (int64_t i = 0; ls_is_float(x->type.dtype) && i < ls_elements(&x->type); i++) {
            const double size = fabs(ls_tensor_get(x, i));
            if (isfinite(size) && size > ls_largest(x->type.dtype) / 2)
                return true;
        }
    }
    return false;
}

/* A framework may apply its mask by multiplying, and zero times infinity is NaN. */
static bool masks_an_overflow(const ls_op *op, const ls_op_call *call) {
    return ls_op_is(op, "masked") && !ls_distance_between(call->inputs, call->inputs).finite;
}

static void mark_overflow(step_watcher *self, const ls_evaluation *evaluation, const ls_op *op,
                          const ls_op_call *call) {
    /* Ranks may sum their gradients before they divide by their number. */
    const ls_parallel *parallel = &self->check->job->parallel;
    const int ranks = op->site.phase == LS_FORWARD ? 1 : parallel->dp * parallel->ep;
    const bool borders =
        evaluation->peak * ranks > 0.5 && evaluation->peak < 2 && call->n_inputs > 0;
    if (!self->marks_overflows || !(evaluation->may_overflow || masks_an_overflow(op, call) ||
                                    (borders && !holds_large_number(call->inputs, call->n_inputs))))
        return;
    self->marked_forward |= op->site.phase == LS_FORWARD;
    for (const ls_tensor *y = call->outputs; y < call->outputs + call->n_outputs; y++)
        for (int64_t i = 0; ls_is_float(y->type.dtype) && i < ls_elements(&y->type); i++)
            ls_tensor_set(y, i, NAN);
}

static ls_evaluation *begin_op(ls_device *device, ls_mode mode) {
    ls_evaluation *evaluation = ls_reference_evaluation(device);
    *evaluation =
        (ls_evaluation){mode, evaluation->liberties, evaluation->variant,
                        .errs_near_zero = evaluation->variant >= LS_FIRST_TO_ERR_NEAR_ZERO};
    return evaluation;
}

static ls_mode mode_of(const step_watcher *self) {
    return self->variant && !self->meant ? LS_PERTURBED : LS_NEAREST;
}

/* The cast of a weight or an input is the same on every correct device. The f64 step and all
 * references round it to nearest, which keeps its error out of the bound. */
static bool casts_leaf(const ls_op *op) {
    return ls_op_is(op, "cast") && op->site.phase == LS_FORWARD &&
           ls_op_is(op->inputs[0]->producer, "feed");
}

static bool run_op(ls_watcher *watcher, ls_device *device, const ls_point *point,
                   const ls_op_call *call, ls_error *error) {
    step_watcher *self = (step_watcher *)watcher;
    const ls_op *op = point->op;
    const bool is_common = casts_leaf(op);
    ls_evaluation *evaluation = begin_op(device, is_common ? LS_NEAREST : mode_of(self));
    evaluation->rounds_log_softmax = self->check->backend->policy.rounds_log_softmax;
    if (!ls_run_call(device, call, error))
        return false;
    if (!is_common)
        mark_overflow(self, evaluation, op, call);
    for (int output = 0; !ls_is_collective(call) && output < call->n_outputs; output++) {
        const ls_tensor *y = &call->outputs[output];
        if (y->type.dtype != LS_F64)
            continue;
        const ls_dtype meant = self->meant ? self->meant[op->outputs[output]->id] : LS_F64;
        for (int64_t i = 0, count = is_common ? ls_elements(&y->type) : 0; i < count; i++)
            ((double *)y->data)[i] = ls_round(meant, ((double *)y->data)[i]);
        if (!is_common && self->variant) /* the exact kernels cannot round an f64 at random */
            ls_jitter(y, meant, ls_hash_text((uint64_t)self->variant, call->def->name));
    }
    return true;
}

/* Unlike a widened job, this keeps the loss scale. */
static bool widen_values(ls_references *references, ls_error *error) {
    const ls_program *program = references->f64_plan.programs[0];
    references->meant = LS_NEW(&references->arena, ls_dtype, program->n_values);
    if (!references->meant)
        return ls_out_of_memory(error);
    LS_EACH_OP(op, program) {
        for (int i = 0; i < op->n_outputs; i++) {
            ls_dtype *dtype = &op->outputs[i]->type.dtype;
            references->meant[op->outputs[i]->id] = *dtype;
            *dtype = ls_is_float(*dtype) ? LS_F64 : *dtype;
        }
    }
    return true;
}

/* What the f64 step is fed from the run's step. NULL on failure. */
static const ls_step *follow(ls_references *references, int step) {
    const ls_trace_check *check = references->check;
    if (check->job->amp.fp8.scaling == LS_NO_FP8)
        return &check->trace->steps[step];
    if (!references->followed || references->followed_step != step) {
        ls_trace_free(references->followed);
        references->followed = ls_round_operands(check, step);
        references->followed_step = step;
    }
    return references->followed ? &references->followed->steps[0] : NULL;
}

bool ls_open_references(ls_references *references, const ls_trace_check *check) {
    /* The references split their sums as the job does. */
    *references = (ls_references){check, ls_plain_job(check->job), *check->job};
    references->rounded.recompute = references->plain.recompute;
    /* Gathering parameters rounds nothing, and would hide from casts_leaf what is cast. */
    if (check->job->parallel.zero == 3)
        references->rounded.parallel.zero = 2;

    const ls_compile_options options = {.policy = &check->backend->policy,
                                        .last_pass = "sync",
                                        .recorded = &check->trace->steps[1].firsts};
    const ls_step *followed = follow(references, 1);
    if (!followed)
        return false;
    ls_compile_options in_f64 = options;
    in_f64.recorded = &followed->firsts;
    references->device =
        ls_open_reference_device(&(ls_device_config){.only_rank = -1}, check->error);
    return references->device &&
           ls_compile(&references->plain, &in_f64, &references->f64_plan, &references->arena,
                      check->error) &&
           ls_scale_fetched_gradients(check->job, references->f64_plan.programs[0], check->error) &&
           ls_compile(&references->rounded, &options, &references->rounded_plan, &references->arena,
                      check->error) &&
           widen_values(references, check->error);
}

void ls_close_references(ls_references *references) {
    if (references->device)
        references->device->close(references->device);
    ls_trace_free(references->followed);
    ls_arena_free(&references->arena);
}

static ls_trace *run_step(ls_references *references, const ls_job *job, const ls_plan *plan,
                          step_watcher *watching) {
    const ls_trace_check *check = references->check;
    const ls_step *masks =
        watching->meant ? follow(references, check->step) : &check->trace->steps[check->step];
    if (!masks)
        return NULL;
    watching->watcher = (ls_watcher){run_op};
    watching->check = check;
    *ls_reference_evaluation(references->device) = (ls_evaluation){
        .liberties = &check->backend->liberties, .variant = (uint64_t)watching->variant};
    const ls_execution execution = {.job = job,
                                    .plan = plan,
                                    .device = references->device,
                                    .watcher = &watching->watcher,
                                    .step = check->step,
                                    .from = &check->trace->steps[check->step - 1],
                                    .masks = masks};
    return ls_execute(&execution, check->error);
}

ls_trace *ls_run_f64_step(ls_references *references, int variant) {
    return run_step(references, &references->plain, &references->f64_plan,
                    &(step_watcher){.variant = variant, .meant = references->meant});
}

ls_trace *ls_run_reference(ls_references *references, int variant, bool *forward_may_overflow) {
    step_watcher watching = {.variant = variant, .marks_overflows = variant == 1};
    ls_trace *trace =
        run_step(references, &references->rounded, &references->rounded_plan, &watching);
    *forward_may_overflow = watching.marked_forward;
    return trace;
}
