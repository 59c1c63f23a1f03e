#include "harness/device/target.h"

#include "reference/graph/op.h"
#include "reference/run/forwarder.h"

#include <string.h>

static bool locate_run(ls_watcher *watcher, ls_device *device, const ls_point *point,
                       const ls_op_call *call, ls_error *error) {
    const ls_locator *self = (const ls_locator *)watcher;
    self->hook->locate(self->hook, point);
    const bool ok = self->next ? self->next->run(self->next, device, point, call, error)
                               : ls_run_call(device, call, error);
    self->hook->locate(self->hook, NULL);
    return ok;
}

bool ls_gather_members(ls_peers *peers, const ls_op_call *call, const ls_tensor *tensors,
                       ls_error *error) {
    const size_t bytes = ls_bytes(&tensors->type);
    int own = 0;
    while (ls_is_absent(call, own))
        own++;
    ls_auto_arena arena = {0};
    char *all = ls_arena_alloc(&arena, (size_t)call->n_inputs, bytes);
    const bool ok = all ? peers->gather(peers, call->ranks, call->n_inputs, tensors[own].data, all,
                                        bytes, error)
                        : ls_out_of_memory(error);
    for (int member = 0; ok && member < call->n_inputs; member++)
        memcpy(tensors[member].data, all + (size_t)member * bytes, bytes);
    return ok;
}

bool ls_run_on_host(ls_device *device, ls_peers *peers, const ls_op_call *call, ls_error *error) {
    ls_auto_arena arena = {0};
    ls_op_call host = *call;
    host.inputs = ls_tensors_like(call->inputs, call->n_inputs, &arena, error);
    host.outputs = ls_tensors_like(call->outputs, call->n_outputs, &arena, error);
    bool ok = host.inputs && host.outputs &&
              ls_download_tensors(device, call, host.inputs, call->inputs, call->n_inputs, error);
    ok = ls_settle(device, ok, error) &&
         (!call->absent || ls_gather_members(peers, &host, host.inputs, error)) &&
         ls_evaluate_call(&host, &(ls_evaluation){LS_NEAREST, &(ls_liberties){0}}, error);
    for (int i = 0; ok && i < call->n_outputs; i++)
        ok = ls_is_absent(call, i) ||
             device->upload(device, ls_rank_of(call, i), call->outputs[i].data,
                            host.outputs[i].data, ls_bytes(&host.outputs[i].type), error);
    return ok;
}

bool ls_check_dtype_support(const ls_device *device, ls_dtype dtype, ls_error *error) {
    return dtype <= LS_U8 || ls_device_has(device, ls_dtype_name(dtype)) ||
           ls_fail(error, LS_UNSUPPORTED, "%s has no %s", device->name, ls_dtype_name(dtype));
}

static bool check_dtypes(const ls_device *device, const ls_program *program, ls_error *error) {
    LS_EACH_OP(op, program)
        for (int i = 0; i < op->n_outputs; i++)
            if (!ls_check_dtype_support(device, op->outputs[i]->type.dtype, error))
                return false;
    return true;
}

bool ls_prepare_run(ls_prepared_run *run, const ls_target *target, const ls_job *job,
                    ls_watcher *watcher, ls_error *error) {
    ls_hook *hook = target->hook;
    *run = (ls_prepared_run){
        .execution = {.job = job,
                      .plan = &run->plan,
                      .device = target->device,
                      .policy = target->policy,
                      .watcher = hook && hook->locate ? &run->locator.watcher : watcher,
                      .storage = &run->checkpoint.storage,
                      .one_rank = target->peers != NULL,
                      .rank = target->peers ? target->peers->rank : 0},
        .locator = {{locate_run}, hook, watcher},
        .checkpoint = ls_new_checkpoint(job),
    };
    return ls_compile(job, &(ls_compile_options){.policy = target->policy}, &run->plan, &run->arena,
                      error) &&
           check_dtypes(target->device, run->plan.programs[0], error) &&
           (!hook || !hook->rewrite || hook->rewrite(hook, job, &run->plan, error));
}

void ls_close_prepared_run(ls_prepared_run *run) {
    ls_close_checkpoint(&run->checkpoint);
    ls_arena_free(&run->arena);
}

ls_trace *ls_run_watched(const ls_target *target, const ls_job *job, ls_watcher *watcher,
                         ls_error *error) {
    ls_hook *hook = target->hook;
    ls_prepared_run run;
    ls_trace *trace = ls_prepare_run(&run, target, job, watcher, error)
                          ? ls_execute(&run.execution, error)
                          : NULL;
    ls_close_prepared_run(&run);
    if (!trace || !hook || !hook->amend || hook->amend(hook, job, trace, error))
        return trace;
    ls_trace_free(trace);
    return NULL;
}

void ls_failure_at_op(ls_failure *failure, const ls_op *op) {
    const ls_site *site = &op->site;
    snprintf(failure->op, sizeof failure->op, "%s", op->def->name);
    snprintf(failure->phase, sizeof failure->phase, "%s", ls_phase_name(site->phase));
    snprintf(failure->scope, sizeof failure->scope, "%s", site->scope ? site->scope : "");
    snprintf(failure->source, sizeof failure->source, "%s", site->source ? site->source : "");
}
