#include "reference/run/call.h"

ls_op_call ls_op_call_of(const ls_op_def *def, int rank, const ls_call *device_call) {
    return (ls_op_call){def,
                        device_call->attrs,
                        device_call->n_inputs,
                        device_call->n_outputs,
                        device_call->inputs,
                        device_call->outputs,
                        {rank}};
}

ls_op_call ls_op_call_of_collective(const ls_op_def *def, const ls_collective *collective) {
    ls_op_call call = {.def = def,
                       .n_inputs = collective->size,
                       .n_outputs = collective->size,
                       .inputs = collective->inputs,
                       .outputs = collective->outputs};
    for (int member = 0; member < collective->size; member++) {
        call.ranks[member] = collective->ranks[member];
        call.absent |= collective->inputs[member].data ? 0 : 1U << member;
    }
    return call;
}

static ls_call as_call(const ls_op_call *call) {
    return (ls_call){call->def->name, call->n_inputs, call->n_outputs,
                     call->inputs,    call->outputs,  call->attrs};
}

static ls_collective as_collective(const ls_op_call *call) {
    ls_collective collective = {call->def->name, call->n_inputs};
    for (int member = 0; member < collective.size; member++) {
        collective.ranks[member] = call->ranks[member];
        collective.inputs[member] = call->inputs[member];
        collective.outputs[member] = call->outputs[member];
    }
    return collective;
}

bool ls_run_call(ls_device *device, const ls_op_call *call, ls_error *error) {
    if (!ls_is_collective(call)) {
        const ls_call device_call = as_call(call);
        return device->run(device, call->ranks[0], &device_call, error);
    }
    if (!device->collective)
        return ls_fail(error, LS_UNSUPPORTED, "%s has no collectives", device->name);
    const ls_collective collective = as_collective(call);
    return device->collective(device, &collective, error);
}

bool ls_evaluate_call(const ls_op_call *call, ls_evaluation *evaluation, ls_error *error) {
    if (!ls_is_collective(call)) {
        const ls_call device_call = as_call(call);
        return ls_evaluate(&device_call, evaluation, error);
    }
    const ls_collective collective = as_collective(call);
    return ls_evaluate_collective(&collective, evaluation, error);
}

ls_tensor *ls_tensors_like(const ls_tensor *tensors, int count, ls_arena *arena, ls_error *error) {
    ls_tensor *copies = LS_NEW(arena, ls_tensor, count);
    if (!copies)
        (void)ls_out_of_memory(error);
    for (int i = 0; copies && i < count; i++)
        if (!ls_tensor_new(&copies[i], &tensors[i].type, arena, error))
            return NULL;
    return copies;
}

bool ls_download_tensors(ls_device *device, const ls_op_call *call, const ls_tensor *to,
                         const ls_tensor *from, int count, ls_error *error) {
    for (int i = 0; i < count; i++)
        if (!ls_is_absent(call, i) &&
            !device->download(device, ls_rank_of(call, i), to[i].data, from[i].data,
                              ls_bytes(&from[i].type), error))
            return false;
    return true;
}

bool ls_settle(ls_device *device, bool ok, ls_error *error) {
    ls_error later;
    return device->finish(device, ok ? error : &later) && ok;
}
