/* One process per rank, started by a launcher. docs/clusters.md describes the arrangement. */
#ifndef LS_RANKS_RANKS_H
#define LS_RANKS_RANKS_H

#include "harness/backend/backend.h"

/* The backend whose jobs run in such processes. What `config` points to must outlive it. */
ls_backend *ls_open_launched_backend(const ls_backend_config *config, ls_error *error);

/* What a launcher starts: it calls the program at `address`, and carries out its orders. With a
 * `local_count`, this process is the launcher of that many ranks; with 0, it joins the others
 * through MPI. `far` calls as if from another machine. */
bool ls_serve_as_rank(const char *address, int local_count, bool far, ls_error *error);

#endif
