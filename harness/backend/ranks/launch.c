/* The program has two connections for each rank: orders and answers travel to the rank itself, and
 * reports come from its keeper, so that they arrive whatever the rank is doing. Everything moves in
 * one loop, which runs only while the program waits for the ranks. Keepers speak when asked, or
 * when their rank has ended, so nothing piles up between orders. */
#include "harness/backend/ranks/launch.h"

#include "harness/backend/ranks/protocol.h"
#include "harness/base/clock.h"
#include "harness/base/file.h"

#include <math.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { TICK_MILLISECONDS = 50, EXIT_SECONDS = 4 };
#define ASKING_SECONDS 0.25
#define SETTLING_SECONDS 0.4 /* after trouble, for every keeper to be asked again */

static bool admit(ls_launch *launch, int listener, ls_error *error) {
    ls_hello hello;
    const int caller = ls_accept_caller(&launch->rendezvous, listener, &hello);
    if (caller < 0)
        return true;
    const bool is_keeper = hello.seat < 0;
    const bool ok = hello.layout == LS_PROTOCOL_LAYOUT
                        ? ls_enrol(&launch->roster, &hello, launch->least_size, error)
                        : ls_fail(error, LS_FAILED, "not all machines have the same lockstep");
    if (!ok) {
        close(caller);
        return false;
    }
    send(caller, &hello, sizeof hello, MSG_NOSIGNAL); /* a caller that has gone is noticed later */
    if (is_keeper)
        launch->links[hello.seat] = (ls_link){caller, -1, .asked = true};
    else
        launch->links[hello.seat].rank = caller;
    return true;
}

static bool hear_keeper(ls_launch *launch, int seat, double now, ls_error *error) {
    ls_link *link = &launch->links[seat];
    if (!ls_inbox_receive(&link->report, link->keeper, error))
        return false;
    if (!link->report.whole && !link->report.ended)
        return true;
    ls_rank_report report = launch->roster.seats[seat].report;
    report.fate = LS_RANK_LOST;
    if (link->report.whole && link->report.length == sizeof report)
        memcpy(&report, link->report.bytes, sizeof report);
    else
        ls_close(&link->keeper);
    ls_take_report(&launch->roster, seat, &report, now);
    ls_inbox_clear(&link->report);
    link->asked = false;
    return true;
}

/* When a rank's connection breaks, its keeper is about to say why. */
static bool serve_rank(ls_link *link, const struct pollfd *socket, ls_error *error) {
    const bool reads = socket->events & POLLIN && socket->revents & ~POLLOUT;
    if (reads && !ls_inbox_receive(&link->answer, link->rank, error))
        return false;
    if (link->answer.ended ||
        (socket->events & POLLOUT && socket->revents && !ls_outbox_send(&link->order, link->rank)))
        ls_close(&link->rank);
    return true;
}

/* Time in which the program itself did not listen is no silence of the ranks'. */
static void ask_keepers(ls_launch *launch, double now) {
    const bool due = now - launch->asked > ASKING_SECONDS;
    for (int number = 0; number < launch->roster.n_seats; number++) {
        ls_seat *seat = &launch->roster.seats[number];
        ls_link *link = &launch->links[number];
        if (link->asked || seat->report.fate == LS_RANK_STOPPED)
            seat->silence += fmin(now - launch->listened, 2e-3 * TICK_MILLISECONDS);
        if (due && !link->asked && !seat->ended)
            link->asked = send(link->keeper, "?", 1, MSG_NOSIGNAL) == 1;
    }
    launch->asked = due ? now : launch->asked;
    launch->listened = now;
}

/* Waits a moment, and moves what can be moved. Only the answer of seat `awaited` is read, so that
 * the program holds one at a time. */
static bool pump(ls_launch *launch, int awaited, ls_error *error) {
    enum { OUTPUT, NEAR, FAR, KEEPERS, RANKS = KEEPERS + LS_MAX_RANKS, ALL = RANKS + LS_MAX_RANKS };
    ls_rendezvous *rendezvous = &launch->rendezvous;
    ls_launcher *launcher = &launch->launcher;
    const int n_seats = launch->roster.n_seats;
    struct pollfd sources[ALL] = {{launcher->output, POLLIN},
                                  {rendezvous->near, POLLIN},
                                  {rendezvous->admits_far ? rendezvous->far : -1, POLLIN}};
    for (int seat = 0; seat < LS_MAX_RANKS; seat++) {
        const ls_link *link = &launch->links[seat];
        const short events = (short)((seat == awaited ? POLLIN : 0) |
                                     (ls_outbox_is_empty(&link->order) ? 0 : POLLOUT));
        sources[KEEPERS + seat] = (struct pollfd){seat < n_seats ? link->keeper : -1, POLLIN};
        sources[RANKS + seat] = (struct pollfd){events ? link->rank : -1, events};
    }
    poll(sources, ALL, TICK_MILLISECONDS);
    const double now = ls_clock_seconds();
    if (sources[OUTPUT].revents)
        ls_tail_read(&launcher->printed, &launcher->output);
    if (!rendezvous->admits_far && strstr(launcher->printed.text, LS_FAR_NOTICE))
        ls_admit_far_ranks(rendezvous);
    for (int seat = 0; seat < n_seats; seat++)
        if ((sources[KEEPERS + seat].revents && !hear_keeper(launch, seat, now, error)) ||
            !serve_rank(&launch->links[seat], &sources[RANKS + seat], error))
            return false;
    ask_keepers(launch, now);
    return (!sources[NEAR].revents || admit(launch, rendezvous->near, error)) &&
           (!sources[FAR].revents || admit(launch, rendezvous->far, error));
}

/* One round of the loop. */
static bool attend(ls_launch *launch, int awaited, double deadline, ls_error *error) {
    const double now = ls_clock_seconds();
    ls_trouble trouble = ls_find_trouble(&launch->roster, launch->patience, now);
    if (!trouble && launch->launcher.output < 0)
        trouble = LS_LAUNCHER_ENDED;
    if (!trouble && now > deadline)
        trouble = LS_RANKS_OVERDUE;
    if (!trouble)
        return pump(launch, awaited, error);
    while (launch->roster.n_seats > 0 && ls_clock_seconds() < now + SETTLING_SECONDS)
        if (!pump(launch, -1, error))
            return false;
    ls_explain_trouble(&launch->roster, trouble, &launch->launcher.printed, error);
    return false;
}

bool ls_launcher_takes_number(const char *launcher) {
    return strcmp(launcher, "local") == 0 || strstr(launcher, "{ranks}");
}

bool ls_start_launch(ls_launch *launch, const char *launcher, int n_ranks, double patience,
                     double deadline, ls_error *error) {
    *launch = (ls_launch){.least_size = ls_launcher_takes_number(launcher) ? n_ranks : 1,
                          .patience = patience};
    if (!ls_open_rendezvous(&launch->rendezvous, error) ||
        !ls_start_launcher(&launch->launcher, launcher, n_ranks, launch->rendezvous.address,
                           error)) {
        ls_close(&launch->rendezvous.near);
        ls_close(&launch->rendezvous.far);
        return false;
    }
    while (launch->roster.n_joined == 0 || launch->roster.n_joined < launch->roster.size)
        if (!attend(launch, -1, deadline, error))
            return false;
    return true;
}

long ls_begin_order(ls_launch *launch, int n_ranks) {
    launch->roster.n_working = n_ranks;
    return ++launch->roster.order;
}

ls_outbox *ls_order_for(ls_launch *launch, int rank) {
    ls_outbox *order = &launch->links[ls_seat_of(&launch->roster, rank)].order;
    *order = (ls_outbox){0};
    return order;
}

bool ls_await_answer(ls_launch *launch, int rank, double deadline, ls_inbox *answer,
                     ls_error *error) {
    const int seat = ls_seat_of(&launch->roster, rank);
    while (!launch->links[seat].answer.whole)
        if (!attend(launch, seat, deadline, error))
            return false;
    *answer = launch->links[seat].answer;
    launch->links[seat].answer = (ls_inbox){0};
    return true;
}

static void hang_up_on_all(ls_launch *launch) {
    ls_close(&launch->rendezvous.near);
    ls_close(&launch->rendezvous.far);
    for (ls_link *link = launch->links; link < launch->links + launch->roster.n_seats; link++) {
        ls_close(&link->keeper);
        ls_close(&link->rank);
        ls_inbox_clear(&link->report);
        ls_inbox_clear(&link->answer);
    }
}

void ls_abort_launch(ls_launch *launch) {
    if (!launch->launcher.process)
        return;
    ls_abort_launcher(&launch->launcher);
    hang_up_on_all(launch);
}

/* A rank closes its device and exits when its connection ends. No case is to blame if that goes
 * wrong, as when a sanitizer finds a leak. */
static void dismiss_ranks(ls_launch *launch) {
    const ls_roster *roster = &launch->roster;
    const double deadline = ls_clock_seconds() + EXIT_SECONDS;
    for (int seat = 0; seat < roster->n_seats; seat++)
        ls_close(&launch->links[seat].rank);
    for (const ls_seat *seat = roster->seats; seat < roster->seats + roster->n_seats; seat++) {
        ls_error error;
        while (!seat->ended && ls_clock_seconds() < deadline && pump(launch, -1, &error))
            continue;
        ls_error_set(&error, LS_FAILED, "rank %d did not end well", seat->rank);
        ls_quote_tail(&seat->report.output, "its last output", &error);
        if (seat->report.code != 0)
            fprintf(stderr, "%s\n", error.message);
    }
}

void ls_end_launch(ls_launch *launch) {
    if (!launch->launcher.process)
        return;
    if (!launch->launcher.aborted)
        dismiss_ranks(launch);
    hang_up_on_all(launch);
    ls_end_launcher(&launch->launcher);
}
