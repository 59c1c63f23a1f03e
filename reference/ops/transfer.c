/* Collectives that only move data, as pipelines and experts need them. Like the others, their
 * kernels see an input and an output for each member. */
#include "reference/ops/family.h"

#include <inttypes.h>

static bool infer_send(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const int64_t size = signature->args->attrs.ints[LS_COLLECTIVE_SIZE];
    return ls_expect_group(&signature->args->attrs, error) &&
           (size == 2 || ls_fail(error, LS_INVALID, "it has 2 members, not %" PRId64, size)) &&
           ls_yield(outputs, signature->inputs[0]);
}

static bool infer_all_to_all(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const ls_type *x = signature->inputs;
    const int64_t size = signature->args->attrs.ints[LS_COLLECTIVE_SIZE];
    if (!ls_expect_group(&signature->args->attrs, error))
        return false;
    if (x->ndim == 0 || x->shape[0] != size)
        return ls_fail(error, LS_INVALID, "axis 0 of %s must have the group's size, %" PRId64,
                       ls_type_text(x).text, size);
    return ls_yield(outputs, *x);
}

LS_GRADIENT_RULE(all_to_all_gradient) {
    return LS_EMIT(builder, "all_to_all", &(ls_args){op->args.attrs}, dy);
}

static void send_to_member(ls_task *task, int64_t member) {
    const ls_tensor *x = &task->kernel->inputs[0];
    if (task->kernel->outputs[member].data)
        ls_store_bits(task, (int)member, 0, ls_elements(&x->type), x->data);
}

static void deal_to_member(ls_task *task, int64_t member) {
    const ls_kernel *kernel = task->kernel;
    const int64_t part = ls_elements(&kernel->inputs[0].type) / kernel->n_inputs;
    for (int source = 0; kernel->outputs[member].data && source < kernel->n_inputs; source++)
        ls_store_bits(task, (int)member, source * part, part,
                      ls_address(&kernel->inputs[source], member * part));
}

static bool run_members(ls_kernel *kernel, void (*body)(ls_task *task, int64_t member),
                        ls_error *error) {
    const ls_loop loop = {body, kernel->n_outputs, ls_elements(&kernel->inputs[0].type)};
    return loop.cost == 0 || ls_run_loop(kernel, &loop, error);
}

static bool send_kernel(ls_kernel *kernel, ls_error *error) {
    return run_members(kernel, send_to_member, error);
}

static bool all_to_all_kernel(ls_kernel *kernel, ls_error *error) {
    return run_members(kernel, deal_to_member, error);
}

static void offer_parts(ls_sampler *sampler, int size, bool stacked) {
    const ls_type parts[] = {
        {.ndim = 0},
        {.ndim = 1, {0}},
        {.ndim = 2, {ls_length_or(sampler, 0, 3), ls_length_or(sampler, 1, 11)}},
        {.ndim = 1, {1025}}};
    for (const ls_type *part = parts; part < parts + LS_LENGTH(parts); part++) {
        ls_type x = {sampler->dtype, stacked, {stacked ? size : 0}};
        for (int axis = 0; axis < part->ndim; axis++)
            x.shape[x.ndim++] = part->shape[axis];
        LS_OFFER(sampler, (&(ls_args){.attrs.ints = {LS_MESH_DP, size}}), {x});
    }
}

static void sample_send(ls_sampler *sampler) {
    offer_parts(sampler, 2, false);
}

static void sample_all_to_all(ls_sampler *sampler) {
    static const int sizes[] = {1, 2, 3, 4, 8};
    for (int i = 0; i < LS_LENGTH(sizes); i++)
        offer_parts(sampler, sizes[i], true);
}

enum { TRANSFER = LS_OP_COLLECTIVE | LS_OP_EXACT | LS_OP_ANY_DTYPE | LS_OP_FEATURE };

static const ls_op_def ops[] = {
    {.name = "send",
     .signature = "x -> y",
     .meaning = "Of two members, whose ranks may come in either order, member 0 sends its x, and "
                "both get it as y. Member 1's x only gives the type, and is not read.",
     .ints = {"axis", "size", "index", "among", "first"},
     LS_INPUTS(1),
     .flags = TRANSFER,
     .infer = infer_send,
     .kernel = send_kernel,
     .sample = sample_send},
    {.name = "all_to_all",
     .signature = "x[size, ..] -> y[size, ..]",
     .meaning = "Member i gets `y[j]` = member j's `x[i]`.",
     .ints = {"axis", "size", "index"},
     LS_INPUTS(1),
     .flags = TRANSFER | LS_OP_SCATTERS,
     .linear = 1,
     .infer = infer_all_to_all,
     .gradient = all_to_all_gradient,
     .kernel = all_to_all_kernel,
     .sample = sample_all_to_all},
};

const ls_family ls_transfer_ops = {"Transfers", ops, LS_LENGTH(ops)};
