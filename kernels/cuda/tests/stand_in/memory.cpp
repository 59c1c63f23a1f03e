/* The runtime's memory. A device address is that of a malloc block, which ASan guards, with a high
 * bit set that makes the processor fault on it. */
#include "kernels/cuda/tests/stand_in/stand_in.h"

#include <cstdlib>
#include <cstring>
#include <map>
#include <sys/mman.h>

using namespace stand_in;

constexpr uintptr_t DEVICE_BIT = uintptr_t(1) << 60;
constexpr size_t PINNED_BYTES = size_t(256) << 20, ALIGNMENT = 256, PAGE = 4096;
constexpr int PINNED = -1, NAN_BYTE = 0xff; /* a NaN in every floating dtype */

struct Allocation {
    void *memory;
    size_t bytes;
    int owner; /* a GPU, or PINNED */
    bool mapped;
};

static std::map<uintptr_t, Allocation> allocations;
static std::map<int, size_t> bytes_held;

static void *map_zeros(void *at, size_t bytes) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
    void *memory = mmap(at, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    return memory == MAP_FAILED ? nullptr : memory;
}

static void *allocate_nans(size_t bytes) {
    void *memory;
    return posix_memalign(&memory, ALIGNMENT, bytes) == 0 ? memset(memory, NAN_BYTE, bytes)
                                                          : nullptr;
}

static cudaError_t allocate(void **address, size_t bytes, int owner) {
    *address = nullptr;
    if (health() != cudaSuccess || bytes == 0)
        return health();
    if (bytes > (owner == PINNED ? PINNED_BYTES : machine().gpu_bytes) - bytes_held[owner])
        return cudaErrorMemoryAllocation;
    const bool mapped = machine().sparse && owner != PINNED;
    void *memory = mapped ? map_zeros(nullptr, bytes) : allocate_nans(bytes);
    if (!memory)
        return cudaErrorMemoryAllocation;
    const uintptr_t key = reinterpret_cast<uintptr_t>(memory) | (owner == PINNED ? 0 : DEVICE_BIT);
    allocations[key] = {memory, bytes, owner, mapped};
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
    if (found->second.mapped)
        munmap(found->second.memory, found->second.bytes);
    else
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

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
    *total = machine().gpu_bytes;
    *available = *total - bytes_held[current_gpu()];
    return health();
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
    if (!to)
        return health();
    const bool drops_pages =
        machine().sparse && value == 0 && reinterpret_cast<uintptr_t>(to) % PAGE == 0;
    const size_t dropped = drops_pages ? bytes / PAGE * PAGE : 0;
    return enqueue_simple(stream, current_gpu(), [=] {
        if (dropped > 0)
            map_zeros(to, dropped);
        memset(static_cast<char *>(to) + dropped, value, bytes - dropped);
    });
}
