/* Holding a traced tensor to a formula of other tensors, element by element. */
#ifndef LS_JUDGE_UPDATE_RULE_H
#define LS_JUDGE_UPDATE_RULE_H

#include "harness/judge/trace_check.h"

typedef struct {
    ls_trace_check *check;
    const ls_program *program; /* of the plain job, to name ops */
    int updates;               /* applied before this step */
    int good, bad;             /* the scaler's counters before this step */
    bool skipped;              /* this step */
    ls_arena arena;            /* for tensors that ranks hold in parts; freed after each leaf */
} ls_updating;

enum { LS_RULE_TILE = 512, LS_RULE_INPUTS = 6 };

typedef struct {
    int64_t count;
    double x[LS_RULE_INPUTS][LS_RULE_TILE], got[LS_RULE_TILE];
    /* For the formula to set. A negative slack says that a term may overflow: an infinity or a NaN
     * then passes, while a number is still held to the slack's size. */
    double want[LS_RULE_TILE], slack[LS_RULE_TILE];
} ls_rule_tile;

typedef struct {
    const char *text; /* finishes the sentence "NAME is not ..." */
    /* Threads call it at once. NULL asks for inputs[0] rounded to the tensor's dtype, bit for bit.
     */
    void (*formula)(const void *context, ls_rule_tile *tile);
    const void *context;
    const ls_tensor *inputs[LS_RULE_INPUTS]; /* of the tensor's shape; some may be NULL */
} ls_rule;

/* ls_find_traced, for the step being judged or the one before it. */
bool ls_find_now(ls_updating *updating, const char *name, const ls_type *shape, ls_tensor *tensor);
bool ls_find_before(ls_updating *updating, const char *name, const ls_type *shape,
                    ls_tensor *tensor);

/* Holds each element to its slack, plus its own rounding when it is stored in 16 bits. */
void ls_check_rule(ls_updating *updating, const char *name, const ls_tensor *got,
                   const ls_rule *rule);
void ls_check_scalar(ls_updating *updating, const char *name, double want, double slack,
                     const char *text);
/* The tensor must be, bit for bit, `want` rounded to the tensor's dtype. */
void ls_check_copy(ls_updating *updating, const char *name, const ls_tensor *want,
                   const char *text);

#endif
