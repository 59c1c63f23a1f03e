/* A trace says what was put into it, whatever it shares. */
#include "reference/base/tests/suite.h"
#include "reference/number/random.h"
#include "reference/run/trace.h"

#include <stdlib.h>
#include <string.h>

static void put(ls_trace *trace, int step, int rank, const char *name, void *data, size_t bytes) {
    ls_error error;
    const ls_piece piece = {name, rank, .tensor = {{LS_U8, 1, {(int64_t)bytes}}, data}};
    ck_assert_ok(ls_trace_put(trace, step, &piece, &error), error);
}

/* Three parts and a bit. A variant is zero but for one byte in each part that its bits name. */
enum { LARGE = 3 * LS_TRANSFER_BYTES + 5, VARIANTS = 16 };

static void make_variant(char *data, int variant) {
    static const size_t places[] = {0, LS_TRANSFER_BYTES + 4095, 3 * LS_TRANSFER_BYTES - 1,
                                    LARGE - 1};
    for (int part = 0; part < LS_LENGTH(places); part++)
        data[places[part]] = (char)(variant >> part & 1);
}

START_TEST(large_pieces_share_exactly_when_all_their_bytes_are_equal) {
    ls_error error;
    ls_trace *trace = ls_trace_new(1, 1, &error);
    char *data = calloc(1, LARGE);
    ck_assert(trace && data);
    for (int step = 0; step < 2; step++) {
        for (int i = 0; i < VARIANTS; i++) {
            make_variant(data, step ? i * 7 % VARIANTS : i);
            put(trace, step, 0, "x", data, LARGE);
        }
    }
    for (int i = 0; i < VARIANTS; i++) {
        make_variant(data, i);
        ck_assert(memcmp(trace->steps[0].pieces[i].tensor.data, data, LARGE) == 0);
        ck_assert_ptr_eq(trace->steps[1].pieces[i].tensor.data,
                         trace->steps[0].pieces[i * 7 % VARIANTS].tensor.data);
    }
    free(data);
    ls_trace_free(trace);
}
END_TEST

enum { STEPS = 6, RANKS = 2, MOST = 40, NAMES = 30, SMALL = 512 };

/* Steps mostly repeat each other's names, and ranks arrive one after another, as from processes. */
START_TEST(steps_that_agree_in_part_find_their_own_pieces) {
    ls_error error;
    ls_trace *trace = ls_trace_new(STEPS - 1, RANKS, &error);
    ck_assert_ok(trace, error);
    int names[STEPS][RANKS * MOST], values[STEPS][RANKS * MOST], counts[STEPS] = {0};
    uint64_t random = (uint64_t)_i;
    for (int rank = 0; rank < RANKS; rank++) {
        for (int step = 0; step < STEPS; step++) {
            random = ls_hash_word(random, 1);
            for (int left = random % 4 ? MOST : (int)(random / 4 % MOST); left > 0; left--) {
                random = ls_hash_word(random, 1);
                const int place = counts[step]++;
                names[step][place] =
                    (random % 150 ? place * 7 : (int)(random / 150 % NAMES)) % NAMES;
                values[step][place] = (int)(random >> 32) & 7;
                char data[SMALL] = {[SMALL - 1] = (char)values[step][place]};
                put(trace, step, rank, (char[]){(char)('A' + names[step][place]), 0}, data, SMALL);
            }
        }
    }
    for (int step = 0; step < STEPS; step++) {
        const ls_step *record = &trace->steps[step];
        for (int name = 0; name < NAMES; name++) {
            const ls_piece *piece = ls_step_find(record, (char[]){(char)('A' + name), 0});
            for (int place = 0; place < counts[step]; place++) {
                if (names[step][place] != name)
                    continue;
                ck_assert(piece == &record->pieces[place] &&
                          ls_tensor_get(&piece->tensor, SMALL - 1) == values[step][place]);
                piece = ls_step_next(record, piece);
            }
            ck_assert_ptr_null(piece);
        }
    }
    ls_trace_free(trace);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, large_pieces_share_exactly_when_all_their_bytes_are_equal);
    tcase_add_loop_test(tests, steps_that_agree_in_part_find_their_own_pieces, 0, 20);
}
