/* Trouble spreads: when one rank dies or hangs, the others wait for it, give up, or are ended by
 * the launcher. So for each kind of trouble the ranks are put in an order, and the first is named:
 * of the dead, the earliest whose end is not the kind that merely follows another's; of the slow,
 * those with the fewest collectives behind them that are not waiting for anyone. */
#include "harness/backend/ranks/roster.h"

#include "reference/base/error.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

#define APPEND(error, format, ...)                                                                 \
    ls_error_set(error, (error)->status, "%s" format, (error)->message, __VA_ARGS__)

#define STRANDED_SECONDS 1.0
#define NOTABLE_SILENCE_SECONDS 1.5

static const char advice[] =
    "Use the launcher of the MPI that lockstep was built with; or Hydra, with MPICH's libmpi.so.12 "
    "on LD_LIBRARY_PATH; or give srun --mpi=pmix for Open MPI, --mpi=pmi2 for MPICH";

static bool refuse_worlds(int processes, int size, ls_error *error) {
    return ls_fail(error, LS_FAILED,
                   "the launcher was to start %d processes as one MPI world, but a world has only "
                   "%d. %s",
                   processes, size, advice);
}

bool ls_enrol(ls_roster *roster, ls_hello *hello, int least_size, ls_error *error) {
    const bool is_keeper = hello->seat < 0;
    if (is_keeper ? roster->n_seats == LS_MAX_RANKS : hello->size > LS_MAX_RANKS)
        return ls_fail(error, LS_INVALID,
                       "the launcher started more ranks than the %d that can be used: put {ranks} "
                       "in it",
                       LS_MAX_RANKS);
    if (is_keeper) {
        hello->seat = roster->n_seats++;
        roster->seats[hello->seat].rank = -1;
        return !roster->size || roster->n_seats <= roster->size ||
               refuse_worlds(roster->n_seats, roster->size, error);
    }
    int processes = roster->n_seats > least_size ? roster->n_seats : least_size;
    processes = hello->launched > processes ? hello->launched : processes;
    if (hello->size < processes)
        return refuse_worlds(processes, hello->size, error);
    if (hello->seat >= roster->n_seats || roster->seats[hello->seat].rank >= 0 || hello->rank < 0 ||
        hello->rank >= hello->size || ls_seat_of(roster, hello->rank) >= 0 ||
        (roster->size && hello->size != roster->size))
        return ls_fail(error, LS_FAILED,
                       "the launcher's processes are not one world: rank %d of %d "
                       "does not fit the others",
                       hello->rank, hello->size);
    roster->seats[hello->seat].rank = hello->rank;
    roster->size = hello->size;
    roster->n_joined++;
    return true;
}

int ls_seat_of(const ls_roster *roster, int rank) {
    int seat = roster->n_seats - 1;
    while (seat >= 0 && roster->seats[seat].rank != rank)
        seat--;
    return seat;
}

void ls_take_report(ls_roster *roster, int number, const ls_rank_report *report, double now) {
    ls_seat *seat = &roster->seats[number];
    if (seat->ended)
        return;
    if (report->progress.events != seat->report.progress.events)
        roster->progressed = now;
    seat->report = *report;
    seat->silence = report->fate == LS_RANK_STOPPED ? seat->silence : 0;
    seat->ended = report->fate > LS_RANK_STOPPED ? now : 0;
}

/* Of the present order. A rank that has not begun it works, and has done nothing. */
static const ls_progress *progress_of(const ls_roster *roster, const ls_seat *seat) {
    static const ls_progress none = {0}, idle = {.done = true};
    return seat->rank >= roster->n_working                ? &idle
           : seat->report.progress.order == roster->order ? &seat->report.progress
                                                          : &none;
}

static const ls_seat *first_to_give_up(const ls_roster *roster) {
    for (int rank = 0; rank < roster->n_joined; rank++) {
        const int seat = ls_seat_of(roster, rank);
        if (seat >= 0 && progress_of(roster, &roster->seats[seat])->failure.status != LS_OK)
            return &roster->seats[seat];
    }
    return NULL;
}

ls_trouble ls_find_trouble(const ls_roster *roster, double patience, double now) {
    bool silent = false, waiting = false, moving = now - roster->progressed < STRANDED_SECONDS;
    for (const ls_seat *seat = roster->seats; seat < roster->seats + roster->n_seats; seat++) {
        const ls_progress *progress = progress_of(roster, seat);
        if (seat->ended)
            return LS_RANK_ENDED;
        silent |= seat->silence > patience;
        waiting |= !progress->done && progress->waiting;
        moving |= !progress->done && !progress->waiting;
    }
    return silent                                           ? LS_RANK_SILENT
           : waiting && !moving && first_to_give_up(roster) ? LS_RANKS_STRANDED
                                                            : LS_NO_TROUBLE;
}

/* An MPI library that loses a peer exits or aborts, and a launcher sends SIGTERM. No other signal
 * follows from another rank's end, whichever report came first. */
static int innocence(const ls_seat *seat) {
    const ls_rank_report *report = &seat->report;
    if (report->fate == LS_RANK_KILLED && report->code != SIGABRT && report->code != SIGTERM)
        return 0;
    return report->fate == LS_RANK_CANCELLED ? 2 : 1;
}

static bool ended_before(const ls_seat *a, const ls_seat *b) {
    if (innocence(a) != innocence(b))
        return innocence(a) < innocence(b);
    return a->ended != b->ended ? a->ended < b->ended : a->report.fate < b->report.fate;
}

/* The trouble's rule for which of two suspects is the likelier cause. */
static bool comes_before(const ls_roster *roster, ls_trouble trouble, const ls_seat *a,
                         const ls_seat *b) {
    const ls_progress *first = progress_of(roster, a), *second = progress_of(roster, b);
    if (trouble != LS_RANKS_OVERDUE)
        return trouble == LS_RANK_ENDED && ended_before(a, b);
    return first->waiting != second->waiting ? second->waiting
                                             : first->collectives < second->collectives;
}

static bool is_suspect(const ls_roster *roster, ls_trouble trouble, const ls_seat *seat) {
    return trouble == LS_RANK_ENDED    ? seat->ended > 0
           : trouble == LS_RANK_SILENT ? seat->silence > NOTABLE_SILENCE_SECONDS
                                       : !progress_of(roster, seat)->done;
}

/* Starts the message with the ranks that no other comes before, and returns one of them. */
static const ls_seat *name_culprits(const ls_roster *roster, ls_trouble trouble, ls_error *error) {
    const ls_seat *first = NULL, *const end = roster->seats + roster->n_seats;
    for (const ls_seat *seat = roster->seats; seat < end; seat++)
        if (is_suspect(roster, trouble, seat) &&
            (!first || comes_before(roster, trouble, seat, first)))
            first = seat;
    if (!first)
        return NULL;
    char ranks[4 * LS_MAX_RANKS] = "";
    for (int rank = 0; rank < LS_MAX_RANKS; rank++) {
        const int number = ls_seat_of(roster, rank);
        const ls_seat *seat = number < 0 ? NULL : &roster->seats[number];
        if (seat && is_suspect(roster, trouble, seat) &&
            !comes_before(roster, trouble, first, seat) && seat->report.code == first->report.code)
            snprintf(ranks + strlen(ranks), sizeof ranks - strlen(ranks), ", %d", rank);
    }
    if (first->rank < 0)
        ls_error_set(error, LS_FAILED, "while joining the others, a rank on %.64s",
                     first->report.host);
    else
        ls_error_set(error, LS_FAILED, "rank%s%s", strchr(ranks + 1, ',') ? "s" : "", ranks + 1);
    return first;
}

static void add_fate(const ls_rank_report *report, ls_error *error) {
    if (report->fate == LS_RANK_KILLED)
        APPEND(error, " died of signal %d (%s)", report->code, strsignal(report->code));
    else if (report->fate == LS_RANK_EXITED)
        APPEND(error, " died with exit status %d", report->code);
    else
        APPEND(error, " %s",
               report->fate == LS_RANK_LOST
                   ? "died without a report: killed along with its parent, "
                     "or cut off"
                   : "died of a SIGTERM from outside, as a launcher sends");
}

static void list_ranks(const ls_roster *roster, const ls_seat *culprit, ls_error *error) {
    for (int rank = 0; rank < roster->n_working; rank++) {
        const int number = ls_seat_of(roster, rank);
        if (number < 0)
            continue;
        const ls_seat *seat = &roster->seats[number];
        const ls_progress *progress = progress_of(roster, seat);
        APPEND(error, "\n  rank %d (%.64s, process %ld): ", rank, seat->report.host,
               seat->report.process);
        if (progress->collectives == 0)
            APPEND(error, "%s", "before its first collective");
        else
            APPEND(error, "%s collective %ld, %.119s", progress->in_collective ? "in" : "after",
                   progress->collectives, progress->last_collective);
        if (seat != culprit && seat->ended && seat->report.fate <= LS_RANK_KILLED) {
            APPEND(error, "%s", "; it too");
            add_fate(&seat->report, error);
        }
    }
}

/* Sets the first line, and returns the rank whose output may tell more. */
static const ls_seat *state_trouble(const ls_roster *roster, ls_trouble trouble, ls_error *error) {
    const ls_seat *seat = name_culprits(roster, LS_RANK_ENDED, error);
    if (seat) {
        add_fate(&seat->report, error);
        if (seat->rank < 0 && seat->report.fate == LS_RANK_EXITED)
            APPEND(error, "\nThe launcher may not fit the MPI library. %s", advice);
    } else if ((seat = name_culprits(roster, LS_RANK_SILENT, error))) {
        APPEND(error, " %s", "stopped responding");
    } else if (trouble == LS_LAUNCHER_ENDED) {
        ls_error_set(error, LS_FAILED, "the launcher ended%s",
                     roster->n_seats ? "" : " before any rank had started");
    } else if (trouble == LS_RANKS_STRANDED && (seat = first_to_give_up(roster))) {
        const ls_error *failure = &seat->report.progress.failure;
        ls_error_set(error, failure->status, "rank %d: %.700s", seat->rank, failure->message);
    } else if (roster->n_joined == 0 || roster->n_joined < roster->size) {
        ls_error_set(error, LS_FAILED,
                     "by the deadline %d of the launcher's processes had called back, and %d had "
                     "joined the others",
                     roster->n_seats, roster->n_joined);
        seat = roster->n_seats > 0 ? roster->seats : NULL;
    } else if ((seat = name_culprits(roster, LS_RANKS_OVERDUE, error))) {
        APPEND(error, " %s", "did not finish within the deadline");
    } else {
        ls_error_set(error, LS_FAILED, "the ranks' answers were not all in by the deadline");
    }
    return seat;
}

void ls_explain_trouble(const ls_roster *roster, ls_trouble trouble, const ls_tail *launcher,
                        ls_error *error) {
    const ls_seat *culprit = state_trouble(roster, trouble, error);
    const ls_seat *quitter = first_to_give_up(roster);
    if (error->status != LS_FAILED)
        return;
    if (culprit)
        ls_quote_tail(&culprit->report.output, "its last output", error);
    list_ranks(roster, culprit, error);
    if (quitter && quitter != culprit)
        APPEND(error, "\nrank %d reported: %.700s", quitter->rank,
               quitter->report.progress.failure.message);
    ls_quote_tail(launcher, "the launcher printed", error);
}
