#include "harness/audit/op_call.h"

#include "reference/ops/fp8.h"
#include "reference/ops/sample.h"

#include <string.h>

bool ls_is_matmul(const ls_op_call *call) {
    return strcmp(call->def->name, "matmul") == 0;
}

bool ls_is_scaled_matmul(const ls_op_call *call) {
    return strcmp(call->def->name, "scaled_matmul") == 0;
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

ls_op_call ls_matmul_call(ls_dtype dtype, const ls_gemm *shape, ls_tensor tensors[3]) {
    const int64_t m = shape->m, n = shape->n, k = shape->k;
    tensors[0] = (ls_tensor){shape->transpose_a ? LS_TYPE(dtype, k, m) : LS_TYPE(dtype, m, k)};
    tensors[1] = (ls_tensor){shape->transpose_b ? LS_TYPE(dtype, n, k) : LS_TYPE(dtype, k, n)};
    tensors[2] = (ls_tensor){LS_TYPE(dtype, m, n)};
    return (ls_op_call){
        ls_find_op("matmul"), {{shape->transpose_a, shape->transpose_b}}, 2, 1, tensors,
        tensors + 2};
}

ls_op_call ls_product_call(ls_dtype dtype, ls_fp8_form form, const ls_gemm *shape,
                           ls_tensor tensors[LS_PRODUCT_TENSORS]) {
    ls_op_call call = ls_matmul_call(dtype, shape, tensors);
    tensors[LS_PRODUCT_RESULT] = tensors[2];
    call.outputs = &tensors[LS_PRODUCT_RESULT];
    if (!ls_is_fp8(dtype))
        return call;
    call.def = ls_find_op("scaled_matmul");
    call.attrs.ints[LS_SCALED_LINES] = form.lines;
    call.n_inputs = 4;
    tensors[1].type.dtype = LS_E4M3;
    tensors[LS_PRODUCT_RESULT].type.dtype = form.result;
    for (int operand = 0; operand < 2; operand++) {
        const ls_attrs blocks = ls_blocks_of_operand(&call.attrs, operand);
        tensors[2 + operand] = (ls_tensor){ls_type_of_blocks(&tensors[operand].type, &blocks)};
    }
    return call;
}
