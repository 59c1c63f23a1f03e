#include "reference/ops/tests/trial.h"

#include <inttypes.h>
#include <string.h>

/* Check logs every assertion that it passes, which would take longer than the kernels do. */
#define REQUIRE(call, error)                                                                       \
    do {                                                                                           \
        if (!(call))                                                                               \
            ck_abort_msg("%s: %s", #call, (error).message);                                        \
    } while (0)

static bool is_collective(const ls_op_def *def) {
    return def->flags & LS_OP_COLLECTIVE;
}

trial new_trial(const ls_op_def *def, const ls_sample *sample, uint64_t seed, bool special,
                ls_arena *arena) {
    int members = is_collective(def) ? (int)sample->args.attrs.ints[LS_COLLECTIVE_SIZE] : 1;
    trial call = {
        def, sample, seed, special, members * sample->n_inputs, members * sample->outputs.count};
    ls_error error;
    for (int i = 0; i < members; i++)
        REQUIRE(ls_draw_sample(sample, seed * LS_MAX_RANKS + (uint64_t)i, special, &call.inputs[i],
                               arena, &error),
                error);
    for (int i = 0; i < call.n_outputs; i++) {
        const ls_type *type = &sample->outputs.types[i % sample->outputs.count];
        REQUIRE(ls_tensor_new(&call.outputs[i], type, arena, &error), error);
        memset(call.outputs[i].data, 0x7b, ls_bytes(type));
    }
    return call;
}

ls_sample *new_sample(const char *op, ls_args args, const ls_sample_input *inputs, int count,
                      ls_arena *arena) {
    ls_error error;
    ls_samples samples = {0};
    ls_sampler sampler = {ls_find_op(op), .samples = &samples, .arena = arena, .error = &error};
    ck_assert_ptr_nonnull(sampler.def);
    ls_offer(&sampler, &args, inputs, count);
    REQUIRE(!sampler.failed, error);
    return samples.items;
}

static ls_call call_of(const trial *call) {
    return (ls_call){call->def->name, call->n_inputs, call->n_outputs,
                     call->inputs,    call->outputs,  call->sample->args.attrs};
}

static ls_collective collective_of(const trial *call) {
    ls_collective collective = {call->def->name, call->n_inputs, {0, 1, 2, 3, 4, 5, 6, 7}};
    memcpy(collective.inputs, call->inputs, sizeof collective.inputs);
    memcpy(collective.outputs, call->outputs, sizeof collective.outputs);
    return collective;
}

ls_evaluation evaluate(const trial *call, ls_mode mode, const ls_liberties *liberties,
                       uint64_t variant) {
    ls_evaluation evaluation = {mode, liberties, variant};
    ls_call single = call_of(call);
    ls_collective group = collective_of(call);
    ls_error error;
    REQUIRE(is_collective(call->def) ? ls_evaluate_collective(&group, &evaluation, &error)
                                     : ls_evaluate(&single, &evaluation, &error),
            error);
    return evaluation;
}

void run_on(ls_device *device, const trial *call) {
    ls_call single = call_of(call);
    ls_collective group = collective_of(call);
    ls_error error;
    REQUIRE(is_collective(call->def) ? device->collective(device, &group, &error)
                                     : device->run(device, 0, &single, &error),
            error);
    REQUIRE(device->finish(device, &error), error);
}

void assert_accepted(const trial *call, const ls_liberties *liberties) {
    ls_evaluation audit = evaluate(call, LS_AUDIT, liberties, 0);
    const ls_element *first = &audit.first;
    if (audit.n_wrong == 0 && audit.share <= 1)
        return;
    char inputs[1024] = "";
    for (int i = 0; i < call->n_inputs; i++) {
        const ls_tensor *x = &call->inputs[i];
        int64_t count = ls_elements(&x->type);
        size_t used = strlen(inputs);
        snprintf(inputs + used, sizeof inputs - used, " %s (%.9g)", ls_type_text(&x->type).text,
                 count > 0 ? ls_tensor_get(x, first->index % count) : 0);
    }
    ck_abort_msg("%s of%s, seed %" PRIu64 ": member %d output %d element %" PRId64
                 " is %.17g, not %.17g within %g; %" PRId64 " wrong",
                 call->def->name, inputs, call->seed, first->member, first->output, first->index,
                 first->got, first->want, first->bound, audit.n_wrong);
}

uint64_t hash_outputs(const trial *call) {
    uint64_t hash = 0;
    for (int i = 0; i < call->n_outputs; i++)
        hash = ls_hash_tensor(hash, &call->outputs[i]);
    return hash;
}

void each_trial(const ls_op_def *def, int n_seeds, void (*visit)(trial *call, void *context),
                void *context) {
    for (ls_dtype dtype = LS_F64; dtype <= LS_U8; dtype++) {
        ls_arena arena = {0};
        ls_samples samples;
        ls_error error;
        REQUIRE(ls_list_samples(def, dtype, &samples, &arena, &error), error);
        for (int i = 0; i < samples.count * n_seeds; i++) {
            ls_arena tensors = {0};
            int seed = i % n_seeds;
            trial call =
                new_trial(def, &samples.items[i / n_seeds], (uint64_t)seed, seed % 2, &tensors);
            visit(&call, context);
            ls_arena_free(&tensors);
        }
        ls_arena_free(&arena);
    }
}
