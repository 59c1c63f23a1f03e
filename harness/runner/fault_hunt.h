/* Trying cases on a planted fault until one catches it. */
#ifndef LS_RUNNER_FAULT_HUNT_H
#define LS_RUNNER_FAULT_HUNT_H

#include "harness/runner/suite.h"

/* Returns the fault's new entry for faults.json, or NULL if there was an interrupt or no memory.
 * The tasks must be ones that pass without it. With `full`, all of them are tried. */
json_t *ls_hunt_fault(ls_suite *suite, const ls_found_fault *fault, const ls_case_task *tasks,
                      int count, bool full, ls_error *error);

#endif
