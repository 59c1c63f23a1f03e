/* Usage: time_steps FILE ID BACKEND [TENSORS]
 * Runs the job of one case without judges, and prints as JSON the seconds that each step took, and
 * each op in all. TENSORS receives what another program needs to repeat the run and check itself.
 */
#include "build_config.h"
#include "harness/backend/device_backend.h"
#include "harness/base/clock.h"
#include "harness/format/safetensors.h"
#include "harness/lua/case_file.h"
#include "reference/base/glob.h"
#include "reference/graph/op.h"

#include <string.h>

typedef struct {
    ls_watcher watcher;
    ls_backend *backend;
    const char *tensors_path;
    json_t *steps, *ops;
    int step;
    double step_began;
    bool done;
    ls_error error;
} stopwatch;

/* A step lasts until the next one's first op, so drawing inputs and tracing count too. */
static void begin_step(stopwatch *self, int step) {
    const double now = ls_clock_seconds();
    if (self->step > 0)
        json_array_append_new(self->steps, json_real(now - self->step_began));
    self->step = step;
    self->step_began = now;
}

static bool time_op(ls_watcher *watcher, ls_device *device, const ls_point *point,
                    const ls_op_call *call, ls_error *error) {
    stopwatch *self = (stopwatch *)watcher;
    if (ls_is_collective(call))
        return ls_run_call(device, call, error);
    if (point->step != self->step)
        begin_step(self, point->step);
    const double began = ls_clock_seconds();
    const bool ok = ls_run_call(device, call, error) && device->finish(device, error);
    const double before = json_real_value(json_object_get(self->ops, call->def->name));
    json_object_set_new(self->ops, call->def->name,
                        json_real(before + (ls_clock_seconds() - began)));
    return ok;
}

static bool add_tensor(ls_archive *archive, int step, const char *name, const ls_tensor *tensor,
                       ls_arena *arena, ls_error *error) {
    return ls_archive_add(archive, ls_arena_format(arena, "%d/%s", step, name), tensor, arena,
                          error);
}

/* As STEP/NAME: the leaves as the job draws them, and the trace of rank 0. */
static bool save_tensors(const char *path, const ls_job *job, const ls_trace *trace,
                         ls_error *error) {
    ls_auto_arena arena = {0};
    ls_archive archive = {0};
    bool ok = true;
    for (int step = 0; step <= job->steps; step++) {
        for (const ls_leaf *leaf = job->leaves; leaf < job->leaves + job->n_leaves; leaf++) {
            ls_tensor drawn;
            if (step > 0 && leaf->role != LS_PARAM)
                ok = ok && ls_draw(job, leaf, step, leaf->type.dtype, &drawn, &arena, error) &&
                     add_tensor(&archive, step, leaf->name, &drawn, &arena, error);
        }
        const ls_step *traced = &trace->steps[step];
        for (const ls_piece *at = traced->pieces; at < traced->pieces + traced->n_pieces; at++)
            if (ls_after_prefix(at->name, LS_TRACE_WEIGHT) ||
                ls_after_prefix(at->name, LS_TRACE_GRAD))
                ok = ok && add_tensor(&archive, step, at->name, &at->tensor, &arena, error);
    }
    return ok && ls_safetensors_write(path, &archive, error);
}

static void time_job(void *context, const ls_job *job) {
    stopwatch *self = context;
    ls_trace *trace =
        ls_run_watched(ls_backend_target(self->backend), job, &self->watcher, &self->error);
    begin_step(self, 0);
    self->done = trace && (!self->tensors_path ||
                           save_tensors(self->tensors_path, job, trace, &self->error));
    ls_trace_free(trace);
}

static bool time_case(stopwatch *self, ls_case_file *file, const char *id) {
    json_auto_t *cases = ls_list_cases(file), *result = NULL;
    json_t *listed;
    size_t index;
    ls_error_set(&self->error, LS_INVALID, "there is no passing case '%s' with a job", id);
    const ls_case_context context = {.backend = self->backend, .on_job = time_job, .context = self};
    json_array_foreach(cases, index, listed) {
        if (strcmp(json_string_value(json_object_get(listed, "id")), id) == 0)
            result = ls_run_case(file, (int)index, &context);
    }
    const char *status = json_string_value(json_object_get(result, "status"));
    const bool passed = status && strcmp(status, "pass") == 0;
    return self->done && passed;
}

int main(int argc, char **argv) {
    if (argc < 4 || argc > 5) {
        fputs("Usage: time_steps FILE ID BACKEND [TENSORS]\n", stderr);
        return 2;
    }
    stopwatch self = {{time_op}, NULL, argv[4], json_array(), json_object()};
    json_auto_t *report = json_pack("{s:o, s:o}", "steps", self.steps, "ops", self.ops);
    self.backend = ls_open_device_backend(&(ls_backend_config){.name = argv[3]}, &self.error);
    ls_case_file *file =
        self.backend ? ls_load_case_file(argv[1], "", LS_SOURCE_FOLDER "/cases", &self.error)
                     : NULL;
    const bool ok = file && time_case(&self, file, argv[2]);
    if (ok)
        json_dumpf(report, stdout, 0);
    else
        fprintf(stderr, "time_steps: %s\n", self.error.message);
    if (file)
        ls_close_case_file(file);
    if (self.backend)
        self.backend->close(self.backend);
    return ok ? 0 : 1;
}
