/* Fused attention. No [queries, keys] matrix is ever stored: a block keeps 32 rows of one result,
 * and walks over the tiles that add to them. The forward pass keeps a running maximum and sum for
 * each query. The backward pass makes the probabilities again from the log-sum-exp, once for each
 * of dq, dk and dv, so that every element has one writer and no sum needs atomics. */
#include "kernels/cuda/ops/attention_tile.cuh"

namespace ls {

enum { Q, K, V, OUT, LSE, DY };

template <class C> struct Attention {
    Index heads, group, queries, keys, size, value_size;
    Index mask_strides[4];
    C scale;
    bool causal;
};

/* At most one is set. */
template <class T> struct Mask {
    const T *added;
    const int64_t *keeps;
};

/* `head` is that of q, counted through the whole batch. Padding is hidden, like any other pair. */
template <class T, class C>
__device__ C score(const Attention<C> &all, Mask<T> mask, Index head, Index query, Index key,
                   C dot) {
    if (query >= all.queries || key >= all.keys || (all.causal && key > query))
        return -C(INFINITY);
    if (!mask.added && !mask.keeps)
        return all.scale * dot;
    const Index at = head / all.heads * all.mask_strides[0] +
                     head % all.heads * all.mask_strides[1] + query * all.mask_strides[2] +
                     key * all.mask_strides[3];
    const C added = mask.added ? widen(mask.added[at]) : mask.keeps[at] ? 0 : -C(INFINITY);
    return added == -C(INFINITY) ? added : all.scale * dot + added;
}

__host__ __device__ inline Index slices_of(Index width) {
    return width > 0 ? divide_up(width, SLICE) : 1;
}

__device__ inline int tile_length(Index length, Index first) {
    return static_cast<int>(least<Index>(length - first, SIDE));
}

/* A block's part of a result of [heads, length, width]. */
struct Share {
    Index head, first, from; /* the first row, and the first column */
    int rows;

    __device__ Share(Index length, Index width) {
        const Index slices = slices_of(width), tiles = divide_up(length, SIDE);
        head = blockIdx.x / slices / tiles;
        first = blockIdx.x / slices % tiles * SIDE;
        from = blockIdx.x % slices * SLICE;
        rows = tile_length(length, first);
    }
};

static Grid grid_for(const ls_type *result, Index width) {
    return {ls_span(result, 0, 2) * divide_up(result->shape[2], SIDE) * slices_of(width),
            TILE_THREADS};
}

/* The keys that any query of a tile may see. */
template <class C> __device__ Index keys_seen(const Attention<C> &all, const Share &own) {
    return all.causal ? least(all.keys, own.first + own.rows) : all.keys;
}

template <class T, class C = Compute<T>>
__global__ void __launch_bounds__(TILE_THREADS)
    attention_kernel(Attention<C> all, T *out, C *lse, const T *q, const T *k, const T *v,
                     const T *added, const int64_t *keeps) {
    __shared__ typename PairTile<T>::Shared shared;
    const PairTile<T> tile = {shared};
    const Share own(all.queries, all.value_size);
    const Index query = own.head * all.queries + own.first;
    const auto larger = [](C a, C b) { return fmax(a, b); };
    C largest = -C(INFINITY), total = 0, sums[SQUARES][HELD] = {}, p[HELD];
    for (Index first = 0; first < keys_seen(all, own); first += SIDE) {
        const Index key = own.head / all.group * all.keys + first;
        const int count = tile_length(all.keys, first);
        tile.dot(p, lines(q, query, own.rows, all.size), lines(k, key, count, all.size));
        const C before = largest;
#pragma unroll
        for (int j = 0; j < HELD; j++) {
            p[j] = score(all, Mask<T>{added, keeps}, own.head, own.first + tile.row,
                         first + tile.column(j), p[j]);
            largest = fmax(largest, p[j]);
        }
        largest = butterfly(largest, larger, SHARERS);
        const C shift = largest == -C(INFINITY) ? 0 : largest, kept = exp(before - shift);
        C sum = 0;
#pragma unroll
        for (int j = 0; j < HELD; j++) {
            p[j] = p[j] == -C(INFINITY) ? 0 : exp(p[j] - shift);
            sum += p[j];
#pragma unroll
            for (int square = 0; square < SQUARES; square++)
                sums[square][j] *= kept;
        }
        total = total * kept + butterfly(sum, Plus(), SHARERS);
        tile.add_weighted(sums, p, own.rows, lines(v, key, count, all.value_size), own.from);
    }
    if (tile.row >= own.rows)
        return;
    tile.store(out + (query + tile.row) * all.value_size, all.value_size, own.from, sums,
               total == 0 ? 1 : 1 / total);
    if (tile.lane == 0 && own.from == 0)
        lse[query + tile.row] = largest + log(total);
}

/* along[rows] = sum(dy * o) */
template <class T>
LS_TEAM_KERNEL along_kernel(Rows rows, Slot *partials, Compute<T> *along, const T *dy, const T *o) {
    using C = Compute<T>;
    Team<T> team(rows, partials);
    const C sum = team.template sum<C>([](C a, C b) { return a * b; }, team.own(dy), team.own(o));
    if (team.leads())
        along[team.row] = sum;
}

enum Gradient { OF_Q, OF_K, OF_V, OF_MASK };

/* A tile's rows are queries for dq and the mask's gradient, and keys for dk and dv. Its columns are
 * the others. For dk and dv the walk covers every head of the group. */
template <class T, class C = Compute<T>>
__global__ void __launch_bounds__(TILE_THREADS)
    gradient_kernel(Attention<C> all, Gradient wanted, T *result, const T *q, const T *k,
                    const T *v, const C *lse, const C *along, const T *dy, const T *added,
                    const int64_t *keeps) {
    __shared__ typename PairTile<T>::Shared shared;
    const PairTile<T> tile = {shared};
    const bool by_key = wanted == OF_K || wanted == OF_V;
    const Index width = wanted == OF_MASK ? 1 : wanted == OF_V ? all.value_size : all.size;
    const Index length = by_key ? all.keys : all.queries, others = by_key ? all.queries : all.keys;
    const Share own(length, width);
    const Index start = by_key && all.causal ? own.first : 0;
    const Index end = wanted == OF_Q ? keys_seen(all, own) : others;
    const Index row = own.head * length + own.first;
    C sums[SQUARES][HELD] = {}, weights[HELD], dp[HELD] = {};
    for (Index member = 0; member < (by_key ? all.group : 1); member++) {
        const Index head = by_key ? own.head * all.group + member : own.head;
        for (Index first = start; first < end; first += SIDE) {
            const Index other = (by_key ? head : head / all.group) * others + first;
            const int count = tile_length(others, first);
            const Lines<T> scored = lines(by_key ? q : k, other, count, all.size);
            const Lines<T> mixed = lines(by_key ? dy : v, other, count, all.value_size);
            tile.dot(weights, lines(by_key ? k : q, row, own.rows, all.size), scored);
            if (wanted != OF_V)
                tile.dot(dp, lines(by_key ? v : dy, row, own.rows, all.value_size), mixed);
#pragma unroll
            for (int j = 0; j < HELD; j++) {
                const Index across = first + tile.column(j), down = own.first + tile.row;
                const Index query = by_key ? across : down, at = head * all.queries + query;
                const C s = score(all, Mask<T>{added, keeps}, head, query, by_key ? down : across,
                                  weights[j]);
                const bool hidden = s == -C(INFINITY);
                const C p = hidden ? 0 : exp(s - (lse[at] == -C(INFINITY) ? C(INFINITY) : lse[at]));
                weights[j] = hidden || wanted == OF_V ? p : p * (dp[j] - along[at]);
                if (wanted == OF_MASK && down < length && across < others)
                    result[at * all.keys + across] = narrow<T>(weights[j]);
            }
            if (wanted != OF_MASK)
                tile.add_weighted(sums, weights, own.rows, wanted == OF_V ? mixed : scored,
                                  own.from);
        }
    }
    if (wanted != OF_MASK && tile.row < own.rows)
        tile.store(result + (row + tile.row) * width, width, own.from, sums,
                   wanted == OF_V ? 1 : all.scale);
}

/* The mask is the last input, if there are more than the op needs. */
static const ls_tensor *mask_of(Task task) {
    const int count = task->call->n_inputs;
    return count % 3 ? &task->call->inputs[count - 1] : nullptr;
}

template <class T> static Mask<T> mask_data(Task task) {
    const ls_tensor *mask = mask_of(task);
    if (mask && mask->type.dtype == LS_I64)
        return {nullptr, static_cast<const int64_t *>(mask->data)};
    return {mask ? static_cast<const T *>(mask->data) : nullptr, nullptr};
}

template <class C> static Attention<C> attention_of(Task task) {
    const int64_t *q = input_type(task, Q)->shape, *v = input_type(task, V)->shape;
    Attention<C> all = {q[1],
                        v[1] ? q[1] / v[1] : 1,
                        q[2],
                        v[2],
                        q[3],
                        v[3],
                        {},
                        static_cast<C>(real_attr(task, 0)),
                        int_attr(task, 0) != 0};
    const ls_tensor *mask = mask_of(task);
    for (int axis = 0; mask && axis < mask->type.ndim; axis++)
        if (mask->type.shape[axis] != 1)
            all.mask_strides[axis + 4 - mask->type.ndim] =
                ls_span(&mask->type, axis + 1, mask->type.ndim);
    return all;
}

template <class T> static bool attention(Task task) {
    const Attention<Compute<T>> all = attention_of<Compute<T>>(task);
    const Mask<T> mask = mask_data<T>(task);
    return launch(task, grid_for(output_type(task), all.value_size), attention_kernel<T>, all,
                  output<T>(task), output<Compute<T>>(task, 1), input<T>(task, Q),
                  input<T>(task, K), input<T>(task, V), mask.added, mask.keeps);
}

/* Output i is the gradient `first + i`. */
template <class T, Gradient first> static bool gradients(Task task) {
    using C = Compute<T>;
    const Mask<T> mask = mask_data<T>(task);
    const Scratch<C> along(task, ls_elements(input_type(task, LSE)));
    bool ok = along.data &&
              launch_teams(task, rows_of<T>(input_type(task, DY)), {1, false}, along_kernel<T>,
                           along.data, input<T>(task, DY), input<T>(task, OUT));
    for (int i = 0; ok && i < task->call->n_outputs; i++) {
        const ls_type *type = output_type(task, i);
        ok = launch(task, grid_for(type, first == OF_MASK ? 1 : type->shape[3]), gradient_kernel<T>,
                    attention_of<C>(task), static_cast<Gradient>(first + i), output<T>(task, i),
                    input<T>(task, Q), input<T>(task, K), input<T>(task, V), input<C>(task, LSE),
                    along.data, input<T>(task, DY), mask.added, mask.keeps);
    }
    return ok;
}

} // namespace ls

const ls_cuda_op ls_cuda_attention_ops[] = {
    {"attention", LS_FLOATING(attention)},
    {"attention_grad", LS_FLOATING(gradients, ls::OF_Q)},
    {"attention_mask_grad", LS_FLOATING(gradients, ls::OF_MASK)},
    {},
};
