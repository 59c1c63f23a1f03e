/* What an op's kernel is written with. A kernel loads doubles, computes in f64 in a fixed order,
 * and hands each exact value, with its slack, to ls_store, which rounds, perturbs or compares.
 *
 * A slack is the error that a device's arithmetic may have made before its last rounding. Kernels
 * state it once, in the terms below, which mean the worst case to LS_AUDIT and the usual case to
 * LS_PERTURBED. */
#ifndef LS_OPS_KERNEL_H
#define LS_OPS_KERNEL_H

#include "reference/number/format.h"
#include "reference/number/round.h"
#include "reference/number/vector.h"
#include "reference/ops/evaluate.h"

#include <math.h>

enum { LS_TILE = 512 };

/* Which subnormal inputs ls_load reads as zero. f16's are normal numbers once widened. */
typedef enum { LS_FLUSH_NONE, LS_FLUSH_ALL_BUT_F16, LS_FLUSH_ALL } ls_flush;

/* One evaluation of one call. A collective has an input and an output for each member. */
struct ls_kernel {
    const ls_op_def *def;
    int n_inputs, n_outputs;
    const ls_tensor *inputs, *outputs;
    const ls_attrs *attrs;
    ls_mode mode;
    ls_liberties liberties;
    uint64_t salt;            /* of the op and the variant */
    bool loses_small_results; /* see errs_near_zero, which sets `underflow` */

    bool wants_slack;
    ls_dtype compute;      /* the type of a device's arithmetic */
    double unit;           /* the relative error of one rounding in it */
    double function_error; /* that of exp, log, tanh, erf or rsqrt */
    double underflow;      /* the absolute error of a result below its normal numbers */
    double largest;        /* its largest number */

    ls_flush flush;
    double *least, *greatest; /* as in ls_evaluation */
    bool rounds_log_softmax;  /* likewise */
    unsigned char **passed; /* or NULL; by output, the elements that some earlier audit accepted */
    ls_evaluation tally;    /* the results so far */
};

/* A thread's share of a kernel. */
typedef struct {
    const ls_kernel *kernel;
    void *context;
    double *scratch; /* uninitialised */
    ls_evaluation tally;
    bool failed; /* set by a body that has filled in `error` */
    ls_error *error;
} ls_task;

/* Independent items, which threads share when there is enough to do. */
typedef struct {
    void (*body)(ls_task *task, int64_t item);
    int64_t items;
    int64_t cost;    /* of one item, in elements */
    int64_t scratch; /* doubles that the body needs */
    void *context;
} ls_loop;

bool ls_run_loop(ls_kernel *kernel, const ls_loop *loop, ls_error *error);
/* Runs `body` on each tile of `count` elements. */
bool ls_run_tiles(ls_kernel *kernel, void (*body)(ls_task *task, int64_t tile), int64_t count,
                  void *context, ls_error *error);
/* Adds one tally to another. `first` becomes the lowest of the two. */
void ls_merge_tally(ls_evaluation *into, const ls_evaluation *from);

static inline int64_t ls_blocks(int64_t count, int64_t block) {
    return (count + block - 1) / block;
}

/* The length of the block that starts at `first`. */
static inline int64_t ls_block_length(int64_t count, int64_t first, int64_t block) {
    return count - first < block ? count - first : block;
}

void ls_load(const ls_kernel *kernel, int input, int64_t first, int64_t count, double *to);
void ls_load_strided(const ls_kernel *kernel, int input, int64_t first, int64_t stride,
                     int64_t count, double *to);
double ls_load_one(const ls_kernel *kernel, int input, int64_t index);
int64_t ls_load_integer(const ls_kernel *kernel, int input, int64_t index);
/* An i64 element less `first`, or -1 where that is outside [0, count). */
int64_t ls_load_index(const ls_kernel *kernel, int input, int64_t index, int64_t first,
                      int64_t count);
/* A real attribute, rounded to the compute type. */
double ls_real_attr(const ls_kernel *kernel, int index);

/* Without a `slack`, a device must give the values' nearest rounding, bit for bit. The slack is
 * read only if the kernel wants it; a NaN there, as from 0 * inf, counts as 0. */
void ls_store(ls_task *task, int output, int64_t first, int64_t count, const double *values,
              const double *slack);
/* The same for elements that already have the output's dtype. Copies do not count to the peak. */
void ls_store_bits(ls_task *task, int output, int64_t first, int64_t count, const void *from);
void ls_store_zeros(ls_task *task, int output, int64_t first, int64_t count);
/* The same for a scalar output, outside any loop. */
void ls_store_scalar(ls_kernel *kernel, int output, double value, const double *slack);
void ls_store_integer(ls_kernel *kernel, int output, int64_t value);
/* Sets `least` and `greatest` for these elements of the first output, as ls_store does. */
void ls_note_range(const ls_kernel *kernel, int64_t first, int64_t count, const double *values,
                   const double *slack);
double ls_largest_finite_size(const double *values, int64_t count);
/* Counts a value that is rounded to `dtype` on the way to a result. */
void ls_note_peak(ls_evaluation *tally, ls_dtype dtype, double size);
/* LS_PERTURBED's rounding, without its noise. */
double ls_round_at_random(const ls_kernel *kernel, ls_dtype dtype, double x);

/* to = x * factor, rounded to the compute type as a device's product is. */
void ls_scale(const ls_kernel *kernel, double *to, const double *x, double factor, int64_t count);

/* Elementwise ops: y = formula(x[0], x[1], ...), the inputs broadcast to the first output. */
typedef struct {
    int64_t count;
    double x[3][LS_TILE], y[LS_TILE], slack[LS_TILE];
} ls_tile;

/* An op that is not LS_OP_EXACT has a second function, which sets the slack given x and y. */
typedef void ls_formula(const ls_kernel *kernel, ls_tile *tile);
bool ls_map(ls_kernel *kernel, ls_formula *values, ls_formula *slack, ls_error *error);

/* Half an ULP at the larger of the two; a whole one in f64, where the reference has rounded too. */
LS_INLINE double ls_last_rounding(ls_format format, double got, double want) {
    int64_t of_got = ls_binade_bits(format, got), of_want = ls_binade_bits(format, want);
    int64_t fraction = ls_power_bits((format.precision == 53) - format.precision);
    return ls_from_bits(of_got > of_want ? of_got : of_want) * ls_from_bits(fraction);
}

/* Whether a slack is too wide to tell a result from zero. `norm` is that of the terms that made the
 * result: its size when their signs are random, so one that merely cancels does not count. */
static inline bool ls_rivals(double slack, double result, double norm) {
    return isfinite(result) && 2 * slack > fabs(result) && 2 * slack > norm;
}

/* The relative error of `count` roundings in a row, each of `unit`. */
static inline double ls_roundings_of(const ls_kernel *kernel, double count, double unit) {
    if (kernel->mode != LS_AUDIT)
        return sqrt(count) * unit;
    double linear = count * unit;
    return linear < 0x1p-10 ? linear * (1 + linear) : expm1(fmin(linear, 64));
}

static inline double ls_roundings(const ls_kernel *kernel, double count) {
    return ls_roundings_of(kernel, count, kernel->unit);
}

/* A negative slack says that an intermediate may overflow: any infinity or NaN then passes, while
 * a number is still held to the slack's size. With this one, everything passes. */
#define LS_UNBOUNDED (-(double)INFINITY)

static inline double ls_may_overflow(double slack) {
    return slack > 0 ? -slack : -0x1p-1074;
}

/* `reach` is the largest size that an intermediate can have, rounding errors aside. */
static inline bool ls_overflows(const ls_kernel *kernel, double reach) {
    return reach * (1 + 0x1p-6) > kernel->largest;
}

static inline double ls_unless_overflow(const ls_kernel *kernel, double slack, double reach) {
    if (!ls_overflows(kernel, reach))
        return slack;
    /* In f64 the reference's own intermediates overflow too, so its value proves nothing. */
    return kernel->compute == LS_F64 ? LS_UNBOUNDED : ls_may_overflow(slack);
}

/* A factor's part in the reach of a product that is taken in any order. NaN stays NaN. */
static inline double ls_reach(double factor) {
    return fabs(factor) < 1 ? 1 : fabs(factor);
}

/* For a product: a partial product may overflow, or underflow and be scaled up by the rest. */
static inline double ls_product_slack(const ls_kernel *kernel, double slack, double reach) {
    return ls_unless_overflow(kernel, slack + 2 * kernel->underflow * reach, reach);
}

#endif
