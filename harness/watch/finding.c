#include "harness/watch/finding.h"

#include "harness/base/json.h"
#include "harness/watch/formula_file.h"
#include "harness/watch/pattern.h"

#include <string.h>

static const char *const grades[] = {"right", "imprecise", "inconclusive", "unknown", "wrong"};

const char *ls_grade_name(ls_grade grade) {
    return grades[grade];
}

ls_grade ls_grade_of(const json_t *finding) {
    for (int grade = 0; grade < LS_LENGTH(grades); grade++)
        if (strcmp(ls_text_at(finding, "verdict"), grades[grade]) == 0)
            return (ls_grade)grade;
    return LS_UNKNOWN;
}

/* Axes past those that a type can hold are merged into its first. */
static ls_type type_of(const ls_shape *shape, ls_dtype dtype) {
    const int extra = shape->ndim > LS_MAX_DIMS ? shape->ndim - LS_MAX_DIMS : 0;
    ls_type type = {dtype, shape->ndim - extra};
    memcpy(type.shape, shape->lengths + extra, (size_t)type.ndim * sizeof *type.shape);
    for (int axis = 0; axis < extra; axis++)
        type.shape[0] *= shape->lengths[axis];
    return type;
}

static json_t *failure_of(const ls_claim *claim, const ls_ruling *ruling) {
    const ls_type wide = type_of(&ruling->got.shape, LS_F64);
    ls_failure failure =
        *ruling->why ? ls_new_failure("formula", -1, "%s", ruling->why)
                     : ls_new_failure("formula", -1, "%lld of %lld elements are out of bounds",
                                      (long long)ruling->outside, (long long)ruling->got.count);
    const ls_tensor got = {wide, ruling->got.value}, want = {wide, ruling->want.value};
    if (ruling->index >= 0)
        ls_failure_at_value(&failure, claim->name, &wide, ruling->index,
                            ruling->got.value[ruling->index], ruling->want.value[ruling->index],
                            ruling->bound);
    if (ruling->grade == LS_WRONG) {
        ls_map_tensors(&failure, 0, &got, &want);
        ls_find_pattern(ruling, claim->format.dtype, &failure);
    }
    failure.type.dtype = claim->format.dtype;
    return ls_failure_json(&failure);
}

static json_t *finding_of(const ls_claim *claim, const ls_ruling *ruling) {
    static const char *const keys[][2] = {{"why", "message"},  {"element", "element"},
                                          {"got", "got"},      {"want", "want"},
                                          {"radius", "bound"}, {"hint", "hint"}};
    json_t *finding = json_pack("{ss so so}", "verdict", grades[ruling->grade], "claim",
                                ls_json_text(claim->name), "share", ls_json_number(ruling->share));
    if (ruling->grade == LS_RIGHT)
        return finding;
    json_auto_t *failure = failure_of(claim, ruling);
    for (int i = 0; i < LS_LENGTH(keys); i++)
        if (json_object_get(failure, keys[i][1]))
            finding = ls_json_with(finding, keys[i][0],
                                   json_incref(json_object_get(failure, keys[i][1])));
    return ruling->grade == LS_WRONG ? ls_json_with(finding, "failure", json_incref(failure))
                                     : finding;
}

json_t *ls_unknown_call(const char *why) {
    return json_pack("[{ss si so}]", "verdict", "unknown", "share", 0, "why", ls_json_text(why));
}

json_t *ls_judge_formula(const json_t *formula, const ls_archive *tensors) {
    ls_auto_arena arena = {0};
    ls_lowering lowering;
    ls_error error;
    ls_ruling *rulings = ls_read_lowering(formula, tensors, &lowering, &arena, &error)
                             ? ls_judge_lowering(&lowering, &error)
                             : NULL;
    if (!rulings) {
        ls_error_prefix(&error, error.status == LS_INVALID ? "its formula is malformed"
                                                           : "it cannot be judged");
        return ls_unknown_call(error.message);
    }
    json_t *findings = json_array();
    for (int i = 0; i < lowering.n_claims; i++)
        findings = ls_json_plus(findings, finding_of(&lowering.claims[i], &rulings[i]));
    ls_free_rulings(rulings, lowering.n_claims);
    return findings;
}

static double share_of(const json_t *finding) {
    double share = 0;
    ls_json_to_number(json_object_get(finding, "share"), &share);
    return share;
}

json_t *ls_worst_finding(const json_t *findings) {
    json_t *worst = json_array_get(findings, 0);
    LS_EACH_ITEM(finding, findings)
        if (ls_grade_of(finding) > ls_grade_of(worst) ||
            (ls_grade_of(finding) == ls_grade_of(worst) && share_of(finding) > share_of(worst)))
            worst = finding;
    return worst;
}
