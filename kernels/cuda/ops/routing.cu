/* Choosing the experts of each token. A row has at most some hundreds of them, so each thread takes
 * one element and counts those of its row that come before it. */
#include "kernels/cuda/ops/launch.cuh"

namespace ls {

/* y[rows, n] = 1 at the k largest of x[rows, n]; the first of equals wins, and NaN is largest. */
template <class T>
__global__ void top_k_mask_kernel(Index count, Index n, Index k, T *y, const T *x) {
    const Index at = thread_in_grid();
    if (at >= count)
        return;
    const Index first = at - at % n;
    const auto own = widen(x[at]);
    Index place = 0;
    for (Index other = first; other < first + n && place < k; other++) {
        const auto rival = widen(x[other]);
        const bool ties = rival == own || (rival != rival && own != own);
        place += ties ? other < at : rival > own || rival != rival;
    }
    y[at] = narrow<T>(static_cast<decltype(own)>(place < k));
}

template <class T> static bool top_k_mask(Task task) {
    const Index count = ls_elements(input_type(task, 0));
    return launch(task, threads_for(count), top_k_mask_kernel<T>, count,
                  row_length(input_type(task, 0)), static_cast<Index>(int_attr(task, 0)),
                  output<T>(task), input<T>(task, 0));
}

} // namespace ls

const ls_cuda_op ls_cuda_routing_ops[] = {
    {"top_k_mask", LS_FLOATING(top_k_mask)},
    {},
};
