/* The part of MPI that mpi_module.c uses, in the binary interface that MPICH, Intel MPI, MVAPICH
 * and Cray MPICH share as libmpi.so.12. With it, lockstep runs under their launchers without being
 * built anew. tools/soaks/launchers holds it against MPICH's own header. */
#ifndef LS_RANKS_MPICH_ABI_H
#define LS_RANKS_MPICH_ABI_H

typedef int MPI_Comm, MPI_Datatype, MPI_Errhandler, MPI_Group, MPI_Info, MPI_Op, MPI_Request;
typedef struct MPI_Status MPI_Status;
typedef void MPI_User_function(void *in, void *in_out, int *count, MPI_Datatype *type);

#define MPI_SUCCESS 0
#define MPI_THREAD_FUNNELED 1
#define MPI_COMM_TYPE_SHARED 1
#define MPI_MAX_ERROR_STRING 512
#define MPI_MAX_LIBRARY_VERSION_STRING 8192
#define MPI_COMM_NULL 0x04000000
#define MPI_COMM_WORLD 0x44000000
#define MPI_INFO_NULL 0x1c000000
#define MPI_ERRORS_RETURN 0x54000001
#define MPI_SUM 0x58000003
#define MPI_BYTE 0x4c00010d
#define MPI_FLOAT 0x4c00040a
#define MPI_DOUBLE 0x4c00080b
#define MPI_INT64_T 0x4c00083a
#define MPI_UINT8_T 0x4c00013b
#define MPI_UINT16_T 0x4c00023c
#define MPI_STATUS_IGNORE ((MPI_Status *)1)

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided);
int MPI_Finalize(void);
int MPI_Get_library_version(char *version, int *length);
int MPI_Error_string(int code, char *text, int *length);
int MPI_Op_create(MPI_User_function *function, int commutes, MPI_Op *op);

int MPI_Comm_rank(MPI_Comm comm, int *rank);
int MPI_Comm_size(MPI_Comm comm, int *size);
int MPI_Comm_set_errhandler(MPI_Comm comm, MPI_Errhandler handler);
int MPI_Comm_split_type(MPI_Comm comm, int type, int key, MPI_Info info, MPI_Comm *part);
int MPI_Comm_create_group(MPI_Comm comm, MPI_Group group, int tag, MPI_Comm *part);
int MPI_Comm_group(MPI_Comm comm, MPI_Group *group);
int MPI_Comm_free(MPI_Comm *comm);
int MPI_Group_incl(MPI_Group group, int count, const int *ranks, MPI_Group *part);
int MPI_Group_free(MPI_Group *group);

int MPI_Isend(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
              MPI_Request *request);
int MPI_Irecv(void *data, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
              MPI_Request *request);
int MPI_Test(MPI_Request *request, int *done, MPI_Status *status);

int MPI_Allreduce(const void *x, void *y, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm);
int MPI_Allgather(const void *x, int x_count, MPI_Datatype x_type, void *y, int y_count,
                  MPI_Datatype y_type, MPI_Comm comm);
int MPI_Alltoall(const void *x, int x_count, MPI_Datatype x_type, void *y, int y_count,
                 MPI_Datatype y_type, MPI_Comm comm);
int MPI_Reduce_scatter_block(const void *x, void *y, int y_count, MPI_Datatype type, MPI_Op op,
                             MPI_Comm comm);

#endif
