/* Ops that give a program its structure, and compute nothing. */
#include "reference/ops/family.h"

static bool expect_name(const ls_args *args, ls_error *error) {
    return (args->name && args->name[0]) || ls_fail(error, LS_INVALID, "it needs a name");
}

static bool infer_feed(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    return expect_name(signature->args, error) && ls_yield(outputs, signature->args->result);
}

static bool infer_fetch(const ls_signature *signature, ls_outputs *outputs LS_UNUSED,
                        ls_error *error) {
    return expect_name(signature->args, error);
}

static bool infer_share(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    return ls_expect_group(&signature->args->attrs, error) &&
           ls_yield(outputs, signature->inputs[0]);
}

LS_GRADIENT_RULE(share_gradient) {
    return LS_EMIT(builder, "all_reduce", &(ls_args){op->args.attrs}, dy);
}

static bool infer_custom_gradient(const ls_signature *signature, ls_outputs *outputs LS_UNUSED,
                                  ls_error *error) {
    const ls_type *g = signature->inputs, *x = g + 1;
    if (!ls_expect_float(g, "a gradient", error) ||
        !ls_expect_float(x, "an input that gets a gradient", error))
        return false;
    return ls_same_shape(g, x) ||
           ls_fail(error, LS_INVALID, "the gradient %s does not have the shape of its input %s",
                   ls_type_text(g).text, ls_type_text(x).text);
}

static const ls_op_def ops[] = {
    {.name = "feed",
     .signature = "-> x",
     .meaning = "Brings a named tensor into the step: an input, a parameter or other state.",
     .flags = LS_OP_MARKER,
     .infer = infer_feed},
    {.name = "fetch",
     .signature = "x ->",
     .meaning = "Puts x into the trace under a name. A name that is also fed is state, and its "
                "value is carried to the next step.",
     LS_INPUTS(1),
     .flags = LS_OP_MARKER,
     .infer = infer_fetch},
    {.name = "share",
     .signature = "x -> x",
     .meaning = "Marks a replicated value that split work uses. Its gradient is an `all_reduce`.",
     .ints = {"axis", "size", "index"},
     LS_INPUTS(1),
     .flags = LS_OP_MARKER | LS_OP_VIEW,
     .linear = 1,
     .infer = infer_share,
     .gradient = share_gradient,
     .label = ls_label_elementwise},
    {.name = "custom_result",
     .signature = "y -> y",
     .meaning = "The output of an `ls.custom` call, whose gradient the call's own ops work out.",
     LS_INPUTS(1),
     .flags = LS_OP_MARKER | LS_OP_VIEW,
     .infer = ls_infer_alike},
    {.name = "custom_upstream",
     .signature = "y -> dy",
     .meaning = "Stands for the gradient of a `custom_result`, in the call's backward function.",
     LS_INPUTS(1),
     .flags = LS_OP_MARKER,
     .infer = ls_infer_alike},
    {.name = "custom_gradient",
     .signature = "g, x ->",
     .meaning = "Says that g is the gradient that an `ls.custom` call gives its input x.",
     LS_INPUTS(2),
     .flags = LS_OP_MARKER,
     .infer = infer_custom_gradient},
};

const ls_family ls_marker_ops = {"Markers", ops, LS_LENGTH(ops)};
