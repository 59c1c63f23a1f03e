/* What the counts of statuses do not show. A merged record's parts are summed. */
#include "harness/report/record.h"
#include "harness/verdict/verdict.h"

#include <math.h>
#include <string.h>

static const char *plural(double count) {
    return count == 1 ? "" : "s";
}

static double sum_burns(const json_t *record, const char *key) {
    double sum = 0;
    LS_EACH_PART(part, record)
        sum += json_number_value(json_object_get(json_object_get(part, "burn"), key));
    return sum;
}

static json_t *add_burn(json_t *remarks, const json_t *record) {
    const double runs = sum_burns(record, "runs"), seconds = sum_burns(record, "seconds");
    const double errors = sum_burns(record, "errors"), kept = sum_burns(record, "errors_kept");
    const double tera = sum_burns(record, "flops") / 1e12;
    if (runs > 0)
        remarks = ls_json_plus(
            remarks, json_sprintf("The burn gave %.0f result%s in %.0f s, with %.0f error%s.", runs,
                                  plural(runs), seconds, errors, plural(errors)));
    if (kept < errors)
        remarks =
            ls_json_plus(remarks, json_sprintf("Only %.0f of those errors are listed.", kept));
    if (tera > 0)
        remarks =
            ls_json_plus(remarks, json_sprintf("It checked %.3g TFLOP of matmuls, at %.3g TFLOP/s.",
                                               tera, tera / fmax(seconds, 1e-3)));
    return remarks;
}

static json_t *add_cards(json_t *remarks, const json_t *record) {
    size_t idle = 0, throttled = 0;
    LS_EACH_PART(part, record) {
        LS_EACH_AT(card, json_object_get(part, "timeline"), "cards") {
            const json_t *reasons = json_object_get(card, "throttle");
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

static json_t *add_calls(json_t *remarks, const json_t *record) {
    const double seen = (double)ls_count_calls(record, "seen");
    const double judged = (double)ls_count_calls(record, "judged");
    const double unsure = (double)ls_count_calls(record, "inconclusive");
    const double unknown = (double)ls_count_calls(record, "unknown");
    if (!ls_count_having(record, "calls"))
        return remarks;
    return ls_json_plus(remarks,
                        json_sprintf("Of %.0f call%s: %.0f judged (%lld imprecise, %lld wrong), "
                                     "%.0f inconclusive, %.0f unknown, %.0f left out by sampling.",
                                     seen, plural(seen), judged,
                                     (long long)ls_count_calls(record, "imprecise"),
                                     (long long)ls_count_calls(record, "wrong"), unsure, unknown,
                                     fmax(seen - judged - unsure - unknown, 0)));
}

static bool any_part(const json_t *record, const char *object, const char *key) {
    LS_EACH_PART(part, record)
        if (json_object_get(json_object_get(part, object), key))
            return true;
    return false;
}

static json_t *say_if(json_t *sentences, bool condition, const char *sentence) {
    return condition ? ls_json_plus(sentences, json_string(sentence)) : sentences;
}

static json_t *add_comparisons(json_t *remarks, const json_t *record) {
    size_t pairs = 0;
    double gap = 0;
    LS_EACH_AT(result, record, "cases") {
        LS_EACH_AT(run, result, "runs") {
            const json_t *comparison = json_object_get(run, "comparison");
            if (strcmp(ls_text_at(comparison, "verdict"), "rounding") != 0)
                continue;
            pairs++;
            gap = fmax(gap, json_number_value(json_object_get(comparison, "gap")));
        }
    }
    return pairs
               ? ls_json_plus(remarks, json_sprintf("In %zu pair%s of commands, the difference is "
                                                    "rounding: the largest gap in f64 is %.2g.",
                                                    pairs, plural((double)pairs), gap))
               : remarks;
}

json_t *ls_remarks(const json_t *record) {
    json_t *remarks = add_calls(add_cards(add_burn(json_array(), record), record), record);
    remarks = add_comparisons(remarks, record);
    const size_t borrowing = ls_count_having(record, "on_cpu");
    if (borrowing)
        remarks = ls_json_plus(
            remarks,
            json_sprintf("In %zu case%s, some ops ran on the CPU and not on the device under test.",
                         borrowing, plural((double)borrowing)));
    remarks = say_if(remarks, any_part(record, "request", "rerun-failed"),
                     "Only what had failed or had not finished was run again.");
    remarks = say_if(remarks, ls_count_having(record, "carried"),
                     "Failures that were not run again still stand.");
    return say_if(
        remarks, ls_count_having(record, "loose"),
        "An expectation that gives no message, op, tensor or hint may hide a second bug.");
}

static bool was_cut_short(const json_t *record) {
    LS_EACH_PART(part, record)
        if (!ls_flag_at(part, "complete"))
            return true;
    return false;
}

/* The judges that had jobs to look at and took none: turned off, or impossible on the backend. */
static json_t *add_idle_judges(json_t *caveats, const json_t *record) {
    char names[LS_JUDGES * sizeof((ls_failure *)NULL)->judge * 2] = "", *end = names;
    for (int judge = 0; judge < LS_JUDGES; judge++) {
        const char *name = ls_judge_name((ls_judge)judge);
        bool listed = false, ran = false;
        LS_EACH_AT(result, record, "cases") {
            const json_t *run = json_array_get(json_object_get(result, "runs"), 0);
            listed = listed || json_object_get(json_object_get(run, "judges"), name);
            ran = ran || ls_largest_share(result, name) >= 0;
        }
        if (listed && !ran)
            end = stpcpy(stpcpy(end, *names ? ", " : ""), name);
    }
    return *names ? ls_json_plus(caveats, json_sprintf("Judges that ran on no case: %s.", names))
                  : caveats;
}

json_t *ls_caveats(const json_t *record, bool idle) {
    const json_t *shard = json_object_get(record, "shard");
    const bool strict = ls_flag_at(record, "strict");
    const bool refuses = strict && (size_t)ls_count_status(record, "unsupported") >
                                       ls_count_having(record, "allowed");
    const struct {
        bool holds;
        const char *sentence;
    } rows[] = {
        {was_cut_short(record), "The run was cut short: some cases have no result."},
        {json_array_size(json_object_get(record, "missing")),
         "Shards are missing: their cases have no result."},
        {idle && ls_has_many_labels(record), "One of the backends ran no case."},
        {ls_count_status(record, "unsupported"),
         refuses ? "Unsupported cases count as failures (--strict)."
                 : "Unsupported cases were not tested."},
        {strict && ls_count_status(record, "xpass"),
         "Unexpected passes count as failures (--strict)."},
        {ls_count_status(record, "inconclusive"),
         "An inconclusive case is not known to be wrong, but its bounds were too wide to pass it."},
        {any_part(record, "backend", "planted_fault"),
         "A fault was planted: failures are its doing."},
        {ls_a_fault_escaped(record), "Not every planted fault was caught."},
    };
    json_t *caveats = ls_remarks(record);
    if (ls_integer_at(shard, "count") > 1)
        caveats = ls_json_plus(caveats, json_sprintf("This is only shard %lld of %lld.",
                                                     (long long)ls_integer_at(shard, "index"),
                                                     (long long)ls_integer_at(shard, "count")));
    for (int i = 0; i < LS_LENGTH(rows); i++)
        caveats = say_if(caveats, rows[i].holds, rows[i].sentence);
    return add_idle_judges(caveats, record);
}
