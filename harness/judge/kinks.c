#include "harness/judge/kinks.h"

#include "reference/base/glob.h"

#include <math.h>
#include <stdlib.h>

static void find_in(ls_trial *trial, ls_kinks *kinks, const ls_values *z, const ls_values *mask) {
    double largest = 0;
    for (int64_t i = 0; i < z->count; i++)
        largest = isfinite(z->x[i]) && fabs(z->x[i]) > largest ? fabs(z->x[i]) : largest;
    for (int64_t i = 0; i < z->count; i++) {
        kinks->nan_in_twin |= isnan(z->x[i]) != 0;
        kinks->nan_in_run |= isnan(mask->x[i]) != 0;
        if ((z->x[i] > 0) == (mask->x[i] != 0) || !(fabs(z->x[i]) > LS_F64_AGREEMENT * largest))
            continue;
        ls_kink *items = ls_arena_grow(&trial->arena, kinks->items, kinks->count, sizeof *items);
        if (!items) {
            (void)ls_out_of_memory(trial->error);
            return;
        }
        kinks->items = items;
        items[kinks->count++] = (ls_kink){z->name, mask->name, i, z->x[i]};
    }
}

ls_kinks ls_find_kinks(ls_trial *trial, const ls_step *twin) {
    ls_kinks kinks = {0};
    for (const ls_piece *piece = twin->pieces; piece < twin->pieces + twin->n_pieces; piece++) {
        const char *node = ls_after_prefix(piece->name, "relu_input/");
        if (!node)
            continue;
        const ls_values z = ls_read_values(twin, piece->name, &trial->arena, trial->error);
        const ls_values mask =
            ls_read_traced(trial, trial->step, ls_trial_text(trial, "relu/%s", node), &z.type);
        if (z.x && mask.x)
            find_in(trial, &kinks, &z, &mask);
    }
    return kinks;
}

void ls_explain_kinks(ls_trial *trial, ls_kinks *kinks, const ls_step *reference) {
    ls_arena scratch = {0};
    ls_tensor z = {0};
    const char *name = NULL; /* of z; the kinks of one ReLU are neighbours and share the pointer */
    int kept = 0;
    for (int i = 0; i < kinks->count; i++) {
        const ls_kink *kink = &kinks->items[i];
        if (kink->input != name &&
            !ls_step_gather(reference, kink->input, &z, &scratch, trial->error))
            break;
        name = kink->input;
        if (fabs(kink->z) > LS_ENVELOPE_FACTOR * fabs(ls_tensor_get(&z, kink->index) - kink->z))
            kinks->items[kept++] = *kink;
    }
    kinks->count = kept;
    ls_arena_free(&scratch);
}

void ls_reject_kink(ls_trial *trial, const ls_kink *kink) {
    const ls_values mask = ls_read_traced(trial, trial->step, kink->mask, NULL);
    if (!mask.x)
        return;
    ls_failure failure = ls_new_failure(
        ls_judge_name(trial->judge), trial->step,
        "a ReLU unit is %s, but its true input, %.9g, is further from zero than rounding explains",
        kink->z > 0 ? "off" : "on", kink->z);
    snprintf(failure.tensor, sizeof failure.tensor, "%s", kink->mask);
    failure.type = mask.type;
    failure.index = kink->index;
    failure.has_values = true;
    failure.got = mask.x[kink->index];
    failure.want = fmax(kink->z, 0);
    failure.rank = ls_step_owner(&trial->trace->steps[trial->step], kink->mask, kink->index);
    const long node = strtol(ls_after_prefix(kink->mask, "relu/"), NULL, 10);
    LS_EACH_OP(op, trial->job->graph)
        if (op->site.node == node && ls_op_is(op, "relu"))
            ls_failure_at_op(&failure, op);
    ls_verdict_fail(trial->verdict, &failure);
}
