#include "harness/judge/work.h"

#include "harness/judge/blame.h"

#include <string.h>

/* A guard keeps the alignment that GPU libraries look for. Those of inputs hold poison, so that a
 * stray read spoils the result; those of outputs do not, so that writing it out is seen. */
enum { GUARD_BYTES = 256, OUTPUT_GUARD = 0xa5 };

ls_work ls_work_of_call(const ls_op_def *def, int rank, const ls_call *call) {
    return (ls_work){def,          call->attrs,   call->n_inputs, call->n_outputs,
                     call->inputs, call->outputs, {rank}};
}

ls_work ls_work_of_collective(const ls_op_def *def, const ls_collective *collective) {
    ls_work work = {.def = def,
                    .n_inputs = collective->size,
                    .n_outputs = collective->size,
                    .inputs = collective->inputs,
                    .outputs = collective->outputs};
    for (int member = 0; member < collective->size; member++) {
        work.ranks[member] = collective->ranks[member];
        work.absent |= collective->inputs[member].data ? 0 : 1U << member;
    }
    return work;
}

static ls_call as_call(const ls_work *work) {
    return (ls_call){work->def->name, work->n_inputs, work->n_outputs,
                     work->inputs,    work->outputs,  work->attrs};
}

static ls_collective as_collective(const ls_work *work) {
    ls_collective collective = {work->def->name, work->n_inputs};
    for (int member = 0; member < collective.size; member++) {
        collective.ranks[member] = work->ranks[member];
        collective.inputs[member] = work->inputs[member];
        collective.outputs[member] = work->outputs[member];
    }
    return collective;
}

bool ls_run_work(ls_device *device, const ls_work *work, ls_error *error) {
    if (!ls_is_collective(work)) {
        const ls_call call = as_call(work);
        return device->run(device, work->ranks[0], &call, error);
    }
    if (!device->collective)
        return ls_fail(error, LS_UNSUPPORTED, "%s has no collectives", device->name);
    const ls_collective collective = as_collective(work);
    return device->collective(device, &collective, error);
}

bool ls_evaluate_work(const ls_work *work, ls_evaluation *evaluation, ls_error *error) {
    if (!ls_is_collective(work)) {
        const ls_call call = as_call(work);
        return ls_evaluate(&call, evaluation, error);
    }
    const ls_collective collective = as_collective(work);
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

bool ls_download_tensors(ls_device *device, const ls_work *work, const ls_tensor *to,
                         const ls_tensor *from, int count, ls_error *error) {
    for (int i = 0; i < count; i++)
        if (!ls_is_absent(work, i) &&
            !device->download(device, ls_rank_of(work, i), to[i].data, from[i].data,
                              ls_bytes(&from[i].type), error))
            return false;
    return true;
}

bool ls_settle(ls_device *device, bool ok, ls_error *error) {
    ls_error later;
    return device->finish(device, ok ? error : &later) && ok;
}

static bool poison_outputs(ls_bench *bench, const ls_work *work, const ls_tensor *scratch) {
    for (int i = 0; i < work->n_outputs; i++) {
        const size_t bytes = ls_bytes(&scratch[i].type);
        memset(scratch[i].data, LS_POISON, bytes);
        if (!ls_is_absent(work, i) &&
            !bench->device->upload(bench->device, ls_rank_of(work, i), work->outputs[i].data,
                                   scratch[i].data, bytes, bench->error))
            return false;
    }
    return true;
}

static bool check_inputs(ls_bench *bench, const ls_work *seen, const ls_tensor *after) {
    for (int i = 0; i < seen->n_inputs; i++) {
        const ls_tensor *before = &seen->inputs[i];
        if (memcmp(before->data, after[i].data, ls_bytes(&before->type)) == 0)
            continue;
        const ls_finding site = {"input", i, &after[i], before,
                                 ls_first_difference(&after[i], before)};
        return ls_blame(bench, seen, &site, "changed an input, which it may only read");
    }
    return true;
}

bool ls_observe(ls_bench *bench, const ls_work *work, ls_work *seen) {
    ls_device *device = bench->device;
    ls_error *error = bench->error;
    const int n_inputs = work->n_inputs, n_outputs = work->n_outputs;
    const ls_tensor *after = ls_tensors_like(work->inputs, n_inputs, &bench->arena, error);
    *seen = *work;
    seen->inputs = ls_tensors_like(work->inputs, n_inputs, &bench->arena, error);
    seen->outputs = ls_tensors_like(work->outputs, n_outputs, &bench->arena, error);
    if (!after || !seen->inputs || !seen->outputs)
        return false;
    const bool ok =
        ls_download_tensors(device, work, seen->inputs, work->inputs, n_inputs, error) &&
        poison_outputs(bench, work, seen->outputs) && ls_run_work(device, work, error) &&
        ls_download_tensors(device, work, seen->outputs, work->outputs, n_outputs, error) &&
        ls_download_tensors(device, work, after, work->inputs, n_inputs, error);
    return ls_settle(device, ok, error) && check_inputs(bench, seen, after);
}

/* A tensor's place on the device. */
typedef struct {
    char *block; /* NULL for an absent member */
    bool is_output;
    int number, rank;
    size_t bytes;
    unsigned char guards[2][GUARD_BYTES];
} guarded;

static unsigned char guard_byte(const guarded *place) {
    return place->is_output ? OUTPUT_GUARD : LS_POISON;
}

static char *guard_address(const guarded *place, int side) {
    return place->block + (side ? GUARD_BYTES + place->bytes : 0);
}

static bool place_tensor(ls_bench *bench, const ls_work *work, guarded *place, ls_tensor *placed) {
    ls_device *device = bench->device;
    const ls_tensor *host = &(place->is_output ? work->outputs : work->inputs)[place->number];
    *placed = (ls_tensor){host->type};
    if (ls_is_absent(work, place->number))
        return true;
    place->rank = ls_rank_of(work, place->number);
    place->bytes = ls_bytes(&host->type);
    place->block =
        device->allocate(device, place->rank, place->bytes + sizeof place->guards, bench->error);
    if (!place->block)
        return false;
    placed->data = place->block + GUARD_BYTES;
    memset(place->guards, guard_byte(place), sizeof place->guards);
    for (int side = 0; side < 2; side++)
        if (!device->upload(device, place->rank, guard_address(place, side), place->guards[side],
                            GUARD_BYTES, bench->error))
            return false;
    return place->is_output || device->upload(device, place->rank, placed->data, host->data,
                                              place->bytes, bench->error);
}

static bool fetch_guards(ls_bench *bench, guarded *places, int count) {
    ls_device *device = bench->device;
    bool ok = true;
    for (guarded *place = places; place < places + count; place++)
        for (int side = 0; ok && place->block && side < 2; side++)
            ok = device->download(device, place->rank, place->guards[side],
                                  guard_address(place, side), GUARD_BYTES, bench->error);
    return ls_settle(device, ok, bench->error);
}

static bool check_guards(ls_bench *bench, const ls_work *seen, const guarded *place) {
    for (int side = 0; place->block && side < 2; side++)
        for (int i = 0; i < GUARD_BYTES; i++)
            if (place->guards[side][i] != guard_byte(place))
                return ls_blame(bench, seen,
                                &(ls_finding){place->is_output ? "output" : "input", place->number},
                                side ? "wrote past the end of a tensor"
                                     : "wrote before the start of a tensor");
    return true;
}

/* The device's tensors were read back from it, so they also witness its copies. */
static bool check_uploads(ls_bench *bench, const ls_work *work, const ls_work *seen) {
    for (int i = 0; i < work->n_inputs; i++) {
        const ls_tensor *got = &seen->inputs[i], *want = &work->inputs[i];
        if (!ls_is_absent(work, i) && memcmp(got->data, want->data, ls_bytes(&got->type)) != 0)
            return ls_blame(bench, seen,
                            &(ls_finding){"input", i, got, want, ls_first_difference(got, want)},
                            "had an input that changed on its way to the device and back");
    }
    return true;
}

bool ls_try_work(ls_bench *bench, const ls_work *work, ls_work *seen) {
    const int count = work->n_inputs + work->n_outputs;
    guarded *places = LS_NEW(&bench->arena, guarded, count);
    ls_tensor *tensors = LS_NEW(&bench->arena, ls_tensor, count);
    if (!places || !tensors)
        return ls_out_of_memory(bench->error);
    bool ok = true;
    for (int i = 0; ok && i < count; i++) {
        places[i].is_output = i >= work->n_inputs;
        places[i].number = places[i].is_output ? i - work->n_inputs : i;
        ok = place_tensor(bench, work, &places[i], &tensors[i]);
    }
    ls_work placed = *work;
    placed.inputs = tensors;
    placed.outputs = tensors + work->n_inputs;
    ok = ok && ls_observe(bench, &placed, seen) && check_uploads(bench, work, seen) &&
         fetch_guards(bench, places, count);
    for (int i = 0; i < count; i++) {
        ok = ok && check_guards(bench, seen, &places[i]);
        if (places[i].block)
            bench->device->release(bench->device, places[i].rank, places[i].block);
    }
    return ok;
}
