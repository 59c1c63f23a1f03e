/* One rule for every op. A result is right if it lies within the formula's radius, and imprecise if
 * it does so only once every intermediate may be rounded to the call's narrowest type. Lying within
 * a radius says nothing where that rivals the result, so such a call is inconclusive. */
#include "reference/formula/noise.h"
#include "reference/formula/primitive.h"
#include "reference/number/round.h"
#include "reference/ops/chain.h"

#include <float.h>
#include <stdio.h>

/* A claim is judged if at most one element in this many has a radius that rivals it. */
enum { BLUNT_ONE_IN = 10 };

/* A result may cancel to nothing, so an element's size is at least the tensor's typical one. */
static double typical_size(const ls_ball *want) {
    double squares = 0, count = 0;
    for (int64_t i = 0; i < want->count; i++) {
        if (isfinite(want->value[i]) && isfinite(ls_radius_at(want, i))) {
            squares += want->value[i] * want->value[i];
            count++;
        }
    }
    return count > 0 ? sqrt(squares / count) : 0;
}

static bool is_blunt(ls_dtype dtype, double want, double radius, double typical) {
    if (!ls_is_float(dtype))
        return radius >= fmax(0.5, fabs(want) * 0x1p-49) || isinf(radius);
    return isinf(radius) || radius > fmax(fmax(fabs(want), typical) / 2, FLT_MIN / FLT_EPSILON);
}

/* Rounding is monotonic, so the ends of the radius round to the ends of what is right. */
static bool lies_within(ls_dtype dtype, double got, double want, double radius) {
    if (isinf(radius))
        return true;
    if (!ls_is_float(dtype))
        return got == want || fabs(got - want) <= radius;
    const double low = ls_round(dtype, want - radius), high = ls_round(dtype, want + radius);
    if (isnan(got))
        return isnan(low) || isnan(high);
    return !isnan(want) && (fabs(got - want) <= radius || (got >= low && got <= high));
}

static void hold_element(ls_dtype dtype, int64_t i, double radius, ls_ruling *ruling) {
    const double got = ruling->got.value[i], want = ruling->want.value[i];
    const bool inside = lies_within(dtype, got, want, radius);
    const double bound = radius + (ls_is_float(dtype) ? ls_ulp(dtype, want) / 2 : 0);
    const double ratio = isnan(got - want) ? INFINITY : fabs(got - want) / bound;
    const double share = !inside ? fmax(ratio, 1) : isfinite(ratio) ? fmin(ratio, 1) : 0;
    if ((!inside && ruling->outside++ == 0) || share > ruling->share) {
        ruling->index = i;
        ruling->bound = bound;
        ruling->share = share;
    }
}

static void hold(const ls_claim *claim, ls_ruling *ruling) {
    const ls_dtype dtype = claim->format.dtype;
    const int64_t count = ruling->got.count;
    const double typical = typical_size(&ruling->want);
    int64_t blunt = 0, first_blunt = 0;
    ruling->index = count ? 0 : -1;
    for (int64_t i = 0; i < count; i++) {
        const double got = ruling->got.value[i], want = ruling->want.value[i];
        const double radius = ls_radius_at(&ruling->got, i) + ls_radius_at(&ruling->want, i);
        if (isnan(got) ? isnan(want) : isinf(got) && got == want)
            continue;
        if (radius > 0 &&
            (claim->is_statistic ? isinf(radius) : is_blunt(dtype, want, radius, typical)))
            first_blunt = blunt++ ? first_blunt : i;
        if (got != want)
            hold_element(dtype, i, radius, ruling);
    }
    if (ruling->outside) {
        ruling->grade = LS_WRONG;
    } else if (blunt * BLUNT_ONE_IN > count) {
        ruling->grade = LS_INCONCLUSIVE;
        ruling->index = first_blunt;
        ruling->bound = ls_radius_at(&ruling->want, first_blunt);
        snprintf(ruling->why, sizeof ruling->why,
                 "the bound rivals the result in %lld of %lld elements", (long long)blunt,
                 (long long)count);
    }
}

static void swap(ls_ruling *a, ls_ruling *b) {
    const ls_ruling first = *a;
    *a = *b;
    *b = first;
}

/* Whether a draw of the roundings leaves most of what is wanted. */
static bool survives(const ls_ball *want, const ls_ball *drawn) {
    double size = 0, moved = 0;
    for (int64_t i = 0; i < want->count; i++) {
        size += want->value[i] * want->value[i];
        moved += (drawn->value[i] - want->value[i]) * (drawn->value[i] - want->value[i]);
    }
    return moved < size / 16;
}

/* A radius of a few percent says little too, where the result itself has all of f32's digits. */
static bool is_loose(const ls_ball *want) {
    double size = 0, radius = 0;
    for (int64_t i = 0; want->radius && i < want->count; i++) {
        size += want->value[i] * want->value[i];
        radius += want->radius[i] * want->radius[i];
    }
    return sqrt(radius) > sqrt(size) / 32;
}

static bool is_unsettled(const ls_lowering *lowering, int claim, const ls_ruling *ruling) {
    const ls_claim *of = &lowering->claims[claim];
    if (!ls_is_float(of->format.dtype) || of->is_statistic)
        return false;
    return ruling->grade == LS_INCONCLUSIVE ||
           (ruling->grade == LS_RIGHT && !lowering->narrow && is_loose(&ruling->want));
}

/* Radii that say nothing often just add up the worst of many roundings. Where the usual noise is
 * much smaller, an error within it is right. One beyond it is wrong only if roundings that all went
 * one way could not explain it: those of the longest chain, or of LS_BLOCKS narrow partial sums. */
static bool settle_by_noise(const ls_lowering *lowering, const ls_format *narrow,
                            ls_ruling *rulings, ls_error *error) {
    const int count = lowering->n_claims;
    const double one_way = sqrt(narrow ? LS_BLOCKS : LS_LONGEST_CHAIN);
    ls_sides *draw = NULL;
    ls_ruling *drawn = NULL;
    bool ok = true;
    for (int i = 0; ok && i < count; i++) {
        if (!is_unsettled(lowering, i, &rulings[i]))
            continue;
        if (!draw)
            draw = ls_evaluate_claims(lowering, &(ls_evaluation){LS_WITH_NOISE, narrow}, error);
        ok = draw;
        if (!ok || !survives(&rulings[i].want, &draw[i].want))
            continue;
        drawn = drawn ? drawn : ls_judge_by_noise(lowering, narrow, error);
        ok = drawn;
        if (ok &&
            (drawn[i].grade == LS_RIGHT ||
             (drawn[i].grade == LS_WRONG && drawn[i].share > one_way && isfinite(drawn[i].share))))
            swap(&rulings[i], &drawn[i]);
    }
    ls_free_sides(draw, count);
    ls_free_rulings(drawn, count);
    return ok;
}

static ls_ruling *judge_by_radii(const ls_lowering *lowering, const ls_format *narrow,
                                 ls_error *error) {
    ls_sides *sides = ls_evaluate_claims(lowering, &(ls_evaluation){LS_WITH_RADII, narrow}, error);
    ls_ruling *rulings = sides ? ls_start_rulings(sides, lowering->n_claims, error) : NULL;
    for (int i = 0; rulings && i < lowering->n_claims; i++)
        hold(&lowering->claims[i], &rulings[i]);
    if (!rulings || settle_by_noise(lowering, narrow, rulings, error))
        return rulings;
    ls_free_rulings(rulings, lowering->n_claims);
    return NULL;
}

static bool has_overflowed(const ls_ruling *rulings, int count) {
    for (const ls_ruling *ruling = rulings; ruling < rulings + count; ruling++)
        for (int64_t i = 0; i < ruling->want.count; i++)
            if (!(ruling->want.value[i] < INFINITY))
                return true;
    return false;
}

/* Whether the two sides differ in where NaN is, although the kernel shows the overflow too. */
static bool spreads_otherwise(const ls_ruling *ruling) {
    bool differs = false, shows = false;
    for (int64_t i = 0; i < ruling->got.count; i++) {
        const double got = ruling->got.value[i], want = ruling->want.value[i];
        differs |= !isnan(got) != !isnan(want);
        shows |= isnan(got) || (isinf(got) && isnan(want));
    }
    return differs && shows;
}

/* Under a loss scaler, gradients overflow now and then. How far inf and NaN then spread depends on
 * a kernel's order of work, and on which zeros it multiplies by; it only may not lose them all. A
 * mask's -inf is no overflow. Says whether any claim is still wrong. */
static bool excuse_overflow(ls_ruling *rulings, int count) {
    bool wrong = false;
    for (int i = 0; i < count; i++)
        wrong |= rulings[i].grade == LS_WRONG;
    if (!wrong || !has_overflowed(rulings, count))
        return wrong;
    wrong = false;
    for (ls_ruling *ruling = rulings; ruling < rulings + count; ruling++) {
        if (ruling->grade == LS_WRONG && spreads_otherwise(ruling)) {
            ruling->grade = LS_INCONCLUSIVE;
            snprintf(ruling->why, sizeof ruling->why,
                     "NaN or inf is due in its results, and has spread to other elements");
        }
        wrong |= ruling->grade == LS_WRONG;
    }
    return wrong;
}

/* An imprecise claim keeps the element that showed it. */
static void reconsider(ls_ruling *ruling, ls_ruling *narrowed) {
    if (narrowed->grade == LS_RIGHT) {
        ruling->grade = LS_IMPRECISE;
        ruling->share = narrowed->share;
        return;
    }
    swap(ruling, narrowed);
}

ls_ruling *ls_judge_lowering(const ls_lowering *lowering, ls_error *error) {
    const int count = lowering->n_claims;
    if (count == 0)
        return ls_fail_null(error, LS_UNSUPPORTED, "nothing is claimed of its results");
    ls_ruling *(*const judge)(const ls_lowering *, const ls_format *, ls_error *) =
        lowering->is_graph ? ls_judge_by_noise : judge_by_radii;
    ls_ruling *rulings = judge(lowering, NULL, error);
    if (!rulings || !excuse_overflow(rulings, count) || !lowering->narrow)
        return rulings;
    ls_ruling *narrowed = judge(lowering, lowering->narrow, error);
    for (int i = 0; narrowed && i < count; i++)
        if (rulings[i].grade == LS_WRONG)
            reconsider(&rulings[i], &narrowed[i]);
    ls_free_rulings(narrowed ? narrowed : rulings, count);
    return narrowed ? rulings : NULL;
}
