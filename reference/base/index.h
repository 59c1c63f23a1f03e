/* Finding an item's number by its name, in constant time. A zeroed ls_index is an empty one. */
#ifndef LS_BASE_INDEX_H
#define LS_BASE_INDEX_H

#include "reference/base/arena.h"

typedef struct {
    struct ls_index_entry *entries;
    size_t count, capacity;
} ls_index;

/* Gives `name`, which is not copied, a number that is not negative, unless it has one already.
 * Fails only for lack of memory. */
bool ls_index_add(ls_index *index, const char *name, int number, ls_arena *arena);
/* -1 when the name has no number. */
int ls_index_find(const ls_index *index, const char *name);

#endif
