/* A tensor's error against the f64 step from the same weights may be the largest of:
 *
 *   - a few roundings of the tensor itself;
 *   - three times the other command's error, unless that is gross; less if its type is coarser;
 *   - twice the largest error of the noisy runs, which are made only when the others fall short.
 *
 * A tensor also passes if the two own runs lie that close to each other, since then the commands do
 * not differ in it. That is the only test left for a run that has strayed. Updates are judged all
 * together, because under Adam a few gradients near zero decide a small tensor's error. */
#include "harness/compare/bounds.h"

#include <math.h>

static const double ROUNDINGS = 4, PEER = 3, GROSS = 32, NOISE = 2;
/* A norm over few elements varies much from draw to draw. */
static const double FEW_ELEMENTS = 8;

static double finite_or_zero(double x) {
    return isfinite(x) ? x : 0;
}

static double bound_by_peer(const ls_own_run *run, const ls_own_run *peer, const ls_gaps *gaps) {
    if (!ls_has_values(peer) || peer->strayed ||
        !(peer->all.gap <= GROSS * peer->side->unit * peer->all.want_norm))
        return 0;
    return PEER * fmin(1, run->side->unit / peer->side->unit) *
           finite_or_zero(ls_gap_between(&peer->wide, &peer->own, gaps));
}

static double bound_by_noise(const ls_own_run *run, const ls_gaps *gaps, double elements) {
    double largest = 0;
    for (int i = 0; i < run->side->noisy_runs; i++)
        if (run->noisy[i].ranks)
            largest =
                fmax(largest, finite_or_zero(ls_gap_between(&run->wide, &run->noisy[i], gaps)));
    return NOISE * (1 + FEW_ELEMENTS / fmax(elements, 1)) * largest;
}

/* Returns the tensors as one. `least` is what their own roundings explain. */
static ls_gap bound(const ls_own_run *run, const ls_own_run *peer, const ls_gaps *gaps,
                    double least) {
    ls_gap all = gaps->count == 1 ? gaps->items[0] : ls_pool(gaps);
    const double apart =
        ls_has_values(peer) ? ls_gap_between(&peer->own, &run->own, gaps) : INFINITY;
    all.allowed = least;
    if (run->strayed) {
        all.gap = apart;
        return all;
    }
    all.allowed = fmax(least, bound_by_noise(run, gaps, all.want ? all.want->length : INFINITY));
    const double in_all = fmax(all.allowed, bound_by_peer(run, peer, gaps));
    if (all.gap > in_all && apart <= all.allowed)
        all.gap = apart;
    all.allowed = in_all;
    return all;
}

bool ls_bound_each(ls_own_run *run, const ls_own_run *peer, const ls_gaps *gaps, ls_gaps *bounded,
                   ls_error *error) {
    *bounded = (ls_gaps){LS_NEW(&run->own.arena, ls_gap, gaps->count), gaps->count};
    /* With no noisy run to tell, a gradient that cancels may err as a small part of all of them. */
    const double cancelled = run->strayed ? ls_pool(gaps).want_norm / GROSS : 0;
    for (int i = 0; bounded->items && i < gaps->count; i++)
        bounded->items[i] =
            bound(run, peer, &(ls_gaps){&gaps->items[i], 1},
                  ROUNDINGS * run->side->unit * (gaps->items[i].want_norm + cancelled));
    return bounded->items || ls_out_of_memory(error);
}

/* A weight is rounded to its type after its decay, and after the step. */
ls_gap ls_bound_updates(const ls_own_run *run, const ls_own_run *peer) {
    double lost = 0;
    LS_EACH_GAP(gap, &run->updates) {
        const double unit = ls_unit_of(gap->got->held_in);
        const ls_gap weight = ls_measure(ls_find_summary(&run->wide, "weight", gap->name), NULL);
        lost = hypot(lost, 2 * (unit > ls_unit_of("f32") ? unit : 0x1p-24) * weight.want_norm);
    }
    return bound(run, peer, &run->updates,
                 lost + ROUNDINGS * run->side->unit * ls_pool(&run->updates).want_norm);
}
