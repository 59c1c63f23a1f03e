/* Plants a fault as a hook beneath a backend, where neither the case nor a judge can see it. The
 * hook lets the fault rewrite each compiled plan and spoil each op's outputs. It also measures what
 * the fault really changed: an op whose output bits differ, or the first tensors that differ from a
 * second run without the fault. A failure counts as located only if it names one of those. */
#include "harness/fault/plant.h"

#include "harness/base/json.h"
#include "harness/fault/planting.h"
#include "reference/base/glob.h"

static void keep_description(ls_fault *fault, void *data) {
    *(json_t **)data = fault ? json_incref(ls_fault_description(fault)) : json_null();
}

json_t *ls_read_fault(const char *path, const char *library, ls_error *error) {
    json_t *description = NULL;
    (void)ls_with_fault(path, library, keep_description, (void *)&description, error);
    return description;
}

static bool rewrite(ls_hook *hook, const ls_job *job, ls_plan *plan, ls_error *error) {
    ls_planting *planting = (ls_planting *)hook;
    planting->edited = false;
    return planting->asleep ||
           ls_rewrite_plan(planting->fault, job, plan, &planting->edited, error) ||
           ls_fault_broke(planting, error);
}

static bool is_shown(const char *name) {
    return !ls_after_prefix(name, LS_FAULT_STATE);
}

/* Hides the fault's own state from the judges, and finds out what its rewrite changed. */
static bool amend(ls_hook *hook, const ls_job *job, ls_trace *trace, ls_error *error) {
    ls_planting *planting = (ls_planting *)hook;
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
    return ls_spoil_device((ls_planting *)hook, device);
}

static void locate(ls_hook *hook, const ls_point *point) {
    ((ls_planting *)hook)->step = point ? point->step : 0;
}

typedef struct {
    ls_case_file *file;
    int index;
    const ls_case_context *context;
    const char *path;
    json_t *result;
    ls_error *error;
} faulty_run;

static json_t *add_findings(const ls_planting *planting, json_t *result) {
    const ls_changes *changes = &planting->changes;
    if (planting->broken)
        result = ls_json_with(result, "mistake", json_true());
    const bool located = ls_names_a_change(changes, json_object_get(result, "failure"));
    return ls_json_with(
        result, "fault",
        json_pack("{s:b, s:b}", "changed", ls_changed_anything(changes), "located", located));
}

static void run_planted(ls_fault *fault, void *data) {
    faulty_run *run = data;
    ls_backend *backend = run->context->backend;
    ls_planting planting = {{rewrite, amend, wrap, locate}, fault, backend};
    if (!fault) {
        ls_error_set(run->error, LS_INVALID, "%s:1: the file declares no fault", run->path);
        return;
    }
    if (!ls_set_hook(backend, &planting.hook, run->error))
        return;
    run->result = add_findings(&planting, ls_run_case(run->file, run->index, run->context));
    (void)ls_set_hook(backend, NULL, run->error);
    ls_arena_free(&planting.changes.arena);
    if (!run->result)
        (void)ls_out_of_memory(run->error);
}

json_t *ls_run_case_with_fault(ls_case_file *file, int index, const ls_case_context *context,
                               const char *path, const char *library, ls_error *error) {
    faulty_run run = {file, index, context, path, NULL, error};
    (void)ls_with_fault(path, library, run_planted, &run, error);
    return run.result;
}
