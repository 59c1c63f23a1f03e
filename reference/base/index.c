/* Open addressing, in a table whose size is a power of two and which is at most half full. */
#include "reference/base/index.h"

#include <stdint.h>
#include <string.h>

struct ls_index_entry {
    const char *name; /* NULL in a free entry */
    uint32_t hash;
    int number;
};

/* FNV-1a. */
static uint32_t hash_of(const char *name) {
    uint32_t hash = 2166136261U;
    for (; *name; name++)
        hash = (hash ^ (unsigned char)*name) * 16777619U;
    return hash;
}

/* The entry that holds the name, or the free one where it belongs. */
static struct ls_index_entry *entry_for(const ls_index *index, const char *name, uint32_t hash) {
    for (size_t at = hash;; at++) {
        struct ls_index_entry *entry = &index->entries[at & (index->capacity - 1)];
        if (!entry->name || (entry->hash == hash && strcmp(entry->name, name) == 0))
            return entry;
    }
}

static bool grow(ls_index *index, ls_arena *arena) {
    ls_index larger = {NULL, index->count, index->capacity ? 4 * index->capacity : 32};
    larger.entries = LS_NEW(arena, struct ls_index_entry, larger.capacity);
    if (!larger.entries)
        return false;
    for (size_t i = 0; i < index->capacity; i++) {
        const struct ls_index_entry *entry = &index->entries[i];
        if (entry->name)
            *entry_for(&larger, entry->name, entry->hash) = *entry;
    }
    *index = larger;
    return true;
}

bool ls_index_add(ls_index *index, const char *name, int number, ls_arena *arena) {
    if (2 * index->count == index->capacity && !grow(index, arena))
        return false;
    const uint32_t hash = hash_of(name);
    struct ls_index_entry *entry = entry_for(index, name, hash);
    if (!entry->name) {
        *entry = (struct ls_index_entry){name, hash, number};
        index->count++;
    }
    return true;
}

int ls_index_find(const ls_index *index, const char *name) {
    if (index->count == 0)
        return -1;
    const struct ls_index_entry *entry = entry_for(index, name, hash_of(name));
    return entry->name ? entry->number : -1;
}
