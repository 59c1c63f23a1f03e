/* One rule for every op. A result is right if it lies within the formula's radius, and imprecise if
 * it does so only once every intermediate may be rounded to the call's narrowest type. Lying within
 * a radius says nothing where that rivals the result, so such a call is inconclusive. */
#include "reference/formula/noise.h"
#include "reference/formula/primitive.h"
#include "reference/number/round.h"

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
        return radius >= 0.5;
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

static ls_ruling hold(const ls_claim *claim, const ls_sides *sides) {
    const ls_dtype dtype = claim->format.dtype;
    const double typical = typical_size(&sides->want);
    ls_ruling found = {LS_RIGHT, .index = sides->got.count ? 0 : -1};
    int64_t blunt = 0, first_blunt = 0;
    for (int64_t i = 0; i < sides->got.count; i++) {
        const double got = sides->got.value[i], want = sides->want.value[i];
        const double radius = ls_radius_at(&sides->got, i) + ls_radius_at(&sides->want, i);
        if (isnan(got) && isnan(want))
            continue;
        if (radius > 0 && is_blunt(dtype, want, radius, typical) && !(isinf(got) && got == want))
            first_blunt = blunt++ ? first_blunt : i;
        if (got == want)
            continue;
        const bool inside = lies_within(dtype, got, want, radius);
        const double bound = radius + (ls_is_float(dtype) ? ls_ulp(dtype, want) / 2 : 0);
        const double ratio = isnan(got - want) ? INFINITY : fabs(got - want) / bound;
        const double share = !inside ? fmax(ratio, 1) : isfinite(ratio) ? fmin(ratio, 1) : 0;
        if (inside ? !found.outside && share > found.share
                   : !found.outside++ || share > found.share) {
            found.index = i;
            found.bound = bound;
            found.share = share;
        }
    }
    if (found.outside) {
        found.grade = LS_WRONG;
    } else if (blunt * BLUNT_ONE_IN > sides->got.count) {
        found.grade = LS_INCONCLUSIVE;
        found.index = first_blunt;
        found.bound = ls_radius_at(&sides->want, first_blunt);
        snprintf(found.why, sizeof found.why,
                 "the bound rivals the result in %lld of %lld elements", (long long)blunt,
                 (long long)sides->got.count);
    }
    return found;
}

static bool judge_by_radii(const ls_lowering *lowering, const ls_format *narrow, ls_ruling *ruling,
                           ls_error *error) {
    ls_sides *sides = ls_evaluate_claims(lowering, &(ls_evaluation){LS_WITH_RADII, narrow}, error);
    if (!sides)
        return false;
    for (int i = 0; i < lowering->n_claims; i++) {
        ls_ruling found = hold(&lowering->claims[i], &sides[i]);
        found.claim = i;
        ls_keep_worse(ruling, &found, &sides[i]);
    }
    ls_free_sides(sides, lowering->n_claims);
    return true;
}

bool ls_judge_lowering(const ls_lowering *lowering, ls_ruling *ruling, ls_error *error) {
    *ruling = (ls_ruling){0};
    if (lowering->n_claims == 0)
        return ls_fail(error, LS_UNSUPPORTED, "nothing is claimed of its results");
    bool (*const judge)(const ls_lowering *, const ls_format *, ls_ruling *, ls_error *) =
        lowering->is_graph ? ls_judge_by_noise : judge_by_radii;
    if (!judge(lowering, NULL, ruling, error))
        return false;
    if (ruling->grade != LS_WRONG || !lowering->narrow)
        return true;
    ls_ruling narrowed = {0};
    const bool ok = judge(lowering, lowering->narrow, &narrowed, error);
    if (narrowed.grade == LS_RIGHT) { /* the element that shows it is the first ruling's */
        ruling->grade = LS_IMPRECISE;
        ruling->share = narrowed.share;
        ls_free_ruling(&narrowed);
    } else {
        ls_free_ruling(ruling);
        *ruling = narrowed;
    }
    return ok;
}
