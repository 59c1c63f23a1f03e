#include "reference/base/tests/suite.h"
#include "reference/number/random.h"

#include <Random123/philox.h>

/* Philox4x32-10's known answers, from Random123's kat_vectors. */
static const struct {
    philox4x32_ctr_t counter;
    philox4x32_key_t key;
    uint32_t words[4];
} answers[] = {
    {{{0, 0, 0, 0}}, {{0, 0}}, {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
    {{{0xffffffff, 0xffffffff, 0xffffffff, 0xffffffff}},
     {{0xffffffff, 0xffffffff}},
     {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
    {{{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}},
     {{0xa4093822, 0x299f31d0}},
     {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}},
};

START_TEST(philox_gives_its_known_answers) {
    for (int i = 0; i < 3; i++) {
        const philox4x32_ctr_t block = philox4x32(answers[i].counter, answers[i].key);
        ck_assert_mem_eq(block.v, answers[i].words, sizeof block.v);
    }
    /* The other two counters lie past the end of a stream. */
    uint32_t words[4];
    ls_random_words(words, 0, 0, 0, 4);
    ck_assert_mem_eq(words, answers[0].words, sizeof words);
}
END_TEST

/* The windows start and end at every offset in a block, and cross the counter's 32-bit carry. */
START_TEST(a_word_depends_on_key_stream_and_position_alone) {
    const philox4x32_key_t key = {{0x89abcdef, 0x01234567}};
    const int64_t first = (INT64_C(1) << 34) - 50 + _i;
    for (int count = 0; count < 150; count += 7) {
        uint32_t words[151] = {0};
        ls_random_words(words, 0x0123456789abcdefU, 0x0000000500000003U, first, count);
        for (int i = 0; i < count; i++) {
            const int64_t block = (first + i) / 4;
            const philox4x32_ctr_t counter = {{(uint32_t)block, (uint32_t)(block >> 32), 3, 5}};
            ck_assert_uint_eq(words[i], philox4x32(counter, key).v[(first + i) % 4]);
        }
        ck_assert_uint_eq(words[count], 0);
    }
}
END_TEST

START_TEST(a_hash_sees_every_bit_the_length_and_the_order) {
    enum { BYTES = 300 };
    unsigned char bytes[BYTES] = {0};
    const uint64_t of_zeros = ls_hash_bytes(1, bytes, BYTES);
    uint64_t of_one_bit[8 * BYTES];
    int collisions = 0;
    for (int bit = 0; bit < 8 * BYTES; bit++) {
        bytes[bit / 8] = (unsigned char)(1 << bit % 8);
        of_one_bit[bit] = ls_hash_bytes(1, bytes, BYTES);
        bytes[bit / 8] = 0;
        collisions += of_one_bit[bit] == of_zeros;
        for (int earlier = 0; earlier < bit; earlier++)
            collisions += of_one_bit[earlier] == of_one_bit[bit];
    }
    ck_assert_int_eq(collisions, 0);
    ck_assert_uint_ne(ls_hash_bytes(1, bytes, BYTES - 1), of_zeros);
    ck_assert_uint_ne(ls_hash_bytes(2, bytes, BYTES), of_zeros);
    ck_assert_uint_ne(ls_hash_text(ls_hash_text(0, "ab"), "c"),
                      ls_hash_text(ls_hash_text(0, "a"), "bc"));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, philox_gives_its_known_answers);
    tcase_add_loop_test(tests, a_word_depends_on_key_stream_and_position_alone, 0, 4);
    tcase_add_test(tests, a_hash_sees_every_bit_the_length_and_the_order);
}
