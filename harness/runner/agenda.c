#include "harness/runner/agenda.h"

#include "harness/base/json.h"
#include "harness/runner/ask.h"
#include "harness/runner/quote.h"
#include "reference/number/random.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TASKS = 10000000 };

typedef struct {
    ls_agenda *agenda;
    ls_found_files files;
    json_t *first_files; /* from each id seen to the index of its file */
    int chosen;          /* in all shards */
} agenda_maker;

ls_flag_table ls_query_flags(ls_case_query *query) {
    return (ls_flag_table){{
        {"filter", "TEXT", "Only cases whose id contains the text; may be repeated",
         .words = &query->filters},
        {"tags", "LIST", "Only cases with one of these tags", .list = &query->tags},
        {"id", "ID", "Only the case with exactly this id; may be repeated", .words = &query->ids},
        {"all", NULL, "Include the cases tagged slow or large", .on = &query->all},
        {"shard", "I/N", "Only the Ith of N equal parts, counting from 1", .text = &query->shard},
    }};
}

static bool read_shard(const char *text, ls_agenda *agenda, ls_error *error) {
    char *end = NULL;
    const long index = strtol(text, &end, 10);
    const long count = *end == '/' ? strtol(end + 1, &end, 10) : 0;
    if (*end || index < 1 || index > count || count > MAX_TASKS)
        return ls_fail(error, LS_INVALID, "--shard takes I/N with 1 <= I <= N, not '%s'", text);
    agenda->shard_index = (int)index;
    agenda->shard_count = (int)count;
    return true;
}

bool ls_add_task(ls_agenda *agenda, const ls_case_task *task, ls_error *error) {
    ls_case_task *tasks = ls_arena_grow(&agenda->arena, agenda->tasks, agenda->count, sizeof *task);
    if (!tasks)
        return ls_out_of_memory(error);
    tasks[agenda->count++] = *task;
    agenda->tasks = tasks;
    return true;
}

static bool add_mistake(ls_agenda *agenda, const ls_found_file *file, const char *mistake,
                        ls_error *error) {
    const ls_case_task task = {.file = file, .id = file->label, .mistake = mistake};
    return mistake ? ls_add_task(agenda, &task, error) : ls_out_of_memory(error);
}

static bool has_tag(const json_t *listing, const ls_names *tags) {
    const json_t *own = json_object_get(listing, "tags");
    for (size_t i = 0; i < json_array_size(own); i++)
        if (ls_names_contain(tags, json_string_value(json_array_get(own, i))))
            return true;
    return false;
}

/* Ids are compared as they are printed, so that what a user copies from a log finds its case. */
static bool find_id(const char *id, const ls_names *texts, bool whole, bool *found) {
    ls_arena arena = {0};
    *found = texts->count == 0;
    const char *printed = *found ? id : ls_printed_text(&arena, id), *text = "";
    for (int i = 0; printed && text && !*found && i < texts->count; i++) {
        text = ls_printed_text(&arena, texts->items[i]);
        *found = text && (whole ? strcmp(printed, text) == 0 : strstr(printed, text) != NULL);
    }
    ls_arena_free(&arena);
    return printed && text;
}

bool ls_is_tagged(const ls_case_task *task, const char *tag) {
    return has_tag(task->listing, &(ls_names){&tag, 1});
}

bool ls_is_heavy(const ls_case_task *task) {
    return ls_is_tagged(task, "large") || ls_is_tagged(task, "burn");
}

static bool wants_heavy(const ls_case_query *query, const ls_case_task *task) {
    return query->ids.count || task->file->named ||
           (ls_is_tagged(task, "burn") && ls_names_contain(&query->tags, "burn")) ||
           (ls_is_tagged(task, "large") &&
            (query->all || ls_names_contain(&query->tags, "large") || query->large));
}

static bool consider(agenda_maker *maker, const ls_case_query *query, const ls_case_task *task,
                     ls_error *error) {
    ls_agenda *agenda = maker->agenda;
    bool named = false, filtered = false;
    if (!find_id(task->id, &query->ids, true, &named) ||
        !find_id(task->id, &query->filters, false, &filtered))
        return ls_out_of_memory(error);
    if (!named || !filtered || (query->tags.count && !has_tag(task->listing, &query->tags)))
        return true;
    if (ls_is_heavy(task) && !wants_heavy(query, task)) {
        agenda->heavy_left_out++;
        return true;
    }
    if (ls_is_tagged(task, "slow") && !query->all && !query->ids.count &&
        !ls_names_contain(&query->tags, "slow")) {
        agenda->slow_left_out++;
        return true;
    }
    const int position = maker->chosen++;
    agenda->selection = ls_hash_text(agenda->selection, task->id);
    if (agenda->shard_count && position % agenda->shard_count != agenda->shard_index - 1)
        return true;
    return ls_add_task(agenda, task, error);
}

static bool add_duplicate(agenda_maker *maker, const ls_found_file *file, const json_t *listing,
                          const json_t *first, ls_error *error) {
    const ls_found_file *other = &maker->files.items[json_integer_value(first)];
    const char *mistake = ls_arena_format(
        &maker->agenda->arena, "%s: the id '%s' is already taken in %s; rename the case%s",
        ls_text_at(listing, "source"), ls_text_at(listing, "id"), other->path,
        other == file ? "" : " or a file, or keep both files under one folder named cases");
    return add_mistake(maker->agenda, file, mistake, error);
}

static bool add_file(agenda_maker *maker, const ls_case_query *query, int number, ls_error *error) {
    ls_agenda *agenda = maker->agenda;
    const ls_found_file *file = &maker->files.items[number];
    const json_t *reply = json_array_get(agenda->listings, (size_t)number);
    const json_t *cases = json_object_get(reply, "cases");
    if (!cases)
        return add_mistake(agenda, file, json_string_value(reply), error);
    if (json_array_size(cases) == 0 && file->named)
        return add_mistake(agenda, file,
                           ls_arena_format(&agenda->arena, "%s: defines no case", file->path),
                           error);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *listing = json_array_get(cases, i);
        const json_t *first = json_object_get(maker->first_files, ls_text_at(listing, "id"));
        if (first)
            return add_duplicate(maker, file, listing, first, error);
        if (json_object_set_new(maker->first_files, ls_text_at(listing, "id"),
                                json_integer(number)) != 0)
            return ls_out_of_memory(error);
    }
    for (int i = 0; i < (int)json_array_size(cases); i++) {
        json_t *listing = json_array_get(cases, (size_t)i);
        const ls_case_task task = {file, ls_text_at(listing, "id"), .listing = listing, .index = i};
        if (!consider(maker, query, &task, error))
            return false;
    }
    return true;
}

/* A misspelt id among several would otherwise go unnoticed. */
static bool check_ids(const agenda_maker *maker, const ls_names *ids, ls_error *error) {
    for (int i = 0; i < maker->agenda->count; i++)
        if (maker->agenda->tasks[i].mistake)
            return true;
    for (int i = 0; i < ids->count; i++) {
        bool found = false;
        for (void *at = json_object_iter(maker->first_files); at && !found;
             at = json_object_iter_next(maker->first_files, at))
            if (!find_id(json_object_iter_key(at), &(ls_names){ids->items + i, 1}, true, &found))
                return ls_out_of_memory(error);
        if (!found)
            return ls_fail(error, LS_INVALID, "no case has the id '%s'; see `lockstep list`",
                           ids->items[i]);
    }
    return true;
}

bool ls_make_agenda(const ls_case_query *query, const ls_run_settings *settings, ls_agenda *agenda,
                    ls_error *error) {
    *agenda = (ls_agenda){0};
    agenda_maker maker = {agenda, .first_files = json_object()};
    bool ok = (maker.first_files || ls_out_of_memory(error)) &&
              (!query->shard || read_shard(query->shard, agenda, error)) &&
              ls_find_files(&agenda->arena, &query->paths, &maker.files, error);
    agenda->listings = ok ? ls_ask_about_files(settings, LS_ASK_LIST, &maker.files, error) : NULL;
    ok = agenda->listings;
    for (int i = 0; ok && i < maker.files.count; i++)
        ok = add_file(&maker, query, i, error);
    ok = ok && check_ids(&maker, &query->ids, error);
    json_decref(maker.first_files);
    return ok;
}

bool ls_spread_agenda(ls_agenda *agenda, int64_t seed, int64_t repeat, const ls_names *devices,
                      ls_error *error) {
    const ls_case_task *cases = agenda->tasks;
    const int count = agenda->count;
    if ((double)agenda->count * (double)repeat * (devices->count ? devices->count : 1) > MAX_TASKS)
        return ls_fail(error, LS_INVALID, "a run may have at most %d results", MAX_TASKS);
    agenda->tasks = NULL;
    agenda->count = 0;
    for (int device = 0; device == 0 || device < devices->count; device++) {
        for (int i = 0; i < count; i++) {
            ls_case_task task = cases[i];
            task.device = devices->count && !task.mistake ? devices->items[device] : NULL;
            const int64_t times = task.mistake ? device == 0 : repeat;
            for (task.seed = seed; task.seed < seed + times; task.seed++)
                if (!ls_add_task(agenda, &task, error))
                    return false;
        }
    }
    return true;
}

void ls_free_agenda(ls_agenda *agenda) {
    json_decref(agenda->listings);
    ls_arena_free(&agenda->arena);
    *agenda = (ls_agenda){0};
}

void ls_explain_empty_agenda(const ls_agenda *agenda) {
    if (agenda->slow_left_out)
        fprintf(stderr, "No case was chosen; --all would add %d tagged slow.\n",
                agenda->slow_left_out);
    else if (agenda->heavy_left_out)
        fprintf(stderr, "No case was chosen; --tags large,burn would add %d.\n",
                agenda->heavy_left_out);
    else
        fputs("No case was chosen.\n", stderr);
}
