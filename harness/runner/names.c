#include "harness/runner/names.h"

#include <string.h>

bool ls_names_add(ls_arena *arena, ls_names *names, const char *name) {
    const char **items = ls_arena_grow(arena, names->items, names->count, sizeof *items);
    if (!items || !name)
        return false;
    items[names->count++] = name;
    names->items = items;
    return true;
}

char *ls_names_join(ls_arena *arena, const ls_names *names, const char *separator) {
    size_t bytes = 1;
    for (int i = 0; i < names->count; i++)
        bytes += strlen(names->items[i]) + strlen(separator);
    char *text = LS_NEW(arena, char, bytes), *end = text;
    for (int i = 0; text && i < names->count; i++)
        end = stpcpy(stpcpy(end, i ? separator : ""), names->items[i]);
    return text;
}
