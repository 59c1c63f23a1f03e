/* Cards that are slow or hot beside the median of their equals. A burn keeps a card busy, so its
 * speed is the card's. The times of ordinary cases follow the host too, and get more room. */
#include "harness/fleet/ballots.h"

#include <math.h>
#include <stdlib.h>

static const double slow_burn = 0.85, slow_cases = 1.5, least_delay = 1, hot_degrees = 10;

/* In each of these, more is worse, and NaN is unknown. */
static double seconds_per_flop(const ls_voter *voter) {
    return voter->flops > 0 && voter->burn_seconds > 0 ? voter->burn_seconds / voter->flops : NAN;
}

static double seconds_per_case(const ls_voter *voter) {
    return voter->seconds > 0 && !voter->n_left_out ? voter->seconds / voter->passes : NAN;
}

static double celsius(const ls_voter *voter) {
    return voter->celsius > 0 ? (double)voter->celsius : NAN;
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Of two in the middle, the better. */
static double median(const ls_group *group, double (*measure)(const ls_voter *), double *values) {
    size_t count = 0;
    for (int i = 0; i < group->n_voters; i++)
        if (!isnan(measure(&group->voters[i])))
            values[count++] = measure(&group->voters[i]);
    qsort(values, count, sizeof *values, by_value);
    return count ? values[(count - 1) / 2] : NAN;
}

static json_t *add(json_t *document, const char *kind, const ls_voter *voter, json_t *text) {
    return ls_add_finding(document, kind, json_incref(json_object_get(voter->identity, "name")),
                          text);
}

static bool check_speed(json_t *document, const ls_voter *voter, double per_flop, double per_case) {
    const double usual = per_case * voter->passes;
    if (per_flop < slow_burn * seconds_per_flop(voter))
        return add(document, "slow", voter,
                   json_sprintf("it burned at %.3g TFLOP/s, and its equals at %.3g",
                                1e-12 / seconds_per_flop(voter), 1e-12 / per_flop));
    return !(seconds_per_case(voter) > slow_cases * per_case &&
             voter->seconds > usual + least_delay) ||
           add(document, "slow", voter,
               json_sprintf("its cases took %.1f s, and its equals' %.1f s", voter->seconds,
                            usual));
}

static bool check_heat(json_t *document, const ls_voter *voter, double usual) {
    const bool hot = celsius(voter) >= usual + hot_degrees;
    if (!hot && json_array_size(voter->throttle) == 0)
        return true;
    json_t *entry =
        add(document, hot ? "hot" : "slow", voter,
            hot ? json_sprintf("it reached %.0f °C, and its equals %.0f °C", celsius(voter), usual)
                : json_string("it was throttled"));
    return json_array_extend(json_object_get(entry, "details"), voter->throttle) == 0;
}

bool ls_compare_health(json_t *document, const ls_group *group) {
    ls_auto_free double *values = calloc((size_t)group->n_voters, sizeof *values);
    if (!values)
        return false;
    const double per_flop = median(group, seconds_per_flop, values);
    const double per_case = median(group, seconds_per_case, values);
    const double degrees = median(group, celsius, values);
    bool ok = true;
    for (int i = 0; ok && i < group->n_voters; i++)
        ok = check_speed(document, &group->voters[i], per_flop, per_case) &&
             check_heat(document, &group->voters[i], degrees);
    return ok;
}
