/* Frames and status lines, as a launcher may deliver them: cut anywhere, among other text. */
#include "harness/backend/ranks/frame.h"
#include "harness/backend/ranks/roster.h"
#include "harness/backend/ranks/shortcut.h"
#include "reference/base/tests/suite.h"

#include <string.h>
#include <unistd.h>

static void deliver(ls_inbox *inbox, const void *bytes, size_t count) {
    int ends[2];
    ls_error error;
    ck_assert(pipe(ends) == 0 && write(ends[1], bytes, count) == (ssize_t)count);
    ck_assert_ok(ls_inbox_read(inbox, ends[0], &error), error);
    close(ends[0]);
    close(ends[1]);
}

START_TEST(frames_survive_cuts_and_noise) {
    ls_arena arena = {0};
    ls_error error;
    ls_buffer frame, message, skipped;
    const char payload[] = "a\0\n\alockstep-frame ", noise[] = "Welcome \alockstep!\n";
    const ls_buffer parts[] = {{payload, 2}, {0}, {payload + 2, sizeof payload - 2}};
    ck_assert_ok(ls_make_frame(parts, 3, &frame, &arena, &error), error);
    ls_inbox inbox = {0};
    for (size_t cut = 1; cut < frame.size; cut++) {
        deliver(&inbox, noise, strlen(noise));
        deliver(&inbox, frame.data, cut);
        ck_assert(ls_inbox_take(&inbox, &message, &skipped, &error) && !message.data);
        ck_assert_uint_eq(skipped.size, strlen(noise));
        deliver(&inbox, (const char *)frame.data + cut, frame.size - cut);
        ck_assert(ls_inbox_take(&inbox, &message, &skipped, &error) && skipped.size == 0);
        ck_assert(message.size == sizeof payload && !memcmp(message.data, payload, sizeof payload));
    }
    ((char *)frame.data)[frame.size - 3] ^= 1;
    deliver(&inbox, frame.data, frame.size);
    ck_assert(!ls_inbox_take(&inbox, &message, &skipped, &error) &&
              strstr(error.message, "changed"));
    ls_inbox_free(&inbox);
    ls_arena_free(&arena);
}
END_TEST

START_TEST(only_the_offered_pipe_is_a_shortcut) {
    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    ls_shortcut shortcut = ls_offer_shortcut(ends[1]);
    char byte = 0;
    ck_assert(write(ls_take_shortcut(&shortcut), "x", 1) == 1 && read(ends[0], &byte, 1) == 1);
    ck_assert_int_eq(byte, 'x');
    shortcut.boot[0] ^= 1;
    ck_assert_int_eq(ls_take_shortcut(&shortcut), -1);
    shortcut.boot[0] ^= 1;
    shortcut.inode++;
    ck_assert_int_eq(ls_take_shortcut(&shortcut), -1);
}
END_TEST

static void hear(ls_roster *roster, const char *text, double now) {
    for (; *text; text++)
        ls_roster_hear(roster, text, 1, now);
}

/* Ranks 0 and 2 wait in a collective that rank 1 has not reached. */
static void start(ls_roster *roster) {
    *roster = (ls_roster){0};
    ls_roster_begin_order(roster, 3, 0);
    hear(roster,
         "lockstep-rank 0 a 10 east\n1: lockstep-rank 1 a 11 east\nlockstep-rank 2 a 12 west\n"
         "a warning\nlockstep-rank\nlockstep-rank 99 a 1 x\nlockstep-rank -1 a 1 x\n"
         "lockstep-rank 1 w 0 \nlockstep-rank 1 e 1 first\nlockstep-rank 1 l 0 \n"
         "lockstep-rank 0 e 2 second\nlockstep-rank 2 e 2 second\n",
         1);
}

static void assert_explained(const ls_roster *roster, ls_trouble trouble, const char *beginning) {
    ls_error error;
    ls_explain_trouble(roster, trouble, 9, &error);
    ck_assert_msg(strncmp(error.message, beginning, strlen(beginning)) == 0, "%s", error.message);
}

START_TEST(the_right_rank_is_blamed) {
    ls_roster roster;
    start(&roster);
    assert_explained(&roster, LS_LAUNCH_OVERDUE,
                     "rank 1 did not finish within the deadline\n"
                     "  rank 0 (east, process 10): in collective 2, second\n"
                     "  rank 1 (east, process 11): after collective 1, first\n"
                     "  rank 2 (west, process 12): in collective 2, second\n"
                     "the launcher printed:\na warning");
    hear(&roster, "lockstep-rank 1 e 2 second\n", 1);
    assert_explained(&roster, LS_LAUNCH_OVERDUE, "ranks 0, 1, 2 did not finish");

    hear(&roster, "lockstep-rank 0 a 10 east\n", 5);
    ck_assert_msg(ls_silent_ranks(&roster, 1) == 0, "a pause of everything is nobody's fault");
    for (int beat = 0; beat <= 12; beat++)
        hear(&roster, "lockstep-rank 0 a 10 east\nlockstep-rank 1 a 11 east\n",
             5 + beat * LS_BEAT_SECONDS);
    ck_assert(ls_silent_ranks(&roster, 3) == 4 && ls_silent_ranks(&roster, 10) == 0);
    assert_explained(&roster, LS_LAUNCH_OVERDUE, "rank 2 stopped responding");

    hear(&roster, "lockstep-rank 1 t 0 \nlockstep-rank 2 t 0 \n", 8);
    assert_explained(&roster, LS_LAUNCH_ENDED, "rank 0 died");
    hear(&roster, "lockstep-rank 0 t 0 \n", 8);
    assert_explained(&roster, LS_LAUNCH_ENDED, "rank 1 died");
}
END_TEST

START_TEST(a_rank_that_died_unheard_is_blamed) {
    ls_roster roster = {0};
    ls_roster_begin_order(&roster, 2, 0);
    assert_explained(&roster, LS_LAUNCH_ENDED, "the launcher ended before any rank had started");
    hear(&roster, "lockstep-rank 0 a 10 east\nlockstep-rank 0 t 0 \n", 1);
    assert_explained(&roster, LS_LAUNCH_ENDED, "rank 1 died");
}
END_TEST

START_TEST(ranks_are_stranded_only_by_a_failure) {
    ls_roster roster;
    start(&roster);
    ck_assert(!ls_ranks_are_stranded(&roster, 9, 2));
    hear(&roster, "lockstep-rank 1 d 4 out of memory\n", 2);
    ck_assert(!ls_ranks_are_stranded(&roster, 3, 2) && ls_ranks_are_stranded(&roster, 9, 2));
    assert_explained(&roster, LS_LAUNCH_STRANDED, "rank 1: out of memory\n  rank 0");

    /* The failure was late news of the order before. */
    hear(&roster, "lockstep-rank 1 w 0 \nlockstep-rank 1 e 1 first\n", 2);
    ck_assert(!ls_ranks_are_stranded(&roster, 9, 2));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, frames_survive_cuts_and_noise);
    tcase_add_test(tests, only_the_offered_pipe_is_a_shortcut);
    tcase_add_test(tests, the_right_rank_is_blamed);
    tcase_add_test(tests, a_rank_that_died_unheard_is_blamed);
    tcase_add_test(tests, ranks_are_stranded_only_by_a_failure);
}
