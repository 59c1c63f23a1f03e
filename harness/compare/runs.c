#include "harness/compare/runs.h"

#include "harness/backend/tail.h"
#include "harness/base/folder.h"
#include "harness/script/launch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

static const double MOST_DISK = 0x1p32;
static const struct {
    const char *name, *how;
} kinds[] = {
    [LS_WIDE_RUN] = {"wide", "in f64"},
    [LS_OWN_RUN] = {"own", "as it is"},
    [LS_EAGER_RUN] = {"eager", "without compile"},
    [LS_NOISY_RUN] = {"noisy", "in f64 with the noise of rounding"},
};

int ls_step_limit(const ls_comparison_state *state) {
    return state->plan->steps ? state->plan->steps : LS_DEFAULT_COMPARED_STEPS;
}

static bool was_ended(const char *folder, const char *run) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/stopped", folder, run);
    return access(path, F_OK) == 0;
}

bool ls_run_was_ended(const ls_comparison_state *state, const ls_side *side, ls_run_kind kind) {
    return was_ended(state->folder, ls_name_run(side, kind, 0).text);
}

static double disk_for_weights(const char *folder) {
    struct statvfs disk;
    return statvfs(folder, &disk) == 0
               ? fmin(MOST_DISK, (double)disk.f_bavail * (double)disk.f_frsize / 2)
               : MOST_DISK;
}

/* The side's own variables, after the one that tells the agent what to do. */
static const char **list_variables(const ls_comparison_state *state, const ls_side *side,
                                   ls_run_kind kind, int steps, ls_arena *arena) {
    json_auto_t *plan = json_pack("{ss ss ss si sI sb si sf}", "run", kinds[kind].name, "leader",
                                  ls_name_run(state->sides, LS_WIDE_RUN, 0).text, "wide",
                                  ls_name_run(side, LS_WIDE_RUN, 0).text, "steps", steps, "disk",
                                  (json_int_t)disk_for_weights(state->folder), "dropout_off",
                                  state->dropout_off, "seed", side->noisy_runs, "unit", side->unit);
    ls_auto_free char *text = json_dumps(plan, JSON_COMPACT);
    const char *const *own = state->plan->variables[side - state->sides];
    size_t count = 0;
    while (own && own[count])
        count++;
    const char **all = LS_NEW(arena, const char *, count + 2);
    if (!text || !all || !(all[0] = ls_arena_format(arena, "LOCKSTEP_PLAN=%s", text)))
        return NULL;
    for (size_t i = 0; i < count; i++)
        all[i + 1] = own[i];
    return all;
}

/* A launcher ends with pages about itself, so the quote ends with Python's first traceback. */
static void quote_output(const char *path, ls_error *error) {
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    ls_auto_free char *line = NULL;
    size_t size = 0;
    ls_tail tail = {0};
    long end = -1;
    bool in_traceback = false, in_rank = false;
    while (end < 0 && getline(&line, &size, file) > 0) {
        const char *text =
            strncmp(line, "[rank", strlen("[rank")) == 0 ? strstr(line, "]: ") : NULL;
        in_rank |= text != NULL;
        if (text && in_traceback && text[strlen("]: ")] != ' ' && !strstr(text, "Traceback"))
            end = ftell(file);
        in_traceback |= in_rank && strstr(line, "Traceback");
    }
    end = end < 0 ? ftell(file) : end;
    tail.cut = end > LS_TAIL_BYTES;
    if (fseek(file, tail.cut ? end - LS_TAIL_BYTES : 0, SEEK_SET) == 0 &&
        fread(tail.text, 1, tail.cut ? LS_TAIL_BYTES : (size_t)end, file) > 0)
        ls_quote_tail(&tail, "It printed", error);
    fclose(file);
}

typedef struct {
    ls_run_name name;
    const char *output;
    ls_error failure; /* LS_OK if the command succeeded, or lockstep ended it */
} run;

static bool launch(ls_comparison_state *state, ls_side *side, ls_run_kind kind, int steps,
                   ls_arena *arena, run *done, ls_error *error) {
    const ls_compare_plan *plan = state->plan;
    *done = (run){ls_name_run(side, kind, side->noisy_runs)};
    const char *logs = plan->evidence && *plan->evidence ? plan->evidence : state->folder;
    done->output = ls_arena_format(arena, "%s/%s.txt", logs, done->name.text);
    const ls_launch_plan command = {
        .argv = plan->commands[side - state->sides],
        .agent = "compare",
        .folder = ls_arena_format(arena, "%s/%s", state->folder, done->name.text),
        .output = done->output,
        .variables = list_variables(state, side, kind, steps, arena)};
    if (!command.folder || !command.output || !command.variables)
        return ls_out_of_memory(error);
    if (!ls_make_folder(command.folder, error) || !ls_make_folder(logs, error))
        return false;
    if (plan->on_run)
        plan->on_run(side->letter, kinds[kind].how);
    ls_launch process;
    if (!ls_launch_start(&process, &command, &done->failure))
        return true;
    ls_launch_wait(&process);
    if (process.signal || (plan->stopped && plan->stopped()))
        return ls_fail(error, LS_FAILED, "the comparison was stopped");
    /* Once one process has been ended, its launcher may fail for want of what it would have done.
     */
    if (ls_agent_accepted(command.folder, &done->failure) &&
        !was_ended(state->folder, done->name.text) &&
        !ls_launch_succeeded(&process, &done->failure))
        quote_output(done->output, &done->failure);
    return true;
}

static void blame(ls_comparison_state *state, ls_compare_finding finding, const ls_side *side,
                  const char *how, const run *done) {
    ls_set_finding(state, finding, "", -1, "command %c%s %s", side->letter, how,
                   done->failure.message);
    if (state->plan->evidence && *state->plan->evidence && access(done->output, F_OK) == 0)
        snprintf(state->failure.saved, sizeof state->failure.saved, "%s", done->output);
}

bool ls_run_side(ls_comparison_state *state, ls_side *side, ls_run_kind kind, ls_error *error) {
    const bool whole = kind == LS_WIDE_RUN || state->own_steps == state->steps;
    const int steps = whole ? ls_step_limit(state) : state->own_steps;
    ls_auto_arena arena = {0};
    run done, own = {0};
    if (!launch(state, side, kind, steps, &arena, &done, error))
        return false;
    side->noisy_runs += kind == LS_NOISY_RUN;
    side->ran_eagerly |= kind == LS_EAGER_RUN;
    if (done.failure.status == LS_FAILED && kind == LS_WIDE_RUN &&
        !launch(state, side, LS_OWN_RUN, steps, &arena, &own, error))
        return false;

    if (done.failure.status == LS_UNSUPPORTED)
        blame(state, LS_FOUND_NOTHING, side, ":", &done);
    else if (own.failure.status != LS_OK || (done.failure.status != LS_OK && kind == LS_OWN_RUN))
        blame(state, LS_FOUND_ERROR, side, "", kind == LS_OWN_RUN ? &done : &own);
    else if (done.failure.status != LS_OK && kind == LS_WIDE_RUN)
        blame(state, LS_FOUND_NOTHING, side, " runs as it is, but widened to f64 it", &done);
    else if (done.failure.status != LS_OK)
        blame(state, LS_FOUND_INCONCLUSIVE, side,
              ls_arena_format(&arena, ", run %s,", kinds[kind].how), &done);
    else if (kind == LS_WIDE_RUN && !ls_has_step(state->folder, done.name.text, 1))
        ls_set_finding(
            state, LS_FOUND_NOTHING, "", -1,
            "command %c was not seen to call backward() or an optimizer's step(), which are all "
            "that compare follows; for inference, use `lockstep watch`. If it did call them, it "
            "may have replaced PYTHONPATH, or used Python's -E, -I or -S.",
            side->letter);
    return true;
}
