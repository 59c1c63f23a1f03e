/* The envelope judge: from the run's own previous state, are the loss, the traced values and each
 * gradient as close to f64 as correct rounding lands?
 *
 *     |run - twin| <= 3 max_i |reference_i - twin| + 1e-10 |twin|
 *
 * For a gradient the last norm is that of all gradients, since one of them may truly be zero. In
 * an f64 run that last term is nearly the whole bound, and so this is the twin judge too. */
#include "harness/judge/dropout.h"
#include "harness/judge/kinks.h"
#include "harness/judge/narrowness.h"
#include "harness/judge/references.h"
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
} subject;

typedef struct {
    subject *items;
    int count;
    ls_kinks kinks;
} hearing;

static double bound_of(const subject *item) {
    return item->floor + LS_ENVELOPE_FACTOR * item->spread;
}

/* Where most references overflowed and the run did not, the rest are too few to fail it. */
static bool has_bound(const subject *item) {
    return item->comparable >= MAX_REFERENCES / 2;
}

static bool is_within(const subject *item) {
    return item->distance.mismatch < 0 && item->distance.error <= bound_of(item);
}

static bool is_excused(const subject *item) {
    return !is_within(item) &&
           (item->undefined || (item->distance.mismatch >= 0 && item->may_mismatch));
}

static bool holds(const subject *item) {
    return is_within(item) || is_excused(item);
}

/* The name under which a piece of the twin is judged, or NULL. Parameters' gradients are taken in
 * the order in which the backward pass finishes them, so that the first to fail is the earliest. */
static const char *judged_name(ls_trial *trial, const char *name) {
    const char *param = ls_after_prefix(name, "local_grad/");
    if (param)
        return ls_trial_text(trial, "raw_grad/%s", param);
    const char *leaf = ls_after_prefix(name, "raw_grad/");
    if (leaf)
        return ls_find_leaf(trial->job, leaf)->role == LS_INPUT ? name : NULL;
    const bool result = strcmp(name, "loss") == 0 || strcmp(name, "out") == 0;
    return result || ls_after_prefix(name, "value/") ? name : NULL;
}

/* A gradient that the twin lacks is one of something that the loss does not depend on. */
static void check_surplus_gradients(ls_trial *trial, const ls_step *twin) {
    const ls_step *step = &trial->trace->steps[trial->step];
    for (const ls_piece *piece = step->pieces; piece < step->pieces + step->n_pieces; piece++) {
        if (!ls_after_prefix(piece->name, "raw_grad/") || ls_step_find(twin, piece->name))
            continue;
        ls_failure failure =
            ls_new_failure(ls_judge_name(trial->judge), trial->step,
                           "the run has %s, but no gradient flows there", piece->name);
        snprintf(failure.tensor, sizeof failure.tensor, "%s", piece->name);
        failure.rank = piece->rank;
        ls_verdict_fail(trial->verdict, &failure);
    }
}

static double underflow_of(ls_dtype dtype) {
    return ls_is_float(dtype) ? ls_smallest_normal(ls_compute_dtype(dtype)) : 0;
}

static bool list_subjects(ls_trial *trial, const ls_step *twin, hearing *all) {
    all->items = LS_NEW(&trial->arena, subject, twin->n_pieces);
    if (!all->items)
        return ls_out_of_memory(trial->error);
    double gradient_norm = 0;
    for (const ls_piece *piece = twin->pieces; piece < twin->pieces + twin->n_pieces; piece++) {
        const char *name = judged_name(trial, piece->name);
        if (!name)
            continue;
        subject *item = &all->items[all->count];
        item->want = ls_read_values(twin, name, &trial->arena, trial->error);
        item->got = ls_read_traced(trial, trial->step, name, &item->want.type);
        if (!item->want.x || !item->got.x)
            continue;
        item->is_gradient = ls_after_prefix(name, "raw_grad/");
        item->distance = ls_measure(item->got.x, item->want.x, item->got.count);
        if (item->is_gradient)
            gradient_norm = hypot(gradient_norm, item->distance.norm);
        all->count++;
    }
    all->kinks = ls_find_kinks(trial, twin);
    for (subject *item = all->items; item < all->items + all->count; item++) {
        item->floor = LS_F64_AGREEMENT * (item->is_gradient ? gradient_norm : item->distance.norm);
        /* The references' noise is relative, and so leaves out the terms that underflow. */
        item->floor += sqrt((double)item->got.count) * underflow_of(item->got.type.dtype);
        item->undefined = item->is_gradient && all->kinks.nan_in_twin;
    }
    check_surplus_gradients(trial, twin);
    return trial->error->status == LS_OK;
}

static void check_dtype(ls_trial *trial, const subject *item, ls_dtype dtype) {
    if (item->got.type.dtype == dtype)
        return;
    ls_failure failure = ls_new_failure(ls_judge_name(trial->judge), trial->step,
                                        "%s is %s, but the job makes it %s", item->got.name,
                                        ls_dtype_name(item->got.type.dtype), ls_dtype_name(dtype));
    snprintf(failure.tensor, sizeof failure.tensor, "%s", item->got.name);
    ls_verdict_fail(trial->verdict, &failure);
}

/* After a rightful overflow in the forward pass, a ReLU unit may go any way, or meet a NaN. */
static void excuse_kinks(hearing *all) {
    bool overflowed = false;
    for (const subject *item = all->items; item < all->items + all->count; item++)
        overflowed |= !item->is_gradient && is_excused(item);
    if (!overflowed)
        return;
    all->kinks.count = 0;
    for (subject *item = all->items; item < all->items + all->count; item++)
        item->undefined |= item->is_gradient && all->kinks.nan_in_run;
}

static bool add_reference(ls_trial *trial, ls_references *references, int variant, hearing *all) {
    ls_peaks peaks;
    ls_trace *trace = ls_run_reference(references, variant, &peaks);
    if (!trace)
        return false;
    for (subject *item = all->items; item < all->items + all->count; item++) {
        const ls_values values =
            ls_read_values(&trace->steps[1], item->got.name, &trace->arena, trial->error);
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
            check_dtype(trial, item, values.type.dtype);
            item->narrowed = ls_was_narrowed(trial->job, &item->got, &values);
        }
    }
    excuse_kinks(all);
    ls_explain_kinks(trial, &all->kinks, &trace->steps[1]);
    ls_trace_free(trace);
    return trial->error->status == LS_OK;
}

static bool all_hold(const hearing *all) {
    for (int i = 0; i < all->count; i++)
        if (!holds(&all->items[i]))
            return false;
    return all->kinks.count == 0;
}

static void hint_at_factor(const ls_trial *trial, const subject *item, ls_failure *failure) {
    const double *got = item->got.x, *want = item->want.x, norm = item->distance.norm;
    double factor = 0, rest = 0;
    for (int64_t i = 0; i < item->got.count; i++)
        factor += got[i] / norm * (want[i] / norm);
    for (int64_t i = 0; i < item->got.count; i++)
        rest += pow(got[i] - factor * want[i], 2);
    const double noise = 2 * bound_of(item) * fmax(1, fabs(factor));
    if (!(sqrt(rest) <= noise))
        return;
    const ls_job *job = trial->job;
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

static void reject(ls_trial *trial, const ls_references *references, const subject *item) {
    const char *judge = ls_judge_name(trial->judge), *name = item->got.name;
    ls_failure failure;
    if (item->distance.mismatch >= 0)
        failure = ls_new_failure(judge, trial->step,
                                 "%s is not finite where it should be, or the reverse, and no "
                                 "correct run comes near an overflow",
                                 name);
    else
        failure = ls_new_failure(
            judge, trial->step,
            "%s %s: its L2 error is %.3g, where %.3g is allowed and its norm is %.3g", name,
            trial->judge == LS_JUDGE_TWIN
                ? "differs from the plain single-card reference even in f64"
                : "is further from the truth than rounding explains",
            item->distance.error, bound_of(item), item->distance.norm);
    hint_at_factor(trial, item, &failure);
    ls_reject_element(trial, &failure, &item->got, item->want.x,
                      ls_worst_element(item->got.x, item->want.x, item->got.count), bound_of(item),
                      references->twin_plan.programs[0]);
}

/* A bound above half the norm that it guards would pass nearly anything. */
static ls_step_record sum_up(const ls_trial *trial, const hearing *all, ls_step_record record) {
    double bound = 0, norm = 0, error = 0, nearest = 0;
    record.share = 0;
    record.conclusive = true;
    for (const subject *item = all->items; item < all->items + all->count; item++) {
        const bool measured =
            item->distance.mismatch < 0 && !is_excused(item) && (has_bound(item) || holds(item));
        if (measured && item->distance.error > 0)
            record.share = fmax(record.share, item->distance.error / bound_of(item));
        if (trial->job->forward_only ? strcmp(item->got.name, "out") != 0 : !item->is_gradient)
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

static void give_verdict(ls_trial *trial, const ls_references *references, const hearing *all) {
    if (all->kinks.count > 0)
        ls_reject_kink(trial, &all->kinks.items[0]);
    for (const subject *item = all->items; item < all->items + all->count; item++) {
        if (!holds(item) && (has_bound(item) || item->distance.mismatch >= 0)) {
            reject(trial, references, item);
            break;
        }
    }
    for (const subject *item = all->items; item < all->items + all->count; item++)
        if (item->narrowed && is_within(item))
            ls_reject_narrowed(trial, &item->got, item->want.x, references->twin_plan.programs[0]);
    const ls_step_record record = sum_up(trial, all, trial->verdict->steps[trial->step]);
    ls_verdict_share(trial->verdict, trial->judge, record.share);
    if (!record.conclusive)
        ls_verdict_note(trial->verdict, trial->judge, "some steps are inconclusive");
    if (trial->judge == LS_JUDGE_ENVELOPE || !trial->verdict->judges[LS_JUDGE_ENVELOPE].ran)
        trial->verdict->steps[trial->step] = record;
}

static void judge_step(ls_trial *trial, ls_references *references) {
    ls_check_dropout_masks(trial);
    ls_trace *twin = ls_run_twin(references);
    hearing all = {0};
    bool ok = twin && list_subjects(trial, &twin->steps[1], &all);
    const int at_least = trial->judge == LS_JUDGE_ENVELOPE;
    for (int i = 0; ok && i < MAX_REFERENCES && (i < at_least || !all_hold(&all)); i++)
        ok = add_reference(trial, references, i, &all);
    if (ok)
        give_verdict(trial, references, &all);
    ls_trace_free(twin);
}

bool ls_judge_envelope(ls_trial *trial) {
    ls_references references;
    if (ls_open_references(&references, trial))
        for (trial->step = 0; ls_next_step(trial);)
            judge_step(trial, &references);
    ls_close_references(&references);
    return trial->error->status == LS_OK;
}
