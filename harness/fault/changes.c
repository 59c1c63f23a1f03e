#include "harness/fault/changes.h"

#include "harness/base/json.h"
#include "reference/base/limits.h"

/* A fault may fetch under any name. */
static ls_stage stage_of(const char *name) {
    const ls_quantity *quantity = ls_quantity_of(name);
    return quantity ? quantity->stage : LS_STAGE_UPDATE;
}

bool ls_note_changed_op(ls_changes *changes, const char *op) {
    if (ls_index_find(&changes->ops, op) >= 0)
        return true;
    const char *copy = ls_arena_format(&changes->arena, "%s", op);
    return copy && ls_index_add(&changes->ops, copy, 0, &changes->arena);
}

static bool has_equal(const ls_step *step, const ls_piece *piece) {
    LS_EACH_PIECE(other, step, piece->name)
        if (other->rank == piece->rank && ls_same_place(other, piece) &&
            ls_same_type(&other->tensor.type, &piece->tensor.type) &&
            ls_first_difference(&other->tensor, &piece->tensor) < 0)
            return true;
    return false;
}

/* Notes the pieces of one stage that `other` lacks, or has with other bits. */
static bool note_stage(ls_changes *changes, int number, ls_stage stage, const ls_step *step,
                       const ls_step *other, bool *found) {
    for (int i = 0; i < step->n_pieces; i++) {
        const ls_piece *piece = &step->pieces[i];
        if (stage_of(piece->name) != stage || has_equal(other, piece))
            continue;
        *found = true;
        const char *key = ls_arena_format(&changes->arena, "%d %s", number, piece->name);
        if (!key || !ls_index_add(&changes->tensors, key, 0, &changes->arena))
            return false;
    }
    return true;
}

bool ls_note_changed_run(ls_changes *changes, const ls_trace *sound, const ls_trace *faulty) {
    bool found = false;
    for (int step = 0; step <= sound->n_steps && !found; step++) {
        const ls_step *a = &sound->steps[step], *b = &faulty->steps[step];
        for (ls_stage stage = 0; stage < LS_STAGES && !found; stage++)
            if (!note_stage(changes, step, stage, a, b, &found) ||
                !note_stage(changes, step, stage, b, a, &found))
                return false;
    }
    return true;
}

bool ls_changed_anything(const ls_changes *changes) {
    return changes->ops.count > 0 || changes->tensors.count > 0;
}

bool ls_names_a_change(const ls_changes *changes, const json_t *failure) {
    char key[4 * LS_MAX_NAME];
    snprintf(key, sizeof key, "%lld %s", (long long)ls_integer_at(failure, "step"),
             ls_text_at(failure, "tensor"));
    return ls_index_find(&changes->ops, ls_text_at(failure, "op")) >= 0 ||
           ls_index_find(&changes->tensors, key) >= 0;
}
