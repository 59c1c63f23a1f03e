/* Describing a program's ops by the rules of Paddle's op statistics. */
#include "reference/graph/op.h"
#include "reference/run/trace.h"

/* Every optimizer op has this as its first attribute. */
static bool is_multi_precision(const ls_op *op) {
    return op->def->flags & LS_OP_OPTIMIZER && op->args.attrs.ints[0];
}

/* An optimizer counts as its parameter; any other op as its first floating input, else its first
 * input, else its output. */
static ls_dtype counted_dtype(const ls_op *op) {
    if (is_multi_precision(op))
        return op->outputs[op->n_outputs - 1]->type.dtype;
    for (int i = 0; i < op->n_inputs; i++)
        if (ls_is_float(op->inputs[i]->type.dtype))
            return op->inputs[i]->type.dtype;
    return (op->n_inputs ? op->inputs[0] : op->outputs[0])->type.dtype;
}

static bool touches_half(const ls_op *op) {
    bool half = false;
    for (int i = 0; i < op->n_inputs; i++)
        half |= ls_is_half(op->inputs[i]->type.dtype);
    for (int i = 0; i < op->n_outputs; i++)
        half |= ls_is_half(op->outputs[i]->type.dtype);
    return half;
}

static bool add_ops(const ls_program *program, ls_counted_op *entries, int *count,
                    ls_arena *arena) {
    LS_EACH_OP(op, program) {
        if (op->def->flags & LS_OP_MARKER)
            continue;
        const bool collective = op->def->flags & LS_OP_COLLECTIVE;
        const char *scope = ls_arena_format(arena, "%s", op->site.scope);
        if (!scope)
            return false;
        entries[(*count)++] = (ls_counted_op){
            .op = op->def->name,
            .scope = scope,
            .dtype = counted_dtype(op),
            .phase = op->site.phase,
            .multi_precision = is_multi_precision(op),
            .half = touches_half(op),
            .mesh_axis = collective ? (int)op->args.attrs.ints[LS_COLLECTIVE_AXIS] : -1};
    }
    return true;
}

bool ls_count_ops(const ls_program *program, ls_op_counts *op_counts, ls_arena *arena,
                  ls_error *error) {
    ls_counted_op *entries = LS_NEW(arena, ls_counted_op, program->n_ops);
    *op_counts = (ls_op_counts){entries, 0};
    return (entries && add_ops(program, entries, &op_counts->count, arena)) ||
           ls_out_of_memory(error);
}

bool ls_count_plan_ops(const ls_job *job, ls_program *const *programs, ls_op_counts *op_counts,
                       ls_arena *arena, ls_error *error) {
    const int stages = ls_axis_size(job, LS_MESH_PP);
    int most = 0;
    for (int stage = 0; stage < stages; stage++)
        most += programs[ls_axis_peer(job, LS_MESH_PP, 0, stage)]->n_ops;
    ls_counted_op *entries = LS_NEW(arena, ls_counted_op, most);
    *op_counts = (ls_op_counts){entries, 0};
    bool ok = entries;
    for (int stage = 0; ok && stage < stages; stage++)
        ok = add_ops(programs[ls_axis_peer(job, LS_MESH_PP, 0, stage)], entries, &op_counts->count,
                     arena);
    return ok || ls_out_of_memory(error);
}
