/* A job's graph as JSON: a list of ops. docs/adapters.md describes it. */
#ifndef LS_FORMAT_GRAPH_FILE_H
#define LS_FORMAT_GRAPH_FILE_H

#include "reference/graph/program.h"

#include <jansson.h>

/* Values are numbered from 0 in the order of their making, whatever their ids. */
json_t *ls_graph_to_json(const ls_program *graph, ls_error *error);
/* Builds an untyped program of whole tensors, inferring every type afresh. */
ls_program *ls_graph_from_json(const json_t *json, ls_arena *arena, ls_error *error);

#endif
