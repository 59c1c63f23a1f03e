/* The envelope judge: from the run's own previous state, are the loss, the traced values and each
 * gradient as close to the same step in f64 as correct rounding lands?
 *
 *     |run - f64| <= 3 max_i |reference_i - f64| + 1e-10 |f64|
 *
 * The references take the step in the job's own types and round at random, so their errors sample
 * those of correct devices, cancellation included. Each tensor is held to its own norm and its own
 * references, so a small one cannot hide behind a large one.
 *
 * In an f64 run the last term is nearly the whole bound, and so this is the twin judge too. That is
 * there to test the job's parallel plan, which the references share. So it measures their errors
 * from reference 0, and a mistake in the plan adds nothing to its bound.
 *
 * A tensor may be infinite or NaN only if it is so in some reference, one of which overflows
 * wherever a device might. The backward pass is linear in the gradients, so what overflows there
 * stays infinite or NaN, and a gradient that comes out finite is still held to its bound. The
 * forward pass can turn an overflow into any number, so what that reaches has no bound.
 *
 * A sample of errors says little of the next one unless they are small. So a finite tensor fails
 * only if half of the references stayed in range, and a gradient only if half stayed near the
 * truth. Otherwise the step is inconclusive. */
#include "harness/judge/envelope/dropout.h"
#include "harness/judge/envelope/flips.h"
#include "harness/judge/envelope/fp8.h"
#include "harness/judge/envelope/narrowness.h"
#include "reference/base/glob.h"

#include <math.h>
#include <string.h>

/* The name under which a piece of the f64 step is judged, or NULL. Parameters' gradients are taken
 * in the order in which the backward pass finishes them, so that the first to fail is the earliest.
 */
static const char *judged_name(ls_trace_check *check, const char *name) {
    const char *param = ls_after_prefix(name, LS_TRACE_LOCAL_GRAD);
    if (param)
        return ls_check_text(check, LS_TRACE_RAW_GRAD "%s", param);
    const char *leaf = ls_after_prefix(name, LS_TRACE_RAW_GRAD);
    if (leaf)
        return ls_find_leaf(check->job, leaf)->role == LS_INPUT ? name : NULL;
    const bool result = strcmp(name, LS_TRACE_LOSS) == 0 || strcmp(name, LS_TRACE_OUT) == 0;
    return result || ls_after_prefix(name, LS_TRACE_VALUE) || ls_after_prefix(name, LS_TRACE_FP8)
               ? name
               : NULL;
}

static void reject_by_name(ls_trace_check *check, const char *name, int rank, ls_failure failure) {
    snprintf(failure.tensor, sizeof failure.tensor, "%s", name);
    failure.rank = rank;
    ls_verdict_fail(check->verdict, &failure);
}

/* A gradient that the f64 step lacks is one of something that the loss does not depend on. */
static void check_surplus_gradients(ls_trace_check *check, const ls_step *f64_step) {
    const ls_step *step = &check->trace->steps[check->step];
    for (const ls_piece *piece = step->pieces; piece < step->pieces + step->n_pieces; piece++)
        if (ls_after_prefix(piece->name, LS_TRACE_RAW_GRAD) && !ls_step_find(f64_step, piece->name))
            reject_by_name(check, piece->name, piece->rank,
                           ls_new_failure(ls_judge_name(check->judge), check->step,
                                          "the run has %s, but no gradient flows there",
                                          piece->name));
}

/* The references' noise is relative, and so leaves out the terms that underflow inside an op. */
static double underflow_of(const ls_type *type) {
    return ls_is_float(type->dtype)
               ? sqrt((double)ls_elements(type)) * ls_smallest_normal(ls_compute_dtype(type->dtype))
               : 0;
}

static bool list_errors(ls_trace_check *check, const ls_step *f64_step, const ls_flips *flips,
                        ls_step_errors *errors) {
    errors->items = LS_NEW(&check->arena, ls_tensor_error, f64_step->n_pieces);
    if (!errors->items)
        return ls_out_of_memory(check->error);
    for (const ls_piece *piece = f64_step->pieces; piece < f64_step->pieces + f64_step->n_pieces;
         piece++) {
        ls_tensor_error item = {judged_name(check, piece->name)};
        if (!item.name ||
            !ls_step_gather(f64_step, item.name, &item.want, &check->arena, check->error) ||
            !ls_find_traced(check, check->step, item.name, &item.want.type, &check->arena,
                            &item.got))
            continue;
        item.center = item.want;
        item.is_gradient =
            ls_after_prefix(item.name, LS_TRACE_RAW_GRAD) || ls_is_fp8_gradient(item.name);
        item.distance = ls_distance_between(&item.got, &item.want);
        item.floor = LS_F64_AGREEMENT * item.distance.norm + underflow_of(&item.got.type);
        item.bound = item.floor;
        item.has_no_bound = item.is_gradient && flips->met_nan;
        errors->items[errors->count++] = item;
    }
    check_surplus_gradients(check, f64_step);
    return check->error->status == LS_OK;
}

/* Whether further references could change what is known of it. */
static bool is_open(const ls_tensor_error *item) {
    return item->distance.mismatched ? !item->left_range && !item->has_no_bound
                                     : !ls_is_within_bound(item);
}

static void check_storage(ls_trace_check *check, ls_tensor_error *item, const ls_step *nearest) {
    ls_auto_arena scratch = {0};
    ls_tensor reference;
    if (ls_step_gather(nearest, item->name, &reference, &scratch, check->error)) {
        if (item->got.type.dtype != reference.type.dtype)
            reject_by_name(check, item->name, -1,
                           ls_new_failure(ls_judge_name(check->judge), check->step,
                                          "%s is %s, but the job makes it %s", item->name,
                                          ls_dtype_name(item->got.type.dtype),
                                          ls_dtype_name(reference.type.dtype)));
        item->narrowed = ls_was_narrowed(check->job, &item->got, &reference);
    }
}

static void move_center(ls_trace_check *check, ls_tensor_error *item, const ls_step *nearest) {
    ls_tensor tensor;
    if (ls_step_gather(nearest, item->name, &tensor, &check->arena, check->error) &&
        ls_tensor_new(&item->center, &tensor.type, &check->arena, check->error))
        memcpy(item->center.data, tensor.data, ls_bytes(&tensor.type));
}

static bool add_reference(ls_trace_check *check, ls_references *references, int variant,
                          ls_step_errors *errors, ls_flips *flips) {
    bool forward_may_overflow = false;
    ls_trace *trace = ls_run_reference(references, variant, &forward_may_overflow);
    if (!trace)
        return false;
    double error = 0, norm = 0;
    for (ls_tensor_error *item = errors->items; item < errors->items + errors->count; item++) {
        if (variant == 0 && check->judge == LS_JUDGE_TWIN) {
            if (is_open(item))
                move_center(check, item, &trace->steps[1]);
            continue;
        }
        ls_l2_distance distance;
        if (!ls_measure_reference(item, trace, &distance, check->error))
            break;
        error = hypot(error, item->is_gradient ? distance.error : 0);
        norm = hypot(norm, item->is_gradient ? distance.norm : 0);
        if (variant > 0 && !is_open(item))
            continue;
        item->left_range |= distance.mismatched;
        item->has_no_bound |= forward_may_overflow && !distance.finite;
        if (!distance.mismatched) {
            item->in_range++;
            item->bound = fmax(item->bound, item->floor + LS_ENVELOPE_FACTOR * distance.error);
            item->nearest = variant == 0 ? distance.error : item->nearest;
        }
        if (variant == 0 && item->is_gradient)
            check_storage(check, item, &trace->steps[1]);
    }
    errors->n_astray += !ls_is_sharp(error, norm);
    ls_explain_flips(check, flips, &trace->steps[1]);
    ls_trace_free(trace);
    return check->error->status == LS_OK;
}

static bool any_is_open(const ls_step_errors *errors) {
    for (int i = 0; i < errors->count; i++)
        if (is_open(&errors->items[i]))
            return true;
    return false;
}

static void give_verdict(ls_trace_check *check, ls_references *references, ls_step_errors *errors,
                         const ls_flips *flips) {
    const ls_program *program = references->f64_plan.programs[0];
    if (flips->count > 0)
        ls_reject_flip(check, &flips->items[0]);
    bool rejected = false;
    for (ls_tensor_error *item = errors->items; item < errors->items + errors->count; item++) {
        item->has_no_bound |= item->left_range && item->in_range < LS_MAX_REFERENCES / 2;
        item->has_no_bound |= item->is_gradient && !item->distance.mismatched &&
                              errors->n_astray > LS_MAX_REFERENCES / 2;
        if (!rejected && is_open(item) && !item->has_no_bound) {
            ls_reject_tensor_error(check, item, program);
            rejected = true;
        }
    }
    for (ls_tensor_error *item = errors->items; item < errors->items + errors->count; item++)
        if (item->narrowed && ls_is_within_bound(item) &&
            ls_is_sharp(item->bound, item->distance.norm))
            ls_reject_narrowed(check, item, program);
    ls_record_conclusion(check, references, errors);
}

static void judge_step(ls_trace_check *check, ls_references *references) {
    ls_check_dropout_masks(check);
    ls_trace *f64_step = ls_run_f64_step(references, 0);
    if (!f64_step)
        return;
    ls_flips flips = ls_find_flips(check, &f64_step->steps[1]);
    ls_step_errors errors = {0};
    bool ok = list_errors(check, &f64_step->steps[1], &flips, &errors);
    const int at_least = check->judge == LS_JUDGE_ENVELOPE;
    /* With no plan to speak of, the twin judge's reference 0 would be the f64 step again. */
    int variant = !at_least && ls_job_ranks(check->job) * check->job->accumulate.count == 1;
    while (ok && variant < LS_MAX_REFERENCES &&
           (variant < at_least || flips.count > 0 || any_is_open(&errors)))
        ok = add_reference(check, references, variant++, &errors, &flips);
    if (ok)
        give_verdict(check, references, &errors, &flips);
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
