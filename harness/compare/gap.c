#include "harness/compare/gap.h"

#include "reference/base/glob.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { F16_BITS = 11, FEWEST_TELLING = 8 };

static double value_of(const ls_summary *summary, int copy, int index) {
    return summary ? summary->copies[(size_t)copy * summary->length + index] : 0;
}

static bool is_whole(const ls_summary *summary) {
    return ls_elements(&summary->type) <= LS_WHOLE;
}

int ls_measured_length(const ls_summary *summary) {
    return is_whole(summary) ? summary->length : LS_SKETCH;
}

/* Two values that are not finite agree, as the -inf of a mask does. They add nothing to a norm. */
static double difference(double want, double got) {
    if (isfinite(want) && isfinite(got))
        return fabs(got - want);
    return isfinite(want) || isfinite(got) ? INFINITY : 0;
}

static ls_gap measure_copies(const ls_summary *want, int want_copy, const ls_summary *got,
                             int got_copy) {
    bool lost = false;
    long double gaps = 0, wants = 0, gots = 0, product = 0;
    for (int i = 0, length = ls_measured_length(want ? want : got); i < length; i++) {
        const double x = value_of(want, want_copy, i), y = value_of(got, got_copy, i);
        const long double apart = difference(x, y);
        lost |= !isfinite(x) && !isfinite(y);
        gaps += apart * apart;
        wants += isfinite(x) ? (long double)x * x : 0;
        gots += isfinite(y) ? (long double)y * y : 0;
        product += isfinite(x) && isfinite(y) ? (long double)x * y : 0;
    }
    return (ls_gap){.want = want,
                    .got = got,
                    .want_copy = want_copy,
                    .got_copy = got_copy,
                    .gap = (double)sqrtl(gaps),
                    .want_norm = (double)sqrtl(wants),
                    .got_norm = (double)sqrtl(gots),
                    .product = (double)product,
                    .lost = lost};
}

static void keep_worse(ls_gap *worst, ls_gap other) {
    if (other.gap > worst->gap)
        *worst = other;
}

ls_gap ls_measure(const ls_summary *want, const ls_summary *got) {
    if (!want && !got)
        return (ls_gap){0};
    if (want && got && !ls_same_shape(&want->type, &got->type))
        return (ls_gap){.gap = INFINITY};
    const int wants = want ? want->n_copies : 1, gots = got ? got->n_copies : 1;
    ls_gap worst = measure_copies(want, 0, got, 0);
    for (int copy = 1; copy < gots; copy++)
        keep_worse(&worst, measure_copies(want, wants == gots ? copy : 0, got, copy));
    for (int copy = 1; wants != gots && copy < wants; copy++)
        keep_worse(&worst, measure_copies(want, copy, got, 0));
    return worst;
}

ls_gap ls_measure_named(const ls_recorded_step *want, const ls_recorded_step *got, const char *kind,
                        const char *name) {
    ls_gap gap = ls_measure(ls_find_summary(want, kind, name), ls_find_summary(got, kind, name));
    gap.kind = kind;
    gap.name = name;
    return gap;
}

bool ls_measure_all(const ls_recorded_step *want, ls_recorded_step *got, const char *kind,
                    ls_gaps *gaps, ls_error *error) {
    const bool gradients = strcmp(kind, "grad") == 0;
    const char *listed = gradients ? "weight" : kind;
    *gaps = (ls_gaps){LS_NEW(&got->arena, ls_gap, want->count)};
    if (!gaps->items)
        return ls_out_of_memory(error);
    for (const ls_summary *one = want->summaries; one < want->summaries + want->count; one++) {
        const char *rest = ls_after_prefix(one->name, listed);
        const ls_summary *other = rest ? ls_find_summary(got, listed, rest + 1) : NULL;
        if (other && ls_same_shape(&one->type, &other->type) &&
            (!gradients || (one->trained && other->trained)))
            gaps->items[gaps->count++] = ls_measure_named(want, got, kind, rest + 1);
    }
    return true;
}

ls_gap ls_pool(const ls_gaps *gaps) {
    ls_gap all = {0};
    LS_EACH_GAP(gap, gaps) {
        all.gap = hypot(all.gap, gap->gap);
        all.want_norm = hypot(all.want_norm, gap->want_norm);
        all.got_norm = hypot(all.got_norm, gap->got_norm);
        all.allowed = hypot(all.allowed, gap->allowed);
        all.product += gap->product;
        all.lost |= gap->lost;
    }
    return all;
}

double ls_gap_size(const ls_gap *gap) {
    return fmax(gap->want_norm, gap->got_norm);
}

int ls_count_departures(const ls_gaps *gaps) {
    int count = 0;
    LS_EACH_GAP(gap, gaps)
        count += ls_departs(gap);
    return count;
}

const ls_gap *ls_worst_gap(const ls_gaps *gaps) {
    const ls_gap *worst = NULL;
    LS_EACH_GAP(gap, gaps)
        if (!worst || ls_ratio(gap->gap, gap->allowed) > ls_ratio(worst->gap, worst->allowed))
            worst = gap;
    return worst;
}

double ls_replica_gap(const ls_summary *summary, int *rank) {
    ls_gap worst = {0};
    for (int copy = 1; summary && copy < summary->n_copies; copy++)
        keep_worse(&worst, measure_copies(summary, 0, summary, copy));
    *rank = summary ? summary->ranks[worst.got_copy] : 0;
    return worst.gap;
}

bool ls_holds_16_bits(const ls_summary *summary) {
    int telling = 0;
    for (int i = !summary || is_whole(summary) ? 0 : LS_SKETCH; summary && i < summary->length;
         i++) {
        const double digits = ldexp(frexp(summary->copies[i], &(int){0}), F16_BITS);
        if (digits != trunc(digits))
            return false;
        telling += digits != 0;
    }
    return telling >= FEWEST_TELLING;
}

static void show_element(ls_failure *failure, const char *name, const ls_gap *gap) {
    const ls_summary *either = gap->want ? gap->want : gap->got;
    const int first = is_whole(either) ? 0 : LS_SKETCH;
    int worst = -1;
    double largest = gap->gap / sqrt((double)ls_elements(&either->type)) / 4; /* a typical one */
    for (int i = first; i < either->length; i++) {
        const double apart = difference(value_of(gap->want, gap->want_copy, i),
                                        value_of(gap->got, gap->got_copy, i));
        if (apart > largest || (worst < 0 && apart == largest)) {
            largest = apart;
            worst = i;
        }
    }
    if (worst < 0)
        return;
    const int64_t stride = first ? ls_elements(&either->type) / LS_SAMPLE : 1;
    ls_failure_at_value(failure, name, &either->type, (worst - first) * stride,
                        value_of(gap->got, gap->got_copy, worst),
                        value_of(gap->want, gap->want_copy, worst), NAN);
    if (!first && gap->want && gap->got) {
        const size_t length = (size_t)either->length;
        const ls_tensor got = {either->type, gap->got->copies + gap->got_copy * length};
        const ls_tensor want = {either->type, gap->want->copies + gap->want_copy * length};
        ls_map_tensors(failure, 0, &got, &want);
    }
}

void ls_show_gap(ls_failure *failure, const ls_gap *gap) {
    char name[LS_FIELD];
    snprintf(name, sizeof name, "%s/%s", gap->kind, gap->name);
    memcpy(failure->tensor, name, sizeof name);
    const char *dot = strrchr(gap->name, '.');
    if (!*failure->scope && dot)
        snprintf(failure->scope, sizeof failure->scope, "%.*s", (int)(dot - gap->name), gap->name);
    if (gap->want || gap->got)
        show_element(failure, name, gap);
}
