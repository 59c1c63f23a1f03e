/* Jobs as JSON and safetensors. docs/adapters.md describes the format. */
#ifndef LS_FORMAT_JOB_FILE_H
#define LS_FORMAT_JOB_FILE_H

#include "harness/format/members.h"
#include "harness/format/safetensors.h"

enum { LS_JOB_VERSION = 1 };

/* Every member of a job but its seed, its graph and the values of its list sources. Both job files
 * and the jobs of Lua cases are read through this table. */
extern const ls_member ls_job_members[];

/* Adds the values of list sources to `tensors`, as list/NUMBER, without copying them. */
json_t *ls_job_to_json(const ls_job *job, ls_archive *tensors, ls_arena *arena, ls_error *error);

/* The job as one run of bytes, which lives in the arena. */
bool ls_job_encode(const ls_job *job, ls_buffer *bytes, ls_arena *arena, ls_error *error);
/* The job lives in the arena, and has passed ls_check_job. Bad bytes are LS_INVALID. */
bool ls_job_decode(ls_buffer bytes, ls_job *job, ls_arena *arena, ls_error *error);

#endif
