/* A running launcher, and the connections to the ranks under it. A zeroed ls_launch is none. */
#ifndef LS_RANKS_LAUNCH_H
#define LS_RANKS_LAUNCH_H

#include "harness/backend/ranks/launcher.h"
#include "harness/backend/ranks/message.h"
#include "harness/backend/ranks/roster.h"

typedef struct {
    int keeper, rank; /* sockets; each is -1 when there is none */
    ls_inbox report, answer;
    ls_outbox order;
    bool asked; /* for a report, which has not come yet */
} ls_link;

typedef struct {
    ls_launcher launcher;
    ls_rendezvous rendezvous;
    ls_roster roster;
    ls_link links[LS_MAX_RANKS]; /* by seat */
    int least_size;
    double patience;        /* with a rank that has fallen silent, in seconds */
    double listened, asked; /* when the program last did */
} ls_launch;

/* Deadlines are on ls_clock_seconds. After a failure a launch can only be aborted and ended. */

/* Starts the launcher for `n_ranks`, and waits until all ranks have joined. They may be more,
 * and fewer only if the launcher takes no number. */
bool ls_start_launch(ls_launch *launch, const char *launcher, int n_ranks, double patience,
                     double deadline, ls_error *error);
bool ls_launcher_takes_number(const char *launcher);

/* Begins an order for ranks [0, n_ranks), and returns its number. */
long ls_begin_order(ls_launch *launch, int n_ranks);
/* What is added to it is sent while answers are awaited. */
ls_outbox *ls_order_for(ls_launch *launch, int rank);
/* The caller clears the answer. */
bool ls_await_answer(ls_launch *launch, int rank, double deadline, ls_inbox *answer,
                     ls_error *error);

/* Has the ranks ended, and does not wait. */
void ls_abort_launch(ls_launch *launch);
/* Dismisses the ranks and waits for them; ends them if they do not go. */
void ls_end_launch(ls_launch *launch);

#endif
