/* The verdict in words. Every format takes it from here, so that none can claim more than another.
 */
#include "harness/base/exit_status.h"
#include "harness/report/causes.h"
#include "reference/base/glob.h"

#include <string.h>

typedef struct {
    char text[400];
} phrase;

static phrase count_cases(const json_t *record) {
    phrase counts = {"No cases"};
    size_t used = 0;
    for (const ls_status_words *status = ls_statuses; status->name; status++) {
        const long long count = ls_count_status(record, status->name);
        if (count > 0)
            used += (size_t)snprintf(counts.text + used, sizeof counts.text - used, "%s%lld %s",
                                     used ? ", " : "", count, status->words);
    }
    return counts;
}

static bool is_simulated(const json_t *part) {
    return ls_flag_at(json_object_get(part, "backend"), "simulated");
}

static bool passed(const json_t *record, const json_t *result) {
    (void)record;
    return ls_result_passed(result);
}

/* A mistake in a case file says nothing of the hardware, and nor does an inconclusive result. */
static bool failed(const json_t *record, const json_t *result) {
    return ls_counts_against(record, result) && !ls_flag_at(result, "mistake") &&
           !ls_status_is(result, "inconclusive");
}

/* Where the cases of some kind ran. */
typedef struct {
    bool gpu, cpu, simulated;
} hardware;

static hardware hardware_of(const json_t *record,
                            bool (*is_of_kind)(const json_t *, const json_t *)) {
    hardware used = {0};
    LS_EACH_AT(result, record, "cases") {
        const json_t *part = ls_part_of(record, result);
        if (is_of_kind(record, result)) {
            used.gpu = used.gpu || ls_ran_on_gpu(part);
            used.cpu = used.cpu || !ls_ran_on_gpu(part);
            used.simulated = used.simulated || is_simulated(part);
        }
    }
    return used;
}

static json_t *verdict(const char *tone, const char *title, hardware used) {
    const char *where =
        used.gpu && used.cpu ? " with and without a GPU"
        : used.gpu           ? " on a GPU"
        : used.simulated
            ? strcmp(tone, "fail") == 0 ? " in simulation" : " in simulation, without a GPU"
        : used.cpu ? " without a GPU"
                   : "";
    return json_pack("{ss ss+}", "tone", tone, "title", title, where);
}

static json_t *decide(const json_t *record, bool idle) {
    const hardware failures = hardware_of(record, failed), none = {0};
    const hardware passes = hardware_of(record, passed);
    const json_int_t known = ls_count_status(record, "xfail");
    if (failures.gpu || failures.cpu) {
        /* That there was no GPU is news only beside a part that had one. */
        const bool telling = failures.gpu || failures.simulated || passes.gpu;
        return verdict("fail", "Failed", telling ? failures : none);
    }
    if (ls_report_status(record) == LS_EXIT_MISTAKE ||
        ls_count_cards(record, "ecc_uncorrected") > 0)
        return verdict("fail", "Failed", none);
    if (ls_a_fault_escaped(record))
        return verdict("fail", "A planted fault escaped", none);
    if (ls_count_status(record, "inconclusive") > 0)
        return verdict("void", "Inconclusive", none);
    if (!ls_flag_at(record, "complete"))
        return verdict("void", "Incomplete", none);
    if (!passes.gpu && !passes.cpu)
        return verdict("void", known > 0 ? "Nothing passed" : "Nothing ran", none);
    if (known > 0 || ls_count_status(record, "unsupported") > 0 || idle ||
        ls_count_having(record, "on_cpu") > 0)
        return verdict("partial", "Passed in part", passes);
    if (ls_integer_at(json_object_get(record, "shard"), "count") > 1)
        return verdict("partial", "One shard passed", passes);
    return verdict(passes.cpu ? "cpu" : "gpu", "Passed", passes);
}

/* The backend's properties that say what was really at work: which cards, which versions, and
 * whether a collective library. */
static bool is_headline(const char *key) {
    static const char *const globs[] = {"note",          "gpu?",         "gpu??", "device",
                                        "driver",        "*version",     "nccl",  "collectives",
                                        "planted_fault", "module_sha256"};
    for (int i = 0; i < LS_LENGTH(globs); i++)
        if (ls_glob_matches(globs[i], key))
            return true;
    return false;
}

/* A card's model comes before the first comma; cards of one model make one note. */
static json_t *make_note(const char *key, const char *value) {
    if (strncmp(key, "gpu", 3) == 0)
        return json_stringn(value, strcspn(value, ","));
    return strcmp(key, "note") == 0 ? json_string(value) : json_sprintf("%s: %s", key, value);
}

/* Shards exercise different things, so the notes of all of a label's parts are kept, once each. */
static bool add_notes(json_t *notes, const json_t *part) {
    LS_EACH_MEMBER(key, value, json_object_get(part, "backend")) {
        if (!json_is_string(value) || !is_headline(key))
            continue;
        json_auto_t *note = make_note(key, json_string_value(value));
        if (!ls_array_holds(notes, note) && json_array_append(notes, note) != 0)
            return false;
    }
    return true;
}

static const char *describe_hardware(const json_t *run) {
    const json_t *part = ls_part(run, 0);
    if (!ls_ran_on_gpu(part))
        return is_simulated(part) ? "a simulation: no GPU, no NCCL" : "no GPU, no NCCL";
    if (ls_exercised_nccl(run))
        return "a real GPU, with NCCL";
    const bool reports_nccl = *ls_text_at(json_object_get(part, "backend"), "nccl");
    return reports_nccl ? "a real GPU, but no NCCL" : "a real GPU";
}

static bool add_tested(json_t *tested, const char *label, const json_t *run) {
    json_t *entry =
        json_pack("{ss sb ss s[] sO}", "label", label, "gpu", ls_ran_on_gpu(ls_part(run, 0)),
                  "text", describe_hardware(run), "notes", "run", run);
    bool ok = json_array_append_new(tested, entry) == 0;
    for (size_t i = 0; ok && i < ls_count_parts(run); i++)
        ok = add_notes(json_object_get(entry, "notes"), ls_part(run, i));
    return ok;
}

json_t *ls_overview(const json_t *record) {
    json_auto_t *runs = ls_group_by_label(record);
    const bool idle = ls_has_idle_backend(runs);
    json_auto_t *overview = decide(record, idle);
    json_t *more =
        json_pack("{ss sb s[]}", "counts", count_cases(record).text, "idle", idle, "tested");
    bool ok = json_object_update_new(overview, more) == 0 && runs &&
              json_object_set_new(overview, "caveats", ls_caveats(record, idle)) == 0 &&
              json_object_set_new(overview, "causes", ls_group_by_cause(record)) == 0;
    LS_EACH_MEMBER(label, run, runs)
        ok = ok && add_tested(json_object_get(overview, "tested"), label, run);
    return ok ? json_incref(overview) : NULL;
}
