#include "harness/runner/settings.h"

#include "harness/runner/machine.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

ls_flag_table ls_worker_flags(ls_worker_settings *settings) {
    return (ls_flag_table){{
        {"backend", "NAME", "What to test (auto); `lockstep doctor` lists them",
         .text = &settings->backend},
        {"option", "KEY=VALUE", "A setting of the backend; may be repeated",
         .words = &settings->options},
        {"devices", "LIST", "The GPUs to use, such as 0,1; the same as --option devices=LIST",
         .list = &settings->devices},
        {"launcher", "COMMAND", "Starts a process per rank: local, or such as 'mpirun -np {ranks}'",
         .text = &settings->launcher},
        {"missing-ops", "WHERE", "With cpu, jobs run the ops that the device lacks on the CPU",
         .text = &settings->missing_ops},
        {"skip-judges", "LIST", "Judges to turn off; the report says that they did not run",
         .list = &settings->skipped_judges},
        {"timeout", "SECONDS",
         "For a case that sets none, and for loading a file (120; large: 900)",
         .seconds = &settings->timeout},
        {"memory", "MIB", "Host memory for all workers together (80% of the machine's)",
         .integer = &settings->memory_mib, .min = 1, .max = INT32_MAX},
    }};
}

ls_flag_table ls_runner_flags(ls_run_settings *settings) {
    return (ls_flag_table){{
        {"jobs", "N", "Cases at once (one per core; GPU or framework: up to 4; launcher: 1)",
         .integer = &settings->jobs, .min = 1, .max = LS_MAX_JOBS},
        {"expectations", "FILE",
         "Known failures and gaps, besides the bundled ones; may be repeated",
         .words = &settings->expectations},
        {"strict", NULL, "Count unsupported cases and unexpected passes as failures",
         .on = &settings->strict},
    }};
}

static bool add_pair(ls_arena *arena, ls_names *arguments, const ls_flag *flag, const char *value) {
    return ls_names_add(arena, arguments, ls_arena_format(arena, "--%s", flag->name)) &&
           ls_names_add(arena, arguments, value);
}

static bool add_flag(ls_arena *arena, ls_names *arguments, const ls_flag *flag) {
    if (flag->text && *flag->text)
        return add_pair(arena, arguments, flag, *flag->text);
    if (flag->seconds && *flag->seconds > 0)
        return add_pair(arena, arguments, flag, ls_arena_format(arena, "%.15g", *flag->seconds));
    if (flag->integer && *flag->integer)
        return add_pair(arena, arguments, flag,
                        ls_arena_format(arena, "%lld", (long long)*flag->integer));
    if (flag->list && flag->list->count)
        return add_pair(arena, arguments, flag, ls_names_join(arena, flag->list, ","));
    for (int i = 0; flag->words && i < flag->words->count; i++)
        if (!add_pair(arena, arguments, flag, flag->words->items[i]))
            return false;
    return true;
}

bool ls_add_worker_arguments(ls_arena *arena, const ls_worker_settings *settings,
                             ls_names *arguments) {
    ls_worker_settings copy = *settings;
    const ls_flag_table table = ls_worker_flags(&copy);
    for (const ls_flag *flag = table.rows; flag->name; flag++)
        if (!add_flag(arena, arguments, flag))
            return false;
    return true;
}

int ls_worker_threads(int otherwise) {
    const char *text = getenv("OMP_NUM_THREADS");
    const long threads = text ? strtol(text, NULL, 10) : 0;
    return threads > 0 && threads <= 4096 ? (int)threads : otherwise > 1 ? otherwise : 1;
}

int ls_most_workers(const ls_run_settings *settings) {
    /* A launcher binds its ranks to cores and GPUs as if it had the machine to itself. */
    const int fitting = settings->worker.launcher ? 1 : ls_core_count() / ls_worker_threads(1);
    return settings->jobs ? (int)settings->jobs : (int)fmin(fmax(fitting, 1), LS_MAX_JOBS);
}

double ls_timeout_seconds(const ls_worker_settings *settings) {
    return settings->timeout > 0 ? settings->timeout : LS_DEFAULT_TIMEOUT;
}

static bool read_options(ls_arena *arena, const ls_worker_settings *settings,
                         ls_backend_config *config, ls_error *error) {
    ls_property *options = LS_NEW(arena, ls_property, settings->options.count + 1);
    const char *devices = ls_names_join(arena, &settings->devices, ",");
    if (!options || !devices)
        return ls_out_of_memory(error);
    config->options = options;
    for (int i = 0; i < settings->options.count; i++) {
        const char *text = settings->options.items[i], *equals = strchr(text, '=');
        if (!equals || equals == text)
            return ls_fail(error, LS_INVALID, "--option takes KEY=VALUE, not '%s'", text);
        const char *key = ls_arena_format(arena, "%.*s", (int)(equals - text), text);
        if (!key)
            return ls_out_of_memory(error);
        if (*devices && strcmp(key, "devices") == 0)
            return ls_fail(error, LS_INVALID, "give either --devices or --option %s", text);
        options[config->n_options++] = (ls_property){key, equals + 1};
    }
    if (*devices)
        options[config->n_options++] = (ls_property){"devices", devices};
    return true;
}

static bool read_judges(ls_arena *arena, const ls_names *names, unsigned *bits, ls_error *error) {
    const char *items[LS_JUDGES];
    const ls_names known = {items, LS_JUDGES};
    for (int judge = 0; judge < LS_JUDGES; judge++) {
        items[judge] = ls_judge_name((ls_judge)judge);
        if (ls_names_contain(names, items[judge]))
            *bits |= 1U << judge;
    }
    for (int i = 0; i < names->count; i++) {
        if (ls_names_contain(&known, names->items[i]))
            continue;
        const char *list = ls_names_join(arena, &known, ", ");
        return list ? ls_fail(error, LS_INVALID, "unknown judge '%s'; the judges are %s",
                              names->items[i], list)
                    : ls_out_of_memory(error);
    }
    return true;
}

bool ls_apply_settings(ls_arena *arena, const ls_worker_settings *settings,
                       ls_backend_config *config, ls_judging *judging, ls_error *error) {
    *config = (ls_backend_config){
        .name = settings->backend ? settings->backend : "auto",
        .launcher = settings->launcher,
        /* The backend gives up first, because it can say which rank or call hung. */
        .timeout_seconds = 0.8 * ls_timeout_seconds(settings),
        .borrows = settings->missing_ops != NULL,
    };
    if (settings->missing_ops && strcmp(settings->missing_ops, "cpu") != 0)
        return ls_fail(error, LS_INVALID, "--missing-ops takes cpu, not '%s'",
                       settings->missing_ops);
    *judging = (ls_judging){.memory_bytes = settings->memory_mib << 20};
    return read_options(arena, settings, config, error) &&
           read_judges(arena, &settings->skipped_judges, &judging->skipped, error);
}

bool ls_check_settings(ls_arena *arena, const ls_run_settings *settings, ls_error *error) {
    if (settings->strict && settings->worker.missing_ops)
        return ls_fail(
            error, LS_INVALID,
            "--strict wants the device to do everything, so it does not go with --missing-ops");
    return ls_apply_settings(arena, &settings->worker, &(ls_backend_config){0}, &(ls_judging){0},
                             error);
}
