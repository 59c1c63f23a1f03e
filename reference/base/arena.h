/* Memory that is freed in bulk. A zeroed ls_arena is an empty one. */
#ifndef LS_BASE_ARENA_H
#define LS_BASE_ARENA_H

#include "reference/base/error.h"

#include <stdarg.h>

typedef struct {
    struct ls_chunk *chunks;
} ls_arena;

/* Zeroed and aligned for any type. NULL only when memory is exhausted, even for a count of 0. */
void *ls_arena_alloc(ls_arena *arena, size_t count, size_t size);
#define LS_NEW(arena, type, count) ((type *)ls_arena_alloc(arena, (size_t)(count), sizeof(type)))
/* The same, but a large block comes straight from the kernel: its pages take no memory until they
 * are written, and go back when the arena is freed. */
void *ls_arena_map(ls_arena *arena, size_t bytes);

char *ls_arena_format(ls_arena *arena, const char *format, ...) LS_PRINTF(2, 3);
char *ls_arena_vformat(ls_arena *arena, const char *format, va_list arguments) LS_PRINTF(2, 0);

/* Returns an array with room for item number `count`: `items`, or a larger copy of it. The array
 * must have been grown from NULL by this function alone, one item at a time. */
void *ls_arena_grow(ls_arena *arena, void *items, int count, size_t size);

/* Leaves the arena empty and usable. */
void ls_arena_free(ls_arena *arena);

/* A local arena that is freed at the end of its scope, as a json_auto_t is. Neither is for a
 * function that may raise a Lua error, since longjmp skips the clean-up. */
#define ls_auto_arena ls_arena __attribute__((cleanup(ls_arena_free)))
/* The same for a block from malloc, as in `ls_auto_free char *text = ...`. */
#define ls_auto_free __attribute__((cleanup(ls_free_at)))
void ls_free_at(void *pointer);

#endif
