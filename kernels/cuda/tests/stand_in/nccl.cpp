/* NCCL over shared memory, which serves ranks in one process and in several alike. Communicators
 * never block: a collective enters its stream only after its communicator has been polled. */
#include "kernels/cuda/tests/stand_in/nccl_transfer.h"

#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <unistd.h>
#include <utility>

using namespace stand_in;

namespace {

int group_depth;
std::vector<std::shared_ptr<Member>> with_parcels; /* in this group call */

ncclResult_t join(Member &self) {
    for (int rank = 0; rank < self.size; rank++)
        if (!self.boxes[rank].joined)
            return ncclInProgress;
    shm_unlink(self.id.internal);
    for (int rank = 0; rank < self.size; rank++)
        if (rank != self.rank && strcmp(self.boxes[rank].place, self.boxes[self.rank].place) == 0)
            return misuse("two ranks of a communicator are on one GPU of one host");
    return ncclSuccess;
}

} // namespace

struct ncclComm {
    std::shared_ptr<Member> member;
};

static ncclResult_t request(Kind kind, const void *input, void *output, size_t count,
                            ncclDataType_t type, ncclComm_t communicator, cudaStream_t stream) {
    Member &self = *communicator->member;
    if (group_depth == 0)
        return misuse("a collective outside a group call, where one thread may drive many ranks");
    if (self.state != ncclSuccess)
        return misuse("a communicator was used before it was ready");
    if (kind != ALL_GATHER && dtype_of(type) >= LS_I64)
        return misuse("the stand-in sums only floating types");
    const size_t size = ls_dtype_size(dtype_of(type)), bytes = count * size;
    const size_t sent = kind == REDUCE_SCATTER ? self.size * bytes : bytes;
    const Transfer transfer = {
        communicator->member,
        {kind, type, sent},
        static_cast<const char *>(translate(input, sent, self.gpu, size)),
        translate(output, kind == ALL_GATHER ? self.size * bytes : bytes, self.gpu, size)};
    if (health() != cudaSuccess)
        return ncclInvalidArgument;
    self.launches.push_back([=, gpu = self.gpu] { enqueue(stream, gpu, transfer); });
    self.state = ncclInProgress;
    self.polled = false;
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *input, void *output, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream) {
    return op == ncclSum ? request(ALL_REDUCE, input, output, count, type, communicator, stream)
                         : misuse("the stand-in only sums");
}

ncclResult_t ncclReduceScatter(const void *input, void *output, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream) {
    return op == ncclSum ? request(REDUCE_SCATTER, input, output, count, type, communicator, stream)
                         : misuse("the stand-in only sums");
}

ncclResult_t ncclAllGather(const void *input, void *output, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
    return request(ALL_GATHER, input, output, count, type, communicator, stream);
}

static ncclResult_t add_parcel(bool sends, const void *data, size_t count, ncclDataType_t type,
                               int peer, ncclComm_t communicator, cudaStream_t stream) {
    Member &self = *communicator->member;
    Parcels &parcels = self.parcels;
    const size_t size = ls_dtype_size(dtype_of(type));
    if (group_depth == 0)
        return misuse("a send or receive outside a group call, where it waits for its peer");
    if (self.state != ncclSuccess)
        return misuse("a communicator was used before it was ready");
    if (peer < 0 || peer >= self.size)
        return misuse("a peer is not in the communicator");
    void *&place = (sends ? parcels.sent : parcels.received)[peer];
    if (place || count == 0 ||
        (parcels.bytes && (parcels.bytes != count * size || parcels.stream != stream)))
        return misuse("the stand-in takes one message for each peer, all of one size and stream");
    if (parcels.bytes == 0)
        with_parcels.push_back(communicator->member);
    parcels.bytes = count * size;
    parcels.stream = stream;
    place = translate(data, parcels.bytes, self.gpu, size);
    return health() == cudaSuccess ? ncclSuccess : ncclInvalidArgument;
}

ncclResult_t ncclSend(const void *input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
    return add_parcel(true, input, count, type, peer, communicator, stream);
}

ncclResult_t ncclRecv(void *output, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
    return add_parcel(false, output, count, type, peer, communicator, stream);
}

ncclResult_t ncclGroupStart() {
    group_depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
    for (const auto &member : std::exchange(with_parcels, {})) {
        const Parcels parcels = std::exchange(member->parcels, {});
        const Request request = {POINT_TO_POINT, ncclUint8, member->size * (1 + parcels.bytes)};
        const Delivery delivery = {parcels, {member, request, nullptr, nullptr}};
        member->launches.push_back(
            [=, gpu = member->gpu] { enqueue(parcels.stream, gpu, delivery); });
        member->state = ncclInProgress;
        member->polled = false;
    }
    return group_depth-- > 0 ? ncclInProgress : misuse("a group call was ended but not started");
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    static int serial;
    *id = {};
    snprintf(id->internal, sizeof id->internal, "/lockstep-stand-in-%d-%d", getpid(), serial++);
    shm_unlink(id->internal); /* one that a killed process of this number left behind */
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *communicator, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
    if (config->size != sizeof *config || config->blocking != 0 || group_depth == 0)
        return misuse("a communicator that can block has no deadline");
    const size_t bytes = LS_MAX_RANKS * sizeof(Mailbox);
    const int file = shm_open(id.internal, O_RDWR | O_CREAT, 0600);
    if (file < 0)
        return ncclSystemError;
    void *shared = ftruncate(file, bytes) == 0
                       ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                       : MAP_FAILED;
    close(file);
    if (shared == MAP_FAILED)
        return ncclSystemError;
    Mailbox *boxes = static_cast<Mailbox *>(shared);
    const char *host = getenv("NCCL_HOSTID");
    snprintf(boxes[rank].place, sizeof boxes->place, "%s %d", host ? host : "", current_gpu());
    boxes[rank].joined = true;
    *communicator =
        new ncclComm{std::shared_ptr<Member>(new Member{id, boxes, rank, size, current_gpu()})};
    return ncclSuccess;
}

/* The first poll after a call always finds it in progress. */
ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t *state) {
    Member &self = *communicator->member;
    if (self.state == ncclInProgress && self.polled) {
        self.state = self.launches.empty() ? join(self) : ncclSuccess;
        for (const auto &launch : self.launches)
            launch();
        self.launches.clear();
    }
    self.polled = true;
    *state = self.state;
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
    Member &self = *communicator->member;
    self.boxes[self.rank].left = true;
    self.launches.clear();
    shm_unlink(self.id.internal);
    delete communicator;
    return ncclSuccess;
}

ncclResult_t ncclGetVersion(int *version) {
    *version = 0;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclRemoteError ? "remote process exited" : "refused by the stand-in";
}

const char *ncclGetLastError(ncclComm_t) {
    return cudaGetErrorString(health());
}
