/* Messages, the rendezvous, and which rank is named, without any process. */
#include "harness/backend/ranks/message.h"
#include "harness/backend/ranks/roster.h"
#include "reference/base/tests/suite.h"

#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

START_TEST(a_message_larger_than_the_socket_arrives_whole) {
    enum { BYTES = 3000001 };
    static char sent[BYTES];
    for (int i = 0; i < BYTES; i++)
        sent[i] = (char)(i % 251);
    int ends[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    ls_outbox outbox = {0};
    ls_outbox_add(&outbox, sent, 5);
    ls_outbox_add(&outbox, NULL, 0);
    ls_outbox_add(&outbox, sent + 5, BYTES - 5);
    ls_outbox_add(&outbox, NULL, 0);
    ls_inbox inbox = {0};
    ls_error error;
    while (!inbox.whole) {
        ck_assert(ls_outbox_is_empty(&outbox) || ls_outbox_send(&outbox, ends[0]));
        ck_assert(ls_inbox_receive(&inbox, ends[1], &error) && !inbox.ended);
    }
    ck_assert(ls_outbox_is_empty(&outbox));
    ck_assert(inbox.length == BYTES && memcmp(inbox.bytes, sent, BYTES) == 0);
    ls_inbox_clear(&inbox);

    const uint64_t length = 9;
    ck_assert(write(ends[0], &length, 8) == 8 && write(ends[0], "cut", 3) == 3 && !close(ends[0]));
    while (!inbox.ended)
        ck_assert(ls_inbox_receive(&inbox, ends[1], &error) && !inbox.whole);
    ls_inbox_clear(&inbox);
}
END_TEST

/* Sends the hello to the rendezvous's own port, and returns whether it was let in. */
static bool is_admitted(const ls_rendezvous *rendezvous, const ls_hello *hello) {
    struct sockaddr_in port;
    ck_assert(!getsockname(rendezvous->far, (struct sockaddr *)&port, &(socklen_t){sizeof port}));
    port.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    const int caller = socket(AF_INET, SOCK_STREAM, 0);
    return connect(caller, (struct sockaddr *)&port, sizeof port) == 0 &&
           write(caller, hello, sizeof *hello) == sizeof *hello &&
           poll(&(struct pollfd){rendezvous->far, POLLIN}, 1, -1) == 1 &&
           ls_accept_caller(rendezvous, rendezvous->far, &(ls_hello){0}) >= 0;
}

START_TEST(only_this_launch_is_let_in) {
    ls_rendezvous ours, theirs;
    ls_error error;
    unsetenv("LOCKSTEP_ADDRESS");
    ck_assert_ok(ls_open_rendezvous(&theirs, &error), error);
    setenv("LOCKSTEP_ADDRESS", "127.0.0.1", 1);
    ck_assert_ok(ls_open_rendezvous(&ours, &error), error);
    ls_hello hello = {0};
    memcpy(hello.key, theirs.address, LS_KEY_DIGITS);
    ck_assert_msg(!is_admitted(&theirs, &hello), "the port is closed until a rank asks for it");
    ck_assert(!is_admitted(&ours, &hello));
    memcpy(hello.key, ours.address, LS_KEY_DIGITS);
    ck_assert(is_admitted(&ours, &hello));
}
END_TEST

static bool joins(ls_roster *roster, int rank, int size, int launched) {
    ls_error error;
    ls_hello hello = {.seat = -1, .rank = rank, .size = size, .launched = launched};
    const bool seated = ls_enrol(roster, &hello, 1, &error);
    return seated && ls_enrol(roster, &hello, 1, &error);
}

START_TEST(only_one_whole_world_is_enrolled) {
    ls_roster roster = {0};
    ck_assert(joins(&roster, 0, 1, 0) && !joins(&roster, 0, 1, 0));
    roster = (ls_roster){0};
    ck_assert(joins(&roster, 1, 2, 2) && !joins(&roster, 1, 2, 2));
    ck_assert(!joins(&(ls_roster){0}, 0, 1, 4));
    ck_assert(!joins(&(ls_roster){0}, 0, LS_MAX_RANKS + 1, 0));
}
END_TEST

static void tell(ls_roster *roster, int rank, ls_fate fate, int code, ls_progress progress,
                 double now) {
    const int seat = ls_seat_of(roster, rank);
    ls_rank_report report = {fate, code, 10 + rank, "east", progress};
    report.progress.order = roster->order;
    report.progress.events = roster->seats[seat].report.progress.events + 1;
    snprintf(report.output.text, sizeof report.output.text, "words of %d\n", rank);
    ls_take_report(roster, seat, &report, now);
}

static const ls_progress ahead = {
    .waiting = true, .in_collective = true, .collectives = 2, .last_collective = "second"};
static const ls_progress behind = {.collectives = 1, .last_collective = "first"};

/* Ranks 0 and 2 wait in a collective that rank 1 has not reached. */
static void start(ls_roster *roster) {
    *roster = (ls_roster){.order = 5, .n_working = 3};
    for (int rank = 2; rank >= 0; rank--) {
        ck_assert(joins(roster, rank, 3, 3));
        tell(roster, rank, LS_RANK_RUNS, 0, rank == 1 ? behind : ahead, 1);
    }
}

static void assert_explained(const ls_roster *roster, ls_trouble trouble, const char *beginning) {
    ls_error error;
    ls_explain_trouble(roster, trouble, &(ls_tail){"a warning\n"}, &error);
    ck_assert_msg(strncmp(error.message, beginning, strlen(beginning)) == 0, "%s", error.message);
}

START_TEST(the_slowest_rank_is_named) {
    ls_roster roster;
    start(&roster);
    assert_explained(&roster, LS_RANKS_OVERDUE,
                     "rank 1 did not finish within the deadline\n"
                     "its last output:\nwords of 1\n"
                     "  rank 0 (east, process 10): in collective 2, second\n"
                     "  rank 1 (east, process 11): after collective 1, first\n"
                     "  rank 2 (east, process 12): in collective 2, second\n"
                     "the launcher printed:\na warning");
    tell(&roster, 1, LS_RANK_RUNS, 0, ahead, 2);
    assert_explained(&roster, LS_RANKS_OVERDUE, "ranks 0, 1, 2 did not finish");
    roster.seats[ls_seat_of(&roster, 2)].silence = 4;
    ck_assert(!ls_find_trouble(&roster, 5, 9) && ls_find_trouble(&roster, 3, 9) == LS_RANK_SILENT);
    assert_explained(&roster, LS_RANKS_OVERDUE, "rank 2 stopped responding");
}
END_TEST

START_TEST(the_cause_is_named_among_the_dead) {
    ls_roster roster;
    start(&roster);
    tell(&roster, 0, LS_RANK_CANCELLED, 0, ahead, 2);
    tell(&roster, 2, LS_RANK_KILLED, SIGABRT, ahead, 3);
    assert_explained(&roster, LS_RANK_ENDED, "rank 2 died of signal 6");
    tell(&roster, 1, LS_RANK_KILLED, SIGSEGV, behind, 4);
    tell(&roster, 1, LS_RANK_LOST, 0, behind, 5);
    assert_explained(&roster, LS_RANK_ENDED,
                     "rank 1 died of signal 11 (Segmentation fault)\nits last output:\nwords of 1");

    start(&roster); /* Hydra kills the others outright */
    tell(&roster, 1, LS_RANK_LOST, 0, behind, 2);
    tell(&roster, 0, LS_RANK_LOST, 0, ahead, 3);
    assert_explained(&roster, LS_RANK_ENDED, "rank 1 died without a report");
}
END_TEST

START_TEST(ranks_are_stranded_only_by_a_failure) {
    ls_roster roster;
    start(&roster);
    ck_assert(!ls_find_trouble(&roster, 3, 9));
    tell(&roster, 1, LS_RANK_RUNS, 0,
         (ls_progress){.done = true, .failure = {LS_FAILED, "out of memory"}}, 2);
    ck_assert(!ls_find_trouble(&roster, 3, 2.5));
    ck_assert(ls_find_trouble(&roster, 3, 9) == LS_RANKS_STRANDED);
    assert_explained(&roster, LS_RANKS_STRANDED, "rank 1: out of memory\n");
    roster.order++; /* the reports are now late news of the order before */
    ck_assert(!ls_find_trouble(&roster, 3, 9));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_message_larger_than_the_socket_arrives_whole);
    tcase_add_test(tests, only_this_launch_is_let_in);
    tcase_add_test(tests, only_one_whole_world_is_enrolled);
    tcase_add_test(tests, the_slowest_rank_is_named);
    tcase_add_test(tests, the_cause_is_named_among_the_dead);
    tcase_add_test(tests, ranks_are_stranded_only_by_a_failure);
}
