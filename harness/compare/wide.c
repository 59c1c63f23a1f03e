/* In f64 rounding all but vanishes, and a bug stays. So the two wide runs must agree at each step:
 * in their weights, their gradients as the optimizer gets them, their buffers and their updates.
 *
 * Some numbers cannot be widened, such as a constant that NumPy worked out in f32. So a gap of a
 * few of f32's roundings is allowed: no run in f32 could show less. Neither run is corrected, so a
 * gap that was allowed grows as training goes on. A bug shows as a jump beyond that growth. Once
 * growth alone could hide one, the comparison ends, and says so. */
#include "harness/compare/wide.h"

#include "harness/compare/hints.h"
#include "harness/compare/inputs.h"
#include "harness/compare/runs.h"

#include <math.h>
#include <string.h>

static const double LEAST_ALLOWED = 0x1p-22, MOST_ALLOWED = 0x1p-12;
static const double GROWTH = 32;    /* of a gap, from one step to the next */
static const double ADAPTED = 1024; /* an optimizer that divides by a gradient enlarges its gap */
/* What f64 leaves of a gradient that cancels, beside all of them; and of a weight, in its update.
 */
static const double GRADIENT_RESIDUE = 0x1p-40, WEIGHT_RESIDUE = 0x1p-46;

typedef struct {
    ls_comparison_state *state;
    ls_recorded_step *a, *b;
    const ls_recorded_step *earlier;
    int number;
    double allowed, share;
    double used; /* the largest relative gap */
    ls_gaps weights, gradients, buffers, updates;
} wide_step;

/* Whether all of them stay within `allowed` of their size, beside what they are allowed already. */
static bool hold(wide_step *step, ls_gaps *gaps, double allowed) {
    LS_EACH_GAP(gap, gaps) {
        gap->allowed += allowed * ls_gap_size(gap);
        step->share = fmax(step->share, ls_ratio(gap->gap, gap->allowed));
        step->used = fmax(step->used, allowed * ls_ratio(gap->gap, gap->allowed));
    }
    return ls_count_departures(gaps) == 0;
}

static const ls_gap *first_departure(const ls_gaps *gaps) {
    LS_EACH_GAP(gap, gaps)
    if (ls_departs(gap))
        return gap;
    return NULL;
}

static ls_departure report(const wide_step *step, int number, const char *noun, const char *phase,
                           const ls_gaps *gaps, const ls_gap *named) {
    const double size = named->want_norm > 0 ? named->want_norm : named->got_norm;
    ls_failure *failure = &step->state->failure;
    ls_set_finding(step->state, LS_FOUND_BUG, "twin", number,
                   "even in f64, B's %s %s differs from A's by %.2g of its norm, where rounding "
                   "explains %.2g. That is so for %d of %d.",
                   noun, named->name, named->gap / size, named->allowed / size,
                   ls_count_departures(gaps), gaps->count);
    snprintf(failure->phase, sizeof failure->phase, "%s", phase);
    ls_show_gap(failure, named);
    return (ls_departure){step->a, step->b, step->earlier, gaps, named};
}

/* Whether each has parameters that the other lacks, or they share none. */
static bool are_other_models(const wide_step *step) {
    const char *in_a = "", *in_b = "";
    const int as = ls_count_unmatched(step->a, step->b, &in_a);
    const int bs = ls_count_unmatched(step->b, step->a, &in_b);
    if (!(as && bs) && step->weights.count)
        return false;
    ls_set_finding(
        step->state, LS_FOUND_UNLIKE, "twin", 0,
        "they train other weights. A has %d that B lacks or has in another shape%s%s, and "
        "B has %d%s%s.",
        as, as ? ", such as " : "", in_a, bs, bs ? ", such as " : "", in_b);
    return true;
}

static void report_start(const wide_step *step) {
    const ls_gap *named = first_departure(&step->weights);
    ls_failure *failure = &step->state->failure;
    if (are_other_models(step))
        return;
    const bool first_ranks_agree = named->want_copy + named->got_copy > 0 &&
                                   !ls_count_unmatched(step->a, step->b, &(const char *){0}) &&
                                   !ls_count_unmatched(step->b, step->a, &(const char *){0});
    ls_summary a = *named->want, b = *named->got;
    a.n_copies = b.n_copies = 1;
    if (first_ranks_agree && ls_measure(&a, &b).gap <= named->allowed) {
        report(step, 0, "initial weight", "", &step->weights, named);
        ls_hint_replicas(named, failure);
        return;
    }
    ls_set_finding(step->state, LS_FOUND_UNLIKE, "twin", 0,
                   "they start from other weights. %d of %d differ, first %s, by %.2g of its norm. "
                   "Give both one seed, or one checkpoint.",
                   ls_count_departures(&step->weights), step->weights.count, named->name,
                   named->gap / ls_gap_size(named));
    ls_show_gap(failure, named);
}

/* Commands that began alike and later read other things have a bug in how they read. */
static bool blame_inputs(const wide_step *step, const ls_input_difference *inputs) {
    if (step->number > 1 ||
        (inputs->change != LS_OTHER_MASKS && inputs->change != LS_OTHER_SAMPLES))
        return step->number == 1 && are_other_models(step);
    step->state->masks_differ = inputs->change == LS_OTHER_MASKS;
    ls_set_finding(step->state, LS_FOUND_UNLIKE, "twin", 1, "at step 1, %s.", inputs->text);
    return true;
}

static void explain_location(const ls_location *found, ls_failure *failure) {
    const char *module = found->module && *found->module ? found->module : "the model's own code";
    if (found->where == LS_BEGINS_FORWARD)
        ls_explain(failure, "The forward pass first departs in %s%s%s.", module,
                   found->before ? ", before it calls " : "", found->before ? found->before : "");
    else if (found->where == LS_BEGINS_BACKWARD)
        ls_explain(failure, "The forward pass agrees; the backward pass first departs in %s.",
                   module);
    else if (found->where == LS_BEGINS_IN_LOSS)
        ls_explain(failure, "The model's outputs agree, so the cause lies in the loss.");
    else if (found->where == LS_BEGINS_AFTER)
        ls_explain(failure,
                   "What passes between the modules agrees, but for any scale of the loss.");
    if (found->module && *found->module)
        snprintf(failure->scope, sizeof failure->scope, "%s", found->module);
}

static void report_gradients(const wide_step *step) {
    ls_failure *failure = &step->state->failure;
    const ls_input_difference inputs = ls_compare_inputs(step->a, step->b);
    if (blame_inputs(step, &inputs))
        return;
    ls_location place = {.gradient = ls_first_in_backward(step->a, &step->gradients)};
    if (inputs.change != LS_OTHER_SAMPLES && inputs.change != LS_FEWER_SAMPLES)
        place = ls_locate(step->a, step->b, &step->gradients, step->allowed);
    const char *phase = place.where == LS_BEGINS_FORWARD ? "forward" : "backward";
    const ls_departure found =
        report(step, step->number, "gradient of", phase, &step->gradients, place.gradient);
    explain_location(&place, failure);
    if (inputs.change == LS_SAME_INPUTS)
        ls_hint_gradient(&found, place.where, failure);
    else
        ls_hint(failure, "%s", inputs.text);
    const char *extra = NULL;
    const bool in_a = ls_count_unmatched(step->a, step->b, &extra);
    if (in_a || ls_count_unmatched(step->b, step->a, &extra))
        ls_explain(failure,
                   "Only %c trains %s; weights that are tied in one command alone look so.",
                   in_a ? 'A' : 'B', extra);
}

/* The norm that a step's only clip saw, over its limit; or NaN. */
static double clipped_norm(const ls_recorded_step *step) {
    const json_t *clips = json_object_get(ls_facts(step), "clips");
    return json_array_size(clips) == 1 && json_is_real(json_array_get(clips, 0))
               ? json_real_value(json_array_get(clips, 0))
               : NAN;
}

/* A clip that binds leaves gradients of the wrong size looking right, until a step when it does
 * not. The hint then says by how much they were wrong before it. */
static void judge_clip(const wide_step *step) {
    ls_comparison_state *state = step->state;
    const double a = clipped_norm(step->a), b = clipped_norm(step->b);
    const ls_gap all = ls_pool(&step->gradients);
    const bool same_limit = fabs(all.got_norm / all.want_norm - 1) < 1e-3;
    if (!(fmin(a, b) > 1 && same_limit && fabs(b / a - 1) > step->allowed &&
          all.gap < 1e-3 * all.want_norm))
        return;
    const ls_gap *named = ls_worst_gap(&step->gradients);
    ls_set_finding(
        state, LS_FOUND_BUG, "twin", step->number,
        "even in f64, the norm of B's gradients before their clip is %.6g times A's, where "
        "rounding explains a gap of %.2g. The clip hides that only while it binds.",
        b / a, step->allowed);
    snprintf(state->failure.tensor, sizeof state->failure.tensor, "grad/%s", named->name);
    ls_hint_factor(step->a, step->b, "before the clip, B's gradients are", b / a, &state->failure);
}

/* An optimizer that holds flat shards changes the model's weights only after its step. */
static void keep_comparable_updates(wide_step *step) {
    const bool a_hides = ls_count_unmatched(step->a, step->b, &(const char *){0});
    const bool b_hides = ls_count_unmatched(step->b, step->a, &(const char *){0});
    int kept = 0;
    LS_EACH_GAP(gap, &step->updates)
    if ((gap->want->trained || !a_hides) && (gap->got->trained || !b_hides))
        step->updates.items[kept++] = *gap;
    step->updates.count = kept;
}

static void judge_after_backward(wide_step *step) {
    ls_failure *failure = &step->state->failure;
    const double in_gradients = step->used;
    keep_comparable_updates(step);
    LS_EACH_GAP(gap, &step->updates)
    gap->allowed =
        WEIGHT_RESIDUE * ls_measure_named(step->a, step->b, "weight", gap->name).want_norm;
    if (!hold(step, &step->buffers, step->allowed)) {
        const ls_departure found = report(step, step->number, "buffer", "forward", &step->buffers,
                                          first_departure(&step->buffers));
        ls_hint_buffer(&found, failure);
    } else if (!hold(step, &step->updates,
                     fmax(step->allowed, fmin(ADAPTED * in_gradients, MOST_ALLOWED)))) {
        const ls_departure found = report(step, step->number, "update of", "update", &step->updates,
                                          ls_worst_gap(&step->updates));
        ls_hint_update(&found, failure);
    }
}

/* At exit, `number` is one past the last step. */
static bool judge_step(wide_step *step, ls_error *error) {
    ls_comparison_state *state = step->state;
    if (!ls_measure_all(step->a, step->b, "weight", &step->weights, error) ||
        !ls_measure_all(step->a, step->b, "buffer", &step->buffers, error) ||
        !ls_measure_all(step->a, step->b, "update", &step->updates, error) ||
        !ls_measure_all(step->a, step->b, "grad", &step->gradients, error))
        return false;
    const bool weights_agree = hold(step, &step->weights, step->allowed);
    if (step->number == 1 && (!weights_agree || !step->weights.count)) {
        report_start(step);
        return true;
    }
    if (!weights_agree) {
        const ls_gap *named = ls_worst_gap(&step->weights);
        report(step, step->number - 1, "weight", "update", &step->weights, named);
        if (!ls_hint_replicas(named, &state->failure))
            ls_hint(&state->failure, "it changed after the optimizer's step, as by an average, a "
                                     "gather of shards, or the loading of a checkpoint");
        return true;
    }
    const double residue = GRADIENT_RESIDUE / LEAST_ALLOWED * ls_pool(&step->gradients).want_norm;
    LS_EACH_GAP(gap, &step->gradients)
    gap->allowed = step->allowed * residue;
    if (!hold(step, &step->gradients, step->allowed))
        report_gradients(step);
    ls_keep_figures(state, "f64", &step->gradients);
    if (state->finding != LS_FOUND_UNLIKE)
        judge_clip(step);
    if (state->finding == LS_FOUND_ROUNDING)
        judge_after_backward(step);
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

static void keep_step(wide_step *step, const ls_recorded_step steps[2]) {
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

/* `steps` holds the two commands' present step, and then A's before it. */
static bool judge_steps(ls_comparison_state *state, ls_recorded_step steps[3], ls_error *error) {
    bool learns = false;
    for (int number = 1; state->finding == LS_FOUND_ROUNDING; number++) {
        wide_step step = {state,     &steps[0], &steps[1],
                          &steps[2], number,    fmax(LEAST_ALLOWED, GROWTH * state->gap)};
        ls_free_recorded_step(&steps[2]);
        steps[2] = steps[0];
        steps[0] = (ls_recorded_step){0};
        if (number <= ls_step_limit(state) && !read_both(state, number, steps, error))
            return false;
        const bool a_goes_on = steps[0].ranks,
                   b_goes_on = number <= ls_step_limit(state) && steps[1].ranks;
        if (a_goes_on != b_goes_on) {
            ls_set_finding(
                state, LS_FOUND_BUG, "twin", number,
                "the commands agree for %d step%s, but then %c ends and %c takes another.",
                number - 1, number == 2 ? "" : "s", 'A' + a_goes_on, 'A' + b_goes_on);
            ls_hint(&state->failure, "a last, short batch may be left without its step; if the "
                                     "lengths are meant to differ, give --steps");
        } else if (step.allowed > MOST_ALLOWED) {
            if (a_goes_on)
                ls_add_note(state,
                            "Later steps were not compared: by step %d the commands drift "
                            "apart even in f64, by %.2g.",
                            number - 1, state->gap);
            break;
        } else if (a_goes_on) {
            if (!judge_step(&step, error))
                return false;
            keep_step(&step, steps);
            learns |=
                ls_pool(&step.gradients).want_norm > 0 || ls_pool(&step.updates).want_norm > 0;
            state->gap = fmax(state->gap, step.used);
        } else {
            if (!read_both(state, LS_AT_EXIT, steps, error) ||
                (steps[0].ranks && steps[1].ranks && !judge_step(&step, error)))
                return false;
            state->failure.step = state->failure.failed ? number - 1 : state->failure.step;
            break;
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
