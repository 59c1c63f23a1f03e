#include "harness/audit/op_call.h"

#include <string.h>

bool ls_is_matmul(const ls_op_call *call) {
    return strcmp(call->def->name, "matmul") == 0;
}

bool ls_sums_last_axis(const ls_op_call *matmul, int operand) {
    return (matmul->attrs.ints[operand] != 0) == (operand == 1);
}

ls_lines ls_operand_lines(const ls_op_call *matmul, int operand) {
    const ls_type *type = &matmul->inputs[operand].type;
    const int axis = type->ndim - (ls_sums_last_axis(matmul, operand) ? 1 : 2);
    const int64_t stride = ls_span(type, axis + 1, type->ndim);
    return (ls_lines){ls_span(type, 0, axis) * stride, type->shape[axis], stride};
}
