#include "harness/runner/rerun_failed.h"

#include "harness/report/record.h"

#include <string.h>

bool ls_add_failed_files(ls_arena *arena, const json_t *record, ls_names *paths, ls_error *error) {
    const json_t *results = json_object_get(record, "cases");
    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *result = json_array_get(results, i);
        const char *file = json_string_value(json_object_get(result, "file"));
        if (file && ls_counts_against(record, result) && !ls_names_contain(paths, file) &&
            !ls_names_add(arena, paths, file))
            return ls_out_of_memory(error);
    }
    return true;
}

/* Sets *matched if the result calls for any task. A mistake is kept by the caller, once. */
static bool add_tasks_for(ls_agenda *agenda, const ls_case_task *cases, int count,
                          const json_t *result, bool *matched, ls_error *error) {
    const char *id = json_string_value(json_object_get(result, "id"));
    const char *file = json_string_value(json_object_get(result, "file"));
    for (int i = 0; i < count; i++) {
        ls_case_task task = cases[i];
        const bool hidden = task.mistake && file && strcmp(file, task.file->path) == 0;
        if (!hidden && strcmp(id, task.id) != 0 && strcmp(id, task.file->label) != 0)
            continue;
        *matched = true;
        task.seed = ls_integer_at(result, "seed");
        task.device = json_string_value(json_object_get(result, "device"));
        if (!task.mistake && !ls_add_task(agenda, &task, error))
            return false;
    }
    return true;
}

bool ls_keep_failed_tasks(ls_agenda *agenda, const json_t *record, int *missing, ls_error *error) {
    const ls_case_task *cases = agenda->tasks;
    const int count = agenda->count;
    agenda->tasks = NULL;
    agenda->count = *missing = 0;
    for (int i = 0; i < count; i++)
        if (cases[i].mistake && !ls_add_task(agenda, &cases[i], error))
            return false;
    const json_t *results = json_object_get(record, "cases");
    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *result = json_array_get(results, i);
        bool matched = !ls_counts_against(record, result);
        if (!matched && !add_tasks_for(agenda, cases, count, result, &matched, error))
            return false;
        *missing += !matched;
    }
    return true;
}
