/* A device whose results pass through a fault's `ops`. It declares what the sound one does. */
#include "harness/fault/planting.h"

static bool write_back(ls_planting *planting, const ls_op_call *call, const ls_tensor *spoiled,
                       const bool *changed, ls_error *error) {
    ls_device *device = planting->spoiled.forwarder.inner;
    for (int i = 0; i < call->n_outputs; i++) {
        if (!changed[i])
            continue;
        if (!ls_note_changed_op(&planting->changes, call->def->name))
            return ls_out_of_memory(error);
        if (!device->upload(device, ls_rank_of(call, i), call->outputs[i].data, spoiled[i].data,
                            ls_bytes(&spoiled[i].type), error))
            return false;
    }
    return true;
}

static bool run_and_spoil(ls_planting *planting, const ls_op_call *call, ls_arena *arena,
                          ls_error *error) {
    ls_device *device = planting->spoiled.forwarder.inner;
    const int n_inputs = call->n_inputs, n_outputs = call->n_outputs;
    ls_op_call copy = *call;
    copy.inputs = ls_tensors_like(call->inputs, n_inputs, arena, error);
    copy.outputs = ls_tensors_like(call->outputs, n_outputs, arena, error);
    const ls_tensor *stale = ls_tensors_like(call->outputs, n_outputs, arena, error);
    bool *changed = LS_NEW(arena, bool, n_outputs);
    if (!copy.inputs || !copy.outputs || !stale || !changed)
        return ls_out_of_memory(error);
    const bool ran =
        ls_download_tensors(device, call, copy.inputs, call->inputs, n_inputs, error) &&
        ls_download_tensors(device, call, stale, call->outputs, n_outputs, error) &&
        ls_run_call(device, call, error) &&
        ls_download_tensors(device, call, copy.outputs, call->outputs, n_outputs, error);
    if (!ls_settle(device, ran, error))
        return false;
    if (!ls_spoil_call(planting->fault, planting->step, &copy, stale, changed, error))
        return ls_fault_broke(planting, error);
    return write_back(planting, call, copy.outputs, changed, error);
}

static bool run_op_call(ls_device *device, const ls_op_call *call, ls_error *error) {
    ls_planting *planting = ((ls_spoiled_device *)device)->planting;
    if (planting->asleep || !ls_fault_wraps(planting->fault, call->def->name))
        return ls_run_call(planting->spoiled.forwarder.inner, call, error);
    ls_arena arena = {0};
    const bool ok = run_and_spoil(planting, call, &arena, error);
    ls_arena_free(&arena);
    return ok;
}

static bool run(ls_device *device, int rank, const ls_call *device_call, ls_error *error) {
    const ls_op_call call = ls_op_call_of(ls_find_op(device_call->op), rank, device_call);
    return run_op_call(device, &call, error);
}

static bool run_collective(ls_device *device, const ls_collective *collective, ls_error *error) {
    const ls_op_call call = ls_op_call_of_collective(ls_find_op(collective->op), collective);
    return run_op_call(device, &call, error);
}

ls_device *ls_spoil_device(ls_planting *planting, ls_device *sound_device) {
    ls_spoiled_device *spoiled = &planting->spoiled;
    spoiled->planting = planting;
    ls_forward(&spoiled->forwarder, sound_device, sound_device->extension);
    ls_device *device = &spoiled->forwarder.device;
    device->run = run;
    device->collective = sound_device->collective ? run_collective : NULL;
    return device;
}
