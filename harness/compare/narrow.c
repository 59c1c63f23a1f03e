/* Widening hides a bug that lives only in a narrow type or in compiled code. So each command's own
 * run starts every step from the wide run's weights, and its error against that step is held to
 * what rounding explains. That is the largest of:
 *
 *   - a few roundings of the tensor itself;
 *   - three times the other command's error, unless that is gross; less if its type is coarser;
 *   - twice the largest error of the noisy runs, which are made only when the others fall short.
 *
 * A tensor also passes if the two own runs lie that close to each other, since then the commands do
 * not differ in it. That is the only test left for a run that has strayed: one that drew other
 * random numbers than its wide run did. Updates are judged all together, because under Adam a few
 * gradients near zero decide a small tensor's error. */
#include "harness/compare/narrow.h"

#include "harness/compare/locate.h"

#include <math.h>
#include <string.h>

enum { MOST_NOISY_RUNS = 6 };
static const double ROUNDINGS = 4, PEER = 3, GROSS = 32, NOISE = 2;
/* A norm over few elements varies much from draw to draw. */
static const double FEW_ELEMENTS = 8;
/* Past these shares of the bound after 2 and 4 noisy runs, further ones are not worth making. */
static const double HOPELESS[] = {16, 3};

typedef struct {
    ls_side *side;
    ls_narrow_finding *found;
    ls_recorded_step wide, own, eager, noisy[MOST_NOISY_RUNS];
    ls_gaps gradients, buffers, updates;
    bool strayed, skipped, has_skipped;
    int judged;
} own_run;

/* In f32 a sum's own roundings count too, which in a narrower type are far below its result's. */
double ls_unit_of(const char *type) {
    static const struct {
        const char *type;
        double unit;
    } units[] = {
        {"e5m2", 0x1p-3}, {"e4m3", 0x1p-4}, {"bf16", 0x1p-8}, {"f16", 0x1p-11}, {"tf32", 0x1p-11}};
    for (int i = 0; i < LS_LENGTH(units); i++)
        if (strcmp(type, units[i].type) == 0)
            return units[i].unit;
    return 0x1p-20;
}

static bool has_strayed(const ls_comparison_state *state, const own_run *run, ls_gaps *weights) {
    const ls_gap start = ls_pool(weights);
    bool strayed = start.gap > 0.25 * start.want_norm;
    LS_EACH_ITEM(wide, run->wide.ranks) {
        const json_t *own = json_array_get(run->own.ranks, wide_at);
        strayed |= ls_integer_at(wide, "random") != ls_integer_at(own, "random") ||
                   ls_integer_at(wide, "passes") != ls_integer_at(own, "passes");
        /* A GPU's masks depend on the type, and on the kernel. */
        strayed |= state->has_dropout && strcmp(ls_text_at(own, "device"), "cpu") != 0;
    }
    return strayed;
}

static bool read_step(const ls_comparison_state *state, own_run *run, int number, ls_error *error) {
    ls_gaps weights;
    bool ok = ls_read_run(state, run->side, LS_WIDE_RUN, 0, number, &run->wide, error) &&
              ls_read_run(state, run->side, LS_OWN_RUN, 0, number, &run->own, error) &&
              ls_read_run(state, run->side, LS_EAGER_RUN, 0, number, &run->eager, error);
    for (int i = 0; ok && i < run->side->noisy_runs; i++)
        ok = ls_read_run(state, run->side, LS_NOISY_RUN, i, number, &run->noisy[i], error);
    if (!ok || !ls_measure_all(&run->wide, &run->own, "weight", &weights, error) ||
        !ls_measure_all(&run->wide, &run->own, "grad", &run->gradients, error) ||
        !ls_measure_all(&run->wide, &run->own, "buffer", &run->buffers, error) ||
        !ls_measure_all(&run->wide, &run->own, "update", &run->updates, error))
        return false;
    run->strayed |= run->own.ranks && has_strayed(state, run, &weights);
    run->skipped = ls_flag_at(ls_facts(&run->own), "skipped");
    run->has_skipped |= run->skipped;
    run->side->compiled |= ls_flag_at(ls_facts(&run->own), "compiled");
    return true;
}

static bool has_values(const own_run *run) {
    return run->own.ranks && !run->skipped;
}

/* What the other command's error is multiplied by. */
static double peer_factor(const own_run *run, const own_run *peer) {
    const ls_gap all = ls_pool(&peer->gradients);
    const bool sound =
        has_values(peer) && !peer->strayed && all.gap <= GROSS * peer->side->unit * all.want_norm;
    return sound ? PEER * fmin(1, run->side->unit / peer->side->unit) : 0;
}

static double finite_or_zero(double x) {
    return isfinite(x) ? x : 0;
}

/* The error of one tensor, or of several together, in `other` against `wide`. */
static double error_in(const ls_recorded_step *wide, const ls_recorded_step *other,
                       const ls_gaps *gaps) {
    double error = 0;
    LS_EACH_GAP(gap, gaps)
    error = hypot(error, ls_measure_named(wide, other, gap->kind, gap->name).gap);
    return error;
}

/* Returns the tensors as one, with its bound. `least` is the part that its own roundings explain.
 */
static ls_gap bound(const own_run *run, const own_run *peer, const ls_gaps *gaps, double least) {
    ls_gap all = gaps->count == 1 ? gaps->items[0] : ls_pool(gaps);
    const double length = all.want ? all.want->length : INFINITY;
    all.allowed = least;
    for (int i = 0; i < run->side->noisy_runs && !run->strayed; i++)
        if (run->noisy[i].ranks)
            all.allowed =
                fmax(all.allowed, NOISE * (1 + FEW_ELEMENTS / fmax(length, 1)) *
                                      finite_or_zero(error_in(&run->wide, &run->noisy[i], gaps)));
    const double apart = has_values(peer) ? error_in(&peer->own, &run->own, gaps) : INFINITY;
    if (run->strayed || (apart <= all.allowed && all.gap > all.allowed))
        all.gap = apart;
    if (!run->strayed && peer_factor(run, peer) > 0)
        all.allowed =
            fmax(all.allowed,
                 peer_factor(run, peer) * finite_or_zero(error_in(&peer->wide, &peer->own, gaps)));
    return all;
}

static double largest_share(const ls_gaps *gaps) {
    const ls_gap *worst = ls_worst_gap(gaps);
    return worst ? ls_ratio(worst->gap, worst->allowed) : 0;
}

/* Bounds each of them. The errors of `peer` must be as they were measured. */
static bool bound_each(own_run *run, const own_run *peer, const ls_gaps *gaps, ls_gaps *bounded,
                       ls_error *error) {
    *bounded = (ls_gaps){LS_NEW(&run->own.arena, ls_gap, gaps->count), gaps->count};
    /* With no noisy run to tell, a gradient that cancels may err as a small part of all of them. */
    const double floor = run->strayed ? ls_pool(gaps).want_norm / GROSS : 0;
    for (int i = 0; bounded->items && i < gaps->count; i++)
        bounded->items[i] = bound(run, peer, &(ls_gaps){&gaps->items[i], 1},
                                  ROUNDINGS * run->side->unit * (gaps->items[i].want_norm + floor));
    return bounded->items || ls_out_of_memory(error);
}

/* Each update may also lose what its weight's own type cannot hold, twice. */
static ls_gap bound_updates(ls_comparison_state *state, const own_run *run, const own_run *peer) {
    const ls_gap all = ls_pool(&run->updates);
    double lost = 0;
    LS_EACH_GAP(gap, &run->updates) {
        const double unit = ls_unit_of(gap->got->held_in);
        const ls_gap weight = ls_measure(ls_find_summary(&run->wide, "weight", gap->name), NULL);
        lost = hypot(lost, 2 * (unit > 0x1p-20 ? unit : 0x1p-24) * weight.want_norm);
    }
    if (lost > all.want_norm && all.gap > all.want_norm / 2)
        ls_add_note(state,
                    "%c's weights are too narrow for its updates: rounding loses much of each.",
                    run->side->letter);
    return bound(run, peer, &run->updates, lost + ROUNDINGS * run->side->unit * all.want_norm);
}

static bool loss_departs(const own_run *run) {
    const double wide = ls_recorded_loss(&run->wide), own = ls_recorded_loss(&run->own);
    return !(fabs(own - wide) <= fmax(run->side->unit / 4, 0x1p-18) * fabs(wide)) && !isnan(wide);
}

static void hint(const ls_comparison_state *state, const own_run *run, const ls_gap *named,
                 ls_failure *failure) {
    const char *path = run->side->compiled ? "compiled code or a narrow type" : "a narrow type";
    if (isinf(named->gap))
        ls_hint(failure, "it overflows in %s", run->side->precision);
    else if (strcmp(named->kind, "update") == 0)
        ls_hint(failure, "the gradients are right, so suspect the optimizer's kernel or its state");
    else if (named->got_norm == 0)
        ls_hint(failure, "a missing gradient: it underflows, or a cached cast has no link to it");
    else if (loss_departs(run))
        ls_hint(failure, "the loss is %.7g, and %.7g in f64, so the forward pass departs: in %s",
                ls_recorded_loss(&run->own), ls_recorded_loss(&run->wide), path);
    else if (state->has_dropout)
        ls_hint(failure, "the loss agrees, so the backward pass may use other dropout masks");
    else
        ls_hint(failure, "`lockstep watch` can name an op that is wrong in %s", path);
}

static bool has_sound_noise(const own_run *run) {
    for (int i = 0; i < run->side->noisy_runs; i++)
        if (run->noisy[i].ranks && isfinite(error_in(&run->wide, &run->noisy[i], &run->gradients)))
            return true;
    return false;
}

/* `all` has the figures; `named` is the tensor to show. */
static void fail(ls_comparison_state *state, own_run *run, int number, const char *noun,
                 const ls_gap *all, const ls_gap *named) {
    const ls_side *side = run->side;
    const double size = all->want_norm > 0 ? all->want_norm : all->got_norm;
    if (run->strayed)
        ls_set_finding(
            state, LS_FOUND_INCONCLUSIVE, "envelope", number,
            "the commands agree in f64, but as they are, their %s %s differs by %.2g of its "
            "norm. %c then draws other random numbers than in f64, or skips a batch, so "
            "rounding cannot be told from a fault.",
            noun, named->name, all->gap / size, side->letter);
    else if (side->noisy_runs && !has_sound_noise(run))
        ls_set_finding(
            state, LS_FOUND_INCONCLUSIVE, "envelope", number,
            "the commands agree in f64, but in %s, %c's %s %s is off by %.2g of its norm. "
            "The runs that would tell how much of that is rounding did not stay finite.",
            side->precision, side->letter, noun, named->name, all->gap / size);
    else
        ls_set_finding(
            state, LS_FOUND_BUG, "envelope", number,
            "the commands agree in f64, but in %s%s, %c's %s %s is off by %.2g of its norm, "
            "where rounding explains %.2g.",
            side->precision, side->compiled ? " and compiled" : "", side->letter, noun, named->name,
            all->gap / size, all->allowed / size);
    ls_show_gap(&state->failure, named);
    if (!run->strayed)
        hint(state, run, named, &state->failure);
    const double share = side->verdict.steps[number].share;
    *run->found = (ls_narrow_finding){
        state->finding, state->failure,
        .wants_noise = !run->strayed && side->noisy_runs < MOST_NOISY_RUNS && isfinite(all->gap) &&
                       (side->noisy_runs < 2 || share < HOPELESS[side->noisy_runs / 2 - 1]),
        .blames_masks = run->strayed || (side->compiled && loss_departs(run))};
}

/* A compiler may leave roundings out, but not add any. Outside one, a narrow type is a choice. */
static void judge_narrowness(ls_comparison_state *state, own_run *run, const own_run *peer,
                             int number) {
    LS_EACH_GAP(gap, &run->gradients) {
        const ls_summary *theirs = ls_find_summary(&peer->own, "grad", gap->name);
        const ls_summary *eager = ls_find_summary(&run->eager, "grad", gap->name);
        if (!run->side->compiled || !has_values(peer) || !theirs || !ls_holds_16_bits(gap->got) ||
            ls_holds_16_bits(theirs))
            continue;
        run->found->wants_eager = !run->side->ran_eagerly;
        if (!eager || ls_holds_16_bits(eager))
            continue;
        ls_set_finding(
            state, LS_FOUND_BUG, "envelope", number,
            "the commands agree in f64, but compiled, %c's gradient of %s holds only 16-bit "
            "numbers. Without compile it has f32's precision, as the other command's has. "
            "It is off by %.2g of its norm.",
            run->side->letter, gap->name, gap->gap / gap->want_norm);
        ls_show_gap(&state->failure, gap);
        ls_hint(&state->failure,
                "the compiler has narrowed a part that the script keeps in f32, as "
                "when it traces the backward pass under autocast");
        *run->found = (ls_narrow_finding){state->finding, state->failure};
        return;
    }
}

static bool judge_step(ls_comparison_state *state, own_run *run, const own_run *peer, int number,
                       ls_error *error) {
    ls_side *side = run->side;
    ls_step_record *record = &side->verdict.steps[number];
    record->skipped = run->skipped;
    if (run->skipped)
        ls_add_note(state,
                    "%c's scaler skipped steps. In %s, they and later updates were not judged.",
                    side->letter, side->precision);
    if (!has_values(run) || run->found->finding != LS_FOUND_ROUNDING)
        return true;
    ls_gaps gradients, buffers;
    if (!bound_each(run, peer, &run->gradients, &gradients, error) ||
        !bound_each(run, peer, &run->buffers, &buffers, error))
        return false;
    const bool judges_updates = !run->has_skipped && !run->strayed && run->updates.count;
    const ls_gap updates = judges_updates ? bound_updates(state, run, peer) : (ls_gap){0};
    const ls_gap all = ls_pool(&run->gradients);
    record->loss = ls_recorded_loss(&run->own);
    record->share = fmax(fmax(largest_share(&gradients), largest_share(&buffers)),
                         ls_ratio(updates.gap, updates.allowed));
    ls_verdict_share(&side->verdict, LS_JUDGE_ENVELOPE, record->share);
    ls_keep_figures(state, (char[]){side->letter, '\0'}, &gradients);
    side->error = fmax(side->error, ls_ratio(all.gap, all.want_norm));
    run->judged++;
    if (ls_count_departures(&gradients)) {
        const ls_gap *named = ls_first_in_backward(&run->wide, &gradients);
        fail(state, run, number, "gradient of", named, named);
    } else if (ls_count_departures(&buffers)) {
        fail(state, run, number, "buffer", ls_worst_gap(&buffers), ls_worst_gap(&buffers));
    } else if (ls_departs(&updates)) {
        LS_EACH_GAP(gap, &run->updates)
        gap->allowed = 1;
        fail(state, run, number, "update, most of all of", &updates, ls_worst_gap(&run->updates));
    } else {
        judge_narrowness(state, run, peer, number);
    }
    return true;
}

static void finish(ls_comparison_state *state, own_run *run) {
    const ls_side *side = run->side;
    if (run->found->finding == LS_FOUND_ROUNDING && (!run->judged || !run->own.ranks)) {
        ls_set_finding(state, LS_FOUND_INCONCLUSIVE, "envelope", -1,
                       "the commands agree in f64, but in %s, %c %s.", side->precision,
                       side->letter,
                       run->own.ranks ? "overflows in every step, so its scaler skips them all"
                                      : "takes fewer steps");
        *run->found = (ls_narrow_finding){state->finding, state->failure};
    }
    if (run->strayed && run->found->finding == LS_FOUND_ROUNDING)
        ls_add_note(state,
                    "As it is, %c draws other random numbers than in f64, so that run was "
                    "held only against the other command's.",
                    side->letter);
    ls_free_recorded_step(&run->wide);
    ls_free_recorded_step(&run->own);
    ls_free_recorded_step(&run->eager);
    for (int i = 0; i < MOST_NOISY_RUNS; i++)
        ls_free_recorded_step(&run->noisy[i]);
}

bool ls_judge_own_runs(ls_comparison_state *state, ls_narrow_finding found[2], ls_error *error) {
    own_run runs[2];
    for (int i = 0; i < 2; i++) {
        ls_side *side = &state->sides[i];
        found[i] = (ls_narrow_finding){LS_FOUND_ROUNDING};
        runs[i] = (own_run){side, &found[i]};
        side->verdict.judges[LS_JUDGE_ENVELOPE].share = side->error = 0;
        LS_EACH_MEMBER(name, layer, state->layers)
            json_object_del(layer, (char[]){side->letter, '\0'});
    }
    bool ok = true;
    for (int number = 1; ok && number <= state->own_steps; number++)
        ok = read_step(state, &runs[0], number, error) &&
             read_step(state, &runs[1], number, error) &&
             judge_step(state, &runs[0], &runs[1], number, error) &&
             judge_step(state, &runs[1], &runs[0], number, error);
    finish(state, &runs[0]);
    finish(state, &runs[1]);
    state->finding = LS_FOUND_ROUNDING;
    state->failure = (ls_failure){0};
    return ok;
}
