#include "harness/runner/rerun_failed.h"

#include "harness/report/request.h"
#include "harness/report/text.h"

#include <string.h>

static json_t *read_earlier(const char *folder, ls_error *error) {
    json_auto_t *record = ls_read_report(folder, error);
    if (!ls_flag_at(record, "refused"))
        return json_incref(record);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" LS_PREVIOUS_REPORT, folder);
    return ls_read_report(path, error);
}

static bool add_files(ls_arena *arena, const json_t *entries, ls_names *files) {
    LS_EACH_ITEM(entry, entries) {
        const char *file = ls_text_at(entry, "file");
        if (*file && !ls_names_contain(files, file) && !ls_names_add(arena, files, file))
            return false;
    }
    return true;
}

bool ls_start_rerun(ls_rerun *rerun, const char *folder, ls_arena *arena, ls_names *files,
                    ls_error *error) {
    *rerun = (ls_rerun){read_earlier(folder, error), json_array(), json_array(), json_array()};
    if (!rerun->earlier)
        return false;
    LS_EACH_AT(result, rerun->earlier, "cases")
        if (ls_counts_against(rerun->earlier, result))
            rerun->failed = ls_json_plus(rerun->failed, json_incref(result));
    LS_EACH_PART(part, rerun->earlier)
        LS_EACH_AT(entry, part, "unfinished")
            rerun->unfinished = ls_json_plus(rerun->unfinished, json_incref(entry));
    if (!rerun->failed || !rerun->unfinished || !rerun->left ||
        !add_files(arena, rerun->failed, files) || !add_files(arena, rerun->unfinished, files))
        return ls_out_of_memory(error);
    return files->count > 0 ||
           ls_fail(error, LS_UNAVAILABLE,
                   "nothing failed in %s that can be run again, so nothing ran", folder);
}

void ls_free_rerun(ls_rerun *rerun) {
    json_decref(rerun->earlier);
    json_decref(rerun->failed);
    json_decref(rerun->unfinished);
    json_decref(rerun->left);
}

static bool check_part(const json_t *part, const json_t *now, ls_error *error) {
    const char *before = ls_text_at(json_object_get(part, "backend"), "name");
    const char *flag = ls_differing_condition(part, now);
    if (strcmp(before, ls_text_at(json_object_get(now, "backend"), "name")) != 0)
        return ls_fail(error, LS_INVALID, "the failures are of the backend %s; give --backend",
                       before);
    return !flag || ls_fail(error, LS_INVALID,
                            "the earlier run differs from this one in --%s, so a pass would clear "
                            "nothing; give the same",
                            flag);
}

bool ls_check_rerun(const ls_rerun *rerun, const json_t *now, ls_error *error) {
    bool ok = true;
    LS_EACH_ITEM(result, rerun->failed)
        ok = ok && check_part(ls_part_of(rerun->earlier, result), now, error);
    LS_EACH_PART(part, rerun->earlier)
        ok = ok && (!json_object_get(part, "unfinished") || check_part(part, now, error));
    return ok;
}

typedef struct {
    ls_agenda *agenda;
    const ls_case_task *cases;
    json_t *places; /* for each id, and each file's label, the indices of its cases */
    json_t *added;  /* the set of tasks so far */
    ls_error *error;
} task_finder;

static bool add_place(json_t *places, const char *name, int index) {
    return (json_object_get(places, name) ||
            json_object_set_new_nocheck(places, name, json_array()) == 0) &&
           json_array_append_new(json_object_get(places, name), json_integer(index)) == 0;
}

static bool add_once(const task_finder *finder, const ls_case_task *task, json_int_t index) {
    json_auto_t *key = json_sprintf("%lld %lld %s", (long long)index, (long long)task->seed,
                                    task->device ? task->device : "");
    return json_object_get(finder->added, json_string_value(key)) ||
           ((json_object_set(finder->added, json_string_value(key), json_true()) == 0 ||
             ls_out_of_memory(finder->error)) &&
            ls_add_task(finder->agenda, task, finder->error));
}

static bool add_tasks(const task_finder *finder, const json_t *entry, json_int_t repeat) {
    LS_EACH_AT(index, finder->places, ls_text_at(entry, "id")) {
        ls_case_task task = finder->cases[json_integer_value(index)];
        task.device = json_string_value(json_object_get(entry, "device"));
        for (json_int_t done = 0; done < repeat; done++) {
            task.seed = ls_integer_at(entry, "seed") + done;
            if (!add_once(finder, &task, json_integer_value(index)))
                return false;
        }
    }
    return true;
}

/* A file that did not load stands for its cases on all the seeds that were asked for. */
static json_int_t seeds_of(const ls_rerun *rerun, const json_t *result) {
    const json_t *request = json_object_get(ls_part_of(rerun->earlier, result), "request");
    return ls_is_broken_file(result) && ls_integer_at(request, "repeat") > 1
               ? ls_integer_at(request, "repeat")
               : 1;
}

bool ls_keep_failed_tasks(ls_agenda *agenda, ls_rerun *rerun, ls_error *error) {
    json_auto_t *places = json_object(), *added = json_object();
    const task_finder finder = {agenda, agenda->tasks, places, added, error};
    const int count = agenda->count;
    agenda->tasks = NULL;
    agenda->count = 0;
    bool ok = true;
    for (int i = 0; ok && i < count; i++) {
        const ls_case_task *task = &finder.cases[i];
        ok = task->mistake
                 ? ls_add_task(agenda, task, error)
                 : (add_place(places, task->id, i) && add_place(places, task->file->label, i)) ||
                       ls_out_of_memory(error);
    }
    LS_EACH_ITEM(entry, rerun->failed)
        ok = ok && add_tasks(&finder, entry, seeds_of(rerun, entry));
    LS_EACH_ITEM(entry, rerun->unfinished)
        ok = ok && add_tasks(&finder, entry, ls_integer_at(entry, "repeat")) &&
             (json_object_get(places, ls_text_at(entry, "id")) ||
              json_array_append(rerun->left, entry) == 0 || ls_out_of_memory(error));
    return ok && (agenda->count > 0 ||
                  ls_fail(error, LS_UNAVAILABLE,
                          "none of the failures matches a case here, so nothing ran"));
}

/* The set of the results that a record has a verdict on, and of their files. */
static json_t *list_judged(const json_t *record) {
    json_t *judged = json_object();
    LS_EACH_AT(result, record, "cases") {
        json_auto_t *name = ls_result_name(result, true);
        if (!ls_status_is(result, "unsupported") || ls_flag_at(record, "strict"))
            judged = ls_json_with(judged, json_string_value(name), json_true());
        judged = ls_json_with(judged, ls_text_at(result, "file"), json_true());
    }
    return judged;
}

/* Whether the report lists all that it lacks, and all that failed. */
static bool tells_all(const json_t *record) {
    bool told = json_array_size(json_object_get(record, "missing")) == 0 &&
                !ls_count_cards(record, "ecc_uncorrected");
    LS_EACH_PART(part, record) {
        const json_t *burn = json_object_get(part, "burn");
        told = told && ls_integer_at(burn, "errors") == ls_integer_at(burn, "errors_kept") &&
               (ls_flag_at(part, "complete") ||
                (!burn && json_object_get(part, "unfinished") && !ls_flag_at(part, "untold")));
    }
    return told;
}

static bool add_unfinished(const ls_rerun *rerun, json_t *record) {
    json_t *own = json_object_get(record, "unfinished");
    const bool told = tells_all(rerun->earlier);
    if (told && json_array_size(rerun->left) == 0)
        return true;
    return json_object_set_new(record, "complete", json_false()) == 0 &&
           (told || json_object_set_new(record, "untold", json_true()) == 0) &&
           (own ? json_array_extend(own, rerun->left)
                : json_object_set(record, "unfinished", rerun->left)) == 0;
}

bool ls_carry_failures(const ls_rerun *rerun, json_t *record, ls_out_folder *folder,
                       ls_error *error) {
    json_auto_t *judged = list_judged(record);
    bool ok = (judged && add_unfinished(rerun, record)) || ls_out_of_memory(error);
    LS_EACH_ITEM(result, rerun->failed) {
        json_auto_t *name = ls_result_name(result, true);
        if (ok && !json_object_get(judged, ls_is_broken_file(result) ? ls_text_at(result, "file")
                                                                     : json_string_value(name))) {
            json_object_del(result, "part");
            ok = ls_adopt_evidence(folder, result, folder->path, error) &&
                 ((json_object_set_new(result, "carried", json_true()) == 0 &&
                   json_array_append(json_object_get(record, "cases"), result) == 0) ||
                  ls_out_of_memory(error));
        }
    }
    return ok && ls_summarize(record, error);
}
