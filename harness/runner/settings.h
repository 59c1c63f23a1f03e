/* How cases are run, and the flags that say so. */
#ifndef LS_RUNNER_SETTINGS_H
#define LS_RUNNER_SETTINGS_H

#include "harness/judge/judge.h"
#include "harness/runner/command.h"

/* With any --repeat, a seed still is a JSON number that every reader holds exactly. */
#define LS_MAX_SEED (INT64_C(1) << 52)
enum { LS_DEFAULT_TIMEOUT = 120, LS_MAX_JOBS = 256 };

/* What a worker is started with. Zeros mean the defaults. A field that has a row in
 * ls_worker_flags reaches the workers, and the rerun commands, with no further code. */
typedef struct {
    const char *backend, *launcher;
    const char *missing_ops;
    ls_names options; /* KEY=VALUE */
    ls_names devices, skipped_judges;
    double timeout;
    int64_t memory_mib;
} ls_worker_settings;

/* Zeros mean the defaults. */
typedef struct {
    const char *program; /* as the user typed it, for rerun commands */
    ls_worker_settings worker;
    int64_t jobs;
    ls_names expectations; /* files, besides the bundled ones */
    bool strict;
} ls_run_settings;

/* For the `more` member of a command's own table. The rows point into the settings. */
typedef struct {
    ls_flag rows[12];
} ls_flag_table;

ls_flag_table ls_worker_flags(ls_worker_settings *settings);
/* Those of ls_run_settings that are not the worker's. */
ls_flag_table ls_runner_flags(ls_run_settings *settings);

/* Appends the arguments that ls_worker_flags reads back as `settings`. */
bool ls_add_worker_arguments(ls_arena *arena, const ls_worker_settings *settings,
                             ls_names *arguments);

/* OMP_NUM_THREADS, or `otherwise` where that is not set. */
int ls_worker_threads(int otherwise);
/* --jobs, or as many workers as have room on the cores. */
int ls_most_workers(const ls_run_settings *settings);
double ls_timeout_seconds(const ls_worker_settings *settings);
/* Checks the settings, and turns them into what the backend and the judges take. */
bool ls_apply_settings(ls_arena *arena, const ls_worker_settings *settings,
                       ls_backend_config *config, ls_judging *judging, ls_error *error);
bool ls_check_settings(ls_arena *arena, const ls_run_settings *settings, ls_error *error);

#endif
