/* What the NCCL stand-in puts in a stream: ranks trade their inputs through mailboxes. Sums round
 * after every addition, and start at a different rank in each part of a tensor. */
#ifndef LS_STAND_IN_NCCL_TRANSFER_H
#define LS_STAND_IN_NCCL_TRANSFER_H

#include "kernels/cuda/tests/stand_in/elements.h"
#include "kernels/cuda/tests/stand_in/stand_in.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <sys/mman.h>
#include <vector>

#pragma GCC visibility push(default)
#include <nccl.h>
#pragma GCC visibility pop

namespace stand_in {

enum Kind { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, POINT_TO_POINT };
constexpr size_t PIECE = 1 << 16;

struct Request {
    Kind kind;
    ncclDataType_t type;
    size_t sent_bytes;
};

/* What one rank shows the others. Two letters are used in turn: when every rank has posted letter
 * n, every rank has read all the letters n - 1. */
struct Mailbox {
    std::atomic<bool> joined, left;
    char place[64]; /* host and GPU */
    std::atomic<uint64_t> posted;
    struct {
        Request request;
        char bytes[PIECE];
    } letters[2];
};

/* One rank's sends and receives of one group call, by peer. The stand-in takes them only if every
 * rank of the communicator has some, and all are of one size. */
struct Parcels {
    size_t bytes = 0;
    cudaStream_t stream = nullptr;
    void *sent[LS_MAX_RANKS] = {}, *received[LS_MAX_RANKS] = {};
};

struct Member {
    ncclUniqueId id;
    Mailbox *boxes;
    int rank, size, gpu;
    ncclResult_t state = ncclInProgress;
    uint64_t read = 0; /* letters */
    bool polled = false;
    std::vector<std::function<void()>> launches;
    Parcels parcels;

    ~Member() {
        munmap(boxes, LS_MAX_RANKS * sizeof *boxes);
    }
};

inline ncclResult_t misuse(const char *what) {
    refuse("%s", what);
    return ncclInvalidUsage;
}

inline ls_dtype dtype_of(ncclDataType_t type) {
    static const ncclDataType_t types[] = {ncclFloat64,  ncclFloat32, ncclFloat16,
                                           ncclBfloat16, ncclInt64,   ncclUint8};
    return static_cast<ls_dtype>(std::find(types, types + LS_U8, type) - types);
}

/* One rank's part in one collective: it trades its input with the others, a piece at a time. */
struct Transfer {
    std::shared_ptr<Member> member;
    Request request;
    const char *input;
    void *output;
    std::vector<char> inputs = {}; /* of all ranks */
    size_t offset = 0;

    Step operator()() {
        Member &self = *member;
        if (self.boxes[self.rank].left || self.state == ncclRemoteError)
            return Step::done;
        inputs.resize(self.size * request.sent_bytes);
        const size_t bytes = std::min(PIECE, request.sent_bytes - offset);
        if (self.boxes[self.rank].posted == self.read) {
            auto &letter = self.boxes[self.rank].letters[self.read % 2];
            letter.request = request;
            memcpy(letter.bytes, input + offset, bytes);
            self.boxes[self.rank].posted++;
            return Step::moved;
        }
        if (!receive(bytes))
            return Step::blocked;
        self.read++;
        offset += bytes;
        if (offset < request.sent_bytes)
            return Step::moved;
        combine();
        return Step::done;
    }

    bool receive(size_t bytes) {
        for (int rank = 0; rank < member->size; rank++) {
            const Mailbox &box = member->boxes[rank];
            const bool left = box.left;
            if (box.posted <= member->read) {
                member->state = left ? ncclRemoteError : member->state;
                return false;
            }
            const auto &letter = box.letters[member->read % 2];
            if (memcmp(&letter.request, &request, sizeof request) != 0)
                misuse("the ranks of a collective differ in its kind, type or count");
            memcpy(&inputs[rank * request.sent_bytes + offset], letter.bytes, bytes);
        }
        return true;
    }

    void combine() const {
        if (request.kind == POINT_TO_POINT)
            return;
        if (request.kind == ALL_GATHER) {
            memcpy(output, inputs.data(), inputs.size());
            return;
        }
        const ls_dtype dtype = dtype_of(request.type);
        const size_t ranks = member->size, sent = request.sent_bytes / ls_dtype_size(dtype);
        const size_t count = request.kind == ALL_REDUCE ? sent : sent / ranks;
        for (size_t i = 0; i < count; i++) {
            const size_t at = request.kind == ALL_REDUCE ? i : member->rank * count + i;
            for (size_t hop = 0; hop < ranks; hop++) {
                const size_t rank = (at * ranks / sent + 1 + hop) % ranks;
                const double term = get(inputs.data(), dtype, rank * sent + at);
                set(output, dtype, i, hop == 0 ? term : get(output, dtype, i) + term);
            }
        }
    }
};

/* Trades a row for each peer: a byte that says whether something is sent, and then that. */
struct Delivery {
    Parcels parcels;
    Transfer transfer;
    std::vector<char> rows = {};

    Step operator()() {
        const Member &self = *transfer.member;
        const size_t row = 1 + parcels.bytes;
        if (rows.empty()) {
            rows.resize(self.size * row);
            for (int peer = 0; peer < self.size; peer++) {
                rows[peer * row] = parcels.sent[peer] != nullptr;
                if (parcels.sent[peer])
                    memcpy(&rows[peer * row + 1], parcels.sent[peer], parcels.bytes);
            }
        }
        transfer.input = rows.data();
        const Step step = transfer();
        for (int peer = 0; step == Step::done && transfer.offset == rows.size() && peer < self.size;
             peer++) {
            const char *mine = &transfer.inputs[peer * rows.size() + self.rank * row];
            if (*mine != (parcels.received[peer] != nullptr))
                misuse("a send has no receive, or a receive no send");
            else if (*mine)
                memcpy(parcels.received[peer], mine + 1, parcels.bytes);
        }
        return step;
    }
};

} // namespace stand_in
#endif
