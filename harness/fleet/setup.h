/* The cards that a run used, and all else that decides its bits. */
#ifndef LS_FLEET_SETUP_H
#define LS_FLEET_SETUP_H

#include "harness/report/request.h"

/* A new array of the cards that gave a part's results, each with a name, a uuid and whatever
 * readings there are. With a `device`, only that one. It is empty where the backend lists none.
 * NULL when out of memory. */
json_t *ls_cards_used(const json_t *part, const char *device);

/* A new flat object of texts: the model, libraries, options, seed and lockstep. Runs with equal
 * setups should give equal bits. NULL when out of memory. */
json_t *ls_setup_of(const json_t *part, const json_t *cases, const json_t *cards);

/* Adds to a finding "KEY: BEFORE -> AFTER" for each fact in which two setups differ. */
bool ls_add_setup_changes(json_t *entry, const json_t *before, const json_t *after);

#endif
