#include "reference/number/random.h"

#include "reference/number/vector.h"

#include <Random123/philox.h>

enum { BLOCK_WORDS = 4, HASH_LANES = 16 };

LS_INLINE void draw_block(uint32_t *words, uint64_t key, uint64_t stream, uint64_t index) {
    const philox4x32_key_t halves = {{(uint32_t)key, (uint32_t)(key >> 32)}};
    const philox4x32_ctr_t counter = {
        {(uint32_t)index, (uint32_t)(index >> 32), (uint32_t)stream, (uint32_t)(stream >> 32)}};
    const philox4x32_ctr_t block = philox4x32_R(10, counter, halves);
    words[0] = block.v[0];
    words[1] = block.v[1];
    words[2] = block.v[2];
    words[3] = block.v[3];
}

LS_VECTORISED static void draw_whole_blocks(uint32_t *words, uint64_t key, uint64_t stream,
                                            uint64_t first, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        draw_block(words + i * BLOCK_WORDS, key, stream, first + (uint64_t)i);
}

void ls_random_words(uint32_t *words, uint64_t key, uint64_t stream, int64_t first, int64_t count) {
    for (int64_t done = 0; done < count;) {
        const uint64_t position = (uint64_t)first + (uint64_t)done, block = position / BLOCK_WORDS;
        const int64_t whole = position % BLOCK_WORDS == 0 ? (count - done) / BLOCK_WORDS : 0;
        if (whole > 0) {
            draw_whole_blocks(words + done, key, stream, block, whole);
            done += whole * BLOCK_WORDS;
        } else {
            uint32_t part[BLOCK_WORDS];
            draw_block(part, key, stream, block);
            for (uint64_t word = position % BLOCK_WORDS; word < BLOCK_WORDS && done < count; word++)
                words[done++] = part[word];
        }
    }
}

/* One chain of folds waits on its own multiplications, so long inputs feed several at once. */
LS_VECTORISED static uint64_t hash_stripes(uint64_t hash, const unsigned char *bytes,
                                           size_t stripes) {
    uint64_t lanes[HASH_LANES] = {0};
    for (size_t stripe = 0; stripe < stripes; stripe++, bytes += sizeof lanes) {
        uint64_t words[HASH_LANES];
        memcpy(words, bytes, sizeof words);
#pragma omp simd
        for (int lane = 0; lane < HASH_LANES; lane++)
            lanes[lane] = ls_hash_word(lanes[lane], words[lane]);
    }
    for (int lane = 0; lane < HASH_LANES; lane++)
        hash = ls_hash_word(hash, lanes[lane]);
    return hash;
}

uint64_t ls_hash_bytes(uint64_t hash, const void *bytes, size_t count) {
    const size_t stripe_bytes = HASH_LANES * sizeof(uint64_t), stripes = count / stripe_bytes;
    hash = ls_hash_word(hash, count);
    if (stripes > 0)
        hash = hash_stripes(hash, bytes, stripes);
    for (size_t at = stripes * stripe_bytes; at < count; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        const size_t left = count - at;
        memcpy(&word, (const char *)bytes + at, left < sizeof word ? left : sizeof word);
        hash = ls_hash_word(hash, word);
    }
    return hash;
}

uint64_t ls_hash_text(uint64_t hash, const char *text) {
    return ls_hash_bytes(hash, text, strlen(text));
}
