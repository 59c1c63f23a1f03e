#include "harness/judge/envelope/relu_flips.h"

#include "reference/base/glob.h"

#include <math.h>
#include <stdlib.h>

/* Adds a flip like `flip` for each unit of one ReLU on which the two disagree. */
static void find_in(ls_trace_check *check, ls_relu_flips *flips, ls_relu_flip flip,
                    const ls_tensor *input, const ls_tensor *mask) {
    const int64_t count = ls_elements(&input->type);
    const double *z = input->data;
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = isfinite(z[i]) && fabs(z[i]) > largest ? fabs(z[i]) : largest;
    for (int64_t i = 0; i < count; i++) {
        const double active = ls_tensor_get(mask, i);
        flips->met_nan |= isnan(z[i]) || isnan(active);
        if ((z[i] > 0) == (active != 0) || !(fabs(z[i]) > LS_F64_AGREEMENT * largest))
            continue;
        ls_relu_flip *items =
            ls_arena_grow(&check->arena, flips->items, flips->count, sizeof *items);
        if (!items) {
            (void)ls_out_of_memory(check->error);
            return;
        }
        flips->items = items;
        flip.index = i;
        flip.z = z[i];
        items[flips->count++] = flip;
    }
}

ls_relu_flips ls_find_flips(ls_trace_check *check, const ls_step *f64_step) {
    ls_relu_flips flips = {0};
    for (const ls_piece *piece = f64_step->pieces; piece < f64_step->pieces + f64_step->n_pieces;
         piece++) {
        const char *node = ls_after_prefix(piece->name, LS_TRACE_RELU_INPUT);
        if (!node)
            continue;
        const ls_relu_flip flip = {piece->name, ls_check_text(check, LS_TRACE_RELU "%s", node)};
        ls_auto_arena scratch = {0};
        ls_tensor mask;
        if (ls_find_traced(check, check->step, flip.mask, &piece->tensor.type, &scratch, &mask))
            find_in(check, &flips, flip, &piece->tensor, &mask);
    }
    return flips;
}

void ls_explain_flips(ls_trace_check *check, ls_relu_flips *flips, const ls_step *reference) {
    ls_auto_arena scratch = {0};
    ls_tensor z = {0};
    const char *name = NULL; /* of z; the flips of one ReLU are neighbours and share the pointer */
    int kept = 0;
    for (int i = 0; i < flips->count; i++) {
        const ls_relu_flip *flip = &flips->items[i];
        if (flip->input != name &&
            !ls_step_gather(reference, flip->input, &z, &scratch, check->error))
            break;
        name = flip->input;
        if (fabs(flip->z) > LS_ENVELOPE_FACTOR * fabs(ls_tensor_get(&z, flip->index) - flip->z))
            flips->items[kept++] = *flip;
    }
    flips->count = kept;
}

void ls_reject_flip(ls_trace_check *check, const ls_relu_flip *flip) {
    ls_tensor mask;
    if (!ls_find_traced(check, check->step, flip->mask, NULL, &check->arena, &mask))
        return;
    ls_failure failure = ls_new_failure(
        ls_judge_name(check->judge), check->step,
        "a ReLU unit is %s, but its true input, %.9g, is further from zero than rounding explains",
        flip->z > 0 ? "off" : "on", flip->z);
    snprintf(failure.tensor, sizeof failure.tensor, "%s", flip->mask);
    failure.type = mask.type;
    failure.index = flip->index;
    failure.has_values = true;
    failure.got = ls_tensor_get(&mask, flip->index);
    failure.want = fmax(flip->z, 0);
    failure.rank = ls_step_owner(&check->trace->steps[check->step], flip->mask, flip->index);
    const long node = strtol(ls_after_prefix(flip->mask, LS_TRACE_RELU), NULL, 10);
    LS_EACH_OP(op, check->job->graph)
        if (op->site.node == node && ls_op_is(op, "relu"))
            ls_failure_at_op(&failure, op);
    ls_verdict_fail(check->verdict, &failure);
}
