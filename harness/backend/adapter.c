#include "harness/backend/adapter.h"

#include "harness/backend/adapter_check.h"
#include "harness/backend/adapter_features.h"
#include "harness/backend/adapter_folder.h"
#include "harness/backend/adapter_process.h"
#include "harness/backend/device_backend.h"
#include "harness/base/folder.h"
#include "harness/base/location.h"
#include "harness/format/job_file.h"
#include "harness/format/members.h"
#include "harness/format/trace_file.h"
#include "reference/base/glob.h"
#include "reference/graph/op.h"
#include "reference/number/random.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Importing a framework takes its time, however quick the cases are. */
enum { LEAST_START_SECONDS = 45 };

typedef struct {
    ls_backend backend;
    ls_arena arena;
    const char *name;
    const char **argv;
    double timeout_seconds;
    json_t *greeting; /* the first, which holds the declarations */
    ls_names features;
    ls_adapter_process process;
} adapter;

static const ls_member policy_members[] = {
    LS_MEMBER(ls_policy, own_lists, BOOL),
    LS_MEMBER(ls_policy, low, NAMES),
    LS_MEMBER(ls_policy, wide, NAMES),
    LS_MEMBER(ls_policy, widened, NAMES),
    LS_MEMBER(ls_policy, clip_epsilon, DOUBLE),
    LS_MEMBER(ls_policy, scale_has_no_floor, BOOL),
    LS_MEMBER(ls_policy, rounds_dropout_factor, BOOL),
    LS_MEMBER(ls_policy, masters_after_rounding, BOOL),
    LS_MEMBER(ls_policy, f32_attributes, BOOL),
    LS_MEMBER(ls_policy, updates_in_weight_type, BOOL),
    LS_MEMBER(ls_policy, rounds_log_softmax, BOOL),
    {NULL},
};

/* The adder's two numbers are read as ints, since ls_liberties has no room for those. */
typedef struct {
    ls_liberties liberties;
    int fp8_sum_bits, fp8_sum_span;
} declared_liberties;

static const ls_member liberty_members[] = {
    LS_MEMBER(ls_liberties, ulps, DOUBLE),
    LS_MEMBER(ls_liberties, half_accumulator, BOOL),
    LS_MEMBER(ls_liberties, half_split_k, BOOL),
    LS_MEMBER(ls_liberties, tf32, BOOL),
    LS_MEMBER(ls_liberties, truncating_matmul, BOOL),
    LS_MEMBER(ls_liberties, flushes_subnormals, BOOL),
    LS_MEMBER(declared_liberties, fp8_sum_bits, INT),
    LS_MEMBER(declared_liberties, fp8_sum_span, INT),
    {NULL},
};

static bool make_command(adapter *self, const ls_backend_config *config, ls_error *error) {
    const char **next = self->argv = LS_NEW(&self->arena, const char *, 5 + 2 * config->n_options);
    if (!next)
        return ls_out_of_memory(error);
    const char *command = ls_after_prefix(self->name, "adapter:");
    if (command && !command[0])
        return ls_fail(error, LS_INVALID, "a command must follow 'adapter:'");
    if (command) {
        *next++ = "/bin/sh";
        *next++ = "-c";
        *next++ = config->n_options ? ls_arena_format(&self->arena, "%s \"$@\"", command) : command;
        *next++ = "adapter";
    } else {
        char script[PATH_MAX];
        if (!ls_bundled_path("tools/adapters/adapter.py", script, error))
            return false;
        *next++ = ls_arena_format(&self->arena, "%s", ls_python());
        *next++ = ls_arena_format(&self->arena, "%s", script);
        *next++ = self->name;
    }
    for (int i = 0; i < config->n_options; i++) {
        const ls_property *option = &config->options[i];
        *next++ = "--option";
        *next++ = ls_arena_format(&self->arena, "%s=%s", option->key, option->value);
    }
    while (next > self->argv)
        if (!*--next)
            return ls_out_of_memory(error);
    return true;
}

/* Turns an answer other than "ok" into an error. */
static bool check_status(const adapter *self, const json_t *answer, ls_error *error) {
    static const char *const statuses[] = {[LS_OK] = "ok",
                                           [LS_UNSUPPORTED] = "unsupported",
                                           [LS_INVALID] = "invalid",
                                           [LS_UNAVAILABLE] = "unavailable",
                                           [LS_FAILED] = "failed"};
    const char *name = json_string_value(json_object_get(answer, "status"));
    const char *message = json_string_value(json_object_get(answer, "message"));
    int status = 0;
    while (status < LS_LENGTH(statuses) && (!name || strcmp(name, statuses[status]) != 0))
        status++;
    if (status == LS_OK)
        return true;
    if (status == LS_LENGTH(statuses))
        ls_error_set(error, LS_FAILED, "the adapter's answer has no known \"status\"");
    else
        ls_error_set(error, (ls_status)status, "%s", message ? message : "no reason was given");
    if (error->status == LS_FAILED || error->status == LS_UNAVAILABLE)
        ls_adapter_add_stderr(&self->process, error);
    return false;
}

static bool start(adapter *self, ls_error *error) {
    const double seconds = fmax(self->timeout_seconds, LEAST_START_SECONDS);
    json_auto_t *greeting = ls_adapter_start(&self->process, self->argv, error)
                                ? ls_adapter_ask(&self->process, NULL, seconds, error)
                                : NULL;
    bool ok = greeting && check_status(self, greeting, error);
    if (ok && !ls_check_format(greeting, "lockstep-adapter", LS_ADAPTER_VERSION, error)) {
        error->status = LS_FAILED;
        ok = ls_fail_within(error, "the adapter's greeting");
    }
    if (ok && !self->greeting)
        self->greeting = json_incref(greeting);
    if (!ok)
        ls_adapter_stop(&self->process);
    return ok;
}

/* A misspelt declaration would otherwise pass for its default. */
static bool read_declaration(adapter *self, const char *key, const ls_member *members, void *record,
                             ls_error *error) {
    const json_t *json = json_object_get(self->greeting, key);
    return !json || ls_record_from_json_strictly(json, members, record, &self->arena, error) ||
           ls_fail_within(error, "%s", key);
}

static bool read_liberties(adapter *self, ls_error *error) {
    declared_liberties read = {self->backend.liberties};
    if (!read_declaration(self, "liberties", liberty_members, &read, error))
        return false;
    read.liberties.fp8_sum_bits = (uint8_t)read.fp8_sum_bits;
    read.liberties.fp8_sum_span = (uint16_t)read.fp8_sum_span;
    self->backend.liberties = read.liberties;
    return (read.liberties.fp8_sum_bits == read.fp8_sum_bits &&
            read.liberties.fp8_sum_span == read.fp8_sum_span) ||
           ls_fail(error, LS_INVALID, "liberties: fp8_sum_bits or fp8_sum_span is out of range");
}

static bool check_op_names(const ls_names *names, ls_error *error) {
    for (int i = 0; i < names->count; i++)
        if (!ls_find_op(names->items[i]))
            return ls_fail(error, LS_INVALID, "policy: there is no op '%s'", names->items[i]);
    return true;
}

static bool read_declarations(adapter *self, ls_error *error) {
    ls_backend *backend = &self->backend;
    const json_t *features = json_object_get(self->greeting, "features");
    const bool ok =
        (!features || ls_names_from_json(features, &self->features, &self->arena, error) ||
         ls_fail_within(error, "features")) &&
        read_declaration(self, "policy", policy_members, &backend->policy, error) &&
        read_liberties(self, error) && check_op_names(&backend->policy.low, error) &&
        check_op_names(&backend->policy.wide, error) &&
        check_op_names(&backend->policy.widened, error);
    const double epsilon = backend->policy.clip_epsilon, ulps = backend->liberties.ulps;
    if (ok && epsilon >= 0 && isfinite(epsilon) && ulps >= 0 && isfinite(ulps))
        return true;
    if (ok)
        ls_error_set(error, LS_FAILED, "clip_epsilon and ulps must be finite and not negative");
    error->status = LS_FAILED;
    return ls_fail_within(error, "the adapter's greeting");
}

static json_t *describe(ls_backend *backend) {
    const adapter *self = (const adapter *)backend;
    json_t *json = json_pack("{s:o, s:b, s:b, s:o, s:o}", "name", ls_json_text(self->name), "gpu",
                             json_is_true(json_object_get(self->greeting, "gpu")), "simulated",
                             false, "liberties", ls_liberties_json(&backend->liberties), "policy",
                             ls_record_json(policy_members, &backend->policy));
    LS_EACH_MEMBER(key, value, json_object_get(self->greeting, "properties"))
        if (json_is_string(value) && !json_object_get(json, key))
            json = ls_json_with(json, key, json_incref(value));
    return json;
}

static ls_trace *read_trace(const ls_job *job, const ls_plan *plan, const char *path,
                            ls_error *error) {
    ls_trace *trace = ls_trace_read(path, error);
    if (trace && ls_check_adapter_trace(job, plan, trace, error))
        return trace;
    ls_trace_free(trace);
    return ls_fail_null_within(error, "the adapter's trace is broken");
}

static ls_trace *exchange(adapter *self, const ls_job *job, const ls_plan *plan, const char *folder,
                          const char *trace_path, ls_error *error) {
    json_auto_t *answer = ls_adapter_ask(&self->process, folder, self->timeout_seconds, error);
    ls_trace *trace = NULL;
    if (answer && check_status(self, answer, error)) {
        if (ls_check_types_seen(job, &self->backend.policy, json_object_get(answer, "types"),
                                error))
            trace = read_trace(job, plan, trace_path, error);
        if (!trace)
            ls_adapter_add_stderr(&self->process, error);
    }
    /* The job is known to be sound, so whatever went wrong is no mistake in the case. */
    if (!trace && error->status != LS_UNSUPPORTED)
        error->status = LS_FAILED;
    return trace;
}

static ls_trace *run(ls_backend *backend, const ls_job *job, ls_error *error) {
    adapter *self = (adapter *)backend;
    ls_auto_arena arena = {0};
    ls_plan plan;
    ls_trace *trace = NULL;
    if (ls_compile(job, &(ls_compile_options){&backend->policy}, &plan, &arena, error) &&
        ls_check_adapter_features(job, &self->features, error) &&
        (self->process.running || start(self, error))) {
        const char *folder = ls_arena_format(&arena, "%s/job", self->process.folder);
        const char *path =
            ls_arena_format(&arena, "%s/job/trace.safetensors", self->process.folder);
        if ((folder && path) || ls_out_of_memory(error)) {
            if (ls_write_job_folder(job, folder, error))
                trace = exchange(self, job, &plan, folder, path, error);
            ls_remove_tree(folder); /* so that no job is given the trace of the one before */
        }
    }
    return trace;
}

static bool write_rerun_script(const adapter *self, const char *path) {
    FILE *script = fopen(path, "we");
    if (!script)
        return false;
    fputs("#!/bin/sh\n# Runs the job in this folder with the adapter alone.\n"
          "dirname -- \"$0\" |",
          script);
    for (const char *const *word = self->argv; *word; word++) {
        fputs(" '", script);
        for (const char *letter = *word; *letter; letter++)
            *letter == '\'' ? fputs("'\\''", script) : fputc(*letter, script);
        fputc('\'', script);
    }
    fputc('\n', script);
    return fclose(script) == 0 && chmod(path, 0755) == 0;
}

/* The failure stands whether or not its job can be saved, so an error here only leaves it unnamed.
 */
static void keep(ls_backend *backend, const ls_job *job, const char *parent, ls_failure *failure) {
    char folder[sizeof failure->saved], script[sizeof folder + 8];
    ls_error error;
    ls_arena arena = {0};
    ls_buffer bytes;
    const bool named = ls_job_encode(job, &bytes, &arena, &error) &&
                       snprintf(folder, sizeof folder, "%s/job-%016" PRIx64, parent,
                                ls_hash_bytes(0, bytes.data, bytes.size)) < (int)sizeof folder;
    ls_arena_free(&arena);
    if (!named || !ls_write_job_folder(job, folder, &error))
        return;
    snprintf(script, sizeof script, "%s/rerun", folder);
    if (write_rerun_script((const adapter *)backend, script))
        memcpy(failure->saved, folder, sizeof folder);
}

static void close_adapter(ls_backend *backend) {
    adapter *self = (adapter *)backend;
    ls_adapter_stop(&self->process);
    json_decref(self->greeting);
    ls_arena_free(&self->arena);
    free(self);
}

ls_backend *ls_open_adapter(const ls_backend_config *config, ls_error *error) {
    if (config->launcher)
        return ls_fail_null(error, LS_INVALID, "%s starts its own ranks, so it takes no --launcher",
                            config->name);
    adapter *self = calloc(1, sizeof *self);
    if (!self)
        return ls_no_memory(error);
    self->backend =
        (ls_backend){.describe = describe, .run = run, .keep = keep, .close = close_adapter};
    self->timeout_seconds = config->timeout_seconds;
    self->name = ls_arena_format(&self->arena, "%s", config->name);
    if ((self->name || ls_out_of_memory(error)) && make_command(self, config, error) &&
        start(self, error) && read_declarations(self, error))
        return &self->backend;
    if (error->status != LS_INVALID)
        error->status = LS_UNAVAILABLE;
    close_adapter(&self->backend);
    return NULL;
}
