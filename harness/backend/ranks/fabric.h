/* How the processes of one launch reach each other: through MPI, or through local sockets. */
#ifndef LS_RANKS_FABRIC_H
#define LS_RANKS_FABRIC_H

#include <lockstep/device.h>

typedef struct ls_fabric ls_fabric;
struct ls_fabric {
    int rank, size;
    int local_index, local_count; /* among the ranks on this machine */
    int launched;                 /* the number of processes by the launcher's own word; or 0 */
    const char *library;          /* MPI's name and version; NULL without MPI */

    /* Both may wait for the other side, without a limit and without holding a core. The two sides
     * give the same number of bytes. */
    bool (*send)(ls_fabric *fabric, int to, const void *data, size_t bytes, ls_error *error);
    bool (*receive)(ls_fabric *fabric, int from, void *data, size_t bytes, ls_error *error);
    /* The library's own collectives, on host memory; or NULL. This rank is member `member`. */
    bool (*collective)(ls_fabric *fabric, const ls_collective *collective, int member,
                       ls_error *error);
    void (*close)(ls_fabric *fabric);
};

/* sum[count] += term[count], rounded to a 16-bit dtype, of which MPI knows nothing. */
typedef void ls_adder(ls_dtype dtype, void *sum, const void *term, int64_t count);

/* What an MPI module exports as `lockstep_mpi`. Only those modules call MPI. */
typedef struct {
    ls_fabric *(*open)(ls_adder *add, ls_error *error);
} ls_mpi_module;

/* Joins the other ranks through the MPI that belongs to this process's launcher. */
ls_fabric *ls_join_mpi(ls_error *error);

/* Forks `count` processes that are joined by sockets, and returns in each of them with its fabric.
 * The calling process stays behind as their launcher: it gets NULL once they have ended, with an
 * error whose status is LS_OK, or at once if they cannot start. No thread may have been started. */
ls_fabric *ls_fork_local_ranks(int count, ls_error *error);

#endif
