/* `lockstep doctor`: which backends work here, and why the others do not. Each is opened in a
 * worker, as a run would open it, so that one which crashes or hangs is only a finding. */
#include "harness/runner/doctor.h"

#include "harness/report/record.h"
#include "harness/runner/ask.h"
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

const char *ls_built_in_backend(int index) {
    return index + 1 < LS_LENGTH(candidates) ? candidates[index + 1].backend : NULL; /* not auto */
}

/* With `detailed`, or on a GPU, it shows all its properties. */
static void show_backend(json_t *backend, bool detailed) {
    const bool gpu = ls_flag_at(backend, "gpu");
    ls_say("", ls_text_at(backend, "name"),
           gpu                                ? ", on a GPU\n"
           : ls_flag_at(backend, "simulated") ? ", simulated, without a GPU\n"
                                              : ", without a GPU\n");
    LS_EACH_MEMBER(key, value, backend) {
        const bool shown = detailed || gpu || strcmp(key, "version") == 0;
        if (shown && json_is_string(value) && strcmp(key, "name") != 0) {
            ls_say("           ", key, ": ");
            ls_say("", json_string_value(value), "\n");
        }
    }
}

static ls_status examine(const ls_worker_settings *worker, bool detailed) {
    const ls_run_settings settings = {.worker = *worker};
    ls_error error;
    ls_worker_pool *pool = ls_open_worker_pool(&settings, &error);
    json_auto_t *greeting = pool ? ls_ask_for_greeting(pool, true, &error) : NULL;
    const ls_status status = greeting ? LS_OK : error.status;
    ls_say(greeting ? "works    " : "missing  ", worker->backend ? worker->backend : "auto", "");
    if (worker->launcher)
        ls_say(" --launcher '", worker->launcher, "'");
    fputs(": ", stdout);
    if (greeting) {
        show_backend(json_object_get(greeting, "backend"), detailed);
    } else {
        char *rest = error.message;
        ls_say("", strsep(&rest, "\n"), "\n");
        ls_print_output(stdout, rest ? rest : "");
    }
    ls_close_worker_pool(pool);
    fflush(stdout);
    return status;
}

/* Returns whether the default backend works. */
static bool examine_all(const ls_worker_settings *given) {
    bool default_works = false, works = false;
    for (int index = 0; index < LS_LENGTH(candidates) && !ls_interrupted(); index++) {
        if (candidates[index].needs_previous && !works)
            continue;
        const ls_worker_settings worker = {candidates[index].backend, candidates[index].launcher,
                                           .timeout = given->timeout};
        works = examine(&worker, false) == LS_OK;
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
        return examine_all(&given) ? LS_EXIT_PASSED : LS_EXIT_UNAVAILABLE;
    const ls_status status = examine(&given, true);
    return status == LS_OK        ? LS_EXIT_PASSED
           : status == LS_INVALID ? LS_EXIT_MISTAKE
                                  : LS_EXIT_UNAVAILABLE;
}
