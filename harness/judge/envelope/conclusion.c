/* How much a step that passed has proved. It is conclusive if its gradients are finite, and their
 * bounds together are sharp: at most half of their norm. One gradient may still have a blunt bound
 * beside the others, for one of two reasons. Its terms may cancel, as those of an attention key's
 * bias do. Then no run of this precision can tell it from zero, and staying as small as their
 * rounding is all there is to show. Or it has digits, and lost them to the range of its type, as
 * the first layers of a deep f16 model do. Then a wrong one would have passed too, and the step is
 * inconclusive. To tell the two apart, the step is taken again with the job's precision and f64's
 * range. */
#include "harness/judge/envelope/tensor_error.h"
#include "reference/base/glob.h"

#include <math.h>
#include <string.h>

enum { MAX_WIDE_STEPS = 4 };

/* A gradient has digits if its precision alone would give it a bound below this share of itself. */
#define CLEAR_SHARE 0x1p-4
/* Underflow cannot make an error this many times the gradient, so no step is needed to tell. */
#define DROWNED 0x1p10

bool ls_measure_reference(const ls_tensor_error *item, const ls_trace *reference,
                          ls_l2_distance *distance, ls_error *error) {
    ls_auto_arena scratch = {0};
    ls_tensor tensor;
    const bool ok = ls_step_gather(&reference->steps[1], item->name, &tensor, &scratch, error);
    if (ok)
        *distance = ls_distance_between(&tensor, &item->center);
    return ok;
}

static bool is_blunt(const ls_tensor_error *item) {
    return item->is_gradient && item->distance.norm > 0 &&
           !ls_is_sharp(item->bound, item->distance.norm);
}

/* The first blunt gradient that has digits, or NULL. */
static const ls_tensor_error *find_lost(ls_trace_check *check, ls_references *references,
                                        const ls_step_errors *errors) {
    bool *lost = LS_NEW(&check->arena, bool, errors->count);
    if (!lost)
        return ls_no_memory(check->error);
    int n_lost = 0;
    for (int i = 0; i < errors->count; i++) {
        const ls_tensor_error *item = &errors->items[i];
        lost[i] = is_blunt(item) && item->nearest < DROWNED * item->distance.norm;
        n_lost += lost[i];
    }
    for (int variant = 1; variant <= MAX_WIDE_STEPS && n_lost > 0; variant++) {
        ls_trace *wide = ls_run_f64_step(references, variant);
        if (!wide)
            return NULL;
        for (int i = 0; i < errors->count; i++) {
            ls_l2_distance noise;
            if (lost[i] && ls_measure_reference(&errors->items[i], wide, &noise, check->error) &&
                (noise.mismatched || LS_ENVELOPE_FACTOR * noise.error > CLEAR_SHARE * noise.norm)) {
                lost[i] = false;
                n_lost--;
            }
        }
        ls_trace_free(wide);
    }
    for (int i = 0; i < errors->count; i++)
        if (lost[i])
            return &errors->items[i];
    return NULL;
}

static ls_step_record sum_up(const ls_trace_check *check, const ls_step_errors *errors) {
    ls_step_record record = check->verdict->steps[check->step];
    double bound = 0, norm = 0, error = 0, nearest = 0;
    record.share = 0;
    record.conclusive = true;
    for (const ls_tensor_error *item = errors->items; item < errors->items + errors->count;
         item++) {
        const bool measured =
            ls_is_within_bound(item) || (!item->distance.mismatched && !item->has_no_bound);
        if (measured && item->distance.error > 0)
            record.share = fmax(record.share, item->distance.error / item->bound);
        /* What follows an FP8 operand was worked out from the run's, and proves nothing of it. */
        record.conclusive &= measured || !ls_after_prefix(item->name, LS_TRACE_FP8);
        if (check->job->forward_only ? strcmp(item->name, LS_TRACE_OUT) != 0 : !item->is_gradient)
            continue;
        record.conclusive &= measured && item->distance.finite;
        bound = hypot(bound, item->bound);
        norm = hypot(norm, item->distance.norm);
        error = hypot(error, item->distance.error);
        nearest = hypot(nearest, item->nearest);
    }
    record.conclusive &= ls_is_sharp(bound, norm);
    record.ratio = nearest > 0 ? error / nearest : NAN;
    return record;
}

static bool judges_each_gradient(ls_trace_check *check, ls_references *references,
                                 const ls_step_errors *errors) {
    const ls_tensor_error *item = find_lost(check, references, errors);
    if (item) {
        ls_verdict_note(check->verdict, check->judge, "%s is too small for its types", item->name);
        return false;
    }
    for (item = errors->items; item < errors->items + errors->count; item++) {
        if (is_blunt(item)) {
            ls_verdict_note(check->verdict, check->judge, "%s cancels to within rounding",
                            item->name);
            break;
        }
    }
    return true;
}

void ls_record_conclusion(ls_trace_check *check, ls_references *references,
                          const ls_step_errors *errors) {
    ls_step_record record = sum_up(check, errors);
    if (record.conclusive && check->judge == LS_JUDGE_ENVELOPE)
        record.conclusive = judges_each_gradient(check, references, errors);
    ls_verdict_share(check->verdict, check->judge, record.share);
    if (!record.conclusive)
        ls_verdict_note(check->verdict, check->judge, "some steps are inconclusive");
    if (check->judge == LS_JUDGE_ENVELOPE || !check->verdict->judges[LS_JUDGE_ENVELOPE].ran)
        check->verdict->steps[check->step] = record;
}
