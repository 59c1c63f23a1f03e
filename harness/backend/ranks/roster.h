/* What is known of a launch from its stderr, and whom to blame when it goes wrong. Times are in
 * seconds, on any one clock. */
#ifndef LS_RANKS_ROSTER_H
#define LS_RANKS_ROSTER_H

#include "harness/backend/ranks/status.h"

typedef struct {
    long process; /* 0 until it has been heard from */
    char host[72];
    double missed;  /* for how long others have been heard, and it has not */
    int terminated; /* its place, from 1, among those that got SIGTERM; or 0 */
    /* Of the present order. */
    bool working, waiting, in_collective;
    long collectives;
    char last_collective[120];
} ls_rank_record;

/* A zeroed roster is an empty one. */
typedef struct {
    ls_rank_record ranks[LS_MAX_RANKS];
    int n_terminated;
    double heard;  /* when any rank last was */
    int n_working; /* the present order is for ranks [0, n_working) */
    /* The first rank that could not carry out the present order. */
    ls_error failure;
    int failed_rank;
    double progressed;         /* when any rank last told of its work */
    char line[LS_STATUS_LINE]; /* not yet ended */
    size_t line_length;
    char output[900]; /* the end of all other text */
} ls_roster;

void ls_roster_begin_order(ls_roster *roster, int n_working, double now);
/* Takes bytes of the launcher's stderr, cut anywhere. */
void ls_roster_hear(ls_roster *roster, const char *bytes, size_t count, double now);
void ls_roster_add_output(ls_roster *roster, const char *bytes, size_t count);

/* The ranks, as bits, that have said nothing while others were heard for `seconds`. */
unsigned ls_silent_ranks(const ls_roster *roster, double seconds);
/* Whether a rank has given up, and every one still working has since been waiting for `seconds`. */
bool ls_ranks_are_stranded(const ls_roster *roster, double now, double seconds);

typedef enum {
    LS_LAUNCH_ENDED,
    LS_LAUNCH_SILENT,
    LS_LAUNCH_STRANDED,
    LS_LAUNCH_OVERDUE,
} ls_trouble;

/* Names the rank at fault, then each rank's last collective, then what the launcher printed. */
void ls_explain_trouble(const ls_roster *roster, ls_trouble trouble, double now, ls_error *error);

#endif
