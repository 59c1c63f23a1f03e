#include "harness/audit/observe.h"

#include "harness/audit/blame.h"

#include <stdlib.h>
#include <string.h>

/* A guard keeps the alignment that GPU libraries look for. Those of inputs hold poison, so that a
 * stray read spoils the result; those of outputs do not, so that writing it out is seen. */
enum { GUARD_BYTES = 256, OUTPUT_GUARD = 0xa5 };
enum { CHUNK_BYTES = 4 << 20 };

static bool poison_outputs(ls_op_check *check, const ls_op_call *call, const ls_tensor *scratch) {
    for (int i = 0; i < call->n_outputs; i++) {
        const size_t bytes = ls_bytes(&scratch[i].type);
        memset(scratch[i].data, LS_POISON, bytes);
        if (!ls_is_absent(call, i) &&
            !check->device->upload(check->device, ls_rank_of(call, i), call->outputs[i].data,
                                   scratch[i].data, bytes, check->error))
            return false;
    }
    return true;
}

/* Whether the device's input still holds the bytes of the host's. It is read back in chunks, so
 * that a large input needs no second copy. */
static bool read_back(ls_op_check *check, const ls_op_call *call, int input, const ls_tensor *host,
                      bool *same) {
    const size_t bytes = ls_bytes(&host->type), most = bytes < CHUNK_BYTES ? bytes : CHUNK_BYTES;
    ls_auto_free char *chunk = malloc(most + 1);
    bool ok = chunk || ls_out_of_memory(check->error);
    *same = true;
    for (size_t at = 0; ok && *same && at < bytes; at += most) {
        const size_t length = bytes - at < most ? bytes - at : most;
        ok = check->device->download(check->device, ls_rank_of(call, input), chunk,
                                     (char *)call->inputs[input].data + at, length, check->error);
        ok = ls_settle(check->device, ok, check->error);
        *same = ok && memcmp(chunk, (char *)host->data + at, length) == 0;
    }
    return ok;
}

static bool check_inputs(ls_op_check *check, const ls_op_call *call, const ls_op_call *seen,
                         const char *problem) {
    for (int i = 0; i < seen->n_inputs; i++) {
        const ls_tensor *want = &seen->inputs[i];
        bool same = true;
        if (!ls_is_absent(call, i) && !read_back(check, call, i, want, &same))
            return false;
        if (same)
            continue;
        const ls_tensor *all = ls_tensors_like(call->inputs, i + 1, &check->arena, check->error);
        const bool ok =
            all && ls_download_tensors(check->device, call, all, call->inputs, i + 1, check->error);
        if (!ls_settle(check->device, ok, check->error) || !all)
            return false;
        const ls_finding site = {"input", i, &all[i], want, ls_first_difference(&all[i], want)};
        return ls_blame(check, seen, &site, problem);
    }
    return true;
}

static bool start_call(ls_op_check *check, const ls_op_call *call, const ls_op_call *seen) {
    return poison_outputs(check, call, seen->outputs) &&
           ls_run_call(check->device, call, check->error) &&
           ls_download_tensors(check->device, call, seen->outputs, call->outputs, call->n_outputs,
                               check->error);
}

static bool end_call(ls_op_check *check, const ls_op_call *call, const ls_op_call *seen,
                     bool started) {
    return ls_settle(check->device, started, check->error) &&
           check_inputs(check, call, seen, "changed an input, which it may only read");
}

bool ls_observe(ls_op_check *check, const ls_op_call *call, ls_op_call *seen) {
    *seen = *call;
    seen->inputs = ls_tensors_like(call->inputs, call->n_inputs, &check->arena, check->error);
    seen->outputs = ls_tensors_like(call->outputs, call->n_outputs, &check->arena, check->error);
    if (!seen->inputs || !seen->outputs)
        return false;
    const bool started = ls_download_tensors(check->device, call, seen->inputs, call->inputs,
                                             call->n_inputs, check->error) &&
                         start_call(check, call, seen);
    return end_call(check, call, seen, started);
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

static bool place_tensor(ls_op_check *check, const ls_op_call *call, guarded *place,
                         ls_tensor *placed) {
    ls_device *device = check->device;
    const ls_tensor *host = &(place->is_output ? call->outputs : call->inputs)[place->number];
    *placed = (ls_tensor){host->type};
    if (ls_is_absent(call, place->number))
        return true;
    place->rank = ls_rank_of(call, place->number);
    place->bytes = ls_bytes(&host->type);
    place->block =
        device->allocate(device, place->rank, place->bytes + sizeof place->guards, check->error);
    if (!place->block)
        return false;
    placed->data = place->block + GUARD_BYTES;
    memset(place->guards, guard_byte(place), sizeof place->guards);
    for (int side = 0; side < 2; side++)
        if (!device->upload(device, place->rank, guard_address(place, side), place->guards[side],
                            GUARD_BYTES, check->error))
            return false;
    return place->is_output || device->upload(device, place->rank, placed->data, host->data,
                                              place->bytes, check->error);
}

static bool fetch_guards(ls_op_check *check, guarded *places, int count) {
    ls_device *device = check->device;
    bool ok = true;
    for (guarded *place = places; place < places + count; place++)
        for (int side = 0; ok && place->block && side < 2; side++)
            ok = device->download(device, place->rank, place->guards[side],
                                  guard_address(place, side), GUARD_BYTES, check->error);
    return ls_settle(device, ok, check->error);
}

static bool check_guards(ls_op_check *check, const ls_op_call *seen, const guarded *place) {
    for (int side = 0; place->block && side < 2; side++)
        for (int i = 0; i < GUARD_BYTES; i++)
            if (place->guards[side][i] != guard_byte(place))
                return ls_blame(check, seen,
                                &(ls_finding){place->is_output ? "output" : "input", place->number},
                                side ? "wrote past the end of a tensor"
                                     : "wrote before the start of a tensor");
    return true;
}

bool ls_try_call(ls_op_check *check, const ls_op_call *call, ls_op_call *seen) {
    const int count = call->n_inputs + call->n_outputs;
    guarded *places = LS_NEW(&check->arena, guarded, count);
    ls_tensor *tensors = LS_NEW(&check->arena, ls_tensor, count);
    *seen = *call;
    seen->outputs = ls_tensors_like(call->outputs, call->n_outputs, &check->arena, check->error);
    if (!places || !tensors || !seen->outputs)
        return ls_out_of_memory(check->error);
    bool ok = true;
    for (int i = 0; ok && i < count; i++) {
        places[i].is_output = i >= call->n_inputs;
        places[i].number = places[i].is_output ? i - call->n_inputs : i;
        ok = place_tensor(check, call, &places[i], &tensors[i]);
    }
    ls_op_call placed = *call;
    placed.inputs = tensors;
    placed.outputs = tensors + call->n_inputs;
    ok = ok &&
         check_inputs(check, &placed, seen,
                      "had an input that changed on its way to the device and back") &&
         end_call(check, &placed, seen, start_call(check, &placed, seen)) &&
         fetch_guards(check, places, count);
    for (int i = 0; i < count; i++) {
        ok = ok && check_guards(check, seen, &places[i]);
        if (places[i].block)
            check->device->release(check->device, places[i].rank, places[i].block);
    }
    return ok;
}
