/* Delayed scaling's histories: each is the one before it, moved down by a row, under the largest
 * finite sizes in the step's own operands, over all ranks and micro-batches. */
#include "harness/judge/update/update.h"

#include "reference/base/glob.h"

#include <math.h>

static double largest_in(const ls_step *step, const char *name) {
    double largest = 0;
    LS_EACH_PIECE(piece, step, name) {
        const int64_t count = ls_elements(&piece->tensor.type);
        for (int64_t first = 0; first < count; first += LS_RULE_TILE) {
            const int64_t length = count - first < LS_RULE_TILE ? count - first : LS_RULE_TILE;
            double x[LS_RULE_TILE];
            ls_tensor_read(&piece->tensor, first, length, x);
            for (int64_t i = 0; i < length; i++)
                largest = isfinite(x[i]) && fabs(x[i]) > largest ? fabs(x[i]) : largest;
        }
    }
    return largest;
}

static void check_history(ls_updating *updating, const char *name, const ls_type *type) {
    static const char *const operands[] = {"x", "w", "dy"};
    ls_trace_check *check = updating->check;
    ls_tensor before, want;
    if (!ls_find_before(updating, name, type, &before) ||
        !ls_tensor_new(&want, type, &updating->arena, check->error))
        return;
    for (int i = 0; i < LS_LENGTH(operands); i++) {
        const char *operand = ls_check_text(check, LS_TRACE_FP8 "%s/%s",
                                            ls_after_prefix(name, LS_TRACE_AMAX), operands[i]);
        ls_tensor_set(&want, i, largest_in(&check->trace->steps[check->step], operand));
    }
    for (int64_t i = LS_LENGTH(operands); i < ls_elements(type); i++)
        ls_tensor_set(&want, i, ls_tensor_get(&before, i - LS_LENGTH(operands)));
    ls_check_copy(updating, name, &want, "the earlier history under this step's amaxes");
}

void ls_check_histories(ls_updating *updating) {
    LS_EACH_OP(op, updating->program)
        if (ls_op_is(op, "fetch") && ls_after_prefix(op->args.name, LS_TRACE_AMAX))
            check_history(updating, op->args.name, &op->inputs[0]->type);
    ls_arena_free(&updating->arena);
}
