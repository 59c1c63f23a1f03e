/* One process per rank, started by a launcher. docs/clusters.md describes the arrangement. */
#ifndef LS_RANKS_RANKS_H
#define LS_RANKS_RANKS_H

#include "harness/backend/backend.h"

/* The backend whose jobs run in such processes. What `config` points to must outlive it. */
ls_backend *ls_open_launched_backend(const ls_backend_config *config, ls_error *error);

/* The life of a rank process: it carries out orders until stdin ends. With a `local_count`, this
 * process is the launcher of that many ranks; with 0, it joins the others through MPI. */
bool ls_serve_as_rank(int local_count, bool keep_to_stdout, ls_error *error);

#endif
