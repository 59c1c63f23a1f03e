/* Long sums take two launches and no atomics, so that their order is fixed. The first sums chunks
 * of the terms into partials[chunks, outputs]; the second adds each output's chunks in turn. */
#ifndef LS_CUDA_OPS_PARTIAL_SUMS_CUH
#define LS_CUDA_OPS_PARTIAL_SUMS_CUH

#include "kernels/cuda/ops/pack.cuh"

namespace ls {

/* Terms in a chunk, at least: when a block sums it, and when one thread does. */
constexpr int BLOCK_CHUNK = 8192, THREAD_CHUNK = 32, MAX_CHUNKS = 512;

struct Chunks {
    int count, length; /* an empty sum has one chunk too */
};

/* Lengths are multiples of `unit`, which keeps packs aligned. */
inline Chunks cut(int terms, int unit) {
    if (terms == 0)
        return {1, unit};
    const int length = divide_up(divide_up(terms, MAX_CHUNKS), unit) * unit;
    return {divide_up(terms, length), length};
}

/* y[outputs] = the sum of partials[chunks, outputs] / (*total, or without it, divisor) */
template <class T>
__global__ void add_partials_kernel(T *y, const Compute<T> *partials, int chunks, int outputs,
                                    Compute<T> divisor, const T *total) {
    const int i = thread_in_grid();
    if (i >= outputs)
        return;
    Compute<T> sum = 0;
#pragma unroll 16
    for (int chunk = 0; chunk < chunks; chunk++)
        sum += partials[chunk * outputs + i];
    y[i] = narrow<T>(sum / (total ? widen(*total) : divisor));
}

template <class T>
bool add_partials(Task task, T *y, const Compute<T> *partials, int chunks, int outputs,
                  double divisor = 1, const T *total = nullptr) {
    return launch(task, threads_for(outputs), add_partials_kernel<T>, y, partials, chunks, outputs,
                  static_cast<Compute<T>>(divisor), total);
}

} // namespace ls
#endif
