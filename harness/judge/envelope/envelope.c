/* The envelope judge: from the run's own previous state, are the loss, the traced values and each
 * gradient as close to f64 as correct rounding lands?
 *
 *     |run - twin| <= 3 max_i |reference_i - twin| + 1e-10 |twin|
 *
 * For a gradient the last norm is that of all gradients, since one of them may truly be zero. In
 * an f64 run that last term is nearly the whole bound, and so this is the twin judge too. */
#include "harness/judge/envelope/dropout.h"
#include "harness/judge/envelope/narrowness.h"
#include "harness/judge/envelope/references.h"
#include "harness/judge/envelope/relu_flips.h"
#include "reference/base/glob.h"
#include "reference/number/round.h"

#include <math.h>
#include <string.h>

/* The bound only grows, so references are added until it holds, and a failure takes them all. */
enum { MAX_REFERENCES = 64 };

typedef struct {
    ls_values got, want;
    bool is_gradient;
    ls_distance distance;
    double floor, spread; /* the bound is floor + 3 spread */
    double nearest;       /* the error of reference 0 */
    int comparable;       /* how many references were finite wherever the twin is */
    bool may_mismatch;    /* some reference was not, or came near overflowing */
    bool undefined;       /* a correct run may give anything, so a miss is only inconclusive */
    bool narrowed;        /* it was summed in 16 bits, although reference 0 was not */
} tensor_error;

typedef struct {
    tensor_error *items;
    int count;
    ls_relu_flips flips;
} step_errors;

static double bound_of(const tensor_error *item) {
    return item->floor + LS_ENVELOPE_FACTOR * item->spread;
}

/* Where most references overflowed and the run did not, the rest are too few to fail it. */
static bool has_bound(const tensor_error *item) {
    return item->comparable >= MAX_REFERENCES / 2;
}

static bool is_within(const tensor_error *item) {
    return item->distance.mismatch < 0 && item->distance.error <= bound_of(item);
}

static bool is_excused(const tensor_error *item) {
    return !is_within(item) &&
           (item->undefined || (item->distance.mismatch >= 0 && item->may_mismatch));
}

static bool holds(const tensor_error *item) {
    return is_within(item) || is_excused(item);
}

/* The name under which a piece of the twin is judged, or NULL. Parameters' gradients are taken in
 * the order in which the backward pass finishes them, so that the first to fail is the earliest. */
static const char *judged_name(ls_trace_check *check, const char *name) {
    const char *param = ls_after_prefix(name, "local_grad/");
    if (param)
        return ls_check_text(check, "raw_grad/%s", param);
    const char *leaf = ls_after_prefix(name, "raw_grad/");
    if (leaf)
        return ls_find_leaf(check->job, leaf)->role == LS_INPUT ? name : NULL;
    const bool result = strcmp(name, "loss") == 0 || strcmp(name, "out") == 0;
    return result || ls_after_prefix(name, "value/") ? name : NULL;
}

/* A gradient that the twin lacks is one of something that the loss does not depend on. */
static void check_surplus_gradients(ls_trace_check *check, const ls_step *f64_step) {
    const ls_step *step = &check->trace->steps[check->step];
    for (const ls_piece *piece = step->pieces; piece < step->pieces + step->n_pieces; piece++) {
        if (!ls_after_prefix(piece->name, "raw_grad/") || ls_step_find(f64_step, piece->name))
            continue;
        ls_failure failure =
            ls_new_failure(ls_judge_name(check->judge), check->step,
                           "the run has %s, but no gradient flows there", piece->name);
        snprintf(failure.tensor, sizeof failure.tensor, "%s", piece->name);
        failure.rank = piece->rank;
        ls_verdict_fail(check->verdict, &failure);
    }
}

static double underflow_of(ls_dtype dtype) {
    return ls_is_float(dtype) ? ls_smallest_normal(ls_compute_dtype(dtype)) : 0;
}

static bool list_errors(ls_trace_check *check, const ls_step *f64_step, step_errors *all) {
    all->items = LS_NEW(&check->arena, tensor_error, f64_step->n_pieces);
    if (!all->items)
        return ls_out_of_memory(check->error);
    double gradient_norm = 0;
    for (const ls_piece *piece = f64_step->pieces; piece < f64_step->pieces + f64_step->n_pieces;
         piece++) {
        const char *name = judged_name(check, piece->name);
        if (!name)
            continue;
        tensor_error *item = &all->items[all->count];
        item->want = ls_read_values(f64_step, name, &check->arena, check->error);
        item->got = ls_read_traced(check, check->step, name, &item->want.type);
        if (!item->want.x || !item->got.x)
            continue;
        item->is_gradient = ls_after_prefix(name, "raw_grad/");
        item->distance = ls_measure(item->got.x, item->want.x, item->got.count);
        if (item->is_gradient)
            gradient_norm = hypot(gradient_norm, item->distance.norm);
        all->count++;
    }
    all->flips = ls_find_flips(check, f64_step);
    for (tensor_error *item = all->items; item < all->items + all->count; item++) {
        item->floor = LS_F64_AGREEMENT * (item->is_gradient ? gradient_norm : item->distance.norm);
        /* The references' noise is relative, and so leaves out the terms that underflow. */
        item->floor += sqrt((double)item->got.count) * underflow_of(item->got.type.dtype);
        item->undefined = item->is_gradient && all->flips.nan_in_f64;
    }
    check_surplus_gradients(check, f64_step);
    return check->error->status == LS_OK;
}

static void check_dtype(ls_trace_check *check, const tensor_error *item, ls_dtype dtype) {
    if (item->got.type.dtype == dtype)
        return;
    ls_failure failure = ls_new_failure(ls_judge_name(check->judge), check->step,
                                        "%s is %s, but the job makes it %s", item->got.name,
                                        ls_dtype_name(item->got.type.dtype), ls_dtype_name(dtype));
    snprintf(failure.tensor, sizeof failure.tensor, "%s", item->got.name);
    ls_verdict_fail(check->verdict, &failure);
}

/* After a rightful overflow in the forward pass, a ReLU unit may go any way, or meet a NaN. */
static void excuse_flips(step_errors *all) {
    bool overflowed = false;
    for (const tensor_error *item = all->items; item < all->items + all->count; item++)
        overflowed |= !item->is_gradient && is_excused(item);
    if (!overflowed)
        return;
    all->flips.count = 0;
    for (tensor_error *item = all->items; item < all->items + all->count; item++)
        item->undefined |= item->is_gradient && all->flips.nan_in_run;
}

static bool add_reference(ls_trace_check *check, ls_references *references, int variant,
                          step_errors *all) {
    ls_peaks peaks;
    ls_trace *trace = ls_run_reference(references, variant, &peaks);
    if (!trace)
        return false;
    for (tensor_error *item = all->items; item < all->items + all->count; item++) {
        const ls_values values =
            ls_read_values(&trace->steps[1], item->got.name, &trace->arena, check->error);
        if (!values.x)
            break;
        const ls_distance distance = ls_measure(values.x, item->want.x, values.count);
        /* Overflow cannot be foretold exactly; half the largest number is close. A loss scale keeps
         * the backward pass near it all the time, which is no excuse for the forward pass. */
        const double peak = item->is_gradient ? peaks.step : peaks.forward;
        item->may_mismatch |= peak > 0.5 || distance.mismatch >= 0;
        item->undefined |= isinf(peak) != 0;
        if (distance.mismatch < 0) {
            item->comparable++;
            item->spread = fmax(item->spread, distance.error);
            item->nearest = variant == 0 ? distance.error : item->nearest;
        }
        if (variant == 0 && item->is_gradient) {
            check_dtype(check, item, values.type.dtype);
            item->narrowed = ls_was_narrowed(check->job, &item->got, &values);
        }
    }
    excuse_flips(all);
    ls_explain_flips(check, &all->flips, &trace->steps[1]);
    ls_trace_free(trace);
    return check->error->status == LS_OK;
}

static bool all_hold(const step_errors *all) {
    for (int i = 0; i < all->count; i++)
        if (!holds(&all->items[i]))
            return false;
    return all->flips.count == 0;
}

static void hint_at_factor(const ls_trace_check *check, const tensor_error *item,
                           ls_failure *failure) {
    const double *got = item->got.x, *want = item->want.x, norm = item->distance.norm;
    double factor = 0, rest = 0;
    for (int64_t i = 0; i < item->got.count; i++)
        factor += got[i] / norm * (want[i] / norm);
    for (int64_t i = 0; i < item->got.count; i++)
        rest += pow(got[i] - factor * want[i], 2);
    const double noise = 2 * bound_of(item) * fmax(1, fabs(factor));
    if (!(sqrt(rest) <= noise))
        return;
    const ls_job *job = check->job;
    const struct {
        double value;
        const char *meaning;
    } known[] = {{job->parallel.dp, "the number of data-parallel ranks"},
                 {job->parallel.tp, "the number of tensor-parallel ranks"},
                 {ls_job_ranks(job), "the number of ranks"},
                 {job->accumulate.count, "the number of micro-batches"},
                 {job->amp.scaler.init, "the first loss scale"},
                 {2, "as if counted twice, or halved"}};
    const double off = fmax(factor, 1 / factor);
    for (int i = 0; i < LS_LENGTH(known); i++) {
        if (known[i].value > 1 && fabs(off / known[i].value - 1) <= 0.01 + bound_of(item) / norm) {
            snprintf(failure->hint, sizeof failure->hint, "it is too %s by a factor of %g, %s",
                     factor > 1 ? "large" : "small", known[i].value, known[i].meaning);
            return;
        }
    }
    if (item->got.count > 1)
        snprintf(failure->hint, sizeof failure->hint, "it is %.6g times what it should be", factor);
}

static void reject(ls_trace_check *check, const ls_references *references,
                   const tensor_error *item) {
    const char *judge = ls_judge_name(check->judge), *name = item->got.name;
    ls_failure failure;
    if (item->distance.mismatch >= 0)
        failure = ls_new_failure(judge, check->step,
                                 "%s is not finite where it should be, or the reverse, and no "
                                 "correct run comes near an overflow",
                                 name);
    else
        failure = ls_new_failure(
            judge, check->step,
            "%s %s: its L2 error is %.3g, where %.3g is allowed and its norm is %.3g", name,
            check->judge == LS_JUDGE_TWIN
                ? "differs from the plain single-card reference even in f64"
                : "is further from the truth than rounding explains",
            item->distance.error, bound_of(item), item->distance.norm);
    hint_at_factor(check, item, &failure);
    ls_reject_element(check, &failure, &item->got, item->want.x,
                      ls_worst_element(item->got.x, item->want.x, item->got.count), bound_of(item),
                      references->f64_plan.programs[0]);
}

/* A bound above half the norm that it guards would pass nearly anything. */
static ls_step_record sum_up(const ls_trace_check *check, const step_errors *all,
                             ls_step_record record) {
    double bound = 0, norm = 0, error = 0, nearest = 0;
    record.share = 0;
    record.conclusive = true;
    for (const tensor_error *item = all->items; item < all->items + all->count; item++) {
        const bool measured =
            item->distance.mismatch < 0 && !is_excused(item) && (has_bound(item) || holds(item));
        if (measured && item->distance.error > 0)
            record.share = fmax(record.share, item->distance.error / bound_of(item));
        if (check->job->forward_only ? strcmp(item->got.name, "out") != 0 : !item->is_gradient)
            continue;
        record.conclusive &= measured && item->distance.finite;
        bound = hypot(bound, bound_of(item));
        norm = hypot(norm, item->distance.norm);
        error = hypot(error, item->distance.error);
        nearest = hypot(nearest, item->nearest);
    }
    record.conclusive &= bound <= norm / 2;
    record.ratio = nearest > 0 ? error / nearest : NAN;
    return record;
}

static void give_verdict(ls_trace_check *check, const ls_references *references,
                         const step_errors *all) {
    if (all->flips.count > 0)
        ls_reject_flip(check, &all->flips.items[0]);
    for (const tensor_error *item = all->items; item < all->items + all->count; item++) {
        if (!holds(item) && (has_bound(item) || item->distance.mismatch >= 0)) {
            reject(check, references, item);
            break;
        }
    }
    for (const tensor_error *item = all->items; item < all->items + all->count; item++)
        if (item->narrowed && is_within(item))
            ls_reject_narrowed(check, &item->got, item->want.x, references->f64_plan.programs[0]);
    const ls_step_record record = sum_up(check, all, check->verdict->steps[check->step]);
    ls_verdict_share(check->verdict, check->judge, record.share);
    if (!record.conclusive)
        ls_verdict_note(check->verdict, check->judge, "some steps are inconclusive");
    if (check->judge == LS_JUDGE_ENVELOPE || !check->verdict->judges[LS_JUDGE_ENVELOPE].ran)
        check->verdict->steps[check->step] = record;
}

static void judge_step(ls_trace_check *check, ls_references *references) {
    ls_check_dropout_masks(check);
    ls_trace *f64_step = ls_run_f64_step(references);
    step_errors all = {0};
    bool ok = f64_step && list_errors(check, &f64_step->steps[1], &all);
    const int at_least = check->judge == LS_JUDGE_ENVELOPE;
    for (int i = 0; ok && i < MAX_REFERENCES && (i < at_least || !all_hold(&all)); i++)
        ok = add_reference(check, references, i, &all);
    if (ok)
        give_verdict(check, references, &all);
    ls_trace_free(f64_step);
}

bool ls_judge_envelope(ls_trace_check *check) {
    ls_references references;
    if (ls_open_references(&references, check))
        for (check->step = 0; ls_next_step(check);)
            judge_step(check, &references);
    ls_close_references(&references);
    return check->error->status == LS_OK;
}
