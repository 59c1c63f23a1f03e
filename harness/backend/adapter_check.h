/* Whether what an adapter returned has the form that its job implies. The judges rely on this. */
#ifndef LS_BACKEND_ADAPTER_CHECK_H
#define LS_BACKEND_ADAPTER_CHECK_H

#include "reference/passes/compile.h"
#include "reference/run/trace.h"

#include <jansson.h>

/* `types` maps the number of each op of the graph to the dtype that the framework gave its output.
 * They must be what the declared policy gives, or the references would model another computation.
 */
bool ls_check_types_seen(const ls_job *job, const ls_policy *policy, const json_t *types,
                         ls_error *error);

/* The trace has every tensor that the plan fetches, whole, with the plan's type, and no other. */
bool ls_check_adapter_trace(const ls_job *job, const ls_plan *plan, const ls_trace *trace,
                            ls_error *error);

#endif
