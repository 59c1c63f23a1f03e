#include "reference/base/arena.h"

#include "reference/base/pages.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

struct ls_chunk {
    struct ls_chunk *next;
    size_t used, capacity;
    bool mapped;
    max_align_t data[];
};

/* Under AddressSanitizer each allocation gets a chunk of its own, so that overruns are seen. */
#ifdef __SANITIZE_ADDRESS__
enum { CHUNK_BYTES = 0, MAPS = false };
#else
enum { CHUNK_BYTES = 32 * 1024, MAPS = true };
#endif
enum { LEAST_MAPPED_BYTES = 1 << 20 };

/* A chunk that is full from the start goes second, so that the first one's free space stays in use.
 */
static void link_chunk(ls_arena *arena, struct ls_chunk *chunk, bool shared) {
    struct ls_chunk **link = shared || !arena->chunks ? &arena->chunks : &arena->chunks->next;
    chunk->next = *link;
    *link = chunk;
}

/* Shared chunks grow with the arena, so that a large one loses little at their ends. */
static size_t next_capacity(const struct ls_chunk *last) {
    const size_t most = 16 * (size_t)CHUNK_BYTES, grown = last ? last->capacity / 8 * 9 : 0;
    return grown <= CHUNK_BYTES ? CHUNK_BYTES : grown < most ? grown : most;
}

void *ls_arena_alloc(ls_arena *arena, size_t count, size_t size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
        return NULL;
    bytes = (bytes + alignof(max_align_t) - 1) / alignof(max_align_t) * alignof(max_align_t);

    struct ls_chunk *chunk = arena->chunks;
    if (!chunk || chunk->capacity - chunk->used < bytes) {
        const bool shared = bytes < CHUNK_BYTES / 4.0;
        const size_t capacity = shared ? next_capacity(chunk) : bytes;
        chunk = calloc(1, sizeof *chunk + capacity);
        if (!chunk)
            return NULL;
        chunk->capacity = capacity;
        ls_advise_pages(chunk->data, capacity, true);
        link_chunk(arena, chunk, shared);
    }
    void *memory = (char *)chunk->data + chunk->used;
    chunk->used += bytes;
    return memory;
}

void *ls_arena_map(ls_arena *arena, size_t bytes) {
    if (!MAPS || bytes < LEAST_MAPPED_BYTES || bytes > SIZE_MAX / 2)
        return ls_arena_alloc(arena, 1, bytes);
    struct ls_chunk *chunk = mmap(NULL, sizeof *chunk + bytes, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (chunk == MAP_FAILED)
        return NULL;
    *chunk = (struct ls_chunk){.used = bytes, .capacity = bytes, .mapped = true};
    link_chunk(arena, chunk, false);
    return chunk->data;
}

char *ls_arena_vformat(ls_arena *arena, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    const int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    char *text = length < 0 ? NULL : LS_NEW(arena, char, length + 1);
    if (text)
        vsnprintf(text, (size_t)length + 1, format, arguments);
    return text;
}

char *ls_arena_format(ls_arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = ls_arena_vformat(arena, format, arguments);
    va_end(arguments);
    return text;
}

void *ls_arena_grow(ls_arena *arena, void *items, int count, size_t size) {
    const bool full = (count & (count - 1)) == 0; /* capacities are powers of two */
    if (!full)
        return items;
    void *larger = ls_arena_alloc(arena, count ? 2 * (size_t)count : 1, size);
    if (larger && count)
        memcpy(larger, items, (size_t)count * size);
    return larger;
}

void ls_free_at(void *pointer) {
    void *block;
    memcpy(&block, pointer, sizeof block);
    free(block);
}

void ls_arena_free(ls_arena *arena) {
    while (arena->chunks) {
        struct ls_chunk *next = arena->chunks->next;
        if (arena->chunks->mapped)
            munmap(arena->chunks, sizeof *next + arena->chunks->capacity);
        else
            free(arena->chunks);
        arena->chunks = next;
    }
}
