/* Traces as safetensors with a JSON index. docs/adapters.md describes the format. */
#ifndef LS_FORMAT_TRACE_FILE_H
#define LS_FORMAT_TRACE_FILE_H

#include "harness/format/safetensors.h"
#include "reference/run/trace.h"

enum { LS_TRACE_VERSION = 1 };

/* To store one step by itself, make it step 0 of an ls_trace with n_steps = 0. */
bool ls_trace_encode(const ls_trace *trace, ls_buffer *bytes, ls_arena *arena, ls_error *error);
bool ls_trace_write(const char *path, const ls_trace *trace, ls_error *error);

/* These return a new trace. They check its form, not that it fits a job. Bad bytes are LS_INVALID.
 */
ls_trace *ls_trace_decode(ls_buffer bytes, ls_error *error);
ls_trace *ls_trace_read(const char *path, ls_error *error);

#endif
