#include "harness/judge/envelope/relu_flips.h"

#include "reference/base/glob.h"

#include <math.h>
#include <stdlib.h>

static void find_in(ls_trace_check *check, ls_relu_flips *flips, const ls_values *z,
                    const ls_values *mask) {
    double largest = 0;
    for (int64_t i = 0; i < z->count; i++)
        largest = isfinite(z->x[i]) && fabs(z->x[i]) > largest ? fabs(z->x[i]) : largest;
    for (int64_t i = 0; i < z->count; i++) {
        flips->nan_in_f64 |= isnan(z->x[i]) != 0;
        flips->nan_in_run |= isnan(mask->x[i]) != 0;
        if ((z->x[i] > 0) == (mask->x[i] != 0) || !(fabs(z->x[i]) > LS_F64_AGREEMENT * largest))
            continue;
        ls_relu_flip *items =
            ls_arena_grow(&check->arena, flips->items, flips->count, sizeof *items);
        if (!items) {
            (void)ls_out_of_memory(check->error);
            return;
        }
        flips->items = items;
        items[flips->count++] = (ls_relu_flip){z->name, mask->name, i, z->x[i]};
    }
}

ls_relu_flips ls_find_flips(ls_trace_check *check, const ls_step *f64_step) {
    ls_relu_flips flips = {0};
    for (const ls_piece *piece = f64_step->pieces; piece < f64_step->pieces + f64_step->n_pieces;
         piece++) {
        const char *node = ls_after_prefix(piece->name, "relu_input/");
        if (!node)
            continue;
        const ls_values z = ls_read_values(f64_step, piece->name, &check->arena, check->error);
        const ls_values mask =
            ls_read_traced(check, check->step, ls_check_text(check, "relu/%s", node), &z.type);
        if (z.x && mask.x)
            find_in(check, &flips, &z, &mask);
    }
    return flips;
}

void ls_explain_flips(ls_trace_check *check, ls_relu_flips *flips, const ls_step *reference) {
    ls_arena scratch = {0};
    ls_tensor z = {0};
    const char *name = NULL; /* of z; the kinks of one ReLU are neighbours and share the pointer */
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
    ls_arena_free(&scratch);
}

void ls_reject_flip(ls_trace_check *check, const ls_relu_flip *flip) {
    const ls_values mask = ls_read_traced(check, check->step, flip->mask, NULL);
    if (!mask.x)
        return;
    ls_failure failure = ls_new_failure(
        ls_judge_name(check->judge), check->step,
        "a ReLU unit is %s, but its true input, %.9g, is further from zero than rounding explains",
        flip->z > 0 ? "off" : "on", flip->z);
    snprintf(failure.tensor, sizeof failure.tensor, "%s", flip->mask);
    failure.type = mask.type;
    failure.index = flip->index;
    failure.has_values = true;
    failure.got = mask.x[flip->index];
    failure.want = fmax(flip->z, 0);
    failure.rank = ls_step_owner(&check->trace->steps[check->step], flip->mask, flip->index);
    const long node = strtol(ls_after_prefix(flip->mask, "relu/"), NULL, 10);
    LS_EACH_OP(op, check->job->graph)
        if (op->site.node == node && ls_op_is(op, "relu"))
            ls_failure_at_op(&failure, op);
    ls_verdict_fail(check->verdict, &failure);
}
