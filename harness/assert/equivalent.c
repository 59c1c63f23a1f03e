/* t:equivalent. The judges have tied each run to its own job, whatever its plan and precision.
 * What is left is whether the two jobs mean the same: from each of a's states, one plain f64 step
 * of both must agree. Trajectories are not compared, since they drift apart for good reasons.
 *
 * Each tensor must agree to 1e-10 of its own norm, and a weight to 1e-10 of its own update. Where
 * cancellation leaves fewer digits than that, the steps are taken again with f64's rounding errors
 * drawn at random, and three times the largest change that this makes is allowed as well. */
#include "harness/assert/equivalent.h"

#include "harness/judge/envelope/distance.h"
#include "harness/judge/envelope/references.h"
#include "reference/base/glob.h"
#include "reference/number/random.h"
#include "reference/number/round.h"
#include "reference/run/executor.h"
#include "reference/run/reference_device.h"

#include <math.h>

typedef struct {
    const ls_run *run;
    ls_job job;    /* plain and wide */
    ls_step masks; /* the dropout masks that a framework drew in the current step */
    ls_plan plan;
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

/* `a` and `b` may be NULL. */
static void differ(comparison *sides, const char *name, const ls_tensor *a, const ls_tensor *b,
                   double bound, const char *how) {
    *sides->failure =
        ls_new_failure("equivalent", sides->step, "the jobs differ in %s%s", name, how);
    snprintf(sides->failure->tensor, sizeof sides->failure->tensor, "%s", name);
    if (a && b && ls_same_shape(&a->type, &b->type))
        ls_failure_in_tensor(sides->failure, name, a, b, ls_distance_between(a, b).worst, bound);
}

static bool are_drawn_alike(const ls_job *a, const ls_leaf *ours, const ls_job *b,
                            const ls_leaf *theirs) {
    const ls_source *x = &ours->source, *y = &theirs->source;
    return a->seed == b->seed && ours->role == theirs->role && ours->fixed == theirs->fixed &&
           ls_same_shape(&ours->type, &theirs->type) && x->kind == y->kind && x->a == y->a &&
           x->b == y->b && x->values == y->values;
}

static bool agree_as_stored(const ls_tensor *a, ls_dtype of_a, const ls_tensor *b, ls_dtype of_b) {
    for (int64_t i = 0, count = ls_elements(&a->type); i < count; i++) {
        const double x = ((const double *)a->data)[i], y = ((const double *)b->data)[i];
        if (x != y && !(isnan(x) && isnan(y)) && ls_round(of_a, x) != ls_round(of_a, y) &&
            ls_round(of_b, x) != ls_round(of_b, y))
            return false;
    }
    return true;
}

/* Checks the inputs and first weights that both jobs name, and gives b those of a. */
static bool share_leaves(comparison *sides, ls_leaf *wide_leaves) {
    const ls_job *a = sides->a.run->job, *b = sides->b.run->job;
    for (int i = 0; i < b->n_leaves && !sides->failure->failed; i++) {
        const ls_leaf *theirs = &b->leaves[i], *ours = ls_find_leaf(a, theirs->name);
        if (!ours || theirs->role == LS_CONSTANT || are_drawn_alike(a, ours, b, theirs))
            continue;
        ls_tensor x, y;
        if (!ls_draw(a, ours, sides->step, LS_F64, &x, &sides->arena, sides->error) ||
            !ls_draw(b, theirs, sides->step, LS_F64, &y, &sides->arena, sides->error))
            return false;
        if (!ls_same_shape(&x.type, &y.type) ||
            !agree_as_stored(&x, ours->type.dtype, &y, theirs->type.dtype))
            differ(sides, ours->name, &x, &y, 0,
                   ", an input or initial weight that they should share");
        wide_leaves[i].source = (ls_source){.kind = LS_LIST, .values = x.data};
    }
    return true;
}

static bool is_dropout_mask(const char *name) {
    return ls_after_prefix(name, LS_TRACE_DROPOUT);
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

static bool read_mask(comparison *sides, const side *one, const ls_op *dropout, ls_tensor *mask) {
    char name[32];
    snprintf(name, sizeof name, LS_TRACE_DROPOUT "%d", dropout->site.node);
    return ls_step_gather(&one->masks, name, mask, &sides->arena, sides->error);
}

static bool share_masks(comparison *sides) {
    if (!collect_masks(sides, &sides->a) || !collect_masks(sides, &sides->b))
        return false;
    if (!sides->a.masks.n_pieces || !sides->b.masks.n_pieces)
        return true;
    const ls_op *a = next_dropout(sides->a.job.graph->first);
    const ls_op *b = next_dropout(sides->b.job.graph->first);
    for (; a && b; a = next_dropout(a->next), b = next_dropout(b->next)) {
        ls_tensor x, y;
        if (!read_mask(sides, &sides->a, a, &x) || !read_mask(sides, &sides->b, b, &y))
            return false;
        const int64_t count = ls_elements(&x.type), other = ls_elements(&y.type);
        for (int64_t i = 0; i < count; i++)
            if (count != other || (ls_tensor_get(&x, i) != 0) != (ls_tensor_get(&y, i) != 0))
                return ls_fail(sides->error, LS_UNSUPPORTED,
                               "the framework drew different dropout masks for the two jobs");
    }
    return true;
}

static bool run_and_jitter(ls_watcher *watcher, ls_device *device, const ls_point *point,
                           const ls_op_call *call, ls_error *error) {
    (void)watcher, (void)point;
    if (!ls_run_call(device, call, error))
        return false;
    const uint64_t salt = ls_hash_text(ls_reference_evaluation(device)->variant, call->def->name);
    for (const ls_tensor *y = call->outputs; y < call->outputs + call->n_outputs; y++)
        if (y->type.dtype == LS_F64)
            ls_jitter(y, LS_F64, salt);
    return true;
}

/* Variant 0 rounds to nearest. The others err as correct f64 kernels may. */
static ls_trace *take_step(comparison *sides, const side *one, int variant) {
    *ls_reference_evaluation(sides->device) =
        (ls_evaluation){.mode = variant ? LS_PERTURBED : LS_NEAREST,
                        .liberties = &(ls_liberties){0},
                        .variant = (uint64_t)variant,
                        .errs_near_zero = variant >= LS_FIRST_TO_ERR_NEAR_ZERO};
    const ls_execution execution = {
        .job = &one->job,
        .plan = &one->plan,
        .device = sides->device,
        .watcher = variant ? &(ls_watcher){run_and_jitter} : NULL,
        .step = sides->step,
        .from = &sides->a.run->trace->steps[sides->step - 1],
        /* With a fresh velocity at every step, momentum would pass for a's plain descent. */
        .or_from = &one->run->trace->steps[sides->step - 1],
        .masks = &one->masks,
        .from_masters = true};
    return ls_execute(&execution, sides->error);
}

static bool take_first_step(comparison *sides, side *one) {
    const ls_compile_options options = {.policy = &one->run->backend->policy,
                                        .recorded = &one->masks.firsts};
    if (ls_compile(&one->job, &options, &one->plan, &sides->arena, sides->error))
        one->result = take_step(sides, one, 0);
    return one->result;
}

/* The bound that needs no further steps. Weights are compared by their updates, which are far
 * smaller, and may also be off by their own last roundings. */
static double least_bound(comparison *sides, const ls_piece *piece, double norm) {
    const ls_step *before = &sides->a.run->trace->steps[sides->step - 1];
    const char *param = ls_after_prefix(piece->name, LS_TRACE_WEIGHT);
    param = param ? param : ls_after_prefix(piece->name, LS_TRACE_PARAM);
    if (!param)
        return LS_F64_AGREEMENT * norm;
    ls_auto_arena scratch = {0};
    const char *name = ls_arena_format(&scratch, LS_TRACE_WEIGHT "%s", param);
    ls_tensor weight;
    double update = 0;
    if (name ? ls_step_gather(before, name, &weight, &scratch, sides->error)
             : ls_out_of_memory(sides->error))
        update = ls_distance_between(&weight, &piece->tensor).error;
    return LS_F64_AGREEMENT * update + 4 * ls_unit_roundoff(LS_F64) * norm;
}

/* How far rounding alone moves a tensor of either job. Stops once it has found `enough`. */
static double rounding_error(comparison *sides, const char *name, double enough) {
    double largest = 0;
    for (int variant = 1; variant < LS_MAX_REFERENCES && largest < enough; variant++) {
        const side *one = variant / 2 % 2 == 0 ? &sides->a : &sides->b;
        ls_trace *trace = take_step(sides, one, variant);
        if (!trace)
            break;
        const ls_l2_distance moved =
            ls_distance_between(&ls_step_find(&trace->steps[1], name)->tensor,
                                &ls_step_find(&one->result->steps[1], name)->tensor);
        largest = fmax(largest, moved.error);
        ls_trace_free(trace);
    }
    return largest;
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

/* A plain job's trace has each tensor in one piece. Either may be NULL. */
static void compare_pieces(comparison *sides, const char *name, const ls_piece *a,
                           const ls_piece *b) {
    if (!a || !b || !ls_same_shape(&a->tensor.type, &b->tensor.type)) {
        differ(sides, name, NULL, NULL, 0,
               a && b ? ": its shapes are not the same" : ": only one of them has it");
        return;
    }
    const ls_l2_distance distance = ls_distance_between(&a->tensor, &b->tensor);
    if (!distance.mismatched && distance.error == 0)
        return;
    double bound = least_bound(sides, a, distance.norm);
    bound += LS_ENVELOPE_FACTOR *
             rounding_error(sides, name, (distance.error - bound) / LS_ENVELOPE_FACTOR);
    if (distance.mismatched || !(distance.error <= bound))
        differ(sides, name, &a->tensor, &b->tensor, bound,
               ", after one f64 step of each from the same state");
}

static void compare_results(comparison *sides) {
    const ls_step *a = &sides->a.result->steps[1], *b = &sides->b.result->steps[1];
    for (int i = 0; i < a->n_pieces + b->n_pieces && !sides->failure->failed; i++) {
        const char *name = (i < a->n_pieces ? a->pieces[i] : b->pieces[i - a->n_pieces]).name;
        if (is_selected(sides->selection, name) && (i < a->n_pieces || !ls_step_find(a, name)))
            compare_pieces(sides, name, ls_step_find(a, name), ls_step_find(b, name));
    }
    check_selection(sides);
}

static bool compare_step(comparison *sides) {
    bool ok = share_leaves(sides, (ls_leaf *)sides->b.job.leaves);
    if (ok && !sides->failure->failed) {
        ok = share_masks(sides) && take_first_step(sides, &sides->a) &&
             take_first_step(sides, &sides->b);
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
    ls_auto_arena arena = {0};
    comparison sides = {{a}, {b}, selection, .failure = failure, .error = error};
    sides.device = ls_open_reference_device(&(ls_device_config){.only_rank = -1}, error);
    bool ok = sides.device && widen(&sides.a, &arena, error) && widen(&sides.b, &arena, error);
    for (sides.step = first; sides.step <= last && ok && !failure->failed; sides.step++)
        ok = compare_step(&sides);
    if (sides.device)
        sides.device->close(sides.device);
    return ok;
}
