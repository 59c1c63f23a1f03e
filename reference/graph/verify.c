/* The checks that every program passes, after every pass and every fault's rewrite: each value is
 * written once and before it is read, and each op's output types are inferred again and found
 * equal. The executor and the devices size their reads and writes by those types, and check nothing
 * more. */
#include "reference/base/limits.h"
#include "reference/graph/op.h"

#include <stdlib.h>

static bool fits_region(const ls_value *value) {
    for (int axis = 0; axis < value->type.ndim; axis++) {
        const int64_t origin = value->region.origin[axis];
        if (origin < 0 || origin + value->type.shape[axis] > value->region.shape[axis])
            return false;
    }
    return true;
}

static bool verify_op(const ls_program *program, const ls_op *op, const ls_value **written,
                      ls_error *error) {
    for (int i = 0; i < op->n_inputs; i++) {
        const ls_value *input = op->inputs[i];
        if (input->id >= program->n_values || written[input->id] != input)
            return ls_fail(error, LS_INVALID, "input %d is read before it is written", i);
    }
    ls_outputs outputs = {0};
    if (!ls_infer_op(op, program->untyped, &outputs, error))
        return false;
    if (outputs.count != op->n_outputs)
        return ls_fail(error, LS_INVALID, "%d outputs, not %d", op->n_outputs, outputs.count);
    for (int i = 0; i < op->n_outputs; i++) {
        const ls_value *output = op->outputs[i];
        if (!ls_same_type(&output->type, &outputs.types[i]))
            return ls_fail(error, LS_INVALID, "output %d is %s, but its inputs make it %s", i,
                           ls_type_text(&output->type).text, ls_type_text(&outputs.types[i]).text);
        if (output->id >= program->n_values || written[output->id])
            return ls_fail(error, LS_INVALID, "output %d is written twice", i);
        written[output->id] = output;
    }
    const ls_value *port = ls_op_is(op, "feed")    ? op->outputs[0]
                           : ls_op_is(op, "fetch") ? op->inputs[0]
                                                   : NULL;
    if (port && !op->args.name)
        return ls_fail(error, LS_INVALID, "it has no name");
    if (port && !fits_region(port))
        return ls_fail(error, LS_INVALID, "%s lies outside its global tensor", op->args.name);
    return true;
}

bool ls_verify(const ls_program *program, ls_error *error) {
    if (program->n_ops > LS_MAX_OPS)
        return ls_fail(error, LS_INVALID, "the program passes the limit of %d ops", LS_MAX_OPS);
    ls_auto_free const ls_value **written =
        calloc((size_t)program->n_values + 1, sizeof(ls_value *));
    if (!written)
        return ls_out_of_memory(error);
    bool ok = true;
    int position = 0;
    for (const ls_op *op = program->first; op && ok; op = op->next, position++)
        ok = verify_op(program, op, written, error) ||
             ls_fail_within(error, "op %d (%s, from %s)", position, op->def->name, op->site.source);
    return ok;
}
