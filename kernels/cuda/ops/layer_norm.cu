/* Layer norm over the rows of x[rows, n]. G is the dtype of gain and bias: T, or f32.
 *
 * The gradient sums along both axes. The rows are dealt out to chunks, each of which leaves its
 * sums for the gain and the bias, and these are then added as columns are. Where a team can hold a
 * whole row in registers, it takes a chunk and reads each element once. Wider rows are read twice.
 */
#include "kernels/cuda/ops/column_sums.cuh"
#include "kernels/cuda/ops/team.cuh"

namespace ls {

/* Takes a row's x to its normal form, of mean 0 and variance 1. */
template <class C> struct Normal {
    C mean, scale;
    __device__ C operator()(C x) const {
        return (x - mean) * scale;
    }
};

/* Two folds, since the mean of squares less the squared mean would cancel. */
template <class C, class Team, class X>
__device__ Normal<C> measure(Team &team, const X &x, C eps) {
    const C n = C(team.rows.n), mean = team.template sum<C>(Identity(), x) / n;
    const auto square = [=](C value) { return (value - mean) * (value - mean); };
    return {mean, 1 / sqrt(team.template sum<C>(square, x) / n + eps)};
}

/* y = normal(x) gain + bias */
template <class T, class G>
LS_TEAM_KERNEL layer_norm_kernel(Rows rows, Slot *partials, T *y, const T *x, const G *gain,
                                 const G *bias, Compute<T> eps) {
    using C = Compute<T>;
    Team<T> team(rows, partials);
    const Normal<C> normal = measure(team, team.own(x), eps);
    const auto affine = [=](C value, C g, C b) { return normal(value) * g + b; };
    team.map(team.own(y), affine, team.own(x), gain, bias);
}

template <class C> struct Moments {
    C dz, dz_z;
    __device__ Moments operator+(Moments other) const {
        return {dz + other.dz, dz_z + other.dz_z};
    }
};

/* With z = normal(x) and dz = dy gain: dx = scale (dz - mean(dz) - z mean(dz z)). Three folds. */
template <class C, class Team, class T, class X, class G>
__device__ Normal<C> input_grad(Team &team, T *dx, const X &dy, const X &x, const G *gain, C eps) {
    const Normal<C> normal = measure(team, x, eps);
    const auto terms = [=](C up, C g, C value) {
        return Moments<C>{up * g, up * g * normal(value)};
    };
    const Moments<C> sum = team.template sum<Moments<C>>(terms, dy, gain, x);
    const C mean_dz = sum.dz / C(team.rows.n), mean_dz_z = sum.dz_z / C(team.rows.n);
    const auto gradient = [=](C up, C g, C value) {
        return normal.scale * (up * g - mean_dz - normal(value) * mean_dz_z);
    };
    team.map(dx, gradient, dy, gain, x);
    return normal;
}

/* One pack of columns' sums of dy normal(x) and of dy. */
template <class C, int W> struct ParameterSums {
    Pack<C, W> gain, bias;

    template <class P> __device__ void add(P dy, P x, Normal<C> normal) {
        const auto add_term = [=](C sum, C up, C value) { return sum + up * normal(value); };
        gain = apply<C, W>(add_term, gain, dy, x);
        bias = apply<C, W>(Plus(), bias, dy);
    }
};

/* dx, dgain[chunks, n] and dbias[chunks, n]. A team takes a chunk, and loads each row while it
 * works on the one before. */
template <class T, class G>
__global__ void __launch_bounds__(MAX_THREADS)
    held_grad_kernel(Rows chunks, Slot *, T *dx, Compute<T> *dgain, Compute<T> *dbias, const T *dy,
                     const T *x, const G *gain, Index rows, Compute<T> eps) {
    constexpr int W = WIDTH<T>;
    Team<T> team(chunks, nullptr);
    const Part<W> part = team.part(0);
    ParameterSums<Compute<T>, W> sums[TILE_PACKS] = {};
    auto next_dy = part.load(team.own(dy)), next_x = part.load(team.own(x));
    for (Index first = 0; first < rows; first += chunks.count) {
        const auto own_dy = next_dy, own_x = next_x;
        const Index row = first + team.row, next = row + chunks.count;
        if (next < rows) {
            next_dy = part.load(dy + next * chunks.n);
            next_x = part.load(x + next * chunks.n);
        }
        team.idle |= row >= rows;
        const auto normal = input_grad(team, dx + row * chunks.n, own_dy, own_x, gain, eps);
#pragma unroll
        for (int j = 0; j < TILE_PACKS; j++)
            if (!team.idle)
                sums[j].add(own_dy.packs[j], own_x.packs[j], normal);
    }
#pragma unroll
    for (int j = 0; j < TILE_PACKS; j++)
        if (part.has(j, 0)) {
            part.store(team.own(dgain), j, sums[j].gain);
            part.store(team.own(dbias), j, sums[j].bias);
        }
}

template <class T, class G>
LS_TEAM_KERNEL input_grad_kernel(Rows rows, Slot *partials, T *dx, Normal<Compute<T>> *normals,
                                 const T *dy, const T *x, const G *gain, Compute<T> eps) {
    Team<T> team(rows, partials);
    const auto normal = input_grad(team, team.own(dx), team.own(dy), team.own(x), gain, eps);
    if (team.leads())
        normals[team.row] = normal;
}

/* dgain[chunks, n] and dbias[chunks, n]. A thread walks down a pack of columns. */
template <class T>
__global__ void parameter_grad_kernel(Compute<T> *dgain, Compute<T> *dbias, const T *dy, const T *x,
                                      const Normal<Compute<T>> *normals, Index rows, Index n,
                                      Index chunks) {
    constexpr int W = WIDTH<T>;
    const Index packs = divide_up(n, W), chunk = thread_in_grid() / packs;
    const Index column = (thread_in_grid() - chunk * packs) * W;
    if (chunk >= chunks)
        return;
    const int count = pack_count<W>(n - column);
    ParameterSums<Compute<T>, W> sums = {};
    for (Index row = chunk; row < rows; row += chunks)
        sums.add(load<W>(dy + row * n + column, count), load<W>(x + row * n + column, count),
                 normals[row]);
    store(dgain + chunk * n + column, sums.gain, count);
    store(dbias + chunk * n + column, sums.bias, count);
}

template <class T, class G> static bool forward(Task task) {
    return launch_teams(task, rows_of<T>(input_type(task, 0)), {2, true}, layer_norm_kernel<T, G>,
                        output<T>(task), input<T>(task, 0), input<G>(task, 1), input<G>(task, 2),
                        static_cast<Compute<T>>(real_attr(task, 0)));
}

template <class T, class G>
static bool sum_chunks(Task task, Compute<T> *dgain, Compute<T> *dbias, Index chunks) {
    using C = Compute<T>;
    const ls_type *type = input_type(task, 0);
    const Index count = rows(type), n = row_length(type), share = TILE_PACKS * WIDTH<T>;
    const T *dy = input<T>(task, 0), *x = input<T>(task, 1);
    const G *gain = input<G>(task, 2);
    const C eps = static_cast<C>(real_attr(task, 0));
    if (n <= share * MAX_THREADS)
        return launch_teams(task, divide_rows(chunks, n, share), {0, true}, held_grad_kernel<T, G>,
                            output<T>(task), dgain, dbias, dy, x, gain, count, eps);
    const Scratch<Normal<C>> normals(task, count);
    return normals.data &&
           launch_teams(task, rows_of<T>(type), {3, true}, input_grad_kernel<T, G>, output<T>(task),
                        normals.data, dy, x, gain, eps) &&
           launch(task, threads_for(chunks * divide_up(n, WIDTH<T>)), parameter_grad_kernel<T>,
                  dgain, dbias, dy, x, normals.data, count, n, chunks);
}

/* Enough chunks to fill a GPU, unless they would be so short that their sums cost much. */
static Index count_chunks(Index rows) {
    constexpr Index ENOUGH = 512, SHORTEST = 16;
    const Index wanted = least(divide_up(rows, SHORTEST), ENOUGH);
    return wanted * CHUNK_ROWS < rows ? divide_up(rows, CHUNK_ROWS) : wanted;
}

template <class T, class G> static bool backward(Task task) {
    const Index chunks = count_chunks(rows(input_type(task, 0))),
                n = row_length(input_type(task, 0));
    const Scratch<Compute<T>> dgain(task, chunks * n), dbias(task, chunks * n);
    return dgain.data && dbias.data && sum_chunks<T, G>(task, dgain.data, dbias.data, chunks) &&
           sum_columns(task, output<G>(task, 1), dgain.data, 1, chunks, n) &&
           sum_columns(task, output<G>(task, 2), dbias.data, 1, chunks, n);
}

static bool has_own_dtype(Task task, int index) {
    return input_type(task, index)->dtype != input_type(task, 0)->dtype;
}

template <class T> static bool layer_norm(Task task) {
    return has_own_dtype(task, 1) ? forward<T, Compute<T>>(task) : forward<T, T>(task);
}

template <class T> static bool layer_norm_grad(Task task) {
    return has_own_dtype(task, 2) ? backward<T, Compute<T>>(task) : backward<T, T>(task);
}

} // namespace ls

const ls_cuda_op ls_cuda_layer_norm_ops[] = {
    {"layer_norm", LS_FLOATING(layer_norm)},
    {"layer_norm_grad", LS_FLOATING(layer_norm_grad)},
    {},
};
