/* Stand-ins for the CUDA runtime, cuBLAS and NCCL, so that the device's real sources run on a CPU.
 * They are as harsh as the real ones are allowed to be:
 *   - a device address cannot be read by the host, and fresh memory holds NaNs;
 *   - a stream does no work until it is awaited, and then ahead of every other stream;
 *   - warps run as far ahead of each other as barriers allow, forwards or in reverse;
 *   - a misuse fails that call and every later one, as a fault on a GPU does.
 * Like the libraries that they replace, they keep their state in globals. */
#ifndef LS_STAND_IN_H
#define LS_STAND_IN_H

#include <cstdint>
#include <cuda_runtime.h>
#include <functional>

namespace stand_in {

struct Machine {
    int gpus = 8;
    size_t gpu_bytes = size_t(4) << 30;
    bool mig = false;
    /* For tensors too large for the host. Fresh memory holds zeros and takes no room until it is
     * written, and a grid runs only its last blocks. */
    bool sparse = false;
};

/* Powers on. */
void reset(const Machine &machine);
const Machine &machine();
/* Records a misuse, if it is the first. */
cudaError_t refuse(const char *format, ...) __attribute__((format(printf, 1, 2)));
cudaError_t health();
int current_gpu();

/* Where the bytes of a GPU's address really are. Refuses, and gives NULL for, a range that does
 * not lie in one of that GPU's allocations. */
void *translate(const void *address, size_t bytes, int gpu, size_t alignment = 1);

enum class Step { blocked, moved, done };
/* Refuses a stream that is not one of `gpu`'s. `work` is called until it is done. */
cudaError_t enqueue(cudaStream_t stream, int gpu, std::function<Step()> work);
/* For work that never waits. */
cudaError_t enqueue_simple(cudaStream_t stream, int gpu, std::function<void()> work);
/* Runs all the GPU's streams as far as they can go. */
void drain(int gpu);

void meet_block(int line);
uint64_t exchange_in_warp(uint64_t bits, int lane_mask);

} // namespace stand_in

#endif
