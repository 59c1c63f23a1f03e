#include "harness/audit/spread.h"

#include "harness/device/target.h"
#include "reference/run/forwarder.h"

ls_tensor ls_hold(ls_holdings *holdings, ls_tensor host) {
    ls_device *device = holdings->check->device;
    ls_error *error = holdings->check->error;
    ls_tensor held = {host.type};
    holdings->ok = holdings->ok && (holdings->n_held < LS_MOST_HELD ||
                                    ls_fail(error, LS_FAILED, "too many tensors are held"));
    if (holdings->ok)
        held.data = device->allocate(device, 0, ls_bytes(&host.type), error);
    holdings->ok = held.data != NULL;
    if (holdings->ok)
        holdings->held[holdings->n_held++] = held.data;
    if (host.data)
        ls_write_held(holdings, held, 0, ls_elements(&host.type), host.data);
    return held;
}

void ls_write_held(ls_holdings *holdings, ls_tensor to, int64_t first, int64_t count,
                   const void *from) {
    ls_device *device = holdings->check->device;
    holdings->ok = holdings->ok && device->upload(device, 0, ls_address(&to, first), from,
                                                  (size_t)count * ls_dtype_size(to.type.dtype),
                                                  holdings->check->error);
}

void ls_read_held(ls_holdings *holdings, void *to, ls_tensor from, int64_t first, int64_t count) {
    ls_device *device = holdings->check->device;
    ls_error *error = holdings->check->error;
    holdings->ok =
        holdings->ok &&
        ls_settle(device,
                  device->download(device, 0, to, ls_address(&from, first),
                                   (size_t)count * ls_dtype_size(from.type.dtype), error),
                  error);
}

bool ls_release_held(ls_holdings *holdings) {
    ls_device *device = holdings->check->device;
    holdings->ok = ls_settle(device, holdings->ok, holdings->check->error);
    while (holdings->n_held > 0)
        device->release(device, 0, holdings->held[--holdings->n_held]);
    return holdings->ok;
}

static void run(ls_holdings *holdings, const ls_op_call *call) {
    ls_device *device = holdings->check->device;
    ls_error *error = holdings->check->error;
    holdings->ok = holdings->ok && (ls_device_has(device, call->def->name)
                                        ? ls_run_call(device, call, error)
                                        : ls_run_on_host(device, NULL, call, error));
}

void ls_spread(ls_holdings *holdings, ls_tensor y, ls_tensor table, const ls_tensor places[2]) {
    const ls_tensor inputs[] = {table, places[0], places[1]};
    run(holdings, &(ls_op_call){ls_find_op("spread"), {{0}}, LS_LENGTH(inputs), 1, inputs, &y});
}

void ls_spread_check(ls_holdings *holdings, ls_tensor y, const ls_tensor range[2],
                     const ls_tensor places[2], const ls_tensor results[2]) {
    const ls_tensor inputs[] = {y, range[0], range[1], places[0], places[1]};
    run(holdings,
        &(ls_op_call){ls_find_op("spread_check"), {{0}}, LS_LENGTH(inputs), 2, inputs, results});
}
