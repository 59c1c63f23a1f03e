/* The timeline of a run, and the lane of the pool that reads the cards' sensors for it. */
#ifndef LS_RUNNER_MONITOR_H
#define LS_RUNNER_MONITOR_H

#include "harness/runner/pool.h"
#include "harness/runner/timeline.h"

typedef struct {
    ls_timeline *timeline; /* NULL when there is none */
    const char *uuids;
    double due;     /* when the sensors are next read, in seconds since the start */
    ls_error fault; /* why they are not read any more, once its status is not LS_OK */
} ls_monitor;

/* `cards` is from ls_list_cards. False when memory is exhausted. */
bool ls_start_monitor(ls_monitor *monitor, ls_arena *arena, const json_t *cards);
bool ls_reads_sensors(const ls_monitor *monitor);
/* Fills in an order for the sensors, if one is due. */
bool ls_next_reading(ls_monitor *monitor, double now, ls_order *order);
void ls_take_reading(ls_monitor *monitor, double now, const ls_outcome *outcome);
/* Adds "timeline" to a record, as ls_json_with does, if there is one. */
json_t *ls_add_timeline(json_t *record, const ls_monitor *monitor, double now);

#endif
