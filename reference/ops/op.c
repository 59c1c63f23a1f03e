#include "reference/ops/family.h"

#include <stdlib.h>
#include <string.h>

static const ls_family *const families[] = {
    &ls_arithmetic_ops,    &ls_matmul_ops,        &ls_layout_ops,     &ls_slice_ops,
    &ls_reduction_ops,     &ls_unary_ops,         &ls_activation_ops, &ls_softmax_ops,
    &ls_attention_ops,     &ls_cross_entropy_ops, &ls_layer_norm_ops, &ls_dropout_ops,
    &ls_embedding_ops,     &ls_loss_ops,          &ls_update_ops,     &ls_optimizer_ops,
    &ls_collective_ops,    &ls_transfer_ops,      &ls_routing_ops,    &ls_quantize_ops,
    &ls_scaled_matmul_ops, &ls_spread_ops,        &ls_marker_ops,
};

const ls_family *ls_family_at(int index) {
    return index < LS_LENGTH(families) ? families[index] : NULL;
}

int ls_op_count(void) {
    int count = 0;
    for (int i = 0; i < LS_LENGTH(families); i++)
        count += families[i]->count;
    return count;
}

const ls_op_def *ls_op_at(int index) {
    for (int i = 0; i < LS_LENGTH(families); index -= families[i++]->count)
        if (index < families[i]->count)
            return &families[i]->ops[index];
    return NULL;
}

const ls_op_def *ls_find_op(const char *name) {
    for (int i = 0; i < LS_LENGTH(families); i++)
        for (const ls_op_def *def = families[i]->ops, *end = def + families[i]->count; def < end;
             def++)
            if (def->name[0] == name[0] && strcmp(def->name, name) == 0)
                return def;
    return NULL;
}

/* Whether the floating inputs differ in dtype, and the one that holds them all. */
static bool needs_promotion(const ls_signature *signature, ls_dtype *common) {
    bool seen = false, differ = false;
    for (int i = 0; i < signature->n_inputs; i++) {
        ls_dtype dtype = signature->inputs[i].dtype;
        if (!ls_is_float(dtype))
            continue;
        differ = differ || (seen && dtype != *common);
        *common = seen ? ls_promote(*common, dtype) : dtype;
        seen = true;
    }
    return differ;
}

static bool infer_promoted(const ls_op_def *def, ls_signature signature, ls_dtype common,
                           ls_outputs *outputs, ls_error *error) {
    ls_auto_free ls_type *types = calloc((size_t)signature.n_inputs, sizeof *types);
    if (!types)
        return ls_out_of_memory(error);
    for (int i = 0; i < signature.n_inputs; i++) {
        types[i] = signature.inputs[i];
        if (ls_is_float(types[i].dtype))
            types[i].dtype = common;
    }
    signature.inputs = types;
    return def->infer(&signature, outputs, error);
}

bool ls_infer(const ls_op_def *def, const ls_signature *signature, bool untyped,
              ls_outputs *outputs, ls_error *error) {
    static const ls_args no_args;
    int count = signature->n_inputs;
    if (count < def->min_inputs || count > def->max_inputs) {
        bool few = count < def->min_inputs;
        int limit = few ? def->min_inputs : def->max_inputs;
        const char *qualifier = few ? "at least " : "at most ";
        return ls_fail(error, LS_INVALID, "%s takes %s%d input%s, not %d", def->name,
                       def->min_inputs == def->max_inputs ? "" : qualifier, limit,
                       limit == 1 ? "" : "s", count);
    }
    ls_signature complete = {count, signature->inputs,
                             signature->args ? signature->args : &no_args};
    ls_dtype common = LS_F32;
    outputs->count = 0;
    bool ok = untyped && needs_promotion(&complete, &common)
                  ? infer_promoted(def, complete, common, outputs, error)
                  : def->infer(&complete, outputs, error);
    for (int i = 0; ok && i < outputs->count; i++)
        ok = ls_check_type(&outputs->types[i], error);
    return ok || ls_fail_within(error, "%s", def->name);
}
