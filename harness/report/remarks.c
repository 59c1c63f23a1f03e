/* What the counts of statuses do not show. A merged record's parts are summed. */
#include "harness/report/record.h"

#include <math.h>
#include <string.h>

static const char *plural(double count) {
    return count == 1 ? "" : "s";
}

static double sum_burns(const json_t *record, const char *key) {
    double sum = 0;
    for (size_t i = 0; i < ls_count_parts(record); i++)
        sum += json_number_value(json_object_get(json_object_get(ls_part(record, i), "burn"), key));
    return sum;
}

static json_t *add_burn(json_t *remarks, const json_t *record) {
    const double runs = sum_burns(record, "runs"), seconds = sum_burns(record, "seconds");
    const double errors = sum_burns(record, "errors"), kept = sum_burns(record, "errors_kept");
    const double tera = sum_burns(record, "flops") / 1e12;
    if (runs > 0)
        remarks =
            ls_json_plus(remarks, json_sprintf("The burn ran %.0f case%s in %.0f s, checked %.3g "
                                               "TFLOP (%.3g TFLOP/s) and met %.0f error%s.",
                                               runs, plural(runs), seconds, tera,
                                               tera / fmax(seconds, 1e-3), errors, plural(errors)));
    if (kept < errors)
        remarks =
            ls_json_plus(remarks, json_sprintf("Only %.0f of those errors are listed.", kept));
    return remarks;
}

static json_t *add_cards(json_t *remarks, const json_t *record) {
    size_t idle = 0, throttled = 0;
    for (size_t i = 0; i < ls_count_parts(record); i++) {
        const json_t *part = ls_part(record, i);
        const json_t *cards = json_object_get(json_object_get(part, "timeline"), "cards");
        for (size_t j = 0; j < json_array_size(cards); j++) {
            const json_t *card = json_array_get(cards, j),
                         *reasons = json_object_get(card, "throttle");
            idle += json_object_get(part, "burn") && ls_flag_at(part, "complete") &&
                    ls_integer_at(card, "runs") == 0;
            /* A healthy card under full load sits at its power cap. */
            const char *first = json_string_value(json_array_get(reasons, 0));
            throttled +=
                json_array_size(reasons) > (first && strcmp(first, "power cap") == 0 ? 1 : 0);
        }
    }
    const struct {
        size_t count;
        const char *words;
    } kinds[] = {
        {ls_count_cards(record, "ecc_uncorrected"),
         "had new uncorrected ECC errors, which fails the run"},
        {ls_count_cards(record, "ecc_corrected"), "had new corrected ECC errors"},
        {throttled, "slowed down for another reason than the power cap"},
        {idle, "ran no case alone: --each-device burns every card"},
    };
    for (int i = 0; i < LS_LENGTH(kinds); i++)
        if (kinds[i].count)
            remarks =
                ls_json_plus(remarks, json_sprintf("%zu card%s %s.", kinds[i].count,
                                                   plural((double)kinds[i].count), kinds[i].words));
    return remarks;
}

json_t *ls_remarks(const json_t *record) {
    json_t *remarks = add_cards(add_burn(json_array(), record), record);
    const size_t borrowing = ls_count_having(record, "on_cpu");
    if (borrowing)
        remarks = ls_json_plus(
            remarks,
            json_sprintf("In %zu case%s, some ops ran on the CPU and not on the device under test.",
                         borrowing, plural((double)borrowing)));
    return remarks;
}
