/* What a job may need of an adapter beyond the first release of the protocol. An adapter that does
 * not know an option would pass over it and train another job, so it must name what it has. */
#ifndef LS_BACKEND_ADAPTER_FEATURES_H
#define LS_BACKEND_ADAPTER_FEATURES_H

#include "reference/graph/job.h"

/* Refuses, as LS_UNSUPPORTED, a job that needs a feature that is not among these. */
bool ls_check_adapter_features(const ls_job *job, const ls_names *features, ls_error *error);

#endif
