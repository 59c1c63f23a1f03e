#include "harness/runner/agenda.h"

#include "harness/base/json.h"
#include "harness/runner/ask.h"
#include "reference/number/random.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TASKS = 10000000 };

typedef struct {
    ls_agenda *agenda;
    ls_found_files files;
    json_t *first_files; /* from each id seen to the index of its file */
} agenda_maker;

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

static bool add_duplicate(agenda_maker *maker, const ls_found_file *file, const json_t *listing,
                          const json_t *first, ls_error *error) {
    const ls_found_file *other = &maker->files.items[json_integer_value(first)];
    const char *mistake = ls_arena_format(
        &maker->agenda->arena, "%s: the id '%s' is already taken in %s; rename the case%s",
        ls_text_at(listing, "source"), ls_text_at(listing, "id"), other->path,
        other == file ? "" : " or a file, or keep both files under one folder named cases");
    return add_mistake(maker->agenda, file, mistake, error);
}

static bool add_file(agenda_maker *maker, int number, ls_error *error) {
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
    LS_EACH_ITEM(listing, cases) {
        const json_t *first = json_object_get(maker->first_files, ls_text_at(listing, "id"));
        if (first)
            return add_duplicate(maker, file, listing, first, error);
        if (json_object_set_new(maker->first_files, ls_text_at(listing, "id"),
                                json_integer(number)) != 0)
            return ls_out_of_memory(error);
    }
    for (int i = 0; i < (int)json_array_size(cases); i++) {
        json_t *listing = json_array_get(cases, (size_t)i);
        const ls_case_task task = {file, ls_text_at(listing, "id"), .listing = listing, .index = i,
                                   .content = json_object_get(reply, "content")};
        if (!ls_add_task(agenda, &task, error))
            return false;
    }
    return true;
}

bool ls_has_mistake(const ls_agenda *agenda) {
    for (int i = 0; i < agenda->n_listed; i++)
        if (agenda->listed[i].mistake)
            return true;
    return false;
}

/* Counts in *chosen the cases of all shards. Naming a file asks for its heavy cases. */
static bool choose_from_listed(ls_agenda *agenda, ls_chooser *chooser, bool heavy, int *chosen,
                               ls_error *error) {
    agenda->tasks = NULL;
    agenda->count = agenda->slow_left_out = agenda->heavy_left_out = 0;
    for (int i = 0; i < agenda->n_listed; i++) {
        const ls_case_task *task = &agenda->listed[i];
        ls_choice choice = LS_CHOSEN;
        if (!task->mistake &&
            !ls_choose(chooser, task->listing, heavy || task->file->named, &choice))
            return ls_out_of_memory(error);
        agenda->slow_left_out += choice == LS_TOO_SLOW;
        agenda->heavy_left_out += choice == LS_TOO_HEAVY;
        if (choice != LS_CHOSEN)
            continue;
        const bool ours = task->mistake || !agenda->shard_count ||
                          *chosen % agenda->shard_count == agenda->shard_index - 1;
        if (!task->mistake) {
            ++*chosen;
            agenda->selection = ls_hash_text(agenda->selection, task->id);
        }
        if (ours && !ls_add_task(agenda, task, error))
            return false;
    }
    return true;
}

/* A query that reaches only heavy cases asks for them. One that reaches none at all is no mistake,
 * but a run in which nothing ran. A file with a mistake may hide what a flag names. */
static bool choose(ls_agenda *agenda, const ls_case_query *query, ls_error *error) {
    ls_chooser chooser;
    int chosen = 0;
    agenda->listed = agenda->tasks;
    agenda->n_listed = agenda->count;
    if (!ls_start_choosing(&chooser, &agenda->arena, query, error) ||
        !choose_from_listed(agenda, &chooser, false, &chosen, error) ||
        (!chosen && agenda->heavy_left_out && !ls_has_mistake(agenda) &&
         !choose_from_listed(agenda, &chooser, true, &chosen, error)))
        return false;
    return ls_has_mistake(agenda) || ls_check_terms(&chooser, chosen > 0, error);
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
        ok = add_file(&maker, i, error);
    ok = ok && choose(agenda, query, error);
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
    else
        fputs("No case was chosen.\n", stderr);
}

void ls_show_left_out(const ls_agenda *agenda) {
    if (agenda->slow_left_out)
        printf("Left out: %d tagged slow, which --all adds.\n", agenda->slow_left_out);
    if (agenda->heavy_left_out)
        printf("Left out: %d tagged large or burn, which --tags chooses.\n",
               agenda->heavy_left_out);
}
