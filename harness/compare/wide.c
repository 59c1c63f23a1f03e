/* In f64 rounding all but vanishes, and a bug stays. So the two wide runs must agree at each step:
 * in their weights, their gradients as the optimizer gets them, their buffers and their updates.
 *
 * Some numbers cannot be widened, such as a constant that NumPy worked out in f32. So a gap of a
 * few of f32's roundings is allowed: no run in f32 could show less. Neither run is corrected, so a
 * gap that was allowed grows as training goes on. A bug shows as a jump beyond that growth. Once
 * growth alone could hide one, the comparison ends, and says so. */
#include "harness/compare/wide.h"

#include "harness/compare/departure.h"
#include "harness/compare/hints.h"
#include "harness/compare/inputs.h"
#include "harness/compare/runs.h"

#include <math.h>

static const double LEAST_ALLOWED = 0x1p-22, MOST_ALLOWED = 0x1p-12;
static const double GROWTH = 32;    /* of a gap, from one step to the next */
static const double ADAPTED = 1024; /* an optimizer that divides by a gradient enlarges its gap */
/* What f64 leaves of a gradient that cancels, beside all of them; and of a weight, in its update.
 */
static const double GRADIENT_RESIDUE = 0x1p-40, WEIGHT_RESIDUE = 0x1p-46;

/* Whether all of them stay within `allowed` of their size, beside what they are allowed already. */
static bool hold(ls_wide_step *step, ls_gaps *gaps, double allowed) {
    LS_EACH_GAP(gap, gaps) {
        gap->allowed += allowed * ls_gap_size(gap);
        step->share = fmax(step->share, ls_ratio(gap->gap, gap->allowed));
        step->used = fmax(step->used, allowed * ls_ratio(gap->gap, gap->allowed));
    }
    return ls_count_departures(gaps) == 0;
}

/* An optimizer that holds flat shards changes the model's weights only after its step. */
static void keep_comparable_updates(ls_wide_step *step) {
    const bool a_hides = ls_count_unmatched(step->a, step->b, &(const char *){0});
    const bool b_hides = ls_count_unmatched(step->b, step->a, &(const char *){0});
    int kept = 0;
    LS_EACH_GAP(gap, &step->updates)
        if ((gap->want->trained || !a_hides) && (gap->got->trained || !b_hides))
            step->updates.items[kept++] = *gap;
    step->updates.count = kept;
}

static void judge_buffers_and_updates(ls_wide_step *step) {
    const double allowed = fmax(step->allowed, fmin(ADAPTED * step->used, MOST_ALLOWED));
    keep_comparable_updates(step);
    LS_EACH_GAP(gap, &step->updates)
        gap->allowed =
            WEIGHT_RESIDUE * ls_measure_named(step->a, step->b, "weight", gap->name).want_norm;
    if (!hold(step, &step->buffers, step->allowed))
        ls_report_buffers(step);
    else if (!hold(step, &step->updates, allowed))
        ls_report_updates(step);
}

/* PyTorch's clip adds 1e-6 to the norm, so as not to divide by 0. A script's own may not, and on
 * sharded gradients some releases add it on every rank. Returns the factor that this can explain.
 */
static double clip_guard(const ls_recorded_step *step) {
    const double norm = ls_real_at(ls_facts(step), "clipped_norm");
    return norm > 0 ? fmin(1e-6 * (double)json_array_size(step->ranks) / norm, MOST_ALLOWED) : 0;
}

static bool judge_step(ls_wide_step *step, ls_error *error) {
    ls_comparison_state *state = step->state;
    if (!ls_measure_all(step->a, step->b, "weight", &step->weights, error) ||
        !ls_measure_all(step->a, step->b, "buffer", &step->buffers, error) ||
        !ls_measure_all(step->a, step->b, "update", &step->updates, error) ||
        !ls_measure_all(step->a, step->b, "grad", &step->gradients, error))
        return false;
    if (!hold(step, &step->weights, step->allowed) || (step->number == 1 && !step->weights.count)) {
        ls_report_weights(step);
        return true;
    }
    const ls_gap all = ls_pool(&step->gradients);
    /* A loop without an optimizer may or may not clear its last gradients before it exits. */
    if (ls_flag_at(ls_facts(step->a), "without_optimizer") &&
        fmin(all.want_norm, all.got_norm) == 0 && ls_pool(&step->updates).want_norm > 0)
        step->gradients.count = 0;
    const double scaled = fabs(ls_factor_of(&all) - 1);
    /* One guard explains exactly its own factor, so f64's rounding comes on top. */
    if (scaled <= clip_guard(step->a) + clip_guard(step->b) + GRADIENT_RESIDUE)
        step->allowed = fmax(step->allowed, 2 * scaled);
    const double residue = GRADIENT_RESIDUE / LEAST_ALLOWED * all.want_norm;
    LS_EACH_GAP(gap, &step->gradients)
        gap->allowed = step->allowed * residue;
    if (!hold(step, &step->gradients, step->allowed))
        ls_report_gradients(step);
    ls_keep_figures(state, "f64", &step->gradients);
    if (state->finding != LS_FOUND_UNLIKE)
        ls_report_hidden_factor(step);
    if (state->finding == LS_FOUND_ROUNDING)
        judge_buffers_and_updates(step);
    if (state->finding == LS_FOUND_ROUNDING && (all.lost || ls_pool(&step->updates).lost))
        ls_set_finding(state, LS_FOUND_INCONCLUSIVE, "twin", step->number,
                       "even in f64, both commands' %s are NaN or infinite at step %d. The steps "
                       "before it agree in f64.",
                       all.lost ? "gradients" : "updates", step->number);
    return true;
}

static void note_unmatched(ls_comparison_state *state, const ls_recorded_step steps[2]) {
    for (int side = 0; side < 2; side++) {
        const char *first = NULL;
        const int count = ls_count_unmatched(&steps[side], &steps[!side], &first);
        if (count)
            ls_add_note(state, "Tensors that only %c trains were not compared: %d, such as %s.",
                        'A' + side, count, first);
    }
}

static void keep_step(ls_wide_step *step, const ls_recorded_step steps[2]) {
    ls_comparison_state *state = step->state;
    for (int i = 0; i < 2; i++) {
        ls_verdict *verdict = &state->sides[i].verdict;
        ls_verdict_share(verdict, LS_JUDGE_TWIN, step->share);
        verdict->n_steps = step->number;
        verdict->steps[step->number] =
            (ls_step_record){ls_recorded_loss(&steps[i]), NAN, NAN, true};
    }
    state->has_dropout |= ls_draws_dropout(step->a) || ls_draws_dropout(step->b);
    state->steps = step->number;
    state->gap = fmax(state->gap, step->used);
    if (state->own_steps == 0 ||
        (state->own_steps == step->number - 1 && ls_flag_at(ls_facts(step->earlier), "stored")))
        state->own_steps = step->number;
    note_unmatched(state, steps);
}

static bool read_both(const ls_comparison_state *state, int number, ls_recorded_step steps[2],
                      ls_error *error) {
    return ls_read_run(state, &state->sides[0], LS_WIDE_RUN, 0, number, &steps[0], error) &&
           ls_read_run(state, &state->sides[1], LS_WIDE_RUN, 0, number, &steps[1], error);
}

/* Where an optimizer holds flat shards, only the next step's weights show it. */
static bool shows_learning(const ls_wide_step *step) {
    bool shows = ls_pool(&step->gradients).want_norm + ls_pool(&step->updates).want_norm > 0;
    LS_EACH_GAP(gap, &step->weights) {
        const ls_summary *before = ls_find_summary(step->earlier, "weight", gap->name);
        const double moved = before ? ls_measure(before, gap->want).gap : 0;
        shows |= moved > 0 && isfinite(moved);
    }
    return shows;
}

static void report_lengths(ls_comparison_state *state, char longer) {
    ls_set_finding(state, LS_FOUND_BUG, "twin", state->steps + 1,
                   "the commands agree for %d step%s, but then %c ends and %c takes another.",
                   state->steps, state->steps == 1 ? "" : "s", 'A' + 'B' - longer, longer);
    ls_hint(&state->failure, "a last, short batch may be left without its step; if the lengths are "
                             "meant to differ, give --steps");
}

/* What a script does to its weights after the last step shows only at its exit. */
static bool judge_exit(ls_wide_step *step, ls_error *error) {
    if (!read_both(step->state, LS_AT_EXIT, step->a, error) ||
        (step->a->ranks && step->b->ranks && !judge_step(step, error)))
        return false;
    step->state->failure.step = step->number - 1;
    return true;
}

/* `steps` holds the two commands' present step, and then A's before it. */
static bool judge_steps(ls_comparison_state *state, ls_recorded_step steps[3], ls_error *error) {
    bool learns = false, more = true;
    for (int number = 1; more && state->finding == LS_FOUND_ROUNDING; number++) {
        const double allowed = fmax(LEAST_ALLOWED, GROWTH * state->gap);
        ls_wide_step step = {state, &steps[0], &steps[1], &steps[2], number, allowed};
        ls_free_recorded_step(&steps[2]);
        steps[2] = steps[0];
        steps[0] = (ls_recorded_step){0};
        if (!read_both(state, number, steps, error))
            return false;
        more = steps[0].ranks && steps[1].ranks && number <= ls_step_limit(state) &&
               allowed <= MOST_ALLOWED;
        if (more) {
            if (!judge_step(&step, error))
                return false;
            keep_step(&step, steps);
            learns |= shows_learning(&step);
        } else if (!steps[0].ranks != !steps[1].ranks) {
            report_lengths(state, steps[0].ranks ? 'A' : 'B');
        } else if (steps[0].ranks) {
            ls_add_note(state,
                        "Later steps were not compared: by step %d the commands drift apart "
                        "even in f64, by %.2g.",
                        state->steps, state->gap);
        } else if (!judge_exit(&step, error)) {
            return false;
        }
    }
    if (state->finding == LS_FOUND_ROUNDING && !learns)
        ls_set_finding(state, LS_FOUND_NOTHING, "", -1,
                       "no gradient or update that both commands have is finite and not zero.");
    return true;
}

bool ls_judge_wide_runs(ls_comparison_state *state, ls_error *error) {
    ls_recorded_step steps[3] = {0};
    const bool ok = judge_steps(state, steps, error);
    for (int i = 0; i < LS_LENGTH(steps); i++)
        ls_free_recorded_step(&steps[i]);
    return ok;
}
