/* What the files of a vote share. ballots.c collects answers, tally.c counts them, health.c
 * compares speeds and temperatures, and vote.c says what they found.
 *
 * A group is the cards that have one setup. A ballot is one question put to a group: the bits of a
 * case on a seed. A card is one voter, however many reports it is in. Cards that ran a case
 * together cannot be told apart, so they are one voter too, as is a host without cards. */
#ifndef LS_FLEET_BALLOTS_H
#define LS_FLEET_BALLOTS_H

#include "harness/fleet/setup.h"
#include "harness/report/findings.h"
#include "reference/base/index.h"
#include "reference/graph/job.h"

typedef struct {
    json_t *identity; /* {name, host, label, device, uuids, reports, planted_fault} */
    json_t
        *charges; /* {id, seed, text, op, failed, rerun} for each ballot that it lost or failed */
    json_t *left_out; /* the first few ids */
    int n_left_out, n_compared;
    bool cut_short;
    double seconds, passes;     /* of its cases that passed, outside burns */
    double flops, burn_seconds; /* in burns */
    json_int_t celsius, ecc_uncorrected;
    json_t *throttle;   /* the reasons besides the power cap */
    int choice, failed; /* tally.c's, for the ballot at hand */
} ls_voter;

typedef struct {
    const char *report;     /* the first that gave it */
    const char *cause, *op; /* of a failure; otherwise NULL */
    const char *rerun;
    uint64_t sizes;    /* a hash of the shapes, which follow the room on a card */
    uint64_t *runs;    /* the digest of each */
    int n_runs, count; /* `count` is tally.c's */
} ls_answer;

typedef struct {
    int voter, answer;
} ls_cast_vote;

/* A burn keeps its first round, and a digest of the next two, the next four and so on: stages 1, 2
 * and on. Of the later rounds themselves it keeps only some, mostly failures. */
enum { LS_LATER_ROUND = -1 };

typedef struct {
    const char *source, *op; /* `op` is "" for a whole job */
} ls_ballot_run;

typedef struct {
    const char *id;
    long long seed;
    int stage;
    ls_ballot_run *runs;
    ls_answer *answers;
    ls_cast_vote *votes;
    int n_runs, n_answers, n_votes;
    ls_index answer_index;
} ls_ballot;

typedef struct {
    json_t *setup, *unrepeatable; /* the ops that its backend declares so */
    bool gpu;
    ls_voter *voters;
    ls_ballot *ballots;
    int n_voters, n_ballots, n_compared;
    ls_index voter_index, ballot_index;
} ls_group;

typedef struct {
    ls_arena arena;
    json_t *document;
    const ls_names *ignored; /* patterns of a setup's keys */
    ls_group *groups;
    int n_groups, n_reports;
    ls_index group_index;
} ls_poll;

/* As ls_reader_of_reports takes parts. */
bool ls_cast_votes(void *poll, const char *path, const json_t *parts);
void ls_free_poll(ls_poll *poll);

/* Charges the voters, and adds the findings that are about cases. */
bool ls_tally(json_t *document, ls_group *group);
/* Adds the voters that are slow or hot. */
bool ls_compare_health(json_t *document, const ls_group *group);

#endif
