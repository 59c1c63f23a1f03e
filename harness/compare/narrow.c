/* Widening hides a bug that lives only in a narrow type or in compiled code. So each command's own
 * run starts every step from the wide run's weights, and its error against that step is held to
 * what rounding explains, which bounds.c works out. An error beyond that is a bug only where the
 * wide run is a sound reference, and the other command does not share the error. */
#include "harness/compare/narrow.h"

#include "harness/compare/bounds.h"
#include "harness/compare/locate.h"
#include "harness/compare/narrowed.h"

#include <math.h>
#include <string.h>

/* Past these shares of the bound after 2 and 4 noisy runs, further ones are not worth making. */
static const double HOPELESS[] = {16, 3};

typedef struct {
    ls_comparison_state *state;
    ls_own_run *run;
    const ls_own_run *peer;
    ls_narrow_finding *found;
    int number;
} own_step;

static double largest_share(const ls_gaps *gaps) {
    const ls_gap *worst = ls_worst_gap(gaps);
    return worst ? ls_ratio(worst->gap, worst->allowed) : 0;
}

static bool loss_departs(const ls_own_run *run) {
    const double wide = ls_recorded_loss(&run->wide), own = ls_recorded_loss(&run->own);
    return !(fabs(own - wide) <= fmax(run->side->unit / 4, 0x1p-18) * fabs(wide)) && !isnan(wide);
}

static void hint(const own_step *step, const ls_gap *named) {
    const ls_own_run *run = step->run;
    ls_failure *failure = &step->state->failure;
    const char *path = run->side->compiled ? "compiled code or a narrow type" : "a narrow type";
    if (isinf(named->gap))
        ls_hint(failure, "it is not finite: something overflows in %s", run->side->precision);
    else if (strcmp(named->kind, "update") == 0)
        ls_hint(failure, "the gradients are right, so suspect the optimizer's kernel or its state");
    else if (named->got_norm == 0)
        ls_hint(failure, "a missing gradient: it underflows, or a cached cast has no link to it");
    else if (loss_departs(run))
        ls_hint(failure, "the loss is %.7g, and %.7g in f64, so the forward pass departs: in %s",
                ls_recorded_loss(&run->own), ls_recorded_loss(&run->wide), path);
    else if (step->state->has_dropout)
        ls_hint(failure, "the loss agrees, so the backward pass may use other dropout masks");
    else
        ls_hint(failure,
                "suspect a value that %s cannot hold, or an op that is wrong there, which "
                "`lockstep watch` would name",
                run->side->compiled ? "compiled code" : run->side->precision);
}

/* Why an error beyond its bound proves nothing; or NULL. */
static const char *doubt(const own_step *step, const ls_gaps *gaps, double error) {
    const ls_own_run *run = step->run;
    if (run->strayed)
        return "It then draws other random numbers than in f64, or skips a batch.";
    if (ls_has_values(step->peer) && ls_gap_between(&step->peer->own, &run->own, gaps) < error / 2)
        return "The other command shares most of that error.";
    for (int i = 0; i < run->side->noisy_runs; i++)
        if (run->noisy[i].ranks && isfinite(ls_gap_between(&run->wide, &run->noisy[i], gaps)))
            return NULL;
    return run->side->noisy_runs ? "No run with the noise of rounding stayed finite." : NULL;
}

/* `all` has the figures of `gaps` together; `named` is the tensor to show. */
static void fail(const own_step *step, const char *noun, const ls_gaps *gaps, const ls_gap *all,
                 const ls_gap *named) {
    const ls_own_run *run = step->run;
    const ls_side *side = run->side;
    ls_failure *failure = &step->state->failure;
    const double size = all->want_norm > 0 ? all->want_norm : all->got_norm;
    const char *why = doubt(step, gaps, all->gap);
    ls_set_finding(step->state, why ? LS_FOUND_INCONCLUSIVE : LS_FOUND_BUG, "envelope",
                   step->number,
                   "the commands agree in f64, but in %s%s, %c's %s %s is off by %.2g of its norm, "
                   "where rounding explains %.2g.",
                   side->precision, side->compiled ? " and compiled" : "", side->letter, noun,
                   named->name, all->gap / size, all->allowed / size);
    ls_show_gap(failure, named);
    if (why)
        ls_explain(failure, "%s", why);
    else
        hint(step, named);
    const double share = side->verdict.steps[step->number].share;
    step->found->wants_noise = !run->strayed && side->noisy_runs < LS_MOST_NOISY_RUNS &&
                               isfinite(all->gap) &&
                               (side->noisy_runs < 2 || share < HOPELESS[side->noisy_runs / 2 - 1]);
    step->found->blames_masks = run->strayed || (side->compiled && loss_departs(run));
}

static void fail_at(const own_step *step, const char *noun, const ls_gaps *gaps, ls_gap named) {
    fail(step, noun, &(ls_gaps){&named, 1}, &named, &named);
    const ls_gap *worst = ls_worst_gap(gaps);
    if (strcmp(worst->name, named.name) != 0)
        ls_explain(&step->state->failure, "%d of %d are off, and %s by %.3g times its bound.",
                   ls_count_departures(gaps), gaps->count, worst->name,
                   worst->gap / worst->allowed);
}

/* An error in the forward pass moves every gradient a little, and those near it most. */
static ls_gap nearest_gradient(ls_own_run *run, const ls_gaps *gradients) {
    ls_gaps worst = {LS_NEW(&run->own.arena, ls_gap, gradients->count)};
    const double least = largest_share(gradients) / 2;
    LS_EACH_GAP(gap, gradients)
        if (worst.items && ls_ratio(gap->gap, gap->allowed) >= least)
            worst.items[worst.count++] = *gap;
    return *ls_first_in_backward(&run->wide, worst.count ? &worst : gradients);
}

static bool judge_step(const own_step *step, ls_error *error) {
    ls_comparison_state *state = step->state;
    ls_own_run *run = step->run;
    ls_side *side = run->side;
    ls_gaps gradients, buffers;
    if (!ls_bound_each(run, step->peer, &run->gradients, &gradients, error) ||
        !ls_bound_each(run, step->peer, &run->buffers, &buffers, error))
        return false;
    const bool judges_updates = !run->has_skipped && !run->strayed && run->updates.count;
    const ls_gap updates = judges_updates ? ls_bound_updates(run, step->peer) : (ls_gap){0};
    ls_step_record *record = &side->verdict.steps[step->number];
    record->loss = ls_recorded_loss(&run->own);
    record->share = fmax(fmax(largest_share(&gradients), largest_share(&buffers)),
                         ls_ratio(updates.gap, updates.allowed));
    ls_verdict_share(&side->verdict, LS_JUDGE_ENVELOPE, record->share);
    ls_keep_figures(state, (char[]){side->letter, '\0'}, &gradients);
    const ls_gap all = run->strayed ? ls_pool(&gradients) : run->all;
    side->error = fmax(side->error, ls_ratio(all.gap, all.want_norm));
    step->found->judged++;
    if (ls_count_departures(&gradients)) {
        fail_at(step, "gradient of", &gradients, nearest_gradient(run, &gradients));
    } else if (ls_count_departures(&buffers)) {
        fail_at(step, "buffer", &buffers, *ls_worst_gap(&buffers));
    } else if (ls_departs(&updates)) {
        LS_EACH_GAP(gap, &run->updates)
            gap->allowed = 1;
        fail(step, "update, most of all that of", &run->updates, &updates,
             ls_worst_gap(&run->updates));
    } else {
        step->found->wants_eager |= ls_judge_narrowing(state, run, step->peer, step->number);
    }
    return true;
}

/* The judges speak through the state; each command keeps its own first finding. */
static void take_finding(ls_comparison_state *state, ls_narrow_finding *found) {
    found->finding = state->finding;
    found->failure = state->failure;
    state->finding = LS_FOUND_ROUNDING;
    state->failure = (ls_failure){0};
}

static void finish(ls_comparison_state *state, const ls_own_run *run, ls_narrow_finding *found) {
    const ls_side *side = run->side;
    if (run->has_skipped)
        ls_add_note(state,
                    "%c's scaler skipped steps. In %s, they and later updates were not judged.",
                    side->letter, side->precision);
    if (found->finding != LS_FOUND_ROUNDING)
        return;
    if (run->strayed)
        ls_add_note(state,
                    "As it is, %c draws other random numbers than in f64, so that run was "
                    "held only against the other command's.",
                    side->letter);
    if (found->judged && run->own.ranks)
        return;
    ls_set_finding(state, LS_FOUND_INCONCLUSIVE, "envelope", -1,
                   "the commands agree in f64, but in %s, %c %s.", side->precision, side->letter,
                   run->own.ranks ? "overflows in every step, so its scaler skips them all; try "
                                    "more steps"
                                  : "takes fewer steps");
    take_finding(state, found);
}

bool ls_judge_own_runs(ls_comparison_state *state, ls_narrow_finding found[2], ls_error *error) {
    ls_own_run runs[2];
    for (int i = 0; i < 2; i++) {
        ls_side *side = &state->sides[i];
        found[i] = (ls_narrow_finding){LS_FOUND_ROUNDING};
        runs[i] = (ls_own_run){side};
        side->verdict.judges[LS_JUDGE_ENVELOPE].share = side->error = 0;
        LS_EACH_MEMBER(name, layer, state->layers)
            json_object_del(layer, (char[]){side->letter, '\0'});
    }
    bool ok = true;
    for (int number = 1; ok && number <= state->own_steps; number++) {
        ok = ls_read_own_step(state, &runs[0], number, error) &&
             ls_read_own_step(state, &runs[1], number, error);
        for (int i = 0; ok && i < 2; i++) {
            state->sides[i].verdict.steps[number].skipped = runs[i].skipped;
            if (!ls_has_values(&runs[i]) || found[i].finding != LS_FOUND_ROUNDING)
                continue;
            ok = judge_step(&(own_step){state, &runs[i], &runs[!i], &found[i], number}, error);
            take_finding(state, &found[i]);
        }
    }
    for (int i = 0; i < 2; i++) {
        finish(state, &runs[i], &found[i]);
        ls_free_own_run(&runs[i]);
    }
    return ok;
}
