#include "harness/runner/monitor.h"

#include "harness/base/json.h"

#include <stdio.h>
#include <string.h>

enum { PATIENCE_SECONDS = 10 };
static const double reading_interval =
    0.5; /* half the timeline's shortest, so that none is empty */

bool ls_start_monitor(ls_monitor *monitor, ls_arena *arena, const json_t *cards) {
    ls_names uuids = {0};
    LS_EACH_ITEM(card, cards)
        if (!ls_names_add(arena, &uuids, ls_text_at(card, "uuid")))
            return false;
    *monitor = (ls_monitor){ls_new_timeline(arena, cards), ls_names_join(arena, &uuids, ",")};
    if (monitor->uuids && !monitor->uuids[strspn(monitor->uuids, ",")])
        ls_error_set(&monitor->fault, LS_UNAVAILABLE, "the backend names no card by its UUID");
    return monitor->timeline && monitor->uuids;
}

bool ls_reads_sensors(const ls_monitor *monitor) {
    return monitor->timeline && monitor->fault.status == LS_OK;
}

bool ls_next_reading(ls_monitor *monitor, double now, ls_order *order) {
    if (!ls_reads_sensors(monitor) || now < monitor->due)
        return false;
    monitor->due = now + reading_interval;
    order->worker = (ls_worker_kind){.list_only = true, .timeout = PATIENCE_SECONDS, .threads = 1};
    order->request.kind = LS_ASK_SENSORS;
    snprintf(order->request.label, PATH_MAX, "%s", monitor->uuids);
    return true;
}

void ls_take_reading(ls_monitor *monitor, double now, const ls_outcome *outcome) {
    if (outcome->reply)
        ls_record_readings(monitor->timeline, now, json_object_get(outcome->reply, "cards"));
    else if (outcome->error.status == LS_UNAVAILABLE)
        monitor->fault = outcome->error;
    else
        ls_error_set(&monitor->fault, LS_FAILED, "NVML %s after %.0f s",
                     outcome->timed_out ? "hung" : "crashed", now);
}

json_t *ls_add_timeline(json_t *record, const ls_monitor *monitor, double now) {
    if (!monitor->timeline)
        return record;
    const char *note = monitor->fault.status == LS_OK ? NULL : monitor->fault.message;
    return ls_json_with(record, "timeline", ls_timeline_json(monitor->timeline, now, note));
}
