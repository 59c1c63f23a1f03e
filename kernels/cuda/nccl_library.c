/* NCCL's calls have no time-out, so its communicators are made non-blocking. Every request goes in
 * a group call, since one thread may drive several ranks, and is then polled until NCCL has put it
 * in the streams or the deadline has passed. No function here returns while NCCL is still
 * launching, unless it has failed; the caller then aborts the communicators. */
#include "kernels/cuda/nccl_library.h"

#include "kernels/cuda/deadline.h"
#include "kernels/cuda/dtypes.h"

#include <dlfcn.h>
#include <nccl.h>
#include <stdlib.h>
#include <string.h>

#define EACH_FUNCTION(X)                                                                           \
    X(ncclGetVersion)                                                                              \
    X(ncclGetErrorString)                                                                          \
    X(ncclGetLastError)                                                                            \
    X(ncclGetUniqueId)                                                                             \
    X(ncclCommInitRankConfig)                                                                      \
    X(ncclCommGetAsyncError)                                                                       \
    X(ncclCommAbort)                                                                               \
    X(ncclGroupStart)                                                                              \
    X(ncclGroupEnd)                                                                                \
    X(ncclAllReduce)                                                                               \
    X(ncclAllGather)                                                                               \
    X(ncclReduceScatter)                                                                           \
    X(ncclSend)                                                                                    \
    X(ncclRecv)

struct ls_nccl {
    void *handle;
    int version;
    ls_device_config config;
#define DECLARE(name) __typeof__(name) *(name);
    EACH_FUNCTION(DECLARE)
};

/* ncclInProgress is no failure: `settle` waits it out. */
static bool check(const ls_nccl *nccl, ncclResult_t result, const char *what, ls_error *error) {
    if (result == ncclSuccess || result == ncclInProgress)
        return true;
    const char *detail = nccl->ncclGetLastError(NULL);
    return ls_fail(error, LS_FAILED, "%s: %s (NCCL error %d)%s%s", what,
                   nccl->ncclGetErrorString(result), (int)result, detail && *detail ? ": " : "",
                   detail ? detail : "");
}

#define CALL(nccl, error, function, ...)                                                           \
    check(nccl, (nccl)->function(__VA_ARGS__), #function, error)

static bool find_functions(ls_nccl *nccl, const char *path, ls_error *error) {
    /* NCCL starts threads that outlive its communicators, so it must stay mapped. */
    nccl->handle = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!nccl->handle)
        return ls_fail(error, LS_UNAVAILABLE, "cannot load NCCL: %s", dlerror());
    const char *missing = NULL;
#define FIND(name)                                                                                 \
    nccl->name = (__typeof__(name) *)dlsym(nccl->handle, #name);                                   \
    missing = nccl->name ? missing : #name;
    EACH_FUNCTION(FIND)
    if (missing)
        return ls_fail(error, LS_UNAVAILABLE, "%s lacks %s: NCCL 2.14 or later is needed", path,
                       missing);
    return CALL(nccl, error, ncclGetVersion, &nccl->version);
}

ls_nccl *ls_nccl_load(const char *path, const ls_device_config *config, ls_error *error) {
    ls_nccl *nccl = calloc(1, sizeof *nccl);
    if (!nccl)
        return ls_no_memory(error);
    nccl->config = *config;
    if (find_functions(nccl, path ? path : "libnccl.so.2", error))
        return nccl;
    ls_nccl_unload(nccl);
    return NULL;
}

void ls_nccl_unload(ls_nccl *nccl) {
    if (nccl && nccl->handle)
        dlclose(nccl->handle);
    free(nccl);
}

int ls_nccl_version(const ls_nccl *nccl) {
    return nccl->version;
}

static bool read_state(ls_nccl *nccl, const ls_cuda_group *group, bool *busy, ls_error *error) {
    *busy = false;
    for (int i = 0; i < group->size; i++) {
        if (!group->communicators[i])
            continue;
        ncclResult_t state = ncclSuccess;
        if (!CALL(nccl, error, ncclCommGetAsyncError, group->communicators[i], &state) ||
            !check(nccl, state, "NCCL failed in the background", error))
            return ls_fail_within(error, "rank %d", group->ranks[i]);
        *busy |= state == ncclInProgress;
    }
    return true;
}

bool ls_nccl_poll(ls_nccl *nccl, const ls_cuda_group *group, ls_error *error) {
    bool busy;
    return read_state(nccl, group, &busy, error);
}

/* Until this returns, NCCL's own thread may still be launching: nothing else may be put in the
 * streams, or asked of the communicators. */
static bool settle(ls_nccl *nccl, const ls_cuda_group *group, ls_error *error) {
    const ls_cuda_deadline deadline = ls_cuda_deadline_in(nccl->config.timeout_seconds);
    bool busy;
    while (read_state(nccl, group, &busy, error)) {
        if (!busy)
            return true;
        if (!ls_cuda_pause(&deadline))
            return ls_fail(error, LS_FAILED, "NCCL's other ranks did not answer within %g s",
                           deadline.seconds);
    }
    return false;
}

/* A group call must be ended even when a call inside it failed; that failure is the one to tell. */
static bool end_group(ls_nccl *nccl, const ls_cuda_group *group, bool ok, ls_error *error) {
    const ncclResult_t result = nccl->ncclGroupEnd();
    return ok && check(nccl, result, "ncclGroupEnd", error) && settle(nccl, group, error);
}

static bool agree_on_id(ls_nccl *nccl, const ls_cuda_group *group, ncclUniqueId *id,
                        ls_error *error) {
    /* The first member broadcasts its failure too, so that the others do not wait for it. */
    struct {
        ncclUniqueId id;
        bool failed;
    } offer = {0};
    if (group->gpus[0])
        offer.failed = !CALL(nccl, error, ncclGetUniqueId, &offer.id);
    const ls_device_config *config = &nccl->config;
    if (config->only_rank >= 0 &&
        !config->broadcast(config->context, group->ranks, group->size, &offer, sizeof offer, error))
        return false;
    if (offer.failed && !group->gpus[0])
        return ls_fail(error, LS_FAILED, "rank %d could not start NCCL", group->ranks[0]);
    *id = offer.id;
    return !offer.failed;
}

bool ls_nccl_connect(ls_nccl *nccl, ls_cuda_group *group, ls_error *error) {
    ncclUniqueId id;
    if (!agree_on_id(nccl, group, &id, error) ||
        !check(nccl, nccl->ncclGroupStart(), "ncclGroupStart", error))
        return false;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    bool ok = true;
    for (int i = 0; ok && i < group->size; i++)
        if (group->gpus[i])
            ok = ls_cuda_use(group->gpus[i], error) &&
                 CALL(nccl, error, ncclCommInitRankConfig, &group->communicators[i], group->size,
                      id, i, &config);
    return end_group(nccl, group, ok, error);
}

/* NCCL builds these from sends and receives, which one group call runs together. A member's part
 * for itself takes the same way. */
static bool enqueue_transfers(ls_nccl *nccl, const ls_cuda_group *group,
                              const ls_collective *collective, int member, ls_error *error) {
    const bool deals = strcmp(collective->op, "all_to_all") == 0;
    const ls_tensor *x = &collective->inputs[member], *y = &collective->outputs[member];
    const size_t bytes = ls_bytes(&x->type) / (deals ? (size_t)group->size : 1);
    ncclComm_t communicator = group->communicators[member];
    cudaStream_t stream = group->gpus[member]->stream;
    bool ok = true;
    for (int peer = 0; ok && peer < group->size; peer++) {
        const size_t offset = deals ? (size_t)peer * bytes : 0;
        if (deals || member == 0)
            ok = CALL(nccl, error, ncclSend, (char *)x->data + offset, bytes, ncclUint8, peer,
                      communicator, stream);
        if (ok && (deals || peer == 0))
            ok = CALL(nccl, error, ncclRecv, (char *)y->data + offset, bytes, ncclUint8, peer,
                      communicator, stream);
    }
    return ok;
}

static bool enqueue(ls_nccl *nccl, const ls_cuda_group *group, const ls_collective *collective,
                    int member, ls_error *error) {
    if (strcmp(collective->op, "send") == 0 || strcmp(collective->op, "all_to_all") == 0)
        return enqueue_transfers(nccl, group, collective, member, error);
#define NCCL_TYPE(dtype, T, blas, nccl) nccl,
    static const ncclDataType_t types[] = {LS_CUDA_DTYPES(NCCL_TYPE, NCCL_TYPE)};
    const ls_tensor *x = &collective->inputs[member], *y = &collective->outputs[member];
    const ncclDataType_t type = types[x->type.dtype];
    ncclComm_t communicator = group->communicators[member];
    cudaStream_t stream = group->gpus[member]->stream;
    if (strcmp(collective->op, "all_gather") == 0)
        return CALL(nccl, error, ncclAllGather, x->data, y->data, (size_t)ls_elements(&x->type),
                    type, communicator, stream);
    const size_t count = (size_t)ls_elements(&y->type);
    if (strcmp(collective->op, "reduce_scatter") == 0)
        return CALL(nccl, error, ncclReduceScatter, x->data, y->data, count, type, ncclSum,
                    communicator, stream);
    return CALL(nccl, error, ncclAllReduce, x->data, y->data, count, type, ncclSum, communicator,
                stream);
}

bool ls_nccl_run(ls_nccl *nccl, const ls_cuda_group *group, const ls_collective *collective,
                 ls_error *error) {
    if (!check(nccl, nccl->ncclGroupStart(), "ncclGroupStart", error))
        return false;
    bool ok = true;
    for (int i = 0; ok && i < group->size; i++)
        if (group->gpus[i])
            ok = ls_cuda_use(group->gpus[i], error) && enqueue(nccl, group, collective, i, error);
    return end_group(nccl, group, ok, error);
}

void ls_nccl_abort(ls_nccl *nccl, ls_cuda_group *group) {
    for (int i = 0; i < group->size; i++)
        if (group->communicators[i]) {
            /* There is no further remedy if this fails. */
            (void)nccl->ncclCommAbort(group->communicators[i]);
            group->communicators[i] = NULL;
        }
}
