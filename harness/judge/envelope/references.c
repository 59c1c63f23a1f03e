#include "harness/judge/envelope/references.h"

#include "reference/number/round.h"
#include "reference/run/executor.h"
#include "reference/run/reference_device.h"

#include <math.h>

typedef struct {
    ls_watcher watcher;
    ls_peaks peaks;
} peak_watcher;

static void take_peak(ls_watcher *watcher, ls_device *device, const ls_op *op) {
    ls_peaks *peaks = &((peak_watcher *)watcher)->peaks;
    ls_evaluation *evaluation = ls_reference_evaluation(device);
    peaks->step = fmax(peaks->step, evaluation->peak);
    if (op->site.phase == LS_FORWARD)
        peaks->forward = fmax(peaks->forward, evaluation->peak);
    evaluation->peak = 0;
}

/* The cast of a weight or an input is the same on every correct device. The twin and all
 * references round it to nearest, which keeps its error out of the bound. */
static bool casts_leaf(const ls_op *op) {
    return ls_op_is(op, "cast") && op->site.phase == LS_FORWARD &&
           ls_op_is(op->inputs[0]->producer, "feed");
}

static bool run_op(ls_watcher *watcher, ls_device *device, const ls_point *point,
                   const ls_call *call, ls_error *error) {
    const bool is_common = casts_leaf(point->op);
    ls_evaluation *evaluation = ls_reference_evaluation(device);
    const ls_mode mode = evaluation->mode;
    evaluation->mode = is_common ? LS_NEAREST : mode;
    const bool ok = device->run(device, point->rank, call, error);
    evaluation->mode = mode;
    take_peak(watcher, device, point->op);
    if (!is_common)
        return ok;

    const ls_tensor *y = &call->outputs[0];
    const ls_dtype meant = point->op->args.result.dtype;
    for (int64_t i = 0; ok && y->type.dtype != meant && i < ls_elements(&y->type); i++)
        ((double *)y->data)[i] = ls_round(meant, ((double *)y->data)[i]);
    return ok;
}

static bool run_collective(ls_watcher *watcher, ls_device *device, const ls_point *point,
                           const ls_collective *collective, ls_error *error) {
    const bool ok = device->collective(device, collective, error);
    take_peak(watcher, device, point->op);
    return ok;
}

/* Unlike a widened job, this keeps the loss scale, and each cast's memory of its target. */
static void widen_values(ls_program *program) {
    LS_EACH_OP(op, program)
        for (int i = 0; i < op->n_outputs; i++)
            if (ls_is_float(op->outputs[i]->type.dtype))
                op->outputs[i]->type.dtype = LS_F64;
}

bool ls_open_references(ls_references *references, const ls_trace_check *check) {
    *references = (ls_references){.check = check, .plain = ls_plain_job(check->job)};
    /* The envelope's references split their sums as the job does. The twin judge is there to test
     * that very plan, so its references must not share it. */
    references->rounded = check->judge == LS_JUDGE_TWIN ? references->plain : *check->job;
    references->rounded.recompute = references->plain.recompute;

    const ls_compile_options options = {&check->backend->policy, "sync", &check->trace->steps[1]};
    references->device =
        ls_open_reference_device(&(ls_device_config){.only_rank = -1}, check->error);
    if (!references->device ||
        !ls_compile(&references->plain, &options, &references->f64_plan, &references->arena,
                    check->error) ||
        !ls_compile(&references->rounded, &options, &references->rounded_plan, &references->arena,
                    check->error))
        return false;
    widen_values(references->f64_plan.programs[0]);
    return true;
}

void ls_close_references(ls_references *references) {
    if (references->device)
        references->device->close(references->device);
    ls_arena_free(&references->arena);
}

static ls_trace *run_step(ls_references *references, const ls_job *job, const ls_plan *plan,
                          int variant, ls_peaks *peaks) {
    const ls_trace_check *check = references->check;
    peak_watcher watching = {{run_op, run_collective}};
    *ls_reference_evaluation(references->device) =
        (ls_evaluation){.mode = variant ? LS_PERTURBED : LS_NEAREST,
                        .liberties = &check->backend->liberties,
                        .variant = (uint64_t)variant};
    const ls_execution execution = {.job = job,
                                    .plan = plan,
                                    .device = references->device,
                                    .watcher = &watching.watcher,
                                    .step = check->step,
                                    .from = &check->trace->steps[check->step - 1],
                                    .masks = &check->trace->steps[check->step]};
    ls_trace *trace = ls_execute(&execution, check->error);
    *peaks = watching.peaks;
    return trace;
}

ls_trace *ls_run_f64_step(ls_references *references) {
    return run_step(references, &references->plain, &references->f64_plan, 0, &(ls_peaks){0});
}

ls_trace *ls_run_reference(ls_references *references, int variant, ls_peaks *peaks) {
    return run_step(references, &references->rounded, &references->rounded_plan, variant, peaks);
}
