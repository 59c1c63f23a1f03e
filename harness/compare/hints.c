#include "harness/compare/hints.h"

#include "harness/compare/inputs.h"

#include <math.h>
#include <stdio.h>

/* Two vectors lie along each other if less than this part of either is left over. */
static const double ALONG = 1e-3;

bool ls_is_near(double x, double y) {
    return fabs(x - y) <= 1e-4 * fabs(y);
}

double ls_factor_of(const ls_gap *gap) {
    const double factor = gap->product / (gap->want_norm * gap->want_norm);
    const double explained = fabs(factor - 1) * gap->want_norm;
    return explained >= (1 - ALONG * ALONG / 2) * gap->gap ? factor : NAN;
}

/* c, where B's minus A's is c times `other`; otherwise NaN. */
static double gap_along(const ls_gap *gap, const ls_summary *other) {
    if (!gap->want || !gap->got || !other || other->length != gap->want->length)
        return NAN;
    const double *a = gap->want->copies, *b = gap->got->copies;
    double gaps = 0, others = 0, product = 0;
    for (int i = 0; i < ls_measured_length(other); i++) {
        gaps += (b[i] - a[i]) * (b[i] - a[i]);
        others += other->copies[i] * other->copies[i];
        product += (b[i] - a[i]) * other->copies[i];
    }
    const bool along = product * product >= (1 - ALONG * ALONG) * gaps * others;
    return along && gaps > 0 && other->length > 1 ? product / others : NAN;
}

/* Whether B's is a mixture of A's and `other` in which `other` has a real part. */
static bool holds_part_of(const ls_gap *gap, const ls_summary *other) {
    const ls_gap a = ls_measure(other, gap->want), b = ls_measure(other, gap->got);
    const double aa = a.got_norm * a.got_norm, oo = a.want_norm * a.want_norm;
    const double determinant = aa * oo - a.product * a.product;
    const double of_a = (gap->product * oo - b.product * a.product) / determinant;
    const double of_other = (b.product * aa - gap->product * a.product) / determinant;
    const double fitted = of_a * gap->product + of_other * b.product;
    return other && other->length > 2 && of_a > 0 && of_other * a.want_norm > 0.1 * b.got_norm &&
           fitted >= (1 - ALONG * ALONG) * b.got_norm * b.got_norm;
}

bool ls_hint_replicas(const ls_gap *named, ls_failure *failure) {
    const ls_summary *const sides[] = {named->want, named->got};
    int ranks[2];
    const double spreads[] = {ls_replica_gap(sides[0], &ranks[0]),
                              ls_replica_gap(sides[1], &ranks[1])};
    const int side = spreads[1] > named->allowed;
    if (!(spreads[side] > named->allowed) || spreads[!side] > named->allowed)
        return false;
    snprintf(failure->judge, sizeof failure->judge, "replicas");
    failure->rank = ranks[side];
    ls_hint(failure,
            "the ranks of %c differ: rank %d holds other values than rank %d, as when a "
            "reduction or a broadcast is missing, or comes too early",
            'A' + side, ranks[side], sides[side]->ranks[0]);
    return true;
}

static bool explains(double factor, double a, double b) {
    return a != b && (ls_is_near(factor, b / a) || ls_is_near(factor, a / b));
}

void ls_hint_factor(const ls_recorded_step *a, const ls_recorded_step *b, const char *subject,
                    double factor, ls_failure *failure) {
    const double a_ranks = (double)json_array_size(a->ranks);
    const double b_ranks = (double)json_array_size(b->ranks);
    const double a_passes = ls_real_at(ls_facts(a), "passes");
    const double b_passes = ls_real_at(ls_facts(b), "passes");
    const double power = exp2(round(log2(factor)));
    const char *cause = "a loss, a reduction or a clip that divides by something else";
    if (explains(factor, a_passes, b_passes) || explains(factor, 1, b_passes))
        cause = "the number of micro-batches: the loss is divided by it once too few or too many";
    else if (explains(factor, a_ranks, b_ranks) || explains(factor, 1, b_ranks))
        cause = "the number of ranks: a sum in place of a mean, or a mean taken twice";
    else if (ls_is_near(factor, power) && fabs(log2(power)) >= 7)
        cause = "a power of two, as a loss scale that is not taken out exactly once";
    ls_hint(failure, "a constant factor: %s %.8g times A's; suspect %s", subject, factor, cause);
}

static bool is_split_otherwise(const ls_departure *found) {
    return json_array_size(found->a->ranks) != json_array_size(found->b->ranks) ||
           ls_integer_at(ls_facts(found->a), "passes") !=
               ls_integer_at(ls_facts(found->b), "passes");
}

void ls_hint_gradient(const ls_departure *found, ls_beginning where, ls_failure *failure) {
    const ls_gap *named = found->named, all = ls_pool(found->gaps);
    const ls_gap swapped = {.want = named->got, .got = named->want, .product = named->product};
    const ls_summary *earlier = ls_find_summary(found->earlier, "grad", named->name);
    if (ls_hint_replicas(named, failure))
        return;
    if (isinf(named->gap))
        ls_hint(failure, "only one of the two is finite");
    else if (named->want_norm == 0 || named->got_norm == 0)
        ls_hint(failure,
                "a missing gradient: %c has none for this parameter, as when it is "
                "detached, frozen, or inside a checkpoint whose inputs need no gradient",
                named->want_norm == 0 ? 'A' : 'B');
    else if (!isnan(ls_factor_of(&all)))
        ls_hint_factor(found->a, found->b, "all of B's gradients are", ls_factor_of(&all), failure);
    else if (earlier && (holds_part_of(named, earlier) || holds_part_of(&swapped, earlier)))
        ls_hint(failure, "the last step's gradient is still in it: zero_grad is missing");
    else if (where == LS_BEGINS_IN_LOSS && is_split_otherwise(found))
        ls_hint(failure, "the samples are weighted otherwise, as by a mean of means over "
                         "micro-batches or ranks that count unequal numbers of tokens");
    else if (where == LS_BEGINS_BACKWARD && ls_draws_dropout(found->a))
        ls_hint(failure, "a recomputed forward pass may have drawn new dropout masks");
    else if (where != LS_BEGINS_FORWARD && where != LS_BEGINS_BACKWARD &&
             !isnan(ls_factor_of(named)))
        ls_hint_factor(found->a, found->b, "this gradient of B's is", ls_factor_of(named), failure);
    else if (where == LS_BEGINS_AFTER && is_split_otherwise(found))
        ls_hint(failure, "a micro-batch or a rank is lost, or counts more than once, where the "
                         "gradients are added up or clipped");
}

void ls_hint_update(const ls_departure *found, ls_failure *failure) {
    const ls_gap *named = found->named;
    const double decay = gap_along(named, ls_find_summary(found->a, "weight", named->name));
    if (ls_hint_replicas(named, failure))
        return;
    if (named->want_norm == 0 || named->got_norm == 0)
        ls_hint(failure,
                "%c does not update this parameter: its optimizer lacks it, or its "
                "learning rate is 0",
                named->want_norm == 0 ? 'A' : 'B');
    else if (!isnan(ls_factor_of(named)))
        ls_hint(failure,
                "a constant factor: B's update is %.6g times A's; suspect the learning "
                "rate, its schedule, or the optimizer's count of steps",
                ls_factor_of(named));
    else if (!isnan(decay))
        ls_hint(failure, "the gap is %.3g times the weight: the weight decay differs", decay);
    else if (ls_find_summary(found->a, "grad", named->name) &&
             ls_find_summary(found->b, "grad", named->name))
        ls_hint(failure, "the gradients agree, so the optimizer's settings or state differ");
}

void ls_hint_buffer(const ls_departure *found, ls_failure *failure) {
    LS_EACH_GAP(gap, found->gaps) {
        if (ls_departs(gap) && gap->want->length == 1 && *gap->want->held_in == 'i') {
            ls_hint(failure,
                    "%s is %g in A and %g in B: the module ran more often in one, as when "
                    "checkpointing runs it again",
                    gap->name, *gap->want->copies, *gap->got->copies);
            return;
        }
    }
    ls_hint_replicas(found->named, failure);
}
