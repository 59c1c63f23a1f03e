/* What is known of a launch's processes, and which to name when it goes wrong. */
#ifndef LS_RANKS_ROSTER_H
#define LS_RANKS_ROSTER_H

#include "harness/backend/ranks/keeper.h"
#include "harness/backend/ranks/rendezvous.h"

typedef struct {
    int rank;              /* -1 until it has joined its world */
    ls_rank_report report; /* the latest */
    double silence;        /* seconds for which it has been stopped, or has owed a report */
    double ended;          /* when the program learnt of its end; or 0 */
} ls_seat;

/* A zeroed roster is an empty one. */
typedef struct {
    ls_seat seats[LS_MAX_RANKS]; /* in the order in which their keepers called */
    int n_seats, n_joined;
    int size;          /* of the ranks' world; 0 until one has joined */
    long order;        /* the number of the present one */
    int n_working;     /* it is for ranks [0, n_working) */
    double progressed; /* when a report last showed that its rank had moved on */
} ls_roster;

/* Enters a keeper, and sets hello->seat; or the rank of one. Refuses what cannot be part of one
 * world that has `least_size` ranks or more. */
bool ls_enrol(ls_roster *roster, ls_hello *hello, int least_size, ls_error *error);
/* -1 if the rank has not joined. */
int ls_seat_of(const ls_roster *roster, int rank);
/* `number` is that of the seat. */
void ls_take_report(ls_roster *roster, int number, const ls_rank_report *report, double now);

typedef enum {
    LS_NO_TROUBLE,
    LS_RANK_ENDED,
    LS_RANK_SILENT,
    LS_RANKS_STRANDED, /* one has given up, and all that still work wait for data */
    LS_RANKS_OVERDUE,
    LS_LAUNCHER_ENDED,
} ls_trouble;

/* Any of the first four. `patience` is the silence that is allowed. */
ls_trouble ls_find_trouble(const ls_roster *roster, double patience, double now);
/* Names the rank at fault, with its last output, and then each rank's last collective. `launcher`
 * is what that has printed. */
void ls_explain_trouble(const ls_roster *roster, ls_trouble trouble, const ls_tail *launcher,
                        ls_error *error);

#endif
