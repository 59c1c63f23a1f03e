/* What a framework's call means, as a list of primitives and claims about their values. Nothing
 * here knows any framework's ops: they are lowered to this elsewhere. */
#ifndef LS_FORMULA_FORMULA_H
#define LS_FORMULA_FORMULA_H

#include "reference/formula/ball.h"
#include "reference/graph/tensor.h"

/* What numbers are rounded to. Integers, which are LS_I64, never are. */
typedef struct {
    ls_dtype dtype;
    bool tf32; /* f32's range with 11 bits */
} ls_format;

/* A type's name, "tf32" or "int". */
bool ls_parse_format(const char *name, ls_format *format);

typedef enum { LS_JOIN_SUM, LS_JOIN_PROD, LS_JOIN_MAX, LS_JOIN_MIN } ls_join;

typedef struct ls_primitive ls_primitive;
const ls_primitive *ls_find_primitive(const char *name);

/* Each primitive reads only the members that it needs. */
typedef struct {
    const ls_primitive *primitive;
    int n_operands;
    const int *operands; /* earlier nodes */
    ls_format format;
    bool wide;     /* it stays in its format when others are narrowed */
    bool unstable; /* a sort may leave equal numbers in any order */
    const ls_tensor *tensor;
    const double *values; /* a constant's, one for each element of view.shape */
    ls_strided view;
    bool has_strides;
    int64_t axis, size;
    ls_join join;
} ls_node;

/* `got` lies in `want`, whose ends are rounded to `format`. */
typedef struct {
    const char *name;
    int got, want;
    int where; /* elements at which this node is 0 are left out; or -1 */
    ls_format format;
    bool is_statistic; /* its radius is all that can be asked of it, even beside a value of 0 */
} ls_claim;

typedef struct {
    const ls_node *nodes;
    const ls_claim *claims;
    int n_nodes, n_claims;
    const ls_format *narrow; /* the narrowest among the call's tensors; or NULL */
    bool is_graph;           /* many ops in a row, through which radii outgrow the values */
} ls_lowering;

/* From best to worst. */
typedef enum { LS_RIGHT, LS_IMPRECISE, LS_INCONCLUSIVE, LS_UNKNOWN, LS_WRONG } ls_grade;

/* The grade of one claim, and its worst element. */
typedef struct {
    ls_grade grade;
    int64_t index;   /* or -1 */
    int64_t outside; /* the number of elements that lie outside their bounds */
    double bound;    /* on that element's error */
    double share;    /* the largest part of a bound that was used */
    char why[200];   /* what the element alone does not say; or "" */
    ls_ball got, want;
} ls_ruling;

/* A new array with a ruling for each claim, or NULL. A formula that is malformed is LS_INVALID, and
 * one that is too large LS_UNSUPPORTED. */
ls_ruling *ls_judge_lowering(const ls_lowering *lowering, ls_error *error);
void ls_free_rulings(ls_ruling *rulings, int count);

#endif
