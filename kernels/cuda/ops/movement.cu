/* Ops that only move elements. B is an integer of the elements' size. */
#include "kernels/cuda/ops/pack.cuh"

namespace ls {

enum { TO, FROM };

template <class B> __global__ void copy_kernel(B *y, const B *x, ls_cuda_walk walk) {
    const Run run = locate<WIDTH<B>>(walk);
    if (run.count > 0)
        store(y, load<WIDTH<B>>(x, run, FROM), run, TO);
}

template <class B> static bool copy(Task task, B *y, const B *x, const ls_cuda_walk &walk) {
    return launch(task, threads_for<WIDTH<B>>(walk), copy_kernel<B>, y, x, walk);
}

/* output[.., to : to + length, ..] = input[.., from : from + length, ..] on the task's axis */
template <class T>
static bool copy_part(Task task, int index, int64_t to, int64_t from, int64_t length) {
    if (length == 0)
        return true;
    const ls_type *x = input_type(task, index), *y = output_type(task);
    const int64_t axis = int_attr(task, 0), inner = span(y, axis + 1, y->ndim);
    ls_cuda_walk walk = ls_cuda_walk_start();
    ls_cuda_walk_add(&walk, length * inner, 1, 1, 0);
    ls_cuda_walk_add(&walk, span(y, 0, axis), y->shape[axis] * inner, x->shape[axis] * inner, 0);
    return copy(task, output<Bits<T>>(task) + to * inner,
                input<Bits<T>>(task, index) + from * inner, walk);
}

static int64_t length_on_axis(Task task, int index) {
    return input_type(task, index)->shape[int_attr(task, 0)];
}

template <class T> static bool slice(Task task) {
    return copy_part<T>(task, 0, 0, int_attr(task, 1), int_attr(task, 2) - int_attr(task, 1));
}

template <class T> static bool pad(Task task) {
    return ls_cuda_clear_output(task) &&
           copy_part<T>(task, 0, int_attr(task, 1), 0, length_on_axis(task, 0));
}

template <class T> static bool concat(Task task) {
    int64_t to = 0;
    for (int i = 0; i < task->call->n_inputs; to += length_on_axis(task, i++))
        if (!copy_part<T>(task, i, to, 0, length_on_axis(task, i)))
            return false;
    return true;
}

constexpr int TILE = WARP;

/* y[outer, columns, middle, rows] = x[outer, rows, middle, columns]. A block turns one tile in
 * shared memory, so that it both reads and writes along the last axis. */
template <class B>
__global__ void transpose_kernel(B *y, const B *x, int rows, int middle, int columns) {
    /* The spare column puts a tile's column in distinct banks. */
    __shared__ B tile[TILE][TILE + 1];
    const int across = divide_up(columns, TILE), down = divide_up(rows, TILE);
    const int block = static_cast<int>(blockIdx.x), thread = static_cast<int>(threadIdx.x);
    const int left = block % across * TILE, top = block / across % down * TILE;
    const int plane = block / across / down, outer = plane / middle, m = plane % middle;
    const int lane = thread % TILE, step = static_cast<int>(blockDim.x) / TILE;
    for (int i = thread / TILE; i < TILE; i += step)
        if (top + i < rows && left + lane < columns)
            tile[i][lane] = x[((outer * rows + top + i) * middle + m) * columns + left + lane];
    __syncthreads();
    for (int i = thread / TILE; i < TILE; i += step)
        if (left + i < columns && top + lane < rows)
            y[((outer * columns + left + i) * middle + m) * rows + top + lane] = tile[lane][i];
}

template <class T> static bool transpose(Task task) {
    using B = Bits<T>;
    const ls_type *x = input_type(task, 0);
    const int64_t a = least(int_attr(task, 0), int_attr(task, 1));
    const int64_t b = int_attr(task, 0) + int_attr(task, 1) - a;
    const int outer = span(x, 0, a), rows = span(x, a, a + 1), middle = span(x, a + 1, b);
    const int columns = a == b ? 1 : span(x, b, b + 1), inner = span(x, b + 1, x->ndim);
    if (inner == 1 && least(rows, columns) >= TILE / 4)
        return launch(
            task, {outer * middle * divide_up(rows, TILE) * divide_up(columns, TILE), 4 * TILE},
            transpose_kernel<B>, output<B>(task), input<B>(task, 0), rows, middle, columns);
    const int64_t line = inner, all = line * rows * middle * columns;
    ls_cuda_walk walk = ls_cuda_walk_start();
    ls_cuda_walk_add(&walk, inner, 1, 1, 0);
    ls_cuda_walk_add(&walk, rows, line, line * columns * middle, 0);
    ls_cuda_walk_add(&walk, middle, line * rows, line * columns, 0);
    ls_cuda_walk_add(&walk, columns, line * rows * middle, line, 0);
    ls_cuda_walk_add(&walk, outer, all, all, 0);
    return copy(task, output<B>(task), input<B>(task, 0), walk);
}

} // namespace ls

const ls_cuda_op ls_cuda_movement_ops[] = {
    {"slice", LS_ANY_DTYPE(slice)},
    {"pad", LS_ANY_DTYPE(pad)},
    {"concat", LS_ANY_DTYPE(concat)},
    {"transpose", LS_ANY_DTYPE(transpose)},
    {},
};
