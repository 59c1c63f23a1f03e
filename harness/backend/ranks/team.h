/* The rank processes of one backend. They are kept between orders, and are launched anew only when
 * an order needs more of them, or after a failure. */
#ifndef LS_RANKS_TEAM_H
#define LS_RANKS_TEAM_H

#include "harness/backend/ranks/launch.h"
#include "harness/backend/ranks/protocol.h"

/* Zero it and set `config`. */
typedef struct {
    ls_backend_config config;
    double case_deadline; /* on ls_clock_seconds; 0 gives each order the whole timeout */
    ls_launch launch;
    int launches;                       /* so far */
    int size;                           /* ranks that are ready; 0 when there are none */
    json_t *descriptions[LS_MAX_RANKS]; /* each rank's latest, kept across launches */
    json_t *places;                     /* the `ops` of all their descriptions so far; or NULL */
    ls_liberties liberties;
} ls_team;

typedef struct ls_collector ls_collector;
struct ls_collector {
    /* Takes the answers of the ranks that succeeded, in rising order of rank. */
    bool (*take)(ls_collector *collector, const ls_rank_answer *answer, ls_buffer body,
                 ls_error *error);
    /* Optional. Adds what follows the order's body for this rank alone. */
    void (*give)(ls_collector *collector, int rank, ls_outbox *outbox);
};

bool ls_team_gather(ls_team *team, int n_ranks, ls_error *error);
bool ls_team_order(ls_team *team, ls_rank_order *order, ls_buffer body, ls_collector *collector,
                   ls_error *error);
void ls_team_dismiss(ls_team *team);

#endif
