/* Cases run in batches, and count in their order, so the catcher does not depend on --jobs. */
#include "harness/runner/fault_hunt.h"

#include "harness/base/json.h"
#include "harness/report/record.h"

enum { FIRST_BATCH = 4 };

typedef struct {
    json_t *entry;
    bool full;
    int tried;
} hunt;

static size_t shared_tags(const ls_found_fault *fault, const ls_case_task *task) {
    size_t count = 0;
    LS_EACH_AT(tag, fault->description, "tags")
        count += ls_array_holds(json_object_get(task->listing, "tags"), tag);
    return count;
}

static void put_likeliest_first(ls_case_task *ordered, const ls_found_fault *fault,
                                const ls_case_task *tasks, int count) {
    for (size_t shared = json_array_size(json_object_get(fault->description, "tags")) + 1;
         shared-- > 0;) {
        for (int i = 0; i < count; i++) {
            if (shared_tags(fault, &tasks[i]) == shared) {
                *ordered = tasks[i];
                ordered++->fault = fault;
            }
        }
    }
}

/* Such as "audit: step 2, op matmul, output 0". */
static json_t *describe_place(const json_t *failure) {
    char step[32] = "";
    if (json_is_integer(json_object_get(failure, "step")))
        snprintf(step, sizeof step, ", step %lld", (long long)ls_integer_at(failure, "step"));
    const char *op = ls_text_at(failure, "op"), *tensor = ls_text_at(failure, "tensor");
    return json_sprintf("%s%s%s%s%s%s", ls_text_at(failure, "judge"), step, *op ? ", op " : "", op,
                        *tensor ? ", " : "", tensor);
}

static bool is_caught(const hunt *self) {
    return json_array_size(json_object_get(self->entry, "caught_by")) > 0;
}

static bool set(const hunt *self, const char *key, json_t *value) {
    return json_object_set_new(self->entry, key, value) == 0;
}

/* Only a verdict is a catch, and only where the fault changed some bit. */
static bool weigh(hunt *self, const json_t *result) {
    const json_t *failure = json_object_get(result, "failure");
    const json_t *findings = json_object_get(result, "fault");
    const bool changed = ls_flag_at(findings, "changed"), mistake = ls_flag_at(result, "mistake");
    self->tried++;
    if (changed && !set(self, "changed", json_true()))
        return false;
    if (ls_status_is(result, "error") || ls_status_is(result, "timeout")) {
        const bool outranked = !mistake && json_object_get(self->entry, "error");
        return outranked || (set(self, "mistake", json_boolean(mistake)) &&
                             set(self, "error",
                                 json_sprintf("in %s: %s", ls_text_at(result, "id"),
                                              ls_text_at(failure, "message"))));
    }
    if (!changed || !ls_status_is(result, "fail"))
        return true;
    return (is_caught(self) ||
            (set(self, "located", json_boolean(ls_flag_at(findings, "located"))) &&
             set(self, "where", describe_place(failure)))) &&
           json_array_append(json_object_get(self->entry, "caught_by"),
                             json_object_get(result, "id")) == 0;
}

static bool is_over(const hunt *self) {
    return (is_caught(self) && !self->full) || ls_flag_at(self->entry, "mistake");
}

static bool try_batch(hunt *self, ls_suite *suite, const ls_case_task *tasks, int count,
                      ls_error *error) {
    json_auto_t *record = ls_run_suite(suite, tasks, count, &(ls_suite_options){0}, error);
    bool ok =
        record && (ls_flag_at(record, "complete") || ls_fail(error, LS_FAILED, "interrupted"));
    for (int i = 0; ok && i < count && !is_over(self); i++)
        ok = weigh(self, json_array_get(json_object_get(record, "cases"), (size_t)i)) ||
             ls_out_of_memory(error);
    return ok;
}

json_t *ls_hunt_fault(ls_suite *suite, const ls_found_fault *fault, const ls_case_task *tasks,
                      int count, bool full, ls_error *error) {
    ls_auto_arena arena = {0};
    ls_case_task *ordered = LS_NEW(&arena, ls_case_task, count);
    hunt self = {json_pack("{s:o, s:O, s:O, s:[], s:b, s:b}", "id", ls_json_text(fault->id),
                           "title", json_object_get(fault->description, "title"), "source",
                           json_object_get(fault->description, "source"), "caught_by", "located",
                           false, "changed", false),
                 full};
    bool ok = (ordered && self.entry) || ls_out_of_memory(error);
    if (ok)
        put_likeliest_first(ordered, fault, tasks, count);
    while (ok && self.tried < count && !is_over(&self)) {
        const int batch = FIRST_BATCH + self.tried, left = count - self.tried;
        ok = try_batch(&self, suite, ordered + self.tried, batch < left ? batch : left, error);
    }
    if (ok && (set(&self, "tried", json_integer(self.tried)) || ls_out_of_memory(error)))
        return self.entry;
    json_decref(self.entry);
    return NULL;
}
