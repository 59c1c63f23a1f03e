/* What the judges found in one run. */
#ifndef LS_VERDICT_VERDICT_H
#define LS_VERDICT_VERDICT_H

#include "harness/verdict/judges.h"
#include "reference/base/limits.h"
#include "reference/graph/tensor.h"

#include <jansson.h>

typedef enum { LS_JUDGE_ROWS(LS_ENUMERATOR, LS_ENUMERATOR) LS_JUDGES } ls_judge;

enum { LS_MAP_SIDE = 32, LS_FIELD = 2 * LS_MAX_NAME };

/* Where in a tensor the errors lie. The tensor is seen as rows by its last axis, and cut into at
 * most LS_MAP_SIDE cells each way; each cell holds its largest absolute error. */
typedef struct {
    int rows, columns; /* 0 when there is no map */
    float cells[LS_MAP_SIDE * LS_MAP_SIDE];
    /* How many elements have at least half the relative error of the one that the failure names.
     * This shows a row that is wrong by a factor, however small most of its values are. */
    uint32_t alike[LS_MAP_SIDE * LS_MAP_SIDE];
} ls_error_map;

/* Plain bytes, so that it can be copied between processes. Unknown parts are "", -1 or absent. */
typedef struct {
    bool failed;
    bool inconclusive;  /* nothing is known to be wrong, but no bound was tight enough to tell */
    char judge[16];     /* a judge's name, or an assertion's */
    char message[2048]; /* holds an error's whole message */
    char hint[256];     /* a known pattern that the evidence fits */
    int step, rank;
    int position; /* of the op in its program, to order failures within a step */
    char op[32], phase[16], scope[LS_FIELD], source[1024], tensor[LS_FIELD];
    ls_type type;  /* of the tensor, when `index` is known */
    int64_t index; /* flat */
    bool has_values;
    double got, want, bound;
    ls_error_map map;
    char saved[1024]; /* a file or folder that holds the evidence */
} ls_failure;

typedef struct {
    bool ran;
    double share;   /* the largest part of a bound that was used */
    char note[160]; /* why it did not run, or what it left out */
} ls_judge_record;

typedef struct {
    double loss;     /* NaN for a forward-only job */
    double share;    /* the envelope's error over its bound; NaN where it did not run */
    double ratio;    /* the error over that of the reference that rounds to nearest; or NaN */
    bool conclusive; /* the bound was tight enough to mean something */
    bool skipped;    /* the scaler skipped the update */
} ls_step_record;

typedef struct {
    ls_failure failure; /* the earliest */
    ls_judge_record judges[LS_JUDGES];
    ls_step_record *steps; /* indexed by step, from 1; NULL when there is no job */
    int n_steps;
    double flops;  /* of the matmuls that were checked in every element; 0 when not counted */
    char ran[256]; /* what ran, where the case alone does not say: shapes, calls; or "" */
} ls_verdict;

const char *ls_judge_name(ls_judge judge);
bool ls_judge_is_costly(ls_judge judge);
bool ls_judge_is_tight(ls_judge judge);

/* A failure with a message and nothing else known. */
ls_failure ls_new_failure(const char *judge, int step, const char *format, ...) LS_PRINTF(3, 4);
/* Fills in tensor, type, index, got, want, bound and the map, from tensors of one shape. */
void ls_failure_in_tensor(ls_failure *failure, const char *tensor, const ls_tensor *got,
                          const ls_tensor *want, int64_t index, double bound);
/* The same in two parts, for tensors that are not at hand whole. The first leaves the map empty.
 * The second adds to it a run of elements that starts at the flat index `first`. */
void ls_failure_at_value(ls_failure *failure, const char *tensor, const ls_type *type,
                         int64_t index, double got, double want, double bound);
void ls_map_tensors(ls_failure *failure, int64_t first, const ls_tensor *got,
                    const ls_tensor *want);

/* Keeps the earlier of `failure` and the verdict's own; one that is inconclusive comes last. */
void ls_verdict_fail(ls_verdict *verdict, const ls_failure *failure);
/* Whether something is known to be wrong. After an inconclusive failure the search goes on. */
static inline bool ls_is_conclusive(const ls_failure *failure) {
    return failure->failed && !failure->inconclusive;
}
/* Records that a judge ran and used `share` of a bound. */
void ls_verdict_share(ls_verdict *verdict, ls_judge judge, double share);
void ls_verdict_note(ls_verdict *verdict, ls_judge judge, const char *format, ...) LS_PRINTF(3, 4);

/* The `failure` object, and a run's `rejected`, `judges` and `steps`: see docs/reports.md. */
json_t *ls_failure_json(const ls_failure *failure);
json_t *ls_verdict_json(const ls_verdict *verdict);

#endif
