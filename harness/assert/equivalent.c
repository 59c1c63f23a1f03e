/* t:equivalent. The judges have tied each run to its own job, whatever its plan and precision.
 * What is left is whether the two jobs mean the same: from each of a's states, one plain f64 step
 * of both must agree. Trajectories are not compared, since they drift apart for good reasons. */
#include "harness/judge/trace_check.h"
#include "reference/base/glob.h"
#include "reference/number/round.h"
#include "reference/run/executor.h"
#include "reference/run/reference_device.h"

#include <math.h>

enum { MAX_VARIANTS = 16 };

typedef struct {
    const ls_run *run;
    ls_job job;    /* plain and wide */
    ls_step masks; /* the dropout masks that a framework drew in the current step */
    ls_trace *result;
} side;

typedef struct {
    side a, b;
    const ls_selection *selection;
    int step;
    ls_device *device;
    ls_arena arena; /* for the current step */
    ls_failure *failure;
    ls_error *error;
} comparison;

static void differ(comparison *sides, const ls_values *a, const ls_values *b, double bound,
                   const char *how) {
    *sides->failure =
        ls_new_failure("equivalent", sides->step, "the jobs differ in %s%s", a->name, how);
    snprintf(sides->failure->tensor, sizeof sides->failure->tensor, "%s", a->name);
    if (b->x && a->x && ls_same_shape(&a->type, &b->type))
        ls_failure_at_element(sides->failure, a->name, &a->type, a->x, b->x,
                              ls_worst_element(a->x, b->x, a->count), bound);
}

static ls_values draw(comparison *sides, const ls_job *job, const ls_leaf *leaf) {
    ls_tensor tensor = {0};
    ls_draw(job, leaf, sides->step, LS_F64, &tensor, &sides->arena, sides->error);
    return (ls_values){leaf->name, leaf->type, ls_elements(&leaf->type), tensor.data};
}

static bool agree_as_stored(const ls_values *a, const ls_values *b) {
    for (int64_t i = 0; i < a->count; i++) {
        const double x = a->x[i], y = b->x[i];
        if (x != y && !(isnan(x) && isnan(y)) &&
            ls_round(a->type.dtype, x) != ls_round(a->type.dtype, y) &&
            ls_round(b->type.dtype, x) != ls_round(b->type.dtype, y))
            return false;
    }
    return true;
}

/* Checks the inputs and first weights that both jobs name, and gives b those of a. */
static bool share_leaves(comparison *sides, ls_leaf *wide_leaves) {
    const ls_job *a = sides->a.run->job, *b = sides->b.run->job;
    for (int i = 0; i < b->n_leaves && !sides->failure->failed; i++) {
        const ls_leaf *theirs = &b->leaves[i], *ours = ls_find_leaf(a, theirs->name);
        if (!ours || theirs->role == LS_CONSTANT)
            continue;
        const ls_values x = draw(sides, a, ours), y = draw(sides, b, theirs);
        if (!x.x || !y.x)
            return false;
        if (!ls_same_shape(&x.type, &y.type) || !agree_as_stored(&x, &y))
            differ(sides, &x, &y, 0, ", an input or initial weight that they should share");
        wide_leaves[i].source = (ls_source){.kind = LS_LIST, .values = x.x};
    }
    return true;
}

static bool is_dropout_mask(const char *name) {
    return ls_after_prefix(name, "dropout/");
}

static bool collect_masks(comparison *sides, side *one) {
    return ls_step_select(one->run->trace->steps[sides->step], is_dropout_mask, &one->masks,
                          &sides->arena, sides->error);
}

static const ls_op *next_dropout(const ls_op *op) {
    while (op && !ls_op_is(op, "dropout"))
        op = op->next;
    return op;
}

static ls_values read_mask(comparison *sides, const side *one, const ls_op *dropout) {
    char name[32];
    snprintf(name, sizeof name, "dropout/%d", dropout->site.node);
    return ls_read_values(&one->masks, name, &sides->arena, sides->error);
}

static bool share_masks(comparison *sides) {
    if (!collect_masks(sides, &sides->a) || !collect_masks(sides, &sides->b))
        return false;
    if (!sides->a.masks.n_pieces || !sides->b.masks.n_pieces)
        return true;
    const ls_op *a = next_dropout(sides->a.job.graph->first);
    const ls_op *b = next_dropout(sides->b.job.graph->first);
    for (; a && b; a = next_dropout(a->next), b = next_dropout(b->next)) {
        const ls_values x = read_mask(sides, &sides->a, a), y = read_mask(sides, &sides->b, b);
        if (!x.x || !y.x)
            return false;
        for (int64_t i = 0; i < x.count; i++)
            if (x.count != y.count || (x.x[i] != 0) != (y.x[i] != 0))
                return ls_fail(sides->error, LS_UNSUPPORTED,
                               "the framework drew different dropout masks for the two jobs");
    }
    return true;
}

/* Variant 0 rounds to nearest. The others err as correct f64 kernels may. */
static ls_trace *take_step(comparison *sides, const side *one, int variant) {
    const ls_policy *policy = &one->run->backend->policy;
    *ls_reference_evaluation(sides->device) =
        (ls_evaluation){.mode = variant ? LS_PERTURBED : LS_NEAREST,
                        .liberties = &(ls_liberties){0},
                        .variant = (uint64_t)variant};
    ls_plan plan;
    if (!ls_compile(&one->job, &(ls_compile_options){policy, NULL, &one->masks}, &plan,
                    &sides->arena, sides->error))
        return NULL;
    const ls_step *from = &sides->a.run->trace->steps[sides->step - 1];
    /* With a fresh velocity at every step, momentum would pass for a's plain descent. */
    const ls_step *own = &one->run->trace->steps[sides->step - 1];
    const ls_execution execution = {
        &one->job,    &plan,          sides->device,        .step = sides->step,
        .from = from, .or_from = own, .masks = &one->masks, .from_masters = true};
    return ls_execute(&execution, sides->error);
}

/* How far rounding alone moves a's tensor, which cancellation can make more than its own size.
 * Stops once it has found `enough`. */
static double rounding_error(comparison *sides, const ls_values *x, double enough) {
    double largest = 0;
    for (int variant = 1; variant <= MAX_VARIANTS && largest < enough; variant++) {
        ls_trace *trace = take_step(sides, &sides->a, variant);
        if (!trace)
            break;
        const ls_values y = ls_read_values(&trace->steps[1], x->name, &trace->arena, sides->error);
        if (y.x)
            largest = fmax(largest, ls_measure(y.x, x->x, x->count).error);
        ls_trace_free(trace);
    }
    return largest;
}

/* Over all parameters: the norm of a's gradients, their distance from b's, and a's update. */
typedef struct {
    double gradients, gradient_gap, update;
} norms;

static norms measure_step(comparison *sides) {
    const ls_step *a = &sides->a.result->steps[1], *b = &sides->b.result->steps[1];
    const ls_step *before = &sides->a.run->trace->steps[sides->step - 1];
    norms all = {0};
    for (const ls_piece *piece = a->pieces; piece < a->pieces + a->n_pieces; piece++) {
        const bool gradient = ls_after_prefix(piece->name, "grad/");
        const ls_step *other = gradient ? b : before;
        if ((!gradient && !ls_after_prefix(piece->name, "weight/")) ||
            !ls_step_find(other, piece->name))
            continue;
        const ls_values y = ls_read_values(other, piece->name, &sides->arena, sides->error);
        if (!y.x || !ls_same_shape(&y.type, &piece->tensor.type))
            continue;
        const ls_distance distance = ls_measure(y.x, piece->tensor.data, y.count);
        if (gradient) {
            all.gradients = hypot(all.gradients, distance.norm);
            all.gradient_gap = hypot(all.gradient_gap, distance.error);
        } else {
            all.update = hypot(all.update, distance.error);
        }
    }
    return all;
}

/* Weights are compared by their updates, which are far smaller. Adam can magnify the f64 rounding
 * of a gradient that is truly zero by lr / eps, but no real gap between gradients is excused. */
static double bound_for(const comparison *sides, const char *name, double norm, const norms *all) {
    if (ls_glob_matches("*grad/*", name))
        return LS_F64_AGREEMENT * all->gradients;
    if (!ls_after_prefix(name, "weight/") && !ls_after_prefix(name, "param/"))
        return LS_F64_AGREEMENT * norm;
    const ls_optimizer *optimizer = &sides->a.job.optimizer;
    const ls_piece *rate = ls_step_find(&sides->a.result->steps[1], "lr");
    const bool adam = optimizer->kind == LS_ADAM || optimizer->kind == LS_ADAMW;
    const double gain =
        adam && rate && optimizer->eps > 0 ? ls_tensor_get(&rate->tensor, 0) / optimizer->eps : 0;
    return LS_F64_AGREEMENT * all->update + 4 * ls_unit_roundoff(LS_F64) * norm +
           2 * gain * fmin(all->gradient_gap, LS_F64_AGREEMENT * all->gradients);
}

static bool is_selected(const ls_selection *selection, const char *name) {
    for (int i = 0; i < selection->globs.count; i++)
        if (ls_glob_matches(selection->globs.items[i], name))
            return true;
    return false;
}

/* The runs may have tensors that no f64 step has, such as `scale`. They must not pass unseen. */
static void check_selection(comparison *sides) {
    const ls_step *a = &sides->a.result->steps[1];
    const ls_names *globs = &sides->selection->globs;
    for (int i = 0; i < globs->count && !sides->failure->failed; i++) {
        bool matched = false;
        for (int j = 0; j < a->n_pieces && !matched; j++)
            matched = ls_glob_matches(globs->items[i], a->pieces[j].name);
        if (!matched)
            *sides->failure =
                ls_new_failure("equivalent", sides->step,
                               "the glob \"%s\" matches nothing in an f64 step", globs->items[i]);
    }
}

static void compare_results(comparison *sides) {
    const ls_step *a = &sides->a.result->steps[1], *b = &sides->b.result->steps[1];
    const norms all = measure_step(sides);
    for (int i = 0; i < a->n_pieces + b->n_pieces && !sides->failure->failed; i++) {
        const char *name = (i < a->n_pieces ? a->pieces[i] : b->pieces[i - a->n_pieces]).name;
        const bool in_both = ls_step_find(a, name) && ls_step_find(b, name);
        if (!is_selected(sides->selection, name) || (in_both && i >= a->n_pieces))
            continue;
        if (!in_both) {
            differ(sides, &(ls_values){name}, &(ls_values){name}, 0, ": only one of them has it");
            break;
        }
        const ls_values x = ls_read_values(a, name, &sides->arena, sides->error);
        const ls_values y = ls_read_values(b, name, &sides->arena, sides->error);
        if (!x.x || !y.x)
            break;
        if (!ls_same_shape(&x.type, &y.type)) {
            differ(sides, &x, &y, 0, ": its shapes are not the same");
            break;
        }
        const ls_distance distance = ls_measure(x.x, y.x, x.count);
        double bound = bound_for(sides, name, distance.norm, &all);
        const double excess = (distance.error - bound) / LS_ENVELOPE_FACTOR;
        bound += LS_ENVELOPE_FACTOR * rounding_error(sides, &x, excess);
        if (distance.mismatch >= 0 || !(distance.error <= bound))
            differ(sides, &x, &y, bound, ", after one f64 step of each from the same state");
    }
    check_selection(sides);
}

static bool compare_step(comparison *sides) {
    bool ok = share_leaves(sides, (ls_leaf *)sides->b.job.leaves);
    if (ok && !sides->failure->failed) {
        sides->a.result = share_masks(sides) ? take_step(sides, &sides->a, 0) : NULL;
        sides->b.result = sides->a.result ? take_step(sides, &sides->b, 0) : NULL;
        ok = sides->b.result;
        if (ok)
            compare_results(sides);
    }
    ls_trace_free(sides->a.result);
    ls_trace_free(sides->b.result);
    sides->a.result = sides->b.result = NULL;
    ls_arena_free(&sides->arena);
    return ok && sides->error->status == LS_OK;
}

static bool widen(side *one, ls_arena *arena, ls_error *error) {
    const ls_job plain = ls_plain_job(one->run->job);
    return ls_widen_job(&plain, &one->job, arena, error);
}

bool ls_check_equivalent(const ls_run *a, const ls_run *b, const ls_selection *selection,
                         ls_failure *failure, ls_error *error) {
    *failure = a->verdict.failure.failed ? a->verdict.failure : b->verdict.failure;
    const int first = selection->step ? selection->step : 1;
    const int last = selection->step ? selection->step : a->job->steps;
    if (!failure->failed && (selection->step ? last > b->job->steps : last != b->job->steps))
        *failure = ls_new_failure("equivalent", -1, "one run has %d steps and the other %d",
                                  a->job->steps, b->job->steps);
    error->status = LS_OK;
    ls_arena arena = {0};
    comparison sides = {{a}, {b}, selection, .failure = failure, .error = error};
    sides.device = ls_open_reference_device(&(ls_device_config){.only_rank = -1}, error);
    bool ok = sides.device && widen(&sides.a, &arena, error) && widen(&sides.b, &arena, error);
    for (sides.step = first; sides.step <= last && ok && !failure->failed; sides.step++)
        if (!a->judging.slow || sides.step == first || sides.step == last)
            ok = compare_step(&sides);
    if (sides.device)
        sides.device->close(sides.device);
    ls_arena_free(&arena);
    return ok;
}
