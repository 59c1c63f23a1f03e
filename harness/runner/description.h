/* One `backend` object for the report, from what each worker's backend says of itself. */
#ifndef LS_RUNNER_DESCRIPTION_H
#define LS_RUNNER_DESCRIPTION_H

#include <jansson.h>
#include <stdbool.h>

/* Adds to `learned` each value in `now`, at any depth, that differs from `opening`, the description
 * of a backend that has run nothing. Lists stay as they were then, since a worker that has one card
 * lists no other. False only when memory is exhausted. */
bool ls_learn_description(json_t *learned, const json_t *opening, json_t *now);

/* A new object: `opening`, with what was learned in its place. Where workers learned different
 * texts for one key, all are listed, in an order that does not depend on who ran what. */
json_t *ls_merge_descriptions(const json_t *opening, json_t *learned);

#endif
