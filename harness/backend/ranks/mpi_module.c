/* The fabric over MPI. A module of its own, so that the program starts where libmpi is absent. It
 * is built twice: with the MPI that the build found, and for any that has MPICH's ABI. */
#include "harness/backend/ranks/fabric.h"

#ifdef LS_MPICH_ABI
#include "harness/backend/ranks/mpich_abi.h"
#else
#include <mpi.h>
#endif

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    LONGEST_MESSAGE = 1 << 30, /* MPI counts in ints */
    DATA_TAG = 0,
    EAGER_POLLS = 2000,
    NAP_MICROSECONDS = 1000,
};

typedef struct {
    ls_fabric fabric;
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Comm groups[1 << LS_MAX_RANKS]; /* by the set of their ranks; made when first needed */
    MPI_Op add_f16, add_bf16;
} mpi_fabric;

/* Global, because MPI gives an operator no context. Set once, before any use. */
static ls_adder *adder;

static void add_f16(void *term, void *sum, int *count, MPI_Datatype *type) {
    (void)type;
    adder(LS_F16, sum, term, *count);
}

static void add_bf16(void *term, void *sum, int *count, MPI_Datatype *type) {
    (void)type;
    adder(LS_BF16, sum, term, *count);
}

static bool check(int code, const char *call, ls_error *error) {
    if (code == MPI_SUCCESS)
        return true;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(code, text, &length);
    error->status = LS_FAILED;
    snprintf(error->message, sizeof error->message, "%s failed: %s", call, text);
    return false;
}

#define CHECK(function, ...) check(function(__VA_ARGS__), #function, error)

/* MPI_Wait spins, and idle ranks would take the cores from the judges. */
static bool await(MPI_Request *request, ls_error *error) {
    for (int polls = 0, done = 0;; polls += polls < EAGER_POLLS) {
        if (!CHECK(MPI_Test, request, &done, MPI_STATUS_IGNORE))
            return false;
        if (done)
            return true;
        if (polls < EAGER_POLLS)
            sched_yield();
        else
            usleep(NAP_MICROSECONDS);
    }
}

static int next_length(size_t left) {
    return left < LONGEST_MESSAGE ? (int)left : LONGEST_MESSAGE;
}

static bool send_bytes(ls_fabric *fabric, int to, const void *data, size_t bytes, ls_error *error) {
    (void)fabric;
    for (size_t done = 0; done < bytes; done += LONGEST_MESSAGE) {
        MPI_Request request;
        if (!CHECK(MPI_Isend, (const char *)data + done, next_length(bytes - done), MPI_BYTE, to,
                   DATA_TAG, MPI_COMM_WORLD, &request) ||
            !await(&request, error))
            return false;
    }
    return true;
}

static bool receive_bytes(ls_fabric *fabric, int from, void *data, size_t bytes, ls_error *error) {
    (void)fabric;
    for (size_t done = 0; done < bytes; done += LONGEST_MESSAGE) {
        MPI_Request request;
        if (!CHECK(MPI_Irecv, (char *)data + done, next_length(bytes - done), MPI_BYTE, from,
                   DATA_TAG, MPI_COMM_WORLD, &request) ||
            !await(&request, error))
            return false;
    }
    return true;
}

/* Members come in rising order of rank, so the set decides the communicator. */
static bool find_group(mpi_fabric *mpi, const ls_collective *collective, MPI_Comm *group,
                       ls_error *error) {
    unsigned set = 0;
    for (int member = 0; member < collective->size; member++)
        set |= 1U << collective->ranks[member];
    if (mpi->groups[set] == MPI_COMM_NULL) {
        MPI_Group world, members;
        if (!CHECK(MPI_Comm_group, MPI_COMM_WORLD, &world) ||
            !CHECK(MPI_Group_incl, world, collective->size, collective->ranks, &members) ||
            !CHECK(MPI_Comm_create_group, MPI_COMM_WORLD, members, DATA_TAG + (int)set,
                   &mpi->groups[set]) ||
            !CHECK(MPI_Group_free, &members) || !CHECK(MPI_Group_free, &world))
            return false;
    }
    *group = mpi->groups[set];
    return true;
}

static bool refuse(const ls_collective *collective, const char *reason, ls_error *error) {
    error->status = LS_UNSUPPORTED;
    snprintf(error->message, sizeof error->message, "MPI's %s %s", collective->op, reason);
    return false;
}

static bool run_send(ls_fabric *fabric, const ls_collective *pair, int member, ls_error *error) {
    void *y = pair->outputs[member].data;
    const size_t bytes = ls_bytes(&pair->outputs[member].type);
    if (member > 0)
        return receive_bytes(fabric, pair->ranks[0], y, bytes, error);
    memcpy(y, pair->inputs[0].data, bytes);
    return send_bytes(fabric, pair->ranks[1], pair->inputs[0].data, bytes, error);
}

static bool run_collective(ls_fabric *fabric, const ls_collective *collective, int member,
                           ls_error *error) {
    if (strcmp(collective->op, "send") == 0)
        return run_send(fabric, collective, member, error);
    mpi_fabric *mpi = (mpi_fabric *)fabric;
    const ls_tensor *x = &collective->inputs[member], *y = &collective->outputs[member];
    const MPI_Datatype types[] = {
        [LS_F64] = MPI_DOUBLE,    [LS_F32] = MPI_FLOAT,   [LS_F16] = MPI_UINT16_T,
        [LS_BF16] = MPI_UINT16_T, [LS_I64] = MPI_INT64_T, [LS_U8] = MPI_UINT8_T,
    };
    /* Types of one byte are only ever moved. */
    const ls_dtype dtype = ls_dtype_size(x->type.dtype) == 1 ? LS_U8 : x->type.dtype;
    if ((size_t)dtype >= sizeof types / sizeof(MPI_Datatype))
        return refuse(collective, "has no such type", error);
    if (ls_elements(&x->type) > INT_MAX || ls_elements(&y->type) > INT_MAX)
        return refuse(collective, "takes fewer than 2^31 elements; --launcher local has no limit",
                      error);
    MPI_Datatype type = types[dtype];
    MPI_Op add = dtype == LS_F16 ? mpi->add_f16 : dtype == LS_BF16 ? mpi->add_bf16 : MPI_SUM;
    const int n_in = (int)ls_elements(&x->type), n_out = (int)ls_elements(&y->type);
    MPI_Comm group;
    if (!find_group(mpi, collective, &group, error))
        return false;
    if (strcmp(collective->op, "all_reduce") == 0)
        return CHECK(MPI_Allreduce, x->data, y->data, n_in, type, add, group);
    if (strcmp(collective->op, "all_gather") == 0)
        return CHECK(MPI_Allgather, x->data, n_in, type, y->data, n_in, type, group);
    if (strcmp(collective->op, "reduce_scatter") == 0)
        return CHECK(MPI_Reduce_scatter_block, x->data, y->data, n_out, type, add, group);
    const int part = n_in / collective->size;
    if (strcmp(collective->op, "all_to_all") == 0)
        return CHECK(MPI_Alltoall, x->data, part, type, y->data, part, type, group);
    return refuse(collective, "is not offered", error);
}

static void close_fabric(ls_fabric *fabric) {
    MPI_Finalize(); /* which also frees the communicators and operators */
    free(fabric);
}

static bool join(mpi_fabric *mpi, ls_error *error) {
    ls_fabric *fabric = &mpi->fabric;
    int level = 0, length = 0;
    MPI_Comm machine;
    const bool joined = CHECK(MPI_Init_thread, NULL, NULL, MPI_THREAD_FUNNELED, &level) &&
                        CHECK(MPI_Comm_set_errhandler, MPI_COMM_WORLD, MPI_ERRORS_RETURN) &&
                        CHECK(MPI_Comm_rank, MPI_COMM_WORLD, &fabric->rank) &&
                        CHECK(MPI_Comm_size, MPI_COMM_WORLD, &fabric->size) &&
                        CHECK(MPI_Comm_split_type, MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0,
                              MPI_INFO_NULL, &machine) &&
                        CHECK(MPI_Comm_rank, machine, &fabric->local_index) &&
                        CHECK(MPI_Comm_size, machine, &fabric->local_count) &&
                        CHECK(MPI_Comm_free, &machine) &&
                        CHECK(MPI_Op_create, add_f16, true, &mpi->add_f16) &&
                        CHECK(MPI_Op_create, add_bf16, true, &mpi->add_bf16) &&
                        CHECK(MPI_Get_library_version, mpi->library, &length);
    mpi->library[strcspn(mpi->library, ",\n")] = '\0'; /* details of the build follow */
    for (char *tab = strchr(mpi->library, '\t'); tab; tab = strchr(tab, '\t'))
        *tab = ' ';
    return joined;
}

static ls_fabric *open_fabric(ls_adder *add, ls_error *error) {
    mpi_fabric *mpi = calloc(1, sizeof *mpi);
    if (!mpi) {
        *error = (ls_error){LS_FAILED, "out of memory"};
        return NULL;
    }
    adder = add;
    mpi->fabric = (ls_fabric){.library = mpi->library,
                              .send = send_bytes,
                              .receive = receive_bytes,
                              .collective = run_collective,
                              .close = close_fabric};
    for (int set = 0; set < 1 << LS_MAX_RANKS; set++)
        mpi->groups[set] = MPI_COMM_NULL;
    if (join(mpi, error))
        return &mpi->fabric;
    free(mpi);
    return NULL;
}

__attribute__((visibility("default"))) const ls_mpi_module lockstep_mpi = {open_fabric};
