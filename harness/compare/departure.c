#include "harness/compare/departure.h"

#include "harness/compare/hints.h"
#include "harness/compare/inputs.h"

#include <math.h>
#include <stdio.h>

static const ls_gap *first_departure(const ls_gaps *gaps) {
    LS_EACH_GAP(gap, gaps)
        if (ls_departs(gap))
            return gap;
    return NULL;
}

static ls_departure report(const ls_wide_step *step, int number, const char *noun,
                           const char *phase, const ls_gaps *gaps, const ls_gap *named) {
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
static bool are_other_models(const ls_wide_step *step) {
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

static void report_start(const ls_wide_step *step) {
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
    ls_set_finding(
        step->state, LS_FOUND_UNLIKE, "twin", 0,
        "they start from other weights. %d of %d differ, first %s, by %.2g of its norm. "
        "Give both one seed, or one checkpoint; and let neither load what the other saves.",
        ls_count_departures(&step->weights), step->weights.count, named->name,
        named->gap / ls_gap_size(named));
    ls_show_gap(failure, named);
}

/* Commands that began alike and later read other things have a bug in how they read. */
static bool blame_inputs(const ls_wide_step *step, const ls_input_difference *inputs) {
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

/* The norm that a step's only clip saw, over its limit; or NaN. */
static double clipped_norm(const ls_recorded_step *step) {
    const json_t *clips = json_object_get(ls_facts(step), "clips");
    double norm = NAN;
    ls_json_to_number(json_array_size(clips) == 1 ? json_array_get(clips, 0) : NULL, &norm);
    return norm;
}

/* A clip spreads one wrong gradient over all of them, as a factor. Those that differ by no more
 * than that factor are left out of the search, unless that leaves none. */
static ls_gaps find_suspects(const ls_wide_step *step) {
    const ls_gaps *all = &step->gradients;
    ls_gaps suspects = {LS_NEW(&step->b->arena, ls_gap, all->count)};
    const double a = clipped_norm(step->a), b = clipped_norm(step->b);
    double common = fmax(a, 1) / fmax(b, 1);
    if (isnan(a) || isnan(b)) { /* a clip of the script's own leaves no gradient alone */
        common = ls_factor_of(ls_first_in_backward(step->a, all));
        LS_EACH_GAP(gap, all)
            common = !ls_departs(gap) && gap->gap < 1e-3 * gap->want_norm ? 1 : common;
    }
    LS_EACH_GAP(gap, all)
        if (suspects.items && !(common != 1 && ls_is_near(ls_factor_of(gap), common)))
            suspects.items[suspects.count++] = *gap;
    return ls_count_departures(&suspects) && suspects.count + 2 < all->count ? suspects : *all;
}

void ls_report_gradients(const ls_wide_step *step) {
    ls_failure *failure = &step->state->failure;
    /* Other inputs do not give exact multiples. */
    const ls_gap all = ls_pool(&step->gradients);
    const ls_input_difference inputs = isnan(ls_factor_of(&all))
                                           ? ls_compare_inputs(step->a, step->b)
                                           : (ls_input_difference){LS_SAME_INPUTS};
    if (blame_inputs(step, &inputs))
        return;
    const ls_gaps suspects = find_suspects(step);
    ls_location place = {.gradient = ls_first_in_backward(step->a, &suspects)};
    if (inputs.change != LS_OTHER_SAMPLES && inputs.change != LS_FEWER_SAMPLES)
        place = ls_locate(step->a, step->b, &suspects, step->allowed);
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

void ls_report_weights(const ls_wide_step *step) {
    ls_failure *failure = &step->state->failure;
    if (step->number == 1) {
        report_start(step);
        return;
    }
    const ls_gap *named = ls_worst_gap(&step->weights);
    report(step, step->number - 1, "weight", "update", &step->weights, named);
    if (!ls_hint_replicas(named, failure))
        ls_hint(failure, "it changed after the optimizer's step, as by an average, a gather of "
                         "shards, or the loading of a checkpoint");
}

void ls_report_buffers(const ls_wide_step *step) {
    const ls_departure found = report(step, step->number, "buffer", "forward", &step->buffers,
                                      first_departure(&step->buffers));
    ls_hint_buffer(&found, &step->state->failure);
}

void ls_report_updates(const ls_wide_step *step) {
    const ls_departure found = report(step, step->number, "update of", "update", &step->updates,
                                      ls_worst_gap(&step->updates));
    ls_hint_update(&found, &step->state->failure);
}

void ls_report_hidden_factor(const ls_wide_step *step) {
    ls_comparison_state *state = step->state;
    const double a = clipped_norm(step->a), b = clipped_norm(step->b), apart = fabs(b / a - 1);
    const ls_gap all = ls_pool(&step->gradients);
    if (!(a > 1 && b > 1 && apart > step->allowed &&
          all.gap < 1e-3 * fmin(apart, 1) * all.want_norm))
        return;
    ls_set_finding(
        state, LS_FOUND_BUG, "twin", step->number,
        "even in f64, the norm of B's gradients before their clip is %.6g times A's, where "
        "rounding explains a gap of %.2g. The clip hides that only while it binds.",
        b / a, step->allowed);
    snprintf(state->failure.tensor, sizeof state->failure.tensor, "grad/%s",
             ls_worst_gap(&step->gradients)->name);
    ls_hint_factor(step->a, step->b, "before the clip, B's gradients are", b / a, &state->failure);
}
