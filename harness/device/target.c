#include "harness/device/target.h"

#include "harness/format/checkpoint.h"
#include "reference/run/forwarder.h"

/* Tells the hook of each op, and passes the op on to the real watcher or the device. */
typedef struct {
    ls_watcher watcher;
    ls_hook *hook;
    ls_watcher *next;
} locator;

static bool locate_run(ls_watcher *watcher, ls_device *device, const ls_point *point,
                       const ls_call *call, ls_error *error) {
    const locator *self = (const locator *)watcher;
    self->hook->locate(self->hook, point);
    const bool ok = self->next ? self->next->run(self->next, device, point, call, error)
                               : device->run(device, point->rank, call, error);
    self->hook->locate(self->hook, NULL);
    return ok;
}

static bool locate_collective(ls_watcher *watcher, ls_device *device, const ls_point *point,
                              const ls_collective *collective, ls_error *error) {
    const locator *self = (const locator *)watcher;
    if (!device->collective)
        return ls_fail(error, LS_UNSUPPORTED, "%s has no collectives", device->name);
    self->hook->locate(self->hook, point);
    const bool ok = self->next
                        ? self->next->collective(self->next, device, point, collective, error)
                        : device->collective(device, collective, error);
    self->hook->locate(self->hook, NULL);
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

ls_trace *ls_run_watched(const ls_target *target, const ls_job *job, ls_watcher *watcher,
                         ls_error *error) {
    ls_hook *hook = target->hook;
    locator located = {{locate_run, locate_collective}, hook, watcher};
    ls_arena arena = {0};
    ls_plan plan;
    ls_trace *trace = NULL;
    if (ls_compile(job, &(ls_compile_options){.policy = target->policy}, &plan, &arena, error) &&
        check_dtypes(target->device, plan.programs[0], error) &&
        (!hook || !hook->rewrite || hook->rewrite(hook, job, &plan, error))) {
        ls_checkpoint checkpoint = ls_new_checkpoint(job);
        const ls_execution execution = {
            .job = job,
            .plan = &plan,
            .device = target->device,
            .policy = target->policy,
            .watcher = hook && hook->locate ? &located.watcher : watcher,
            .storage = &checkpoint.storage,
            .one_rank = target->peers != NULL,
            .rank = target->peers ? target->peers->rank : 0,
        };
        trace = ls_execute(&execution, error);
        ls_close_checkpoint(&checkpoint);
    }
    ls_arena_free(&arena);
    if (!trace || !hook || !hook->amend || hook->amend(hook, job, trace, error))
        return trace;
    ls_trace_free(trace);
    return NULL;
}
