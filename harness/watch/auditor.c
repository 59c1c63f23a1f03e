#include "harness/watch/auditor.h"

#include "harness/base/clock.h"
#include "harness/base/folder.h"
#include "harness/base/json.h"
#include "harness/watch/finding.h"
#include "harness/watch/tally.h"

#include <string.h>

typedef struct {
    ls_auditor *auditor;
    const char *path;
    ls_archive tensors;
    json_int_t index; /* of the call at hand */
} open_file;

static json_t *copy_members(json_t *to, const json_t *from, const char *const *keys, int count) {
    for (int i = 0; i < count; i++) {
        json_t *value = json_object_get(from, keys[i]);
        if (value && !json_is_null(value))
            to = ls_json_with(to, keys[i], json_incref(value));
    }
    return to;
}

/* Asks which op of a graph is to blame, and has the call saved with a script that repeats it. */
static json_t *explain(open_file *file, const json_t *findings, ls_error *error) {
    ls_auditor *auditor = file->auditor;
    const json_t *worst = ls_worst_finding(findings);
    json_t *wrong = json_array();
    LS_EACH_ITEM(finding, findings)
        if (ls_grade_of(finding) == LS_WRONG)
            wrong = ls_json_plus(wrong, json_incref(json_object_get(finding, "claim")));
    json_t *request =
        json_pack("{ss sI so s{sO sO? sO? sO? sO?}}", "do", "explain", "index", file->index,
                  "wrong", wrong, "failure", "claim", json_object_get(worst, "claim"), "index",
                  json_object_get(worst, "element"), "got", json_object_get(worst, "got"), "want",
                  json_object_get(worst, "want"), "radius", json_object_get(worst, "radius"));
    if (auditor->evidence)
        request = ls_json_with(request, "folder",
                               json_sprintf("%s/call-%d", auditor->evidence, auditor->failures));
    return ls_ask_lowerer(&auditor->lowerer, request, error);
}

/* A failure stands even if it cannot be explained or saved. */
static json_t *make_failure(open_file *file, const json_t *call, const json_t *findings) {
    static const char *const place[] = {"op", "source", "rank", "step"};
    static const char *const explained[] = {"op", "source", "hint", "saved"};
    const json_t *worst = ls_worst_finding(findings);
    ls_error error;
    json_auto_t *more = explain(file, findings, &error);
    const char *cut = ls_text_at(call, "cut");
    json_t *failure = copy_members(ls_copy_object(json_object_get(worst, "failure")), call, place,
                                   LS_LENGTH(place));
    failure = ls_json_with(
        failure, "message",
        json_sprintf("%s of %s is wrong: %s%s%s%s%s", ls_text_at(worst, "claim"),
                     ls_text_at(call, "op"), ls_text_at(worst, "why"),
                     *cut ? "; positions are within the part judged: " : "", cut,
                     more ? "" : "\nthe call was not saved: ", more ? "" : error.message));
    const char *pattern = ls_text_at(json_object_get(worst, "failure"), "hint");
    const char *blame = ls_text_at(more, "hint");
    failure = copy_members(failure, more, explained, LS_LENGTH(explained));
    return *pattern && *blame
               ? ls_json_with(failure, "hint", json_sprintf("%s; %s", pattern, blame))
               : failure;
}

static bool write_line(const open_file *file, const json_t *call, const json_t *finding) {
    static const char *const keys[] = {"op", "types", "source"};
    json_auto_t *line =
        json_pack("{so sI}", "file", ls_json_text(file->path), "index", file->index);
    line = ls_json_merged(copy_members(line, call, keys, LS_LENGTH(keys)), ls_copy_object(finding));
    json_object_del(line, "failure");
    return json_dumpf(line, file->auditor->each, JSON_COMPACT) == 0 &&
           fputc('\n', file->auditor->each) != EOF;
}

static bool judge_call(open_file *file, const json_t *call, ls_error *error) {
    ls_auditor *auditor = file->auditor;
    const double start = ls_clock_seconds();
    const json_t *formula = json_object_get(call, "formula");
    json_auto_t *findings = formula ? ls_judge_formula(formula, &file->tensors)
                                    : ls_unknown_call(ls_text_at(call, "unknown"));
    const json_t *worst = ls_worst_finding(findings);
    json_t *entry = ls_tally_entry(auditor->tally, call);
    const double seconds =
        json_number_value(json_object_get(entry, "seconds")) + ls_clock_seconds() - start;
    if (!worst || !entry || !ls_count_finding(entry, call, worst, 1) ||
        json_object_set_new(entry, "seconds", json_real(seconds)) != 0)
        return ls_out_of_memory(error);
    if (ls_grade_of(worst) == LS_WRONG && !json_object_get(entry, "failure") &&
        (json_object_set_new(entry, "order", json_integer(++auditor->failures)) != 0 ||
         json_object_set_new(entry, "failure", make_failure(file, call, findings)) != 0))
        return ls_out_of_memory(error);
    return !auditor->each || write_line(file, call, worst) ||
           ls_fail(error, LS_FAILED, "cannot write the verdict of each call");
}

static bool judge_calls(open_file *file, json_int_t count, ls_error *error) {
    ls_auditor *auditor = file->auditor;
    while (file->index < count) {
        json_auto_t *answer = ls_ask_lowerer(
            &auditor->lowerer, json_pack("{ss sI}", "do", "lower", "first", file->index), error);
        if (!answer)
            return false;
        LS_EACH_AT(call, answer, "calls") {
            if (auditor->stopped && auditor->stopped())
                return ls_fail(error, LS_FAILED, "interrupted");
            if (!judge_call(file, call, error))
                return false;
            file->index++;
        }
    }
    return true;
}

bool ls_audit_file(ls_auditor *auditor, const char *path, ls_error *error) {
    ls_auto_arena arena = {0};
    open_file file = {auditor, path};
    if (!auditor->tally && !(auditor->tally = json_object()))
        return ls_out_of_memory(error);
    if (!ls_safetensors_read_wrapping(path, &file.tensors, &arena, error))
        return false;
    json_auto_t *opened =
        ls_ask_lowerer(&auditor->lowerer, json_pack("{ss ss}", "do", "open", "path", path), error);
    json_t *about = json_object_get(opened, "about");
    if (about && (!auditor->about || ls_flag_at(about, "gpu"))) {
        json_decref(auditor->about);
        auditor->about = json_incref(about);
    }
    return opened && judge_calls(&file, ls_integer_at(opened, "calls"), error);
}

void ls_free_auditor(ls_auditor *auditor) {
    ls_stop_lowerer(&auditor->lowerer);
    json_decref(auditor->tally);
    json_decref(auditor->about);
}

json_t *ls_audit_results(const json_t *tally, const json_t *about) {
    json_t *backend = json_pack("{ss sb sb}", "name", "torch", "gpu", false, "simulated", false);
    return json_pack("{so so so}", "cases", ls_tally_cases(tally), "calls", ls_tally_calls(tally),
                     "backend", about ? ls_json_merged(backend, ls_copy_object(about)) : backend);
}
