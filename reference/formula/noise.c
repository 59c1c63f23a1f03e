/* Radii add up the worst of every rounding, so after a few layers they say nothing. A graph is held
 * to what rounding really does instead. It is evaluated without error, and then again and again
 * with every rounding drawn at random. A claim may be MARGIN times as far from the first, by its
 * norm, as the farthest of those. Draws are added until every claim holds, or there are too many.
 */
#include "reference/formula/noise.h"

#include "reference/formula/primitive.h"
#include "reference/number/random.h"

#include <stdio.h>
#include <stdlib.h>

enum { MARGIN = 3, MOST_DRAWS = 16 };

typedef struct {
    double size, error, noise; /* norms */
    int64_t worst;             /* the element with the largest error */
} figures;

static double gap(double a, double b) {
    return a == b || (isnan(a) && isnan(b)) ? 0 : isfinite(a - b) ? fabs(a - b) : INFINITY;
}

static figures measure(const ls_claim *claim, const ls_sides *exact) {
    figures found = {.worst = exact->got.count ? 0 : -1};
    double largest = 0;
    for (int64_t i = 0; i < exact->got.count; i++) {
        const double want = exact->want.value[i], error = gap(exact->got.value[i], want);
        found.size += isfinite(want) ? want * want : 0;
        found.error += error * error;
        found.worst = error > largest ? i : found.worst;
        largest = fmax(largest, error);
    }
    found.size = sqrt(found.size);
    found.error = sqrt(found.error);
    found.noise = ls_rounding_of(claim->format).unit * found.size / MARGIN;
    return found;
}

static double distance(const ls_ball *a, const ls_ball *b) {
    double squares = 0;
    for (int64_t i = 0; i < a->count; i++)
        squares += gap(a->value[i], b->value[i]) * gap(a->value[i], b->value[i]);
    return sqrt(squares);
}

static bool draw_noise(const ls_lowering *lowering, const ls_format *narrow, const ls_sides *exact,
                       figures *all, ls_error *error) {
    for (uint64_t draw = 0; draw < MOST_DRAWS; draw++) {
        bool holds = true;
        for (int i = 0; i < lowering->n_claims; i++)
            holds &= all[i].error <= MARGIN * all[i].noise;
        if (holds)
            return true;
        const ls_evaluation how = {LS_WITH_NOISE, narrow, ls_hash_word(0, draw)};
        ls_sides *noisy = ls_evaluate_claims(lowering, &how, error);
        if (!noisy)
            return false;
        for (int i = 0; i < lowering->n_claims; i++)
            all[i].noise = fmax(all[i].noise, distance(&noisy[i].want, &exact[i].want) +
                                                  distance(&noisy[i].got, &exact[i].got));
        ls_free_sides(noisy, lowering->n_claims);
    }
    return true;
}

static void rule(const figures *found, ls_ruling *ruling) {
    const double allowed = MARGIN * found->noise;
    ruling->grade = found->error > allowed      ? LS_WRONG
                    : allowed > found->size / 2 ? LS_INCONCLUSIVE
                                                : LS_RIGHT;
    ruling->index = found->worst;
    ruling->bound = NAN;
    ruling->share = found->error > 0 ? found->error / allowed : 0;
    snprintf(ruling->why, sizeof ruling->why,
             "its error is %.3g of its norm, and rounding explains up to %.3g",
             found->error / found->size, allowed / found->size);
}

ls_ruling *ls_judge_by_noise(const ls_lowering *lowering, const ls_format *narrow,
                             ls_error *error) {
    const int count = lowering->n_claims;
    ls_auto_free figures *all = calloc((size_t)count, sizeof *all);
    ls_sides *exact = all ? ls_evaluate_claims(lowering, &(ls_evaluation){LS_WITHOUT_ERROR}, error)
                          : ls_no_memory(error);
    for (int i = 0; exact && i < count; i++)
        all[i] = measure(&lowering->claims[i], &exact[i]);
    if (!exact || !draw_noise(lowering, narrow, exact, all, error)) {
        ls_free_sides(exact, count);
        return NULL;
    }
    ls_ruling *rulings = ls_start_rulings(exact, count, error);
    for (int i = 0; rulings && i < count; i++)
        rule(&all[i], &rulings[i]);
    return rulings;
}
