/* Radii add up the worst of every rounding, so after a few layers they say nothing. A graph is held
 * to what rounding really does instead. It is evaluated without error, and then again and again
 * with roundings that are drawn at random and too large (jitter.c). A claim is right if it lies no
 * farther from the first than those draws do, in each of three measures:
 *
 * - the norm, which shows a small error in many elements;
 * - the part of the error that is a common factor, which independent roundings hardly have;
 * - each element, against its own draws, which shows a large error in a few.
 *
 * Nor may a wide result hold only 16-bit numbers, unless the draws do (grid.c).
 *
 * The allowances only grow with more draws, so drawing stops once every claim holds. A claim is
 * wrong only after all the draws, when even a lone number's largest draw is many times its real
 * noise: that the largest of 32 normal draws is under 0.6 deviations has a chance of 1e-11. */
#include "reference/formula/noise.h"

#include "reference/formula/grid.h"
#include "reference/formula/jitter.h"
#include "reference/number/random.h"
#include "reference/number/round.h"

#include <stdio.h>
#include <stdlib.h>

/* Fewer draws do where a second pass, with more noise, has the last word. */
enum { MOST_DRAWS = 32, DRAWS_BEFORE_NARROWING = 8 };
enum { SAMPLE = 512 };
/* A claim is judged if at most one element in so many is open. Ties in 16 bits are common. */
enum { OPEN_ONE_IN = 10, TIED_ONE_IN = 2 };

/* Over the largest draw. One element's draws vary more than the norm of all. */
static const double norm_margin = 1.25, element_margin = 2;
/* Of the norm's allowance, a common factor may always take what real roundings come to. */
static const double factor_part = 1. / 3;

/* What the draws so far have shown of one claim. */
typedef struct {
    ls_format format;
    const ls_sides *exact;
    double scale;      /* the largest wanted size, by which sums of squares are kept in range */
    double size;       /* the norm of what is wanted */
    double largest;    /* the largest such norm of any claim, unscaled */
    double norm;       /* the largest of a draw's errors */
    double along;      /* the same, in the direction of what is wanted */
    double *reach;     /* each element's largest error */
    uint8_t *infinite; /* the number of draws in which it was not finite */
    int draws;
    bool made_nan;
    bool ends_wide;
    const char *narrowed_to; /* the type on whose grid it lies, or NULL */
    /* Comparisons that turn make later draws ever larger, so this is the first that sufficed. */
    double sufficient;
    bool holds;
} noise;

static bool start_noise(noise *of) {
    const ls_ball *want = &of->exact->want;
    for (int64_t i = 0; i < want->count; i++)
        of->scale = isfinite(want->value[i]) ? fmax(of->scale, fabs(want->value[i])) : of->scale;
    of->scale = of->scale > 0 ? of->scale : 1;
    for (int64_t i = 0; i < want->count; i++)
        of->size += isfinite(want->value[i]) ? pow(want->value[i] / of->scale, 2) : 0;
    of->size = sqrt(of->size);
    of->reach = calloc((size_t)want->count + 1, sizeof *of->reach);
    of->infinite = calloc((size_t)want->count + 1, sizeof *of->infinite);
    return of->reach && of->infinite;
}

static void add_draw(noise *of, const ls_sides *drawn, uint64_t salt) {
    const double *got = of->exact->got.value, *want = of->exact->want.value;
    double squares = 0, along = 0;
    for (int64_t i = 0; i < drawn->want.count; i++) {
        const double value = ls_draw_rounding(of->format, drawn->want.value[i], salt);
        const double error =
            value - want[i] - (isfinite(got[i]) ? drawn->got.value[i] - got[i] : 0);
        of->infinite[i] += !isfinite(value);
        if (!isfinite(error))
            continue;
        of->reach[i] = fmax(of->reach[i], fabs(error));
        squares += error / of->scale * (error / of->scale);
        along += error / of->scale * (want[i] / of->scale);
    }
    of->norm = fmax(of->norm, sqrt(squares));
    of->along = fmax(of->along, of->size > 0 ? fabs(along) / of->size : 0);
    static const ls_dtype narrow[] = {LS_BF16, LS_F16};
    for (int i = 0; of->draws == 0 && of->ends_wide && !of->narrowed_to && i < LS_LENGTH(narrow);
         i++)
        if (ls_lies_on_grid(&of->exact->got, &drawn->want, narrow[i]))
            of->narrowed_to = ls_dtype_name(narrow[i]);
    of->draws++;
}

static int ascending(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Another form of a formula may err in a small element as much as in an ordinary one. So each gets
 * at least the lower quartile of the reaches, which a mask's huge numbers do not raise. */
static double least_reach(const noise *of) {
    const ls_ball *want = &of->exact->want;
    double sample[SAMPLE];
    size_t count = 0;
    for (int64_t each = 0; each < SAMPLE && each < want->count; each++) {
        const int64_t i = want->count > SAMPLE
                              ? (int64_t)(ls_hash_word(0, (uint64_t)each) % (uint64_t)want->count)
                              : each;
        if (isfinite(want->value[i]) && (want->value[i] != 0 || of->reach[i] > 0))
            sample[count++] = of->reach[i];
    }
    qsort(sample, count, sizeof *sample, ascending);
    return count ? sample[count / 4] : 0;
}

/* Whether an element that differs is one of which the draws allow anything: a whole number that
 * rounding can change, an overflow or a pole, or a NaN of the formula's own making. */
static bool is_open(const noise *of, int64_t i) {
    const double got = of->exact->got.value[i], want = of->exact->want.value[i];
    if (!ls_is_float(of->format.dtype))
        return of->reach[i] > 0 || of->infinite[i] > 0;
    if (!isfinite(want))
        return (isnan(want) && of->made_nan) || of->infinite[i] < of->draws;
    return isfinite(got) ? of->draws >= DRAWS_BEFORE_NARROWING && of->infinite[i] == of->draws
                         : of->infinite[i] > 0;
}

/* A claim's error beside its allowances. Sizes are in units of the scale. */
typedef struct {
    double norm, along, last_rounding;
    int64_t open, first_open;
} measures;

/* Sets what the ruling says of elements. */
static measures measure(const noise *of, ls_ruling *ruling) {
    const ls_dtype dtype = of->format.dtype;
    const double *got = of->exact->got.value, *want = of->exact->want.value;
    const double least = ls_is_float(dtype) ? least_reach(of) : 0;
    measures found = {0};
    *ruling = (ls_ruling){.index = of->exact->got.count ? 0 : -1};
    for (int64_t i = 0; i < of->exact->got.count; i++) {
        const bool rounded = ls_is_float(dtype) && got[i] == ls_round(dtype, want[i]);
        if (got[i] == want[i] || (isnan(got[i]) && isnan(want[i])) || (rounded && isinf(got[i])))
            continue;
        if (!rounded && is_open(of, i)) {
            found.first_open = found.open++ ? found.first_open : i;
            continue;
        }
        const double error = got[i] - want[i];
        const double last =
            ls_is_float(dtype) && isfinite(want[i]) ? ls_ulp(dtype, want[i]) / 2 : 0;
        const double bound = fmax(element_margin * fmax(of->reach[i], least), last);
        const double share = isfinite(error) ? fabs(error) / bound : INFINITY;
        ruling->outside += share > 1;
        if (share > ruling->share) {
            ruling->index = i;
            ruling->bound = bound;
            ruling->share = share;
        }
        if (isfinite(error)) {
            found.norm += error / of->scale * (error / of->scale);
            found.along += error / of->scale * (want[i] / of->scale);
            found.last_rounding += last / of->scale * (last / of->scale);
        }
    }
    found.norm = sqrt(found.norm);
    found.along = of->size > 0 ? found.along / of->size : 0;
    found.last_rounding = sqrt(found.last_rounding);
    return found;
}

#define WHY(ruling, ...) snprintf((ruling)->why, sizeof(ruling)->why, __VA_ARGS__)

/* A sum that cancels whatever the inputs, such as the gradient of a bias before a norm, leaves only
 * the reference's own rounding. Its noise is then measured by the other claims' size. */
static bool cancels(const noise *of) {
    return of->size < 0x1p-20 * of->sufficient && of->sufficient * of->scale < of->largest / 2;
}

static void rule(noise *of, ls_ruling *ruling) {
    const measures found = measure(of, ruling);
    const int64_t count = of->exact->got.count;
    const double norm = fmax(norm_margin * of->norm, found.last_rounding);
    const double along =
        fmax(fmax(norm_margin * of->along, factor_part * norm), found.last_rounding);
    if (found.norm <= norm)
        of->sufficient = fmin(of->sufficient, norm);
    if (found.norm > 0 && norm > 0)
        ruling->share = fmax(ruling->share, fmax(found.norm / norm, fabs(found.along) / along));
    of->holds = !ruling->outside && found.norm <= norm && fabs(found.along) <= along;
    ruling->grade = LS_WRONG;
    if (!of->holds && !ruling->outside)
        ruling->bound = NAN;
    if (found.norm > norm && of->size > 0 && ls_is_float(of->format.dtype)) {
        WHY(ruling, "its error is %.2g of its norm, and rounding explains up to %.2g",
            found.norm / of->size, norm / of->size);
    } else if (!of->holds) {
        if (!ruling->outside)
            WHY(ruling, "it is too %s by %.2g of its size, and rounding explains up to %.2g",
                found.along > 0 ? "large" : "small", fabs(found.along) / of->size,
                along / of->size);
    } else if (of->narrowed_to) {
        ruling->bound = NAN;
        WHY(ruling, "it holds only %s numbers, though the code works it out in %s", of->narrowed_to,
            ls_dtype_name(of->format.dtype));
    } else if (found.open * (ls_is_float(of->format.dtype) ? OPEN_ONE_IN : TIED_ONE_IN) > count) {
        ruling->grade = LS_INCONCLUSIVE;
        ruling->index = found.first_open;
        ruling->bound = INFINITY;
        WHY(ruling, "%lld of %lld elements differ where the formula overflows or is undecided",
            (long long)found.open, (long long)count);
    } else if (ls_is_float(of->format.dtype) && of->sufficient > of->size / 2 && !cancels(of)) {
        ruling->grade = LS_INCONCLUSIVE;
        WHY(ruling, "rounding alone may move it by %.2g of its norm", of->sufficient / of->size);
    } else {
        ruling->grade = LS_RIGHT;
    }
}

static bool draw_until_all_hold(const ls_lowering *lowering, const ls_format *narrow, noise *all,
                                ls_ruling *rulings, ls_error *error) {
    const int count = lowering->n_claims;
    const int most = !narrow && lowering->narrow ? DRAWS_BEFORE_NARROWING : MOST_DRAWS;
    for (int draw = 0;; draw++) {
        bool hold = true;
        for (int i = 0; i < count; i++) {
            if (!all[i].holds)
                rule(&all[i], &rulings[i]);
            hold &= all[i].holds;
        }
        if (hold || draw == most)
            return true;
        const uint64_t salt = ls_hash_word(0, (uint64_t)draw);
        ls_sides *drawn =
            ls_evaluate_claims(lowering, &(ls_evaluation){LS_WITH_NOISE, narrow, salt}, error);
        if (!drawn)
            return false;
        for (int i = 0; i < count; i++)
            if (!all[i].holds)
                add_draw(&all[i], &drawn[i], ~salt);
        ls_free_sides(drawn, count);
    }
}

ls_ruling *ls_judge_by_noise(const ls_lowering *lowering, const ls_format *narrow,
                             ls_error *error) {
    const int count = lowering->n_claims;
    bool made_nan = false;
    ls_sides *exact = ls_evaluate_claims(
        lowering, &(ls_evaluation){LS_WITHOUT_ERROR, .made_nan = &made_nan}, error);
    if (!exact)
        return NULL;
    ls_auto_free noise *all = calloc((size_t)count, sizeof *all);
    ls_ruling *rulings = calloc((size_t)count, sizeof *rulings);
    bool ok = all && rulings;
    for (int i = 0; ok && i < count; i++) {
        const ls_claim *claim = &lowering->claims[i];
        all[i] = (noise){claim->format, &exact[i], .made_nan = made_nan, .sufficient = INFINITY};
        all[i].ends_wide = (claim->format.dtype == LS_F32 || claim->format.dtype == LS_F64) &&
                           (!narrow || ls_ends_wide(lowering, claim));
        ok = start_noise(&all[i]);
    }
    double largest = 0;
    for (int i = 0; ok && i < count; i++)
        largest = fmax(largest, all[i].size * all[i].scale);
    for (int i = 0; ok && i < count; i++)
        all[i].largest = largest;
    ok = ok ? draw_until_all_hold(lowering, narrow, all, rulings, error) : ls_out_of_memory(error);
    for (int i = 0; all && i < count; i++) {
        free(all[i].reach);
        free(all[i].infinite);
    }
    for (int i = 0; ok && i < count; i++) {
        rulings[i].got = exact[i].got;
        rulings[i].want = exact[i].want;
    }
    ls_free_sides(exact, ok ? 0 : count);
    if (!ok)
        free(rulings);
    return ok ? rulings : NULL;
}
