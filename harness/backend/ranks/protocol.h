/* What the program and its rank processes tell each other: an order to each, and an answer from
 * each. Both ends are the same program, so structs travel as they are. */
#ifndef LS_RANKS_PROTOCOL_H
#define LS_RANKS_PROTOCOL_H

#include "harness/backend/backend.h"
#include "harness/backend/ranks/keeper.h"

#include <limits.h>

/* The hidden command that a launcher is given to start. */
#define LS_RANK_COMMAND "rank"

typedef enum {
    LS_ORDER_OPEN, /* for all ranks. Body: the device's name, then keys and values, as C strings */
    LS_ORDER_RUN,  /* body: a job. Its answer's: a trace of that rank */
    LS_ORDER_INSPECT, /* the same, watched */
    LS_ORDER_CALL,    /* one op or collective; see remote_call.h */
} ls_order_kind;

/* The body follows. */
typedef struct {
    ls_order_kind kind;
    int n_ranks; /* ranks [0, n_ranks) carry it out */
    long number;
    double timeout_seconds;   /* LS_ORDER_OPEN */
    bool borrows;             /* LS_ORDER_OPEN */
    ls_inspection inspection; /* LS_ORDER_INSPECT, without its pointer */
    char evidence[PATH_MAX], crash_folder[PATH_MAX];
} ls_rank_order;

/* The device's description follows as JSON, then the body. */
typedef struct {
    int rank;
    ls_error error;         /* LS_OK if the order was carried out */
    ls_liberties liberties; /* without its pointer */
    ls_failure failure;
    ls_judge_record judges[LS_JUDGES];
    size_t description_bytes;
} ls_rank_answer;

#define LS_PROTOCOL_LAYOUT                                                                         \
    ((int)(sizeof(ls_rank_order) + 31 * sizeof(ls_rank_answer) + 961 * sizeof(ls_rank_report)))

#endif
