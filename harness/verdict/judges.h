/* The judges. A row gives the enumerator, and the name that users type and reports store. Within a
 * step, the failure of an earlier row is the likelier cause, and is the one reported.
 *
 * OPS rows watch each op while the job runs, in audit/inspect.c. A TRACE row is the function
 * ls_judge_NAME, which gets the finished trace. */
#ifndef LS_VERDICT_JUDGES_H
#define LS_VERDICT_JUDGES_H

enum {
    /* It runs after the others, whose failure spares it the later steps, and takes only the first
     * and last step of a slow case. */
    LS_COSTLY = 1 << 0,
    /* Its bound is that of a correct rounding, so a correct run uses nearly all of it. */
    LS_TIGHT = 1 << 1,
};

#define LS_JUDGE_ROWS(OPS, TRACE)                                                                  \
    OPS(LS_JUDGE_AUDIT, audit, LS_TIGHT)                                                           \
    OPS(LS_JUDGE_PROBE, probe, 0)                                                                  \
    OPS(LS_JUDGE_REPLAY, replay, 0)                                                                \
    TRACE(LS_JUDGE_REPLICAS, replicas, 0)                                                          \
    TRACE(LS_JUDGE_ENVELOPE, envelope, LS_COSTLY)                                                  \
    TRACE(LS_JUDGE_UPDATE, update, LS_TIGHT)                                                       \
    TRACE(LS_JUDGE_TWIN, twin, LS_COSTLY)

#endif
