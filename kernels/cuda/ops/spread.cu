/* Building a large matrix from a small table, and checking one against two. Each is one pass over
 * the large matrix. Every row reads the whole list of columns, so that is first narrowed to 32
 * bits; it and the tables then stay in the nearest cache. */
#include "kernels/cuda/ops/team.cuh"

namespace ls {

/* More than usual, since merging two threads' findings costs more than adding two numbers. */
constexpr int THREAD_PACKS = 8;

/* y[i, j] = table[places[i], columns[j]], with table[p, q] */
template <class B>
LS_TEAM_KERNEL spread_kernel(Rows rows, Slot *, B *y, const B *table, const int64_t *places,
                             const uint32_t *columns, Index q) {
    const Team<B> team(rows, nullptr);
    const B *line = table + places[team.row] * q;
    team.map(
        team.own(y), [=](uint32_t column) { return line[column]; }, columns);
}

struct Findings {
    uint64_t first, digest; /* `first` is -1, the largest, while no element is out of range */

    __device__ Findings operator+(Findings other) const {
        return {least(first, other.first), digest + other.digest};
    }
};

/* first[i] = the lowest j at which y[i, j] is not in [low, high][places[i], columns[j]];
 * digest[i] = the sum of (2 j + 1) bits(y[i, j]) */
template <class T>
LS_TEAM_KERNEL spread_check_kernel(Rows rows, Slot *partials, int64_t *first, int64_t *digest,
                                   const Bits<T> *y, const T *low, const T *high,
                                   const int64_t *places, const uint32_t *columns, Index q) {
    constexpr int W = WIDTH<T>;
    Team<T> team(rows, partials);
    low += places[team.row] * q;
    high += places[team.row] * q;
    const auto of_part = [=](const Part<W> &part, const auto &ys, const auto &cs) {
        Findings found = {UINT64_MAX, 0};
#pragma unroll
        for (int j = 0; j < TILE_PACKS; j++) {
            /* The sums of bits and of k bits, with 0 for an absent element. */
            std::conditional_t<sizeof(T) <= 2, uint32_t, uint64_t> sum = 0, moment = 0;
            int wrong = W;
#pragma unroll
            for (int k = W - 1; k >= 0; k--) {
                const Bits<T> bits = ys.packs[j][k];
                const uint32_t place = cs.packs[j][k];
                const auto x = widen(bit_cast<T>(bits));
                wrong = (x >= widen(low[place])) & (x <= widen(high[place])) ? wrong : k;
                moment += sum;
                sum += bits;
            }
            const uint64_t column = part.first + j * part.gap, stride = part.stride;
            found = found + Findings{part.has(j, wrong) ? column + wrong * stride : UINT64_MAX,
                                     (2 * column + 1) * sum + 2 * stride * moment};
        }
        return found;
    };
    const Findings row = team.fold(Findings{UINT64_MAX, 0}, Plus(), of_part, team.own(y), columns);
    if (team.leads()) {
        first[team.row] = static_cast<int64_t>(row.first);
        digest[team.row] = static_cast<int64_t>(row.digest);
    }
}

/* The last three inputs are a table and the two lists; these follow `own` as arguments. */
template <class T, class Kernel, class... Own>
static bool over_table(Task task, Passes passes, Kernel kernel, Own... own) {
    const int table = task->call->n_inputs - 3;
    const Index m = ls_elements(input_type(task, table + 1));
    const Index n = ls_elements(input_type(task, table + 2)),
                q = row_length(input_type(task, table));
    if (q > UINT32_MAX)
        return ls_fail(task->error, LS_UNSUPPORTED, "the table has 2^32 columns or more");
    void (*narrower)(Index, Identity, uint32_t *, const int64_t *) =
        map_kernel<Identity, uint32_t, int64_t>;
    const Scratch<uint32_t> columns(task, n);
    return columns.data &&
           launch(task, threads_for(divide_up(n, WIDTH<int64_t>)), narrower, n, Identity(),
                  columns.data, input<int64_t>(task, table + 2)) &&
           launch_teams(task, divide_rows(m, n, THREAD_PACKS * WIDTH<T>), passes, kernel, own...,
                        input<int64_t>(task, table + 1), columns.data, q);
}

template <class T> static bool spread(Task task) {
    using B = Bits<T>;
    return over_table<T>(task, {0, true}, spread_kernel<B>, output<B>(task), input<B>(task, 0));
}

template <class T> static bool spread_check(Task task) {
    return over_table<T>(task, {1, false}, spread_check_kernel<T>, output<int64_t>(task),
                         output<int64_t>(task, 1), input<Bits<T>>(task, 0), input<T>(task, 1),
                         input<T>(task, 2));
}

} // namespace ls

const ls_cuda_op ls_cuda_spread_ops[] = {
    {"spread", LS_ANY_DTYPE(spread)},
    {"spread_check", LS_ANY_DTYPE(spread_check)},
    {},
};
