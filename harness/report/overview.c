/* The verdict in words. Every format takes it from here, so that none can claim more than another.
 */
#include "harness/base/exit_status.h"
#include "harness/report/record.h"
#include "harness/verdict/verdict.h"
#include "reference/base/glob.h"

#include <string.h>

typedef struct {
    char text[400];
} phrase;

static phrase count_cases(const json_t *record) {
    static const struct {
        const char *status, *words;
    } kinds[] = {
        {"fail", "failed"},
        {"inconclusive", "inconclusive"},
        {"error", "ended in an error"},
        {"timeout", "timed out"},
        {"pass", "passed"},
        {"xpass", "passed unexpectedly"},
        {"xfail", "failed as expected"},
        {"unsupported", "unsupported"},
    };
    phrase counts = {"No cases"};
    size_t used = 0;
    for (int i = 0; i < LS_LENGTH(kinds); i++) {
        const long long count = ls_count_status(record, kinds[i].status);
        if (count > 0)
            used += (size_t)snprintf(counts.text + used, sizeof counts.text - used, "%s%lld %s",
                                     used ? ", " : "", count, kinds[i].words);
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
    const json_t *cases = json_object_get(record, "cases");
    hardware used = {0};
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *part = ls_part_of(record, json_array_get(cases, i));
        if (is_of_kind(record, json_array_get(cases, i))) {
            used.gpu = used.gpu || ls_ran_on_gpu(part);
            used.cpu = used.cpu || !ls_ran_on_gpu(part);
            used.simulated = used.simulated || is_simulated(part);
        }
    }
    return used;
}

static bool is_one_shard(const json_t *record) {
    return ls_integer_at(json_object_get(record, "shard"), "count") > 1;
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

static json_t *decide(const json_t *record) {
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
    if (ls_count_status(record, "inconclusive") > 0)
        return verdict("void", "Inconclusive", none);
    if (!ls_flag_at(record, "complete"))
        return verdict("void", "Incomplete", none);
    if (!passes.gpu && !passes.cpu)
        return verdict("void", known > 0 ? "Nothing passed" : "Nothing ran", none);
    if (known > 0 || ls_count_status(record, "unsupported") > 0 || ls_has_idle_backend(record) ||
        ls_count_having(record, "on_cpu") > 0)
        return verdict("partial", "Passed in part", passes);
    if (is_one_shard(record))
        return verdict("partial", "One shard passed", passes);
    return verdict(passes.cpu ? "cpu" : "gpu", "Passed", passes);
}

static bool was_cut_short(const json_t *record) {
    for (size_t i = 0; i < ls_count_parts(record); i++)
        if (!ls_flag_at(ls_part(record, i), "complete"))
            return true;
    return false;
}

static bool add(json_t *array, json_t *item) {
    return json_array_append_new(array, item) == 0;
}

/* The judges that had jobs to look at and took none: turned off, or impossible on the backend. */
static phrase list_idle_judges(const json_t *record) {
    const json_t *cases = json_object_get(record, "cases");
    phrase names = {""};
    size_t used = 0;
    for (int judge = 0; judge < LS_JUDGES; judge++) {
        const char *name = ls_judge_name((ls_judge)judge);
        bool listed = false, ran = false;
        for (size_t i = 0; i < json_array_size(cases) && !ran; i++) {
            const json_t *result = json_array_get(cases, i);
            const json_t *run = json_array_get(json_object_get(result, "runs"), 0);
            listed = listed || json_object_get(json_object_get(run, "judges"), name);
            ran = ls_largest_share(result, name) >= 0;
        }
        if (listed && !ran)
            used += (size_t)snprintf(names.text + used, sizeof names.text - used, "%s%s",
                                     used ? ", " : "", name);
    }
    return names;
}

static bool a_fault_escaped(const json_t *record) {
    const json_t *faults = json_object_get(record, "faults");
    for (size_t i = 0; i < json_array_size(faults); i++)
        if (json_array_size(json_object_get(json_array_get(faults, i), "caught_by")) == 0)
            return true;
    return false;
}

static bool has_planted_fault(const json_t *record) {
    for (size_t i = 0; i < ls_count_parts(record); i++)
        if (*ls_text_at(json_object_get(ls_part(record, i), "backend"), "planted_fault"))
            return true;
    return false;
}

static bool add_caveats(json_t *caveats, const json_t *record) {
    const json_t *shard = json_object_get(record, "shard");
    json_t *remarks = ls_remarks(record);
    bool ok = json_array_extend(caveats, remarks) == 0;
    json_decref(remarks);
    if (was_cut_short(record))
        ok = ok && add(caveats, json_string("The run was cut short: some cases have no result."));
    if (json_array_size(json_object_get(record, "missing")) > 0)
        ok = ok && add(caveats, json_string("Shards are missing: their cases have no result."));
    if (ls_has_many_labels(record) && ls_has_idle_backend(record))
        ok = ok && add(caveats, json_string("One of the backends ran no case."));
    if (is_one_shard(record))
        ok = ok && add(caveats, json_sprintf("This is only shard %lld of %lld.",
                                             (long long)ls_integer_at(shard, "index"),
                                             (long long)ls_integer_at(shard, "count")));
    if (ls_count_status(record, "unsupported") > 0)
        ok = ok && add(caveats, json_string(ls_flag_at(record, "strict")
                                                ? "Unsupported cases count as failures (--strict)."
                                                : "Unsupported cases were not tested."));
    if (ls_count_status(record, "inconclusive") > 0)
        ok = ok && add(caveats, json_string("An inconclusive case is not known to be wrong, but "
                                            "its bounds were too wide to pass it."));
    if (has_planted_fault(record))
        ok = ok && add(caveats, json_string("A fault was planted: failures are its doing."));
    if (a_fault_escaped(record))
        ok = ok && add(caveats, json_string("Not every planted fault was caught."));
    const phrase idle = list_idle_judges(record);
    if (*idle.text)
        ok = ok && add(caveats, json_sprintf("Judges that ran on no case: %s.", idle.text));
    return ok;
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
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(json_object_get(part, "backend"), key, value) {
        if (!json_is_string(value) || !is_headline(key))
            continue;
        json_t *note = make_note(key, json_string_value(value));
        if (ls_array_holds(notes, note))
            json_decref(note);
        else if (!add(notes, note))
            return false;
    }
    return true;
}

static const char *describe_hardware(const json_t *record, const json_t *part) {
    if (!ls_ran_on_gpu(part))
        return is_simulated(part) ? "a simulation: no GPU, no NCCL" : "no GPU, no NCCL";
    if (ls_exercised_nccl(record, ls_part_label(part)))
        return "a real GPU, with NCCL";
    const bool reports_nccl = *ls_text_at(json_object_get(part, "backend"), "nccl");
    return reports_nccl ? "a real GPU, but no NCCL" : "a real GPU";
}

static bool add_tested(json_t *tested, const json_t *record, const json_t *first) {
    const char *text = describe_hardware(record, first);
    json_t *entry = json_pack("{ss sb ss s[]}", "label", ls_part_label(first), "gpu",
                              ls_ran_on_gpu(first), "text", text, "notes");
    bool ok = add(tested, entry);
    for (size_t i = 0; ok && i < ls_count_parts(record); i++)
        if (strcmp(ls_part_label(ls_part(record, i)), ls_part_label(first)) == 0)
            ok = add_notes(json_object_get(entry, "notes"), ls_part(record, i));
    return ok;
}

json_t *ls_overview(const json_t *record) {
    json_t *overview = decide(record);
    json_t *more =
        json_pack("{ss s[] s[]}", "counts", count_cases(record).text, "tested", "caveats");
    bool ok = json_object_update_new(overview, more) == 0 &&
              add_caveats(json_object_get(overview, "caveats"), record);
    for (size_t i = 0; ok && i < ls_count_parts(record); i++)
        if (ls_is_first_of_label(record, i))
            ok = add_tested(json_object_get(overview, "tested"), record, ls_part(record, i));
    if (ok)
        return overview;
    json_decref(overview);
    return NULL;
}
