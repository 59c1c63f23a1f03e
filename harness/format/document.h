/* A JSON document and the tensors that it names, as one safetensors file: the JSON is the value of
 * the metadata key "lockstep". */
#ifndef LS_FORMAT_DOCUMENT_H
#define LS_FORMAT_DOCUMENT_H

#include "harness/format/safetensors.h"

#include <jansson.h>

/* Makes `json` the archive's metadata, and releases it. NULL stands for exhausted memory. */
bool ls_attach_document(ls_archive *archive, json_t *json, ls_arena *arena, ls_error *error);
/* The caller releases the result. */
json_t *ls_parse_document(const ls_archive *archive, ls_error *error);

#endif
