/* The judges. A row gives the enumerator, and the name that users type and reports store. Within a
 * step, the failure of an earlier row is the likelier cause, and is the one reported.
 *
 * OPS rows watch each op while the job runs, in audit/inspect.c. A TRACE row is the function
 * ls_judge_NAME, which gets the finished trace. Those marked costly come after the others, whose
 * failure spares them the later steps, and take only the first and last step of a slow case. */
#ifndef LS_VERDICT_JUDGES_H
#define LS_VERDICT_JUDGES_H

#define LS_JUDGE_ROWS(OPS, TRACE)                                                                  \
    OPS(LS_JUDGE_AUDIT, audit, false)                                                              \
    OPS(LS_JUDGE_PROBE, probe, false)                                                              \
    OPS(LS_JUDGE_REPLAY, replay, false)                                                            \
    TRACE(LS_JUDGE_REPLICAS, replicas, false)                                                      \
    TRACE(LS_JUDGE_ENVELOPE, envelope, true)                                                       \
    TRACE(LS_JUDGE_UPDATE, update, false)                                                          \
    TRACE(LS_JUDGE_TWIN, twin, true)

#endif
