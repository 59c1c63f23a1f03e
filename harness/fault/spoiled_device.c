/* A device whose results pass through a fault's `ops`. It declares what the sound one does. */
#include "harness/fault/planting.h"

#include <string.h>

static ls_device *sound(ls_device *device) {
    return ((ls_spoiled_device *)device)->sound;
}

static void *allocate(ls_device *device, int rank, size_t bytes, ls_error *error) {
    return sound(device)->allocate(sound(device), rank, bytes, error);
}

static void release(ls_device *device, int rank, void *address) {
    sound(device)->release(sound(device), rank, address);
}

static bool upload(ls_device *device, int rank, void *to, const void *from, size_t bytes,
                   ls_error *error) {
    return sound(device)->upload(sound(device), rank, to, from, bytes, error);
}

static bool download(ls_device *device, int rank, void *to, const void *from, size_t bytes,
                     ls_error *error) {
    return sound(device)->download(sound(device), rank, to, from, bytes, error);
}

static bool finish(ls_device *device, ls_error *error) {
    return sound(device)->finish(sound(device), error);
}

static bool write_back(ls_planting *planting, const ls_work *work, const ls_tensor *right,
                       const ls_tensor *spoiled, ls_error *error) {
    ls_device *device = planting->spoiled.sound;
    for (int i = 0; i < work->n_outputs; i++) {
        if (ls_first_difference(&spoiled[i], &right[i]) < 0)
            continue;
        if (!ls_note_changed_op(&planting->changes, work->def->name))
            return ls_out_of_memory(error);
        if (!device->upload(device, ls_rank_of(work, i), work->outputs[i].data, spoiled[i].data,
                            ls_bytes(&spoiled[i].type), error))
            return false;
    }
    return true;
}

static bool run_and_spoil(ls_planting *planting, const ls_work *work, ls_arena *arena,
                          ls_error *error) {
    ls_device *device = planting->spoiled.sound;
    const int n_inputs = work->n_inputs, n_outputs = work->n_outputs;
    ls_work copy = *work;
    copy.inputs = ls_tensors_like(work->inputs, n_inputs, arena, error);
    copy.outputs = ls_tensors_like(work->outputs, n_outputs, arena, error);
    const ls_tensor *stale = ls_tensors_like(work->outputs, n_outputs, arena, error);
    const ls_tensor *right = ls_tensors_like(work->outputs, n_outputs, arena, error);
    if (!copy.inputs || !copy.outputs || !stale || !right)
        return false;
    const bool ran =
        ls_download_tensors(device, work, copy.inputs, work->inputs, n_inputs, error) &&
        ls_download_tensors(device, work, stale, work->outputs, n_outputs, error) &&
        ls_run_work(device, work, error) &&
        ls_download_tensors(device, work, right, work->outputs, n_outputs, error);
    if (!ls_settle(device, ran, error))
        return false;
    for (int i = 0; i < n_outputs; i++)
        memcpy(copy.outputs[i].data, right[i].data, ls_bytes(&right[i].type));
    if (!ls_spoil_work(planting->fault, planting->step, &copy, stale, error))
        return ls_fault_broke(planting, error);
    return write_back(planting, work, right, copy.outputs, error);
}

static bool run_work(ls_device *device, const ls_work *work, ls_error *error) {
    ls_planting *planting = ((ls_spoiled_device *)device)->planting;
    if (planting->asleep || !ls_fault_wraps(planting->fault, work->def->name))
        return ls_run_work(sound(device), work, error);
    ls_arena arena = {0};
    const bool ok = run_and_spoil(planting, work, &arena, error);
    ls_arena_free(&arena);
    return ok;
}

static bool run(ls_device *device, int rank, const ls_call *call, ls_error *error) {
    const ls_work work = ls_work_of_call(ls_find_op(call->op), rank, call);
    return run_work(device, &work, error);
}

static bool run_collective(ls_device *device, const ls_collective *collective, ls_error *error) {
    const ls_work work = ls_work_of_collective(ls_find_op(collective->op), collective);
    return run_work(device, &work, error);
}

ls_device *ls_spoil_device(ls_planting *planting, ls_device *sound_device) {
    ls_spoiled_device *spoiled = &planting->spoiled;
    *spoiled = (ls_spoiled_device){*sound_device, sound_device, planting};
    spoiled->device.describe = NULL; /* the backend asks the sound one, and closes it */
    spoiled->device.close = NULL;
    spoiled->device.allocate = allocate;
    spoiled->device.release = release;
    spoiled->device.upload = upload;
    spoiled->device.download = download;
    spoiled->device.run = run;
    spoiled->device.collective = sound_device->collective ? run_collective : NULL;
    spoiled->device.finish = finish;
    return &spoiled->device;
}
