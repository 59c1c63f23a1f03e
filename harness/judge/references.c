#include "harness/judge/references.h"

#include "reference/number/round.h"
#include "reference/run/executor.h"
#include "reference/run/reference_device.h"

/* The cast of a weight or an input is the same on every correct device. The twin and all
 * references round it to nearest, which keeps its error out of the bound. */
static bool casts_leaf(const ls_op *op) {
    return ls_op_is(op, "cast") && op->site.phase == LS_FORWARD &&
           ls_op_is(op->inputs[0]->producer, "feed");
}

static bool run_op(ls_watcher *watcher, ls_device *device, const ls_point *point,
                   const ls_call *call, ls_error *error) {
    (void)watcher;
    if (!casts_leaf(point->op))
        return device->run(device, point->rank, call, error);
    ls_evaluation *evaluation = ls_reference_evaluation(device);
    const ls_mode mode = evaluation->mode;
    evaluation->mode = LS_NEAREST;
    const bool ok = device->run(device, point->rank, call, error);
    evaluation->mode = mode;

    const ls_tensor *y = &call->outputs[0];
    const ls_dtype meant = point->op->args.result.dtype;
    for (int64_t i = 0; ok && y->type.dtype != meant && i < ls_elements(&y->type); i++)
        ((double *)y->data)[i] = ls_round(meant, ((double *)y->data)[i]);
    return ok;
}

static bool run_collective(ls_watcher *watcher, ls_device *device, const ls_point *point,
                           const ls_collective *collective, ls_error *error) {
    (void)watcher, (void)point;
    return device->collective(device, collective, error);
}

/* Unlike a widened job, this keeps the loss scale, and each cast's memory of its target. */
static void widen_values(ls_program *program) {
    LS_EACH_OP(op, program)
        for (int i = 0; i < op->n_outputs; i++)
            if (ls_is_float(op->outputs[i]->type.dtype))
                op->outputs[i]->type.dtype = LS_F64;
}

bool ls_open_references(ls_references *references, const ls_trial *trial) {
    *references = (ls_references){.trial = trial, .plain = ls_plain_job(trial->job)};
    /* The envelope's references split their sums as the job does. The twin judge is there to test
     * that very plan, so its references must not share it. */
    references->rounded = trial->judge == LS_JUDGE_TWIN ? references->plain : *trial->job;
    references->rounded.recompute = references->plain.recompute;

    const ls_compile_options options = {&trial->backend->policy, "sync", &trial->trace->steps[1]};
    references->device =
        ls_open_reference_device(&(ls_device_config){.only_rank = -1}, trial->error);
    if (!references->device ||
        !ls_compile(&references->plain, &options, &references->twin_plan, &references->arena,
                    trial->error) ||
        !ls_compile(&references->rounded, &options, &references->rounded_plan, &references->arena,
                    trial->error))
        return false;
    widen_values(references->twin_plan.programs[0]);
    return true;
}

void ls_close_references(ls_references *references) {
    if (references->device)
        references->device->close(references->device);
    ls_arena_free(&references->arena);
}

static ls_trace *run_step(ls_references *references, const ls_job *job, const ls_plan *plan,
                          int variant) {
    const ls_trial *trial = references->trial;
    *ls_reference_evaluation(references->device) =
        (ls_evaluation){.mode = variant ? LS_PERTURBED : LS_NEAREST,
                        .liberties = &trial->backend->liberties,
                        .variant = (uint64_t)variant};
    const ls_execution execution = {.job = job,
                                    .plan = plan,
                                    .device = references->device,
                                    .watcher = &(ls_watcher){run_op, run_collective},
                                    .step = trial->step,
                                    .from = &trial->trace->steps[trial->step - 1],
                                    .masks = &trial->trace->steps[trial->step]};
    return ls_execute(&execution, trial->error);
}

ls_trace *ls_run_twin(ls_references *references) {
    return run_step(references, &references->plain, &references->twin_plan, 0);
}

ls_trace *ls_run_reference(ls_references *references, int variant, double *peak) {
    ls_trace *trace =
        run_step(references, &references->rounded, &references->rounded_plan, variant);
    *peak = ls_reference_evaluation(references->device)->peak;
    return trace;
}
