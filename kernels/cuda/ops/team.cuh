/* Kernels that work along the rows of a [rows, n] tensor. A team of 1 to 512 threads takes a row,
 * with as few threads as leave each a few packs, and a kernel is written as if its team had the
 * whole row: it folds the row, perhaps several times, and then writes.
 *
 * A row too long for one team is cut into segments, with a team for each. The kernel is then
 * launched once for each fold and once more. In each launch the earlier folds merge the segments'
 * results from memory, the next one folds its own segment and stores the result, and from there on
 * the team is idle: it neither reads nor writes.
 *
 * The order of a fold depends on the row's length and the types alone. A thread folds each part of
 * at most 16 elements, then its parts in turn; the team folds as a butterfly; and segments are
 * merged in the same way. No chain of additions is longer than 200 in a row of up to 2^30. */
#ifndef LS_CUDA_OPS_TEAM_CUH
#define LS_CUDA_OPS_TEAM_CUH

#include "kernels/cuda/ops/pack.cuh"

namespace ls {

/* A row that one team takes is read from memory once, and then found in the caches. The limit
 * admits the largest vocabularies. */
constexpr Index LONGEST_WHOLE_ROW = 1 << 18, SEGMENT_UNIT = 1 << 15, MAX_SEGMENTS = 4096;

struct Rows {
    Index count, n;
    int log2_threads;             /* of a team */
    int segments, segment_length; /* of a row */
    int teams;                    /* for each row, in this launch */
    int folds_done;               /* by earlier launches */
};

/* Room for one segment's result. */
struct alignas(16) Slot {
    char bytes[16];
};

/* Given in place of a tensor, this yields each element's column. */
struct Columns {
    Index first;
    int stride;
    __device__ Index operator[](int k) const {
        return first + k * stride;
    }
};

/* A thread's share of a stretch of a row: a tile. Where rows are not whole packs long, most are
 * not aligned, and the team's threads take single elements in turn so that accesses coalesce. */
template <int W> struct Part : Layout {
    Index first; /* the column of its first element */

    template <class T> __device__ Tile<Pack<T, W>> load(const T *row) const {
        return load_tile<W>(row + first, *this);
    }
    __device__ Tile<Columns> load(Columns) const {
        Tile<Columns> tile;
#pragma unroll
        for (int j = 0; j < TILE_PACKS; j++)
            tile.packs[j] = {first + j * gap, stride};
        return tile;
    }
    /* A row of only one part may be loaded ahead of time. */
    template <class P> __device__ Tile<P> load(const Tile<P> &tile) const {
        return tile;
    }
    /* Merges f of each element, widened, into `none`. */
    template <class S, class Merge, class F, class... Tiles>
    __device__ S fold(S none, Merge merge, F f, const Tiles &...tiles) const {
        S state = none;
#pragma unroll
        for (int j = 0; j < TILE_PACKS; j++)
            if (has(j, 0))
#pragma unroll
                for (int k = 0; k < W; k++) {
                    const S term = f(widen(tiles.packs[j][k])...);
                    state = merge(state, has(j, k) ? term : none);
                }
        return state;
    }
    template <class Y, class F, class... Tiles>
    __device__ void map(Y *row, F f, const Tiles &...tiles) const {
#pragma unroll
        for (int j = 0; j < TILE_PACKS; j++)
            if (has(j, 0))
                store(row, j, apply<Y, W>(f, tiles.packs[j]...));
    }
    template <class Y> __device__ void store(Y *row, int j, Pack<Y, W> pack) const {
        Y *y = row + first + j * gap;
        if (whole && is_aligned<W>(y)) {
            *reinterpret_cast<Pack<Y, W> *>(y) = pack;
            return;
        }
#pragma unroll
        for (int k = 0; k < W; k++)
            if (has(j, k))
                y[k * stride] = pack[k];
    }
};

/* Merges within each group of `lanes` neighbours. */
template <class S, class Merge> __device__ S butterfly(S state, Merge merge, int lanes) {
    using Word = std::conditional_t<sizeof(S) % 8 == 0, unsigned long long, unsigned>;
    struct Words {
        Word at[sizeof(S) / sizeof(Word)];
    };
#pragma unroll 1
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
        Words other = bit_cast<Words>(state);
#pragma unroll
        for (Word &word : other.at)
            word = __shfl_xor_sync(0xffffffffU, word, distance);
        state = merge(state, bit_cast<S>(other));
    }
    return state;
}

/* T is the type of the row. Every thread of a block makes the same calls. `merge` must commute, so
 * that all of a team get the same bits. */
template <class T> struct Team {
    static constexpr int W = WIDTH<T>;

    const Rows rows;
    Slot *const partials; /* [folds, rows, segments] */
    const int threads, member;
    Index row; /* one that exists, even in a team that is idle from the start */
    int segment = 0, folds = 0;
    bool idle;

    __device__ Team(const Rows &all, Slot *slots)
        : rows(all), partials(slots), threads(1 << all.log2_threads),
          member(threadIdx.x & (threads - 1)), row(thread_in_grid() >> all.log2_threads) {
        if (rows.teams > 1) { /* and so a team is a block */
            segment = blockIdx.x % rows.teams;
            row = blockIdx.x / rows.teams;
        }
        idle = row >= rows.count;
        row = least(row, rows.count - 1);
    }
    template <class X> __device__ X *own(X *x) const {
        return x + row * rows.n;
    }
    /* Whether this is the one thread that writes the row's own results. */
    __device__ bool leads() const {
        return !idle && member == 0 && segment == 0;
    }
    __device__ Index start() const {
        return static_cast<Index>(segment) * rows.segment_length;
    }
    __device__ int length() const {
        return idle ? 0 : static_cast<int>(least<Index>(rows.n - start(), rows.segment_length));
    }
    /* This thread's part of the stretch that begins `at` elements into the segment. */
    __device__ Part<W> part(int at) const {
        const bool whole = rows.n % W == 0;
        at += whole ? member * W : member;
        Part<W> own = {{threads * W, whole ? 1 : threads, {}, whole}, start() + at};
#pragma unroll
        for (int j = 0; j < TILE_PACKS; j++) {
            const int left = length() - at - j * threads * W;
            own.counts[j] = left <= 0 ? 0
                            : whole   ? W
                                      : least(((left - 1) >> rows.log2_threads) + 1, W);
        }
        return own;
    }

    template <class S, class Merge> __device__ S merge_threads(S state, Merge merge) const {
        __shared__ S of_warp[MAX_THREADS / WARP];
        state = butterfly(state, merge, least(threads, WARP));
        if (threads <= WARP)
            return state;
        const int warps = threads / WARP;
        if (threadIdx.x % WARP == 0)
            of_warp[threadIdx.x / WARP] = state;
        __syncthreads(); /* every warp has written */
        state = of_warp[(threadIdx.x - member) / WARP + (member & (warps - 1))];
        __syncthreads(); /* every warp has read, so the next call may write */
        return butterfly(state, merge, warps);
    }
    /* Merges of_part(part, tiles...) over the row. */
    template <class S, class Merge, class OfPart, class... X>
    __device__ S fold(S none, Merge merge, OfPart of_part, const X &...x) {
        static_assert(sizeof(S) <= sizeof(Slot));
        const int number = folds++;
        const Index slots = (number * rows.count + row) * rows.segments;
        S state = none;
        if (number < rows.folds_done) {
#pragma unroll 1
            for (int i = member; i < rows.segments; i += threads)
                state = merge(state, *reinterpret_cast<const S *>(&partials[slots + i]));
        } else {
#pragma unroll 1
            for (int at = 0; at < length(); at += TILE_PACKS * W * threads) {
                const Part<W> own = part(at);
                state = merge(state, of_part(own, own.load(x)...));
            }
        }
        state = merge_threads(state, merge);
        if (rows.segments > 1 && number == rows.folds_done) {
            if (member == 0)
                *reinterpret_cast<S *>(&partials[slots + segment]) = state;
            idle = true;
        }
        return state;
    }
    /* The sum of f(x[i]...) over the row. */
    template <class S, class F, class... X> __device__ S sum(F f, const X &...x) {
        const auto of_part = [&](const Part<W> &own, const auto &...tiles) {
            return own.fold(S{}, Plus(), f, tiles...);
        };
        return fold(S{}, Plus(), of_part, x...);
    }
    /* y[i] = f(x[i]...) over the row. */
    template <class Y, class F, class... X> __device__ void map(Y *y, F f, const X &...x) const {
#pragma unroll 1
        for (int at = 0; at < length(); at += TILE_PACKS * W * threads) {
            const Part<W> own = part(at);
            own.map(y, f, own.load(x)...);
        }
    }
};

/* Teams in which a thread has about `share` elements. */
inline Rows divide_rows(Index count, Index n, int share) {
    Rows rows = {count, n, 0, 1, static_cast<int>(n), 1, 0};
    while (1 << rows.log2_threads < least<Index>(divide_up(n, share), MAX_THREADS))
        rows.log2_threads++;
    if (n > LONGEST_WHOLE_ROW) {
        const Index length = divide_up(n, MAX_SEGMENTS * SEGMENT_UNIT) * SEGMENT_UNIT;
        rows.segment_length = static_cast<int>(length);
        rows.segments = rows.teams = static_cast<int>(divide_up(n, length));
    }
    return rows;
}

/* For a Team<T> on each row of a tensor. */
template <class T> Rows rows_of(const ls_type *type) {
    return divide_rows(rows(type), row_length(type), 4 * WIDTH<T>);
}

/* What a kernel does: how many folds, and then whether it writes whole rows. */
struct Passes {
    int folds;
    bool maps;
};

/* The kernel's first two arguments are those of a Team. */
template <class Kernel, class... Arguments>
bool launch_teams(Task task, Rows rows, Passes passes, Kernel kernel, Arguments... arguments) {
    const auto pass = [&](Slot *partials) {
        const int threads = 1 << rows.log2_threads;
        const Grid grid =
            threads_for(rows.count * rows.teams * threads, threads < 4 * WARP ? 4 * WARP : threads);
        return rows.count == 0 || launch(task, grid, kernel, rows, partials, arguments...);
    };
    if (rows.segments == 1)
        return pass(nullptr);
    const Scratch<Slot> partials(task, passes.folds * rows.count * rows.segments);
    for (; rows.folds_done < passes.folds; rows.folds_done++)
        if (!partials.data || !pass(partials.data))
            return false;
    if (!passes.maps)
        rows.teams = 1;
    return partials.data && pass(partials.data);
}

/* Two blocks of the largest size must fit a multiprocessor, to cover each other's barriers. */
#define LS_TEAM_KERNEL __global__ void __launch_bounds__(MAX_THREADS, 2)

} // namespace ls
#endif
