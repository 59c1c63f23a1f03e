/* The runtime's memory. A device address is that of a malloc block, which ASan guards, with a high
 * bit set that makes the processor fault on it. */
#include "kernels/cuda/tests/stand_in/stand_in.h"

#include <cstdlib>
#include <cstring>
#include <map>

using namespace stand_in;

constexpr uintptr_t DEVICE_BIT = uintptr_t(1) << 60;
constexpr size_t GPU_BYTES = size_t(4) << 30, ALIGNMENT = 256;
constexpr int PINNED = -1, NAN_BYTE = 0xff; /* a NaN in every floating dtype */

struct Allocation {
    void *memory;
    size_t bytes;
    int owner; /* a GPU, or PINNED */
};

static std::map<uintptr_t, Allocation> allocations;
static std::map<int, size_t> bytes_held;

static cudaError_t allocate(void **address, size_t bytes, int owner) {
    *address = nullptr;
    if (health() != cudaSuccess || bytes == 0)
        return health();
    void *memory;
    if (bytes > GPU_BYTES - bytes_held[owner] || posix_memalign(&memory, ALIGNMENT, bytes) != 0)
        return cudaErrorMemoryAllocation;
    memset(memory, NAN_BYTE, bytes);
    const uintptr_t key = reinterpret_cast<uintptr_t>(memory) | (owner == PINNED ? 0 : DEVICE_BIT);
    allocations[key] = {memory, bytes, owner};
    bytes_held[owner] += bytes;
    *address = reinterpret_cast<void *>(key);
    return cudaSuccess;
}

static cudaError_t release(void *address, int owner) {
    const auto found = allocations.find(reinterpret_cast<uintptr_t>(address));
    if (found == allocations.end())
        return refuse("%p was freed, but is no allocation", address);
    if (found->second.owner != owner)
        refuse("%p was freed by another GPU than its own", address);
    drain(current_gpu());
    bytes_held[found->second.owner] -= found->second.bytes;
    free(found->second.memory);
    allocations.erase(found);
    return health();
}

void *stand_in::translate(const void *address, size_t bytes, int gpu, size_t alignment) {
    const uintptr_t key = reinterpret_cast<uintptr_t>(address);
    auto after = allocations.upper_bound(key);
    const Allocation *block = after == allocations.begin() ? nullptr : &(--after)->second;
    const size_t offset = block ? key - after->first : 0;
    if (!block || offset > block->bytes)
        refuse("%p is not in %s memory", address, gpu == PINNED ? "pinned" : "device");
    else if (block->owner != gpu)
        refuse("%p belongs to GPU %d, not to GPU %d (-1 is the host)", address, block->owner, gpu);
    else if (bytes > block->bytes - offset)
        refuse("%zu bytes at offset %zu overrun an allocation of %zu", bytes, offset, block->bytes);
    else if (key % alignment != 0)
        refuse("%p is not aligned to %zu bytes", address, alignment);
    else
        return static_cast<char *>(block->memory) + offset;
    return nullptr;
}

cudaError_t cudaMalloc(void **address, size_t bytes) {
    return allocate(address, bytes, current_gpu());
}

cudaError_t cudaFree(void *address) {
    return release(address, current_gpu());
}

cudaError_t cudaHostAlloc(void **address, size_t bytes, unsigned) {
    return allocate(address, bytes, PINNED);
}

cudaError_t cudaFreeHost(void *address) {
    return release(address, PINNED);
}

static cudaError_t copy(void *to, int to_owner, const void *from, int from_owner, size_t bytes,
                        cudaStream_t stream) {
    to = translate(to, bytes, to_owner);
    from = translate(from, bytes, from_owner);
    if (!to || !from)
        return health();
    if (to_owner == PINNED)
        memset(to, NAN_BYTE, bytes);
    return enqueue_simple(stream, current_gpu(), [=] { memcpy(to, from, bytes); });
}

/* Host memory must be pinned: with any other, the real call may wait for the GPU. */
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return copy(to, kind == cudaMemcpyDeviceToHost ? PINNED : current_gpu(), from,
                kind == cudaMemcpyHostToDevice ? PINNED : current_gpu(), bytes, stream);
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_gpu, const void *from, int from_gpu, size_t bytes,
                                cudaStream_t stream) {
    return copy(to, to_gpu, from, from_gpu, bytes, stream);
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
    to = translate(to, bytes, current_gpu());
    return to ? enqueue_simple(stream, current_gpu(), [=] { memset(to, value, bytes); }) : health();
}
