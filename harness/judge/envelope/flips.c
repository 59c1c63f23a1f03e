#include "harness/judge/envelope/flips.h"

#include "reference/graph/op.h"

#include <inttypes.h>
#include <math.h>

static void add_flip(ls_trace_check *check, ls_flips *flips, ls_flip flip) {
    ls_flip *items = ls_arena_grow(&check->arena, flips->items, flips->count, sizeof *items);
    if (!items) {
        (void)ls_out_of_memory(check->error);
        return;
    }
    flips->items = items;
    items[flips->count++] = flip;
}

/* The margin below which even two f64 runs may disagree. */
static double least_margin(const double *z, int64_t count) {
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = isfinite(z[i]) && fabs(z[i]) > largest ? fabs(z[i]) : largest;
    return LS_F64_AGREEMENT * largest;
}

static void reject_at(ls_trace_check *check, const ls_flip *flip, const ls_tensor *mask,
                      double want, ls_failure failure) {
    snprintf(failure.tensor, sizeof failure.tensor, "%s", flip->mask);
    failure.type = mask->type;
    failure.index = flip->index;
    failure.has_values = true;
    failure.got = ls_tensor_get(mask, flip->index);
    failure.want = want;
    failure.rank = ls_step_owner(&check->trace->steps[check->step], flip->mask, flip->index);
    ls_failure_at_op(&failure, flip->op);
    ls_verdict_fail(check->verdict, &failure);
}

/* These two add a flip like `flip` for each choice on which the input and the mask disagree. */

static void find_in_relu(ls_trace_check *check, ls_flips *flips, ls_flip flip,
                         const ls_tensor *input, const ls_tensor *mask) {
    const int64_t count = ls_elements(&input->type);
    const double *z = input->data, least = least_margin(z, count);
    for (flip.index = 0; flip.index < count; flip.index++) {
        const double active = ls_tensor_get(mask, flip.index);
        flip.margin = z[flip.index];
        flips->met_nan |= isnan(flip.margin) || isnan(active);
        if ((flip.margin > 0) != (active != 0) && fabs(flip.margin) > least)
            add_flip(check, flips, flip);
    }
}

static void find_in_top_k(ls_trace_check *check, ls_flips *flips, ls_flip flip,
                          const ls_tensor *input, const ls_tensor *mask) {
    const int64_t n = input->type.shape[input->type.ndim - 1], k = flip.op->args.attrs.ints[0];
    const double *z = input->data;
    for (int64_t first = 0; first < ls_elements(&input->type); first += n) {
        const double least = least_margin(z + first, n);
        int64_t chosen = 0;
        for (flip.index = first; flip.index < first + n; flip.index++) {
            if (ls_tensor_get(mask, flip.index) == 0)
                continue;
            chosen++;
            for (flip.rival = first; flip.rival < first + n; flip.rival++) {
                flip.margin = z[flip.index] - z[flip.rival];
                if (flip.margin < -least && ls_tensor_get(mask, flip.rival) == 0)
                    add_flip(check, flips, flip);
            }
        }
        if (chosen != k) {
            flip.index = first;
            reject_at(check, &flip, mask, NAN,
                      ls_new_failure(ls_judge_name(check->judge), check->step,
                                     "a row's top %" PRId64 " has %" PRId64 " elements", k,
                                     chosen));
            return;
        }
    }
}

ls_flips ls_find_flips(ls_trace_check *check, const ls_step *f64_step) {
    ls_flips flips = {0};
    LS_EACH_OP(op, check->job->graph) {
        const bool relu = ls_op_is(op, "relu");
        if (!relu && !ls_op_is(op, "top_k_mask"))
            continue;
        const ls_flip flip = {
            ls_check_text(check, "%s%d", relu ? LS_TRACE_RELU_INPUT : LS_TRACE_TOP_K_INPUT,
                          op->site.node),
            ls_check_text(check, "%s%d", relu ? LS_TRACE_RELU : LS_TRACE_TOP_K, op->site.node), op,
            .rival = -1};
        const ls_piece *input = ls_step_find(f64_step, flip.input);
        ls_auto_arena scratch = {0};
        ls_tensor mask;
        if (input &&
            ls_find_traced(check, check->step, flip.mask, &input->tensor.type, &scratch, &mask))
            (relu ? find_in_relu : find_in_top_k)(check, &flips, flip, &input->tensor, &mask);
    }
    return flips;
}

void ls_explain_flips(ls_trace_check *check, ls_flips *flips, const ls_step *reference) {
    ls_auto_arena scratch = {0};
    ls_tensor z = {0};
    const char *name = NULL; /* of z; the flips of one op are neighbours and share the pointer */
    int kept = 0;
    for (int i = 0; i < flips->count; i++) {
        const ls_flip *flip = &flips->items[i];
        if (flip->input != name &&
            !ls_step_gather(reference, flip->input, &z, &scratch, check->error))
            break;
        name = flip->input;
        const double margin =
            ls_tensor_get(&z, flip->index) - (flip->rival < 0 ? 0 : ls_tensor_get(&z, flip->rival));
        if (fabs(flip->margin) > LS_ENVELOPE_FACTOR * fabs(margin - flip->margin))
            flips->items[kept++] = *flip;
    }
    flips->count = kept;
}

void ls_reject_flip(ls_trace_check *check, const ls_flip *flip) {
    const char *judge = ls_judge_name(check->judge);
    ls_tensor mask;
    if (!ls_find_traced(check, check->step, flip->mask, NULL, &check->arena, &mask))
        return;
    if (flip->rival >= 0)
        reject_at(check, flip, &mask, 0,
                  ls_new_failure(judge, check->step,
                                 "an element is among the top k and %s is not, whose true input is "
                                 "larger by %.9g: more than rounding explains",
                                 ls_index_text(&mask.type, flip->rival).text, -flip->margin));
    else
        reject_at(
            check, flip, &mask, fmax(flip->margin, 0),
            ls_new_failure(judge, check->step,
                           "a ReLU unit is %s, but its true input, %.9g, is further from zero "
                           "than rounding explains",
                           flip->margin > 0 ? "off" : "on", flip->margin));
}
