/* `lockstep doctor`: which backends work here, and why the others do not. Each is opened in a
 * worker, as a run would open it, so that one which crashes or hangs is only a finding. */
#include "harness/runner/pool.h"
#include "harness/runner/progress.h"
#include "harness/runner/quote.h"
#include "harness/runner/signals.h"

#include <string.h>

static const struct {
    const char *backend, *launcher;
    bool needs_previous; /* is not tried when the one before it does not work */
} candidates[] = {
    {"auto"},         {"cuda"},
    {"cpu"},          {"reference"},
    {"sim:v100"},     {"sim:a100"},
    {"sim:h100"},     {"sim:b200"},
    {"torch"},        {"torch:cuda", .needs_previous = true},
    {"paddle"},       {"paddle:cuda", .needs_previous = true},
    {"cpu", "local"}, {"cpu", "mpirun -np {ranks}"},
};

typedef struct {
    ls_arena *arena;
    const char *label;
    bool detailed; /* a backend that works shows all its properties */
    bool works;
    ls_status refusal;
} examination;

static const char *printable(const examination *exam, const char *text) {
    const char *printed = ls_printed_text(exam->arena, text ? text : "");
    return printed ? printed : "";
}

static void show_backend(const examination *exam, json_t *backend) {
    const bool gpu = json_is_true(json_object_get(backend, "gpu"));
    const char *name = json_string_value(json_object_get(backend, "name"));
    printf("works    %s: %s, %s\n", printable(exam, exam->label), printable(exam, name),
           gpu                                                   ? "on a GPU"
           : json_is_true(json_object_get(backend, "simulated")) ? "simulated, without a GPU"
                                                                 : "without a GPU");
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(backend, key, value) {
        if ((exam->detailed || gpu) && json_is_string(value) && strcmp(key, "name") != 0)
            printf("           %s: %s\n", printable(exam, key),
                   printable(exam, json_string_value(value)));
    }
}

static void show_refusal(const examination *exam, const char *message, const char *output) {
    const int first_line = (int)strcspn(message, "\n");
    printf("missing  %s: %s\n", printable(exam, exam->label),
           printable(exam, ls_arena_format(exam->arena, "%.*s", first_line, message)));
    ls_print_output(stdout, message + first_line + (message[first_line] != '\0'));
    ls_print_output(stdout, output);
}

static void ask_for_greeting(void *context, int number, ls_order *order) {
    (void)context, (void)number;
    order->request.kind = LS_ASK_GREETING;
}

static ls_pool_step show_outcome(void *context, int number, const ls_outcome *outcome) {
    (void)number;
    examination *exam = context;
    exam->works = outcome->reply != NULL;
    exam->refusal = outcome->error.status;
    if (exam->works)
        show_backend(exam, json_object_get(outcome->reply, "backend"));
    else
        show_refusal(exam, outcome->error.message, outcome->output);
    return LS_POOL_GO_ON;
}

static examination examine(ls_arena *arena, const ls_worker_settings *worker, bool detailed) {
    examination exam = {arena, worker->backend ? worker->backend : "auto", detailed};
    if (worker->launcher)
        exam.label = ls_arena_format(arena, "%s --launcher '%s'", exam.label, worker->launcher);
    const ls_run_settings settings = {.worker = *worker};
    ls_error error;
    ls_worker_pool *pool = ls_open_worker_pool(&settings, 1, false, &error);
    if (pool)
        ls_carry_out_orders(pool, &(ls_orders){1, ask_for_greeting, show_outcome, &exam});
    else
        show_refusal(&exam, error.message, "");
    ls_close_worker_pool(pool);
    fflush(stdout);
    return exam;
}

/* Returns whether the default backend works. */
static bool examine_all(ls_arena *arena, const ls_worker_settings *given) {
    bool default_works = false, works = false;
    for (int index = 0; index < LS_LENGTH(candidates) && !ls_interrupted(); index++) {
        if (candidates[index].needs_previous && !works)
            continue;
        const ls_worker_settings worker = {candidates[index].backend, candidates[index].launcher,
                                           .timeout = given->timeout};
        works = examine(arena, &worker, false).works;
        default_works |= index == 0 && works;
    }
    return default_works;
}

int ls_doctor_command(ls_invocation *invocation) {
    ls_worker_settings given = {0};
    const ls_flag_table shared = ls_worker_flags(&given);
    const ls_flag flags[] = {{.more = shared.rows}, {0}};
    if (!ls_parse_flags(invocation, flags))
        return invocation->status;
    ls_defer_interrupts();
    if (!given.backend && !given.launcher && !given.options.count && !given.devices.count)
        return examine_all(&invocation->arena, &given) ? LS_EXIT_PASSED : LS_EXIT_UNAVAILABLE;
    const examination exam = examine(&invocation->arena, &given, true);
    return exam.works                   ? LS_EXIT_PASSED
           : exam.refusal == LS_INVALID ? LS_EXIT_MISTAKE
                                        : LS_EXIT_UNAVAILABLE;
}
