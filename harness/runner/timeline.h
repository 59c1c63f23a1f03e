/* What each card did over the time of a run: checked work, errors and telemetry. Its size does not
 * depend on how long the run lasts. Times are seconds since the start. */
#ifndef LS_RUNNER_TIMELINE_H
#define LS_RUNNER_TIMELINE_H

#include "harness/runner/names.h"

#include <jansson.h>

typedef struct ls_timeline ls_timeline;

/* `cards` holds an object for each card, with any of name, uuid and device. It must outlive the
 * timeline, which lies in the arena. NULL when memory is exhausted. */
ls_timeline *ls_new_timeline(ls_arena *arena, const json_t *cards);
void ls_record_work(ls_timeline *timeline, int card, double from, double to, double flops,
                    bool failed);
/* `readings` comes from ls_read_sensors, for all the cards. */
void ls_record_readings(ls_timeline *timeline, double time, const json_t *readings);
/* A report's `timeline`, up to `now`. `note` says why there is no telemetry, or is NULL. */
json_t *ls_timeline_json(ls_timeline *timeline, double now, const char *note);

#endif
