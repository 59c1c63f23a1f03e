#include "reference/graph/program.h"

#include "reference/graph/op.h"

#include <string.h>

ls_program *ls_program_new(ls_arena *arena, ls_error *error) {
    ls_program *program = LS_NEW(arena, ls_program, 1);
    if (!program)
        return ls_no_memory(error);
    program->arena = arena;
    return program;
}

void ls_program_insert(ls_program *program, ls_op *op, ls_op *before) {
    op->next = before;
    op->previous = before ? before->previous : program->last;
    *(op->previous ? &op->previous->next : &program->first) = op;
    *(before ? &before->previous : &program->last) = op;
    program->n_ops++;
}

/* The op keeps its `next`, so a loop over the program may remove the op that it stands on. */
void ls_program_remove(ls_program *program, ls_op *op) {
    *(op->previous ? &op->previous->next : &program->first) = op->next;
    *(op->next ? &op->next->previous : &program->last) = op->previous;
    program->n_ops--;
}

static bool copy_ops(ls_program *copy, const ls_program *program) {
    ls_value *values = LS_NEW(copy->arena, ls_value, program->n_values);
    if (!values)
        return false;
    LS_EACH_OP(original, program) {
        ls_op *op = LS_NEW(copy->arena, ls_op, 1);
        ls_value **inputs = LS_NEW(copy->arena, ls_value *, original->n_inputs);
        if (!op || !inputs)
            return false;
        *op = *original;
        op->inputs = inputs;
        for (int i = 0; i < op->n_inputs; i++)
            inputs[i] = &values[original->inputs[i]->id];
        for (int i = 0; i < op->n_outputs; i++) {
            op->outputs[i] = &values[original->outputs[i]->id];
            *op->outputs[i] = *original->outputs[i];
            op->outputs[i]->producer = op;
        }
        ls_program_insert(copy, op, NULL);
    }
    return true;
}

ls_program *ls_program_copy(const ls_program *program, ls_arena *arena, ls_error *error) {
    ls_program *copy = ls_program_new(arena, error);
    if (!copy || !copy_ops(copy, program))
        return ls_no_memory(error);
    copy->n_values = program->n_values;
    copy->untyped = program->untyped;
    return copy;
}

void ls_program_append(ls_program *program, ls_program *tail) {
    while (tail->first) {
        ls_op *op = tail->first;
        ls_program_remove(tail, op);
        for (int i = 0; i < op->n_outputs; i++)
            op->outputs[i]->id = program->n_values++;
        ls_program_insert(program, op, NULL);
    }
}

ls_op *ls_program_find(const ls_program *program, const char *kind, const char *name) {
    const ls_op_def *def = ls_find_op(kind);
    LS_EACH_OP(op, program)
        if (op->def == def && strcmp(op->args.name, name) == 0)
            return op;
    return NULL;
}

bool ls_op_is(const ls_op *op, const char *name) {
    return op->def && strcmp(op->def->name, name) == 0;
}

bool ls_infer_op(const ls_op *op, bool untyped, ls_outputs *outputs, ls_error *error) {
    enum { FEW = 8 };
    ls_type few[FEW];
    ls_auto_arena scratch = {0};
    ls_type *types = op->n_inputs <= FEW ? few : LS_NEW(&scratch, ls_type, op->n_inputs);
    if (!types)
        return ls_out_of_memory(error);
    for (int i = 0; i < op->n_inputs; i++)
        types[i] = op->inputs[i]->type;
    const ls_signature signature = {op->n_inputs, types, &op->args};
    return ls_infer(op->def, &signature, untyped, outputs, error);
}

const char *const ls_phase_names[] = {"forward", "recompute", "backward", "update", NULL};
