#include "harness/audit/op_call.h"

#include <string.h>

bool ls_is_matmul(const ls_op_call *call) {
    return strcmp(call->def->name, "matmul") == 0;
}

ls_lines ls_operand_lines(const ls_op_call *matmul, int operand) {
    const ls_type *type = &matmul->inputs[operand].type;
    const bool sums_last = (matmul->attrs.ints[operand] != 0) == (operand == 1);
    const int axis = type->ndim - (sums_last ? 1 : 2);
    const int64_t stride = ls_span(type, axis + 1, type->ndim);
    return (ls_lines){ls_span(type, 0, axis) * stride, type->shape[axis], stride};
}
