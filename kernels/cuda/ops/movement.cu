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
    const int64_t axis = int_attr(task, 0), inner = ls_span(y, axis + 1, y->ndim);
    ls_cuda_walk walk = ls_cuda_walk_start();
    ls_cuda_walk_add(&walk, length * inner, 1, 1, 0);
    ls_cuda_walk_add(&walk, ls_span(y, 0, axis), y->shape[axis] * inner, x->shape[axis] * inner, 0);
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

constexpr int SIDE = 64, LINES_AT_ONCE = THREADS / SIDE;

/* y[outer, columns, middle, rows] = x[outer, rows, middle, columns]. A block turns one square in
 * shared memory, so that it both reads and writes along the last axis. A grid has fewer than 2^31
 * blocks, so the square's number is taken apart in 32 bits. */
template <class B>
__global__ void transpose_kernel(B *y, const B *x, Index rows, unsigned middle, Index columns) {
    /* The spare word puts a column's elements in distinct banks. */
    __shared__ B square[SIDE][SIDE + divide_up(4, sizeof(B))];
    const unsigned across = divide_up(columns, SIDE), down = divide_up(rows, SIDE);
    const Index left = Index(blockIdx.x % across) * SIDE,
                top = Index(blockIdx.x / across % down) * SIDE;
    const unsigned plane = blockIdx.x / across / down, outer = plane / middle, m = plane % middle;
    const int width = pack_count<SIDE>(columns - left), height = pack_count<SIDE>(rows - top);
    const int lane = threadIdx.x % SIDE, line = threadIdx.x / SIDE;
    x += ((outer * rows + top + line) * middle + m) * columns + left + lane;
    y += ((outer * columns + left + line) * middle + m) * rows + top + lane;
    const int reads = lane < width ? height - line : 0, writes = lane < height ? width - line : 0;
    const Index x_step = LINES_AT_ONCE * (middle * columns),
                y_step = LINES_AT_ONCE * (middle * rows);
    B held[SIDE / LINES_AT_ONCE];
#pragma unroll
    for (int i = 0; i < SIDE; i += LINES_AT_ONCE, x += x_step)
        held[i / LINES_AT_ONCE] = i < reads ? *x : 0;
#pragma unroll
    for (int i = 0; i < SIDE; i += LINES_AT_ONCE)
        square[line + i][lane] = held[i / LINES_AT_ONCE];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < SIDE; i += LINES_AT_ONCE, y += y_step)
        if (const B element = square[lane][line + i]; i < writes)
            *y = element;
}

template <class T> static bool transpose(Task task) {
    using B = Bits<T>;
    const ls_type *x = input_type(task, 0);
    const int64_t a = least(int_attr(task, 0), int_attr(task, 1));
    const int64_t b = int_attr(task, 0) + int_attr(task, 1) - a;
    const Index outer = ls_span(x, 0, a), rows = ls_span(x, a, a + 1),
                middle = ls_span(x, a + 1, b);
    const Index columns = a == b ? 1 : ls_span(x, b, b + 1), inner = ls_span(x, b + 1, x->ndim);
    if (inner == 1 && least(rows, columns) >= SIDE / 4)
        return launch(task,
                      {outer * middle * divide_up(rows, SIDE) * divide_up(columns, SIDE), THREADS},
                      transpose_kernel<B>, output<B>(task), input<B>(task, 0), rows,
                      static_cast<unsigned>(middle), columns);
    const Index line = inner, all = line * rows * middle * columns;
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
