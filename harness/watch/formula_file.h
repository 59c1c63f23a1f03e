/* Reading a formula from the JSON that the Python package's `lower` writes. */
#ifndef LS_WATCH_FORMULA_FILE_H
#define LS_WATCH_FORMULA_FILE_H

#include "harness/format/safetensors.h"
#include "reference/formula/formula.h"

#include <jansson.h>

/* The result points into `json`, the archive and the arena. */
bool ls_read_lowering(const json_t *json, const ls_archive *tensors, ls_lowering *lowering,
                      ls_arena *arena, ls_error *error);

#endif
