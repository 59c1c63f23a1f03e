#include "harness/backend/ranks/roster.h"

#include "reference/base/error.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MISSED_BEATS_SECONDS (6 * LS_BEAT_SECONDS)
#define APPEND(error, format, ...)                                                                 \
    ls_error_set(error, (error)->status, "%s" format, (error)->message, __VA_ARGS__)

void ls_roster_begin_order(ls_roster *roster, int n_working, double now) {
    roster->n_working = n_working;
    roster->heard = now; /* nobody listened between orders */
    roster->failure.status = LS_OK;
    roster->output[0] = '\0';
    for (ls_rank_record *rank = roster->ranks; rank < roster->ranks + LS_MAX_RANKS; rank++) {
        rank->working = rank->waiting = rank->in_collective = false;
        rank->collectives = 0;
    }
}

void ls_roster_add_output(ls_roster *roster, const char *bytes, size_t count) {
    char *output = roster->output;
    size_t length = strlen(output);
    for (size_t at = 0; at < count; at++) {
        if (length == sizeof roster->output - 1) {
            length -= length / 8;
            memmove(output, output + sizeof roster->output - 1 - length, length);
        }
        output[length++] = bytes[at] ? bytes[at] : ' ';
    }
    output[length] = '\0';
}

/* A gap in which nobody was heard counts for little: the launcher or this process was stalled, and
 * the next rank to speak is merely the first. */
static void count_silence(ls_roster *roster, double now) {
    for (ls_rank_record *rank = roster->ranks; rank < roster->ranks + LS_MAX_RANKS; rank++)
        rank->missed += fmin(now - roster->heard, 2 * LS_BEAT_SECONDS);
    roster->heard = now;
}

static void note(ls_roster *roster, int number, ls_news news, long value, const char *text,
                 double now) {
    ls_rank_record *rank = &roster->ranks[number];
    count_silence(roster, now);
    rank->missed = 0;
    if (news == LS_NEWS_ALIVE) {
        rank->process = value;
        snprintf(rank->host, sizeof rank->host, "%s", text);
    } else if (news == LS_NEWS_TERMINATED) {
        rank->terminated = ++roster->n_terminated;
    } else {
        rank->working = news != LS_NEWS_DONE;
        rank->in_collective = news == LS_NEWS_ENTERED;
        rank->waiting = news == LS_NEWS_ENTERED || news == LS_NEWS_WAITING;
        roster->progressed = now;
    }
    /* stderr may lag behind stdout, so what came before this belongs to the order before. */
    if (news == LS_NEWS_WORKING && roster->failed_rank == number)
        roster->failure.status = LS_OK;
    if (news == LS_NEWS_WORKING || news == LS_NEWS_ENTERED) {
        rank->collectives = value;
        snprintf(rank->last_collective, sizeof rank->last_collective, "%s", text);
    }
    if (news == LS_NEWS_DONE && value > LS_OK && value <= LS_FAILED &&
        roster->failure.status == LS_OK) {
        ls_error_set(&roster->failure, (ls_status)value, "%.700s", text);
        roster->failed_rank = number;
    }
}

/* Other text may stand before the marker: a launcher's label, or a line that was never ended. */
static void read_line(ls_roster *roster, double now) {
    const char *line = roster->line, *marker = strstr(line, LS_STATUS_MARKER);
    char *end = NULL;
    const long rank = marker ? strtol(marker + strlen(LS_STATUS_MARKER), &end, 10) : -1;
    if (line[strspn(line, "-")] == '\0')
        return; /* mpirun rules off its messages with long lines of dashes */
    if (rank < 0 || strlen(end) < 4 || end[0] != ' ' || end[2] != ' ') {
        ls_roster_add_output(roster, line, roster->line_length);
        ls_roster_add_output(roster, "\n", 1);
        return;
    }
    const ls_news news = (ls_news)end[1];
    const long value = strtol(end + 3, &end, 10);
    if (rank < LS_MAX_RANKS)
        note(roster, (int)rank, news, value, end + (*end == ' '), now);
}

void ls_roster_hear(ls_roster *roster, const char *bytes, size_t count, double now) {
    for (size_t at = 0; at < count; at++) {
        if (bytes[at] != '\n' && roster->line_length < sizeof roster->line - 1)
            roster->line[roster->line_length++] = bytes[at];
        if (bytes[at] == '\n') {
            roster->line[roster->line_length] = '\0';
            read_line(roster, now);
            roster->line_length = 0;
        }
    }
}

unsigned ls_silent_ranks(const ls_roster *roster, double seconds) {
    unsigned silent = 0;
    for (int rank = 0; rank < LS_MAX_RANKS; rank++)
        if (roster->ranks[rank].process && roster->ranks[rank].missed > seconds)
            silent |= 1U << rank;
    return silent;
}

bool ls_ranks_are_stranded(const ls_roster *roster, double now, double seconds) {
    int waiting = 0;
    for (int rank = 0; rank < roster->n_working; rank++) {
        if (roster->ranks[rank].working && !roster->ranks[rank].waiting)
            return false;
        waiting += roster->ranks[rank].waiting;
    }
    return roster->failure.status != LS_OK && waiting > 0 && now - roster->progressed > seconds;
}

/* Those that left without a farewell; else, once any got SIGTERM, those that were never heard;
 * else the first to get it. */
static unsigned dead_ranks(const ls_roster *roster) {
    unsigned wordless = 0, unheard = 0, first = 0;
    for (int rank = 0; rank < LS_MAX_RANKS; rank++) {
        wordless |= (unsigned)(roster->ranks[rank].process && !roster->ranks[rank].terminated)
                    << rank;
        unheard |= (unsigned)(!roster->ranks[rank].process && rank < roster->n_working) << rank;
        first |= (unsigned)(roster->ranks[rank].terminated == 1) << rank;
    }
    return wordless ? wordless : first && unheard ? unheard : first;
}

/* Of the ranks that still work, those that are furthest behind and wait for nobody. */
static unsigned lagging_ranks(const ls_roster *roster) {
    unsigned lagging = 0;
    long least = LONG_MAX;
    for (int number = 0; number < roster->n_working; number++) {
        const ls_rank_record *rank = &roster->ranks[number];
        const long progress = rank->collectives + (rank->waiting ? INT_MAX : 0);
        if (!rank->working || progress > least)
            continue;
        lagging = (progress < least ? 0 : lagging) | 1U << number;
        least = progress;
    }
    return lagging;
}

static void blame(unsigned ranks, const char *deed, const char *otherwise, ls_error *error) {
    ls_error_set(error, LS_FAILED, "%s",
                 !ranks                ? otherwise
                 : ranks & (ranks - 1) ? "ranks"
                                       : "rank");
    for (int rank = 0; rank < LS_MAX_RANKS; rank++)
        if (ranks >> rank & 1)
            APPEND(error, " %d%s", rank, ranks >> rank > 1 ? "," : deed);
}

static void list_ranks(const ls_roster *roster, ls_error *error) {
    for (int number = 0; number < roster->n_working; number++) {
        const ls_rank_record *rank = &roster->ranks[number];
        if (!rank->process)
            continue;
        APPEND(error, "\n  rank %d (%s, process %ld): ", number, rank->host, rank->process);
        if (rank->collectives == 0)
            APPEND(error, "%s", "before its first collective");
        else
            APPEND(error, "%s collective %ld, %s", rank->in_collective ? "in" : "after",
                   rank->collectives, rank->last_collective);
    }
}

void ls_explain_trouble(const ls_roster *roster, ls_trouble trouble, double now, ls_error *error) {
    unsigned silent = ls_silent_ranks(roster, MISSED_BEATS_SECONDS);
    if (!roster->ranks[1].process && roster->ranks[0].process &&
        now - roster->heard > MISSED_BEATS_SECONDS)
        silent = 1; /* there is no other rank to judge by */
    if (trouble == LS_LAUNCH_ENDED)
        blame(dead_ranks(roster), " died", "the launcher ended before any rank had started", error);
    else if (silent)
        blame(silent, " stopped responding", "", error);
    else if (trouble == LS_LAUNCH_STRANDED)
        ls_error_set(error, roster->failure.status, "rank %d: %s", roster->failed_rank,
                     roster->failure.message);
    else
        blame(lagging_ranks(roster), " did not finish within the deadline",
              "the launcher gave no answer within the deadline", error);
    if (error->status != LS_FAILED)
        return;
    list_ranks(roster, error);
    if (trouble != LS_LAUNCH_STRANDED && roster->failure.status != LS_OK)
        APPEND(error, "\nrank %d reported: %s", roster->failed_rank, roster->failure.message);
    size_t length = strlen(roster->output);
    while (length > 0 && roster->output[length - 1] == '\n')
        length--;
    if (length > 0)
        APPEND(error, "\nthe launcher printed:\n%.*s", (int)length, roster->output);
}
