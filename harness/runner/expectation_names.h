/* Finding the misspelt names in files of expectations. */
#ifndef LS_RUNNER_EXPECTATION_NAMES_H
#define LS_RUNNER_EXPECTATION_NAMES_H

#include "harness/runner/agenda.h"

/* Refuses a glob that matches no backend, judge or case. `backend` is the report's object. */
bool ls_check_expectations(const ls_names *files, const ls_agenda *agenda, const json_t *backend,
                           ls_error *error);

#endif
