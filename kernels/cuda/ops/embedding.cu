/* Looking up rows of table[vocabulary, n], which holds the ids from `first` on.
 *
 * The gradient uses no atomics, which would leave the order to chance. The tokens are sorted by
 * their row, keeping their order, so that each row's tokens form a run. A run is summed as a tree
 * with 64 branches, a level in each launch. An id's sum thus depends on its own tokens alone, and
 * the time does not depend much on how the ids repeat. */
#include "kernels/cuda/ops/team.cuh"

namespace ls {

/* y[tokens, n] = table[ids - first], or +0 for an id of another shard */
template <class B>
LS_TEAM_KERNEL embedding_kernel(Rows rows, Slot *, B *y, const B *table, const int64_t *ids,
                                Index vocabulary, int64_t first) {
    const Team<B> team(rows, nullptr);
    const Index row = index_in_shard(ids[team.row], first, vocabulary);
    if (row >= 0)
        team.map(team.own(y), Identity(), table + row * rows.n);
    else
        team.map(team.own(y), [] { return B(0); });
}

template <class T> static bool embedding(Task task) {
    using B = Bits<T>;
    return launch_teams(task, rows_of<B>(output_type(task)), {0, true}, embedding_kernel<B>,
                        output<B>(task), input<B>(task, 0), input<int64_t>(task, 1),
                        rows(input_type(task, 0)), int_attr(task, 0));
}

struct alignas(16) Use {
    Index row, token; /* the row is -1 for an id of another shard */
};

/* The positions of one row's tokens, once they are sorted. */
struct alignas(16) Positions {
    Index first, end;
};

/* The first position in [from, to) whose row is at least `row`, or `to`. */
__device__ inline Index find_row(const Use *sorted, Index from, Index to, Index row) {
    while (from < to) {
        const Index middle = (from + to) / 2;
        if (sorted[middle].row < row)
            from = middle + 1;
        else
            to = middle;
    }
    return from;
}

__global__ void list_uses_kernel(Use *uses, const int64_t *ids, Index tokens, Index vocabulary,
                                 int64_t first) {
    if (const Index token = thread_in_grid(); token < tokens)
        uses[token] = {index_in_shard(ids[token], first, vocabulary), token};
}

/* Merges pairs of sorted stretches of `length`, a power of two. A use moves past those of the other
 * stretch that belong before it; among equals, the first stretch goes first. */
__global__ void merge_uses_kernel(Use *merged, const Use *uses, Index tokens, Index length) {
    const Index i = thread_in_grid();
    if (i >= tokens)
        return;
    const Index own = i & -length, other = own ^ length;
    const Index passed =
        find_row(uses, other, least(other + length, tokens), uses[i].row + (other < own)) - other;
    merged[least(own, other) + (i - own) + passed] = uses[i];
}

__global__ void find_runs_kernel(Positions *runs, const Use *sorted, Index tokens) {
    if (const Index i = thread_in_grid(); i < tokens)
        runs[i] = {find_row(sorted, 0, i, sorted[i].row),
                   find_row(sorted, i, tokens, sorted[i].row + 1)};
}

constexpr int LOG2_BRANCHES = 6;

/* Where the sum of the 2^log2 positions from `position` is kept, in a run longer than that. Among
 * 2^log2 neighbouring positions, at most one begins such a run, and one a later piece of one. */
__host__ __device__ constexpr Index slot(Index position, bool begins_run, int log2) {
    return 2 * (position >> log2) + begins_run;
}

/* One level: sums up to 64 terms of 2^log2 positions each. They are rows of dy where log2 is 0, and
 * else the last level's `sums`. A run's whole sum goes to dtable. A thread takes a pack of columns
 * at one position, and works if a piece begins there. */
template <class T, class X>
__global__ void sum_runs_kernel(T *dtable, Compute<T> *sums, const X *terms, const Use *sorted,
                                const Positions *runs, Index tokens, Index n, int log2) {
    using C = Compute<T>;
    constexpr int W = WIDTH<T>;
    const Index packs = divide_up(n, W), position = thread_in_grid() / packs;
    if (position >= tokens)
        return;
    const Positions run = runs[position];
    const Index row = sorted[position].row, column = (thread_in_grid() - position * packs) * W;
    const Index step = Index(1) << log2, piece = step << LOG2_BRANCHES;
    const bool is_done = log2 > 0 && run.end - run.first <= step;
    if (row < 0 || is_done || ((position - run.first) & (piece - 1)) != 0)
        return;
    const int count = pack_count<W>(n - column);
    Pack<C, W> sum = {};
    for (Index i = position; i < least(position + piece, run.end); i += step) {
        const Index term = log2 == 0 ? sorted[i].token : slot(i, i == run.first, log2);
        sum = apply<C, W>(Plus(), sum, load<W>(terms + term * n + column, count));
    }
    if (run.end - run.first <= piece)
        store(dtable + row * n + column, apply<T, W>(Identity(), sum), count);
    else
        store(sums + slot(position, position == run.first, log2 + LOG2_BRANCHES) * n + column, sum,
              count);
}

/* This level and those above it. */
template <class T, class X>
static bool sum_runs(Task task, const X *terms, const Use *sorted, const Positions *runs,
                     Index tokens, int log2) {
    const Index n = row_length(output_type(task));
    const int above = log2 + LOG2_BRANCHES;
    const bool is_last = tokens <= Index(1) << above;
    const Scratch<Compute<T>> sums(task, is_last ? 0 : (slot(tokens, true, above) + 1) * n);
    return sums.data &&
           launch(task, threads_for(tokens * divide_up(n, WIDTH<T>)), sum_runs_kernel<T, X>,
                  output<T>(task), sums.data, terms, sorted, runs, tokens, n, log2) &&
           (is_last || sum_runs<T>(task, sums.data, sorted, runs, tokens, above));
}

template <class T> static bool embedding_grad(Task task) {
    const Index tokens = ls_elements(input_type(task, 1));
    const Grid grid = threads_for(tokens);
    const Scratch<Use> even(task, tokens), odd(task, tokens);
    const Scratch<Positions> runs(task, tokens);
    if (!even.data || !odd.data || !runs.data || !ls_cuda_clear_output(task) ||
        !launch(task, grid, list_uses_kernel, even.data, input<int64_t>(task, 1), tokens,
                rows(output_type(task)), int_attr(task, 0)))
        return false;
    Use *sorted = even.data;
    for (Index length = 1; length < tokens; length *= 2) {
        Use *merged = sorted == even.data ? odd.data : even.data;
        if (!launch(task, grid, merge_uses_kernel, merged, sorted, tokens, length))
            return false;
        sorted = merged;
    }
    return launch(task, grid, find_runs_kernel, runs.data, sorted, tokens) &&
           sum_runs<T>(task, input<T>(task, 0), sorted, runs.data, tokens, 0);
}

} // namespace ls

const ls_cuda_op ls_cuda_embedding_ops[] = {
    {"embedding", LS_FLOATING(embedding)},
    {"embedding_grad", LS_FLOATING(embedding_grad)},
    {},
};
