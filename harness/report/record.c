#include "harness/report/record.h"

#include "harness/base/exit_status.h"
#include "reference/base/glob.h"

#include <math.h>
#include <string.h>

const ls_status_words ls_statuses[] = {
    {"fail", "failed"},
    {"inconclusive", "inconclusive"},
    {"error", "ended in an error", "in error"},
    {"timeout", "timed out"},
    {"pass", "passed"},
    {"xpass", "passed unexpectedly"},
    {"xfail", "failed as expected"},
    {"unsupported", "unsupported"},
    {0},
};

double ls_seconds_of(const json_t *object) {
    return json_number_value(json_object_get(object, "seconds"));
}

size_t ls_count_parts(const json_t *record) {
    const size_t count = json_array_size(json_object_get(record, "parts"));
    return count ? count : 1;
}

const json_t *ls_part(const json_t *record, size_t index) {
    const json_t *part = json_array_get(json_object_get(record, "parts"), index);
    return part ? part : record;
}

const json_t *ls_part_of(const json_t *record, const json_t *result) {
    return ls_part(record, (size_t)ls_integer_at(result, "part"));
}

const char *ls_given_label(const json_t *part) {
    return ls_text_at(json_object_get(part, "request"), "label");
}

const char *ls_part_label(const json_t *part) {
    const char *label = ls_text_at(part, "label");
    return *label ? label : ls_text_at(json_object_get(part, "backend"), "name");
}

static bool add_to_run(json_t *runs, const json_t *part, const char *list, const json_t *item) {
    const char *label = ls_part_label(part);
    if (!json_object_get(runs, label) &&
        json_object_set_new(runs, label, json_pack("{s:[], s:[]}", "parts", "cases")) != 0)
        return false;
    return json_array_append(json_object_get(json_object_get(runs, label), list), (json_t *)item) ==
           0;
}

json_t *ls_group_by_label(const json_t *record) {
    json_auto_t *runs = json_object();
    bool ok = runs;
    LS_EACH_PART(part, record)
        ok = ok && add_to_run(runs, part, "parts", part);
    LS_EACH_AT(result, record, "cases")
        ok = ok && add_to_run(runs, ls_part_of(record, result), "cases", result);
    return ok ? json_incref(runs) : NULL;
}

bool ls_has_many_labels(const json_t *record) {
    for (size_t i = 1; i < ls_count_parts(record); i++)
        if (strcmp(ls_part_label(ls_part(record, i)), ls_part_label(ls_part(record, 0))) != 0)
            return true;
    return false;
}

bool ls_ran_on_gpu(const json_t *part) {
    const json_t *backend = json_object_get(part, "backend");
    return ls_flag_at(backend, "gpu") && !ls_flag_at(backend, "simulated");
}

bool ls_exercised_nccl(const json_t *run) {
    LS_EACH_PART(part, run)
        if (ls_after_prefix(ls_text_at(json_object_get(part, "backend"), "nccl"), "exercised"))
            return true;
    return false;
}

const char *ls_status_of(const json_t *result) {
    const char *status = ls_text_at(result, "status");
    const bool unsure = ls_flag_at(json_object_get(result, "failure"), "inconclusive");
    return unsure && strcmp(status, "fail") == 0 ? "inconclusive" : status;
}

bool ls_status_is(const json_t *result, const char *status) {
    return strcmp(ls_status_of(result), status) == 0;
}

bool ls_result_passed(const json_t *result) {
    return ls_status_is(result, "pass") || ls_status_is(result, "xpass");
}

bool ls_result_failed(const json_t *result, bool strict) {
    if (ls_status_is(result, "unsupported") || ls_status_is(result, "xpass"))
        return strict && !ls_flag_at(result, "allowed");
    return !ls_result_passed(result) && !ls_status_is(result, "xfail");
}

bool ls_is_broken_file(const json_t *result) {
    return ls_flag_at(result, "mistake") && !strstr(ls_text_at(result, "id"), "::");
}

bool ls_counts_against(const json_t *record, const json_t *result) {
    return ls_result_failed(result, ls_flag_at(ls_part_of(record, result), "strict"));
}

double ls_largest_share(const json_t *result, const char *judge) {
    double largest = -1;
    LS_EACH_AT(run, result, "runs") {
        const json_t *entry = json_object_get(json_object_get(run, "judges"), judge);
        double share = 0;
        ls_json_to_number(json_object_get(entry, "share"), &share);
        const bool on_purpose = ls_result_passed(result) && ls_flag_at(run, "rejected");
        if (ls_flag_at(entry, "ran"))
            largest = fmax(largest, on_purpose ? 0 : isnan(share) ? INFINITY : share);
    }
    return largest;
}

double ls_checked_flops(const json_t *result) {
    double flops = 0;
    LS_EACH_AT(run, result, "runs")
        flops += json_number_value(json_object_get(run, "flops"));
    return flops;
}

json_int_t ls_count_status(const json_t *record, const char *status) {
    json_int_t count = 0;
    LS_EACH_AT(result, record, "cases")
        count += ls_status_is(result, status);
    return count;
}

json_int_t ls_count_calls(const json_t *record, const char *key) {
    uint64_t count = 0; /* a stored count may be any number */
    LS_EACH_AT(result, record, "cases")
        count += (uint64_t)ls_integer_at(json_object_get(result, "calls"), key);
    return (json_int_t)(count & INT64_MAX);
}

size_t ls_count_having(const json_t *record, const char *key) {
    size_t count = 0;
    LS_EACH_AT(result, record, "cases")
        count += json_object_get(result, key) != NULL;
    return count;
}

bool ls_has_many_seeds(const json_t *record) {
    const json_t *cases = json_object_get(record, "cases");
    LS_EACH_ITEM(result, cases)
        if (ls_integer_at(result, "seed") != ls_integer_at(json_array_get(cases, 0), "seed"))
            return true;
    return false;
}

bool ls_summarize(json_t *record, ls_error *error) {
    json_t *summary = json_object();
    for (const ls_status_words *status = ls_statuses; status->name; status++) {
        json_int_t count = ls_count_status(record, status->name);
        if (strcmp(status->name, "fail") == 0)
            count += ls_count_status(record, "inconclusive");
        summary = ls_json_with(summary, status->name, json_integer(count));
    }
    return json_object_set_new(record, "summary", summary) == 0 || ls_out_of_memory(error);
}

bool ls_has_idle_backend(json_t *runs) {
    LS_EACH_MEMBER(label, run, runs)
        if ((size_t)ls_count_status(run, "unsupported") ==
            json_array_size(json_object_get(run, "cases")))
            return true;
    return false;
}

size_t ls_count_cards(const json_t *record, const char *key) {
    size_t count = 0;
    LS_EACH_PART(part, record) {
        LS_EACH_AT(card, json_object_get(part, "timeline"), "cards")
            count += ls_integer_at(card, key) > 0;
    }
    return count;
}

bool ls_a_fault_escaped(const json_t *record) {
    LS_EACH_AT(fault, record, "faults")
        if (json_array_size(json_object_get(fault, "caught_by")) == 0)
            return true;
    return false;
}

int ls_report_status(const json_t *record) {
    bool failed = !ls_flag_at(record, "complete") ||
                  ls_count_cards(record, "ecc_uncorrected") > 0 || ls_a_fault_escaped(record);
    LS_EACH_AT(result, record, "cases") {
        if (ls_flag_at(result, "mistake"))
            return LS_EXIT_MISTAKE;
        failed = failed || ls_counts_against(record, result);
    }
    json_auto_t *runs = failed ? NULL : ls_group_by_label(record);
    return !runs                       ? LS_EXIT_FAILED
           : ls_has_idle_backend(runs) ? LS_EXIT_UNAVAILABLE
                                       : LS_EXIT_PASSED;
}
