/* lockstep explain */
#include "harness/backend/device_backend.h"
#include "harness/lua/case_file.h"
#include "harness/report/record.h"
#include "harness/report/text.h"
#include "harness/runner/agenda.h"
#include "reference/graph/op.h"
#include "reference/run/dry_device.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    const char *pass;
    int64_t rank, job, seed;
    bool summary;
    ls_backend *backend;
    int n_jobs, n_shown; /* of the current case; of all */
    ls_error error;      /* of the current job */
} explainer;

static bool print_program(const ls_program *program, ls_error *error) {
    char *text = NULL;
    size_t length = 0;
    FILE *memory = open_memstream(&text, &length);
    if (!memory)
        return ls_out_of_memory(error);
    ls_print_program(memory, program);
    const bool written = fclose(memory) == 0;
    if (written) {
        ls_print_lines(stdout, text, "", LS_PLAIN); /* names are the case's own text */
        fputs("\n\n", stdout);
    }
    free(text);
    return written || ls_out_of_memory(error);
}

static void print_count_row(const char *name, const int counts[LS_DTYPES]) {
    int total = 0;
    printf("  %-20s", name);
    for (int dtype = 0; dtype < LS_DTYPES; dtype++) {
        printf("%7d", counts[dtype]);
        total += counts[dtype];
    }
    printf("%7d\n", total);
}

static void print_counts(const ls_op_counts *op_counts) {
    int totals[LS_DTYPES] = {0};
    printf("  %-20s", "ops in one step");
    for (int dtype = 0; dtype < LS_DTYPES; dtype++)
        printf("%7s", ls_dtype_name((ls_dtype)dtype));
    printf("%7s\n", "all");
    for (int op = 0; op < ls_op_count(); op++) {
        int counts[LS_DTYPES] = {0};
        bool any = false;
        for (int i = 0; i < op_counts->count; i++) {
            if (strcmp(op_counts->entries[i].op, ls_op_at(op)->name) == 0) {
                counts[op_counts->entries[i].dtype]++;
                totals[op_counts->entries[i].dtype]++;
                any = true;
            }
        }
        if (any)
            print_count_row(ls_op_at(op)->name, counts);
    }
    print_count_row("all", totals);
}

/* The executor measures it, on a device that does nothing. */
static bool print_peak(const ls_job *job, int rank, ls_error *error) {
    ls_device *device = ls_open_dry_device(error);
    ls_backend *dry = device ? ls_new_device_backend(device, NULL, error) : NULL;
    if (!dry)
        return false;
    ls_trace *trace = dry->run(dry, job, error);
    const bool ran = trace != NULL;
    if (ran)
        printf("\n  peak memory, after every pass: %" PRId64 " bytes (%.1f MiB)\n\n",
               trace->peak_bytes[rank], (double)trace->peak_bytes[rank] / (1 << 20));
    ls_trace_free(trace);
    dry->close(dry);
    return ran;
}

static bool explain_job(explainer *self, const ls_job *job, ls_arena *arena) {
    const int rank = (int)self->rank, ranks = ls_job_ranks(job);
    printf("job %d", self->n_jobs);
    ls_say(", ", job->source, ": ");
    if (rank >= ranks) {
        printf("has no rank %d\n\n", rank);
        return true;
    }
    printf("rank %d of %d, after the %s pass\n\n", rank, ranks, self->pass);
    self->n_shown++;
    ls_plan plan;
    ls_op_counts op_counts;
    if (!ls_compile(job, &(ls_compile_options){.last_pass = self->pass}, &plan, arena,
                    &self->error) ||
        !ls_count_ops(plan.programs[rank], &op_counts, arena, &self->error) ||
        !(self->summary || print_program(plan.programs[rank], &self->error)))
        return false;
    print_counts(&op_counts);
    return print_peak(job, rank, &self->error);
}

/* A job that cannot be compiled is the case's affair: it may expect just that. */
static void on_job(void *context, const ls_job *job) {
    explainer *self = context;
    self->n_jobs++;
    if (self->job && self->job != self->n_jobs)
        return;
    ls_auto_arena arena = {0};
    if (!explain_job(self, job, &arena))
        ls_say("  refused: ", self->error.message, "\n\n");
}

/* The case has to run, since its later jobs may depend on what earlier ones gave. */
static bool explain_case(explainer *self, const ls_case_task *task, const char *library,
                         ls_error *error) {
    if (task->mistake)
        return ls_fail(error, LS_INVALID, "%s", task->mistake);
    ls_case_file *file = ls_load_case_file(task->file->path, task->file->label, library, error);
    if (!file)
        return false;
    ls_say("", task->id, "\n\n");
    self->n_jobs = 0;
    const ls_case_context context = {self->backend, (uint64_t)self->seed, .on_job = on_job,
                                     .context = self};
    json_auto_t *result = ls_run_case(file, task->index, &context);
    ls_close_case_file(file);
    if (!result)
        return ls_fail(error, LS_FAILED, "the case could not be run");
    const char *status = ls_text_at(result, "status");
    const bool mistake = ls_flag_at(result, "mistake");
    if (mistake)
        ls_error_set(error, LS_INVALID, "%s",
                     ls_text_at(json_object_get(result, "failure"), "message"));
    else if (strcmp(status, "pass") != 0)
        printf("On cpu the case ended as '%s', so it may have more jobs.\n\n", status);
    return !mistake;
}

static bool explain_agenda(explainer *self, const ls_agenda *agenda, ls_error *error) {
    char library[PATH_MAX];
    if (!ls_bundled_cases(library, error))
        return false;
    self->backend = ls_open_backend(&(ls_backend_config){.name = "cpu"}, error);
    if (!self->backend)
        return false;
    bool ok = true;
    for (int i = 0; ok && i < agenda->count; i++)
        ok = explain_case(self, &agenda->tasks[i], library, error);
    self->backend->close(self->backend);
    if (ok && self->n_shown == 0)
        return ls_fail(error, LS_INVALID, "there is no job%s to explain",
                       self->job || self->rank ? " with that number and rank" : "");
    return ok;
}

static const char *list_passes(ls_arena *arena) {
    const char *text = ls_pass_name(0);
    for (int i = 1; text && i < ls_pass_count(); i++)
        text = ls_arena_format(arena, "%s, %s", text, ls_pass_name(i));
    return text ? text : "";
}

int ls_explain_command(ls_invocation *invocation) {
    explainer self = {.pass = ls_pass_name(ls_pass_count() - 1)};
    ls_case_query query = {.all = true};
    const char *passes = list_passes(&invocation->arena);
    const char *help = ls_arena_format(&invocation->arena, "Stop after this pass: %s", passes);
    const ls_flag flags[] = {
        {"id", "ID", "Of a file's cases, only the one with this id", .words = &query.ids},
        {"filter", "TEXT", "Only cases whose id contains the text", .words = &query.filters},
        {"pass", "NAME", help ? help : "", .text = &self.pass},
        {"rank", "N", "Whose program to print (0)", .integer = &self.rank, .max = LS_MAX_RANKS - 1},
        {"job", "N", "Only the case's Nth job", .integer = &self.job, .min = 1, .max = INT32_MAX},
        {"seed", "N", "The case's seed (0)", .integer = &self.seed, .max = INT64_MAX},
        {"summary", NULL, "Print only the op counts and the peak memory", .on = &self.summary},
        {0},
    };
    if (!ls_parse_flags(invocation, flags))
        return invocation->status;
    if (ls_pass_index(self.pass) < 0)
        return ls_usage_error(invocation, "there is no pass '%s'; the passes are %s", self.pass,
                              passes);
    const char *chosen = invocation->operands.items[0];
    if (access(chosen, F_OK) != 0 && strstr(chosen, "::"))
        query.ids = invocation->operands;
    else
        query.paths = invocation->operands;

    ls_agenda agenda;
    ls_error error;
    int status = LS_EXIT_PASSED;
    const bool listed = ls_make_agenda(&query, &(ls_run_settings){0}, &agenda, &error);
    if (listed && agenda.count == 0) {
        ls_explain_empty_agenda(&agenda);
        status = LS_EXIT_UNAVAILABLE;
    } else if (!listed || !explain_agenda(&self, &agenda, &error)) {
        status = ls_command_error(invocation, &error);
    }
    ls_free_agenda(&agenda);
    return status;
}
