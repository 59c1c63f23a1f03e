/* Plants a fault as a hook beneath a backend, where neither the case nor a judge can see it. The
 * hook lets the fault rewrite each compiled plan and spoil each op's outputs. It also measures what
 * the fault really changed: an op whose output bits differ, or the first tensors that differ from a
 * second run without the fault. A failure counts as located only if it names one of those. */
#include "harness/fault/plant.h"

#include "harness/backend/device_backend.h"
#include "harness/base/json.h"
#include "harness/fault/changes.h"
#include "harness/lua/fault_file.h"
#include "reference/base/glob.h"
#include "reference/run/forwarder.h"

typedef struct {
    ls_forwarder forwarder; /* to the sound device, whose declarations it repeats */
    ls_hook hook;
    ls_fault fault;
    ls_backend *backend;
    int step;    /* of the op that is running; 0 outside a job */
    bool edited; /* the plan that is running */
    bool asleep; /* while a job runs without the fault, for comparison */
    bool broken; /* the fault's file has a mistake */
    ls_changes changes;
} planted_fault;

static planted_fault *planting_of(ls_hook *hook) {
    return (planted_fault *)((char *)hook - offsetof(planted_fault, hook));
}

/* For an error from the fault's file. It ends the case in a way that the case cannot undo. */
static bool fault_broke(planted_fault *planting, ls_error *error) {
    planting->broken = true;
    error->status = LS_FAILED;
    return false;
}

static bool write_back(planted_fault *planting, const ls_op_call *call, const ls_tensor *spoiled,
                       const bool *changed, ls_error *error) {
    ls_device *device = planting->forwarder.inner;
    for (int i = 0; i < call->n_outputs; i++) {
        if (!changed[i])
            continue;
        if (!ls_note_changed_op(&planting->changes, call->def->name))
            return ls_out_of_memory(error);
        if (!device->upload(device, ls_rank_of(call, i), call->outputs[i].data, spoiled[i].data,
                            ls_bytes(&spoiled[i].type), error))
            return false;
    }
    return true;
}

static bool run_and_spoil(planted_fault *planting, const ls_op_call *call, ls_arena *arena,
                          ls_error *error) {
    ls_device *device = planting->forwarder.inner;
    const int n_inputs = call->n_inputs, n_outputs = call->n_outputs;
    ls_op_call copy = *call;
    copy.inputs = ls_tensors_like(call->inputs, n_inputs, arena, error);
    copy.outputs = ls_tensors_like(call->outputs, n_outputs, arena, error);
    const ls_tensor *stale = ls_tensors_like(call->outputs, n_outputs, arena, error);
    bool *changed = LS_NEW(arena, bool, n_outputs);
    if (!copy.inputs || !copy.outputs || !stale || !changed)
        return ls_out_of_memory(error);
    const bool ran =
        ls_download_tensors(device, call, copy.inputs, call->inputs, n_inputs, error) &&
        ls_download_tensors(device, call, stale, call->outputs, n_outputs, error) &&
        ls_run_call(device, call, error) &&
        ls_download_tensors(device, call, copy.outputs, call->outputs, n_outputs, error);
    if (!ls_settle(device, ran, error))
        return false;
    if (!ls_spoil_call(&planting->fault, planting->step, &copy, stale, changed, error))
        return fault_broke(planting, error);
    return write_back(planting, call, copy.outputs, changed, error);
}

static bool run_op_call(ls_device *device, const ls_op_call *call, ls_error *error) {
    planted_fault *planting = (planted_fault *)device;
    if (planting->asleep || !ls_names_contain(&planting->fault.wrapped, call->def->name))
        return ls_run_call(planting->forwarder.inner, call, error);
    ls_auto_arena arena = {0};
    return run_and_spoil(planting, call, &arena, error);
}

static bool run(ls_device *device, int rank, const ls_call *device_call, ls_error *error) {
    const ls_op_call call = ls_op_call_of(ls_find_op(device_call->op), rank, device_call);
    return run_op_call(device, &call, error);
}

static bool run_collective(ls_device *device, const ls_collective *collective, ls_error *error) {
    const ls_op_call call = ls_op_call_of_collective(ls_find_op(collective->op), collective);
    return run_op_call(device, &call, error);
}

static bool rewrite(ls_hook *hook, const ls_job *job, ls_plan *plan, ls_error *error) {
    planted_fault *planting = planting_of(hook);
    planting->edited = false;
    return planting->asleep ||
           ls_rewrite_plan(&planting->fault, job, plan, &planting->edited, error) ||
           fault_broke(planting, error);
}

static bool is_shown(const char *name) {
    return !ls_after_prefix(name, LS_FAULT_STATE);
}

/* Hides the fault's own state from the judges, and finds out what its rewrite changed. */
static bool amend(ls_hook *hook, const ls_job *job, ls_trace *trace, ls_error *error) {
    planted_fault *planting = planting_of(hook);
    if (!planting->edited)
        return true;
    for (ls_step *step = trace->steps; step <= trace->steps + trace->n_steps; step++) {
        const ls_op_counts op_counts = step->op_counts;
        if (!ls_step_select(*step, is_shown, step, &trace->arena, error))
            return false;
        step->op_counts = op_counts;
    }
    planting->asleep = true;
    ls_trace *sound = planting->backend->run(planting->backend, job, error);
    planting->asleep = false;
    const bool ok =
        sound && (ls_note_changed_run(&planting->changes, sound, trace) || ls_out_of_memory(error));
    ls_trace_free(sound);
    return ok;
}

static ls_device *wrap(ls_hook *hook, ls_device *device, ls_error *error) {
    (void)error;
    ls_forwarder *forwarder = &planting_of(hook)->forwarder;
    ls_forward(forwarder, device, device->extension);
    forwarder->device.run = run;
    forwarder->device.collective = device->collective ? run_collective : NULL;
    return &forwarder->device;
}

static void locate(ls_hook *hook, const ls_point *point) {
    planting_of(hook)->step = point ? point->step : 0;
}

static json_t *add_findings(const planted_fault *planting, json_t *result) {
    const ls_changes *changes = &planting->changes;
    if (planting->broken)
        result = ls_json_with(result, "mistake", json_true());
    const bool located = ls_names_a_change(changes, json_object_get(result, "failure"));
    return ls_json_with(
        result, "fault",
        json_pack("{s:b, s:b}", "changed", ls_changed_anything(changes), "located", located));
}

json_t *ls_read_fault(const char *path, const char *library, ls_error *error) {
    ls_fault fault = {path, library};
    json_t *description = ls_load_fault(&fault, error) ? json_incref(fault.description) : NULL;
    ls_close_fault(&fault);
    return description;
}

json_t *ls_run_case_with_fault(ls_case_file *file, int index, const ls_case_context *context,
                               const char *path, const char *library, ls_error *error) {
    planted_fault planting = {
        .hook = {rewrite, amend, wrap, locate}, {path, library}, context->backend};
    json_t *result = NULL;
    if (ls_load_fault(&planting.fault, error) &&
        (!json_is_null(planting.fault.description) ||
         ls_fail(error, LS_INVALID, "%s:1: the file declares no fault", path)) &&
        ls_set_hook(context->backend, &planting.hook, error)) {
        result = add_findings(&planting, ls_run_case(file, index, context));
        (void)ls_set_hook(context->backend, NULL, error);
        if (!result)
            (void)ls_out_of_memory(error);
    }
    ls_close_fault(&planting.fault);
    ls_arena_free(&planting.changes.arena);
    return result;
}
