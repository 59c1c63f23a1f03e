/* Counter-based random numbers and hashes: a value depends on its key and position alone. */
#ifndef LS_NUMBER_RANDOM_H
#define LS_NUMBER_RANDOM_H

#include <stddef.h>
#include <stdint.h>

/* Words [first, first + count) of a stream. Word i is word i % 4 of Philox4x32-10 with the key
 * {low, high half of `key`} and the counter {low, high half of i / 4, low, high half of `stream`}.
 */
void ls_random_words(uint32_t *words, uint64_t key, uint64_t stream, int64_t first, int64_t count);

/* A word's top 24 bits, as a number in [0, 1) that f32 holds exactly. */
static inline double ls_random_unit(uint32_t word) {
    return (double)(word >> 8) * 0x1p-24;
}

/* Folds x into `hash`. The result depends on the order of the folds. Not cryptographic. */
static inline uint64_t ls_hash_word(uint64_t hash, uint64_t x) {
    hash = (hash ^ x) + 0x9e3779b97f4a7c15U + (hash << 6);
    hash = (hash ^ (hash >> 30)) * 0xbf58476d1ce4e5b9U;
    hash = (hash ^ (hash >> 27)) * 0x94d049bb133111ebU;
    return hash ^ (hash >> 31);
}

uint64_t ls_hash_bytes(uint64_t hash, const void *bytes, size_t count);
uint64_t ls_hash_text(uint64_t hash, const char *text);

#endif
