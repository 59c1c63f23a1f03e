#include "harness/runner/fault_list.h"

#include "harness/runner/ask.h"
#include "reference/base/glob.h"

#include <string.h>
#include <unistd.h>

typedef struct {
    ls_found_faults *faults;
    const char *bundled; /* the folder, with a slash at its end */
    ls_found_files files;
    ls_error *error;
} fault_reader;

static bool find_files(fault_reader *reader, const ls_names *names) {
    ls_arena *arena = &reader->faults->arena;
    ls_names paths = {0};
    if (names->count == 0 && !ls_names_add(arena, &paths, reader->bundled))
        return ls_out_of_memory(reader->error);
    for (int i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        const char *bundled = ls_arena_format(arena, "%s%s.lua", reader->bundled, name);
        const bool is_word = !strchr(name, '/') && !ls_glob_matches("*.lua", name);
        const bool is_id = bundled && is_word && access(bundled, F_OK) == 0;
        if (!bundled || !ls_names_add(arena, &paths, is_id ? bundled : name))
            return ls_out_of_memory(reader->error);
        if (is_word && !is_id && access(name, F_OK) != 0)
            return ls_fail(reader->error, LS_INVALID,
                           "there is no fault '%s'; `lockstep faults --list` names them", name);
    }
    return ls_find_files(arena, &paths, &reader->files, reader->error);
}

static bool add_fault(fault_reader *reader, const ls_found_file *file, json_t *reply) {
    ls_found_faults *faults = reader->faults;
    json_t *description = json_object_get(reply, "fault");
    if (!description)
        return ls_fail(reader->error, LS_INVALID, "%s", json_string_value(reply));
    if (!json_is_object(description))
        return !file->named ||
               ls_fail(reader->error, LS_INVALID, "%s: does not call ls.fault", file->path);
    const char *base = strrchr(file->real, '/') + 1;
    const size_t length = strlen(base) - (ls_glob_matches("*.lua", base) ? strlen(".lua") : 0);
    const char *id = ls_arena_format(&faults->arena, "%.*s", (int)length, base);
    ls_found_fault *items =
        ls_arena_grow(&faults->arena, faults->items, faults->count, sizeof *items);
    if (!id || !items)
        return ls_out_of_memory(reader->error);
    for (int i = 0; i < faults->count; i++)
        if (strcmp(items[i].id, id) == 0)
            return ls_fail(reader->error, LS_INVALID, "%s and %s would both be the fault %s",
                           items[i].path, file->path, id);
    const char *rest = ls_after_prefix(file->path, reader->bundled);
    const bool is_bundled = rest && !strchr(rest, '/');
    items[faults->count++] =
        (ls_found_fault){id, file->path, is_bundled ? id : file->path, description};
    faults->items = items;
    return true;
}

bool ls_find_faults(const ls_names *names, const ls_run_settings *settings, ls_found_faults *faults,
                    ls_error *error) {
    char library[PATH_MAX];
    *faults = (ls_found_faults){0};
    if (!ls_bundled_cases(library, error))
        return false;
    fault_reader reader = {faults, ls_arena_format(&faults->arena, "%s/faults/", library),
                           .error = error};
    if ((reader.bundled || ls_out_of_memory(error)) && find_files(&reader, names))
        faults->descriptions = ls_ask_about_files(settings, LS_ASK_FAULT, &reader.files, error);
    bool ok = faults->descriptions;
    for (int i = 0; ok && i < reader.files.count; i++)
        ok = add_fault(&reader, &reader.files.items[i],
                       json_array_get(faults->descriptions, (size_t)i));
    return ok && (faults->count > 0 || ls_fail(error, LS_INVALID, "no fault was found"));
}

void ls_free_faults(ls_found_faults *faults) {
    json_decref(faults->descriptions);
    ls_arena_free(&faults->arena);
    *faults = (ls_found_faults){0};
}
