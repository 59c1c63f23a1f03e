#include "harness/audit/blame.h"

#include "harness/verdict/evidence.h"

#include <inttypes.h>

enum { NAMED_INPUTS = 4 };

/* "matmul of f16[8, 64] and f16[64, 32]". This and the next return NULL for a lack of memory. */
static const char *describe_op_call(const ls_op_call *call, ls_arena *arena) {
    const char *text = call->def->name;
    if (ls_is_collective(call))
        return ls_arena_format(arena, "%s of %s on %d rank%s", text,
                               ls_type_text(&call->inputs[0].type).text, call->n_inputs,
                               call->n_inputs == 1 ? "" : "s");
    for (int i = 0; text && i < call->n_inputs && i < NAMED_INPUTS; i++) {
        const char *joint = i + 1 == call->n_inputs ? " and " : ", ";
        text = ls_arena_format(arena, "%s%s%s", text, i ? joint : " of ",
                               ls_type_text(&call->inputs[i].type).text);
    }
    return text && call->n_inputs > NAMED_INPUTS ? ls_arena_format(arena, "%s and more", text)
                                                 : text;
}

/* "transpose_b=1". Integers that are 0 are left out. */
static const char *describe_attrs(const ls_op_call *call, ls_arena *arena) {
    const ls_op_def *def = call->def;
    const char *text = "";
    if (ls_is_collective(call))
        return text;
    for (int i = 0; text && i < LS_INT_ATTRS && def->ints[i]; i++)
        if (call->attrs.ints[i] != 0)
            text = ls_arena_format(arena, "%s%s%s=%" PRId64, text, *text ? " " : "", def->ints[i],
                                   call->attrs.ints[i]);
    for (int i = 0; text && i < LS_REAL_ATTRS && def->reals[i]; i++)
        text = ls_arena_format(arena, "%s%s%s=%.17g", text, *text ? " " : "", def->reals[i],
                               call->attrs.reals[i]);
    return text;
}

void ls_save_call(ls_op_check *check, const ls_op_call *seen, const ls_tensor *want) {
    const char *attrs = describe_attrs(seen, &check->arena);
    int own = 0;
    while (ls_is_absent(seen, own))
        own++;
    const ls_evidence evidence = {
        attrs, seen->ranks[own], seen->n_inputs, seen->n_outputs, seen->inputs, seen->outputs,
        want};
    if (check->evidence && attrs)
        ls_save_evidence(check->evidence, &evidence, &check->failure);
}

void ls_blame_call(ls_op_check *check, const ls_op_call *call, const char *problem) {
    const char *what = describe_op_call(call, &check->arena),
               *attrs = describe_attrs(call, &check->arena);
    const char *judge = check->assertion ? check->assertion : ls_judge_name(check->judge);
    const bool any = attrs && *attrs;
    check->failure = ls_new_failure(judge, -1, "%s%s%s%s %s", what ? what : call->def->name,
                                    any ? " (" : "", any ? attrs : "", any ? ")" : "", problem);
    check->failure.rank = call->ranks[0];
    snprintf(check->failure.op, sizeof check->failure.op, "%s", call->def->name);
}

bool ls_blame(ls_op_check *check, const ls_op_call *seen, const ls_finding *site,
              const char *problem) {
    ls_failure *failure = &check->failure;
    if (failure->failed)
        return true;
    const char *tensor = ls_arena_format(&check->arena, "%s/%d", site->side, site->number);
    if (!tensor)
        return ls_out_of_memory(check->error);
    ls_blame_call(check, seen, problem);
    failure->rank = ls_rank_of(seen, site->number);
    snprintf(failure->tensor, sizeof failure->tensor, "%s", tensor);
    if (site->got)
        ls_failure_in_tensor(failure, tensor, site->got, site->want, site->index, site->bound);
    ls_save_call(check, seen, site->want);
    return true;
}
