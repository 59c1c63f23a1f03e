/* Softmax and cross entropy, over the rows of x[rows, n]. The maximum and the sum of exponentials
 * are found in one pass: each part of a row is shifted by its own maximum, and when two parts are
 * merged, the sum of the one with the lower maximum is scaled down. */
#include "kernels/cuda/ops/team.cuh"

namespace ls {

/* The sum of exp(x) is exp(shift()) * sum. */
template <class C> struct Normaliser {
    C largest, sum; /* `largest` passes over NaNs, which reach `sum` */

    /* A part of nothing but -inf has the sum 0, not NaN. */
    __device__ C shift() const {
        return largest == -C(INFINITY) ? 0 : largest;
    }
};

struct Rescaled {
    template <class C> __device__ Normaliser<C> operator()(Normaliser<C> a, Normaliser<C> b) const {
        const Normaliser<C> high = a.largest < b.largest ? b : a,
                            low = a.largest < b.largest ? a : b;
        return {high.largest, high.sum + low.sum * exp(low.largest - high.shift())};
    }
};

/* One fold. */
template <class T> __device__ Normaliser<Compute<T>> normaliser(Team<T> &team, const T *x) {
    using C = Compute<T>;
    const auto of_part = [](const auto &part, const auto &tile) {
        const auto larger = [](C a, C b) { return fmax(a, b); };
        Normaliser<C> own = {part.fold(-C(INFINITY), larger, Identity(), tile), 0};
        const auto term = [shift = own.shift()](C value) { return exp(value - shift); };
        own.sum = part.fold(C(0), Plus(), term, tile);
        return own;
    };
    return team.fold(Normaliser<C>{-C(INFINITY), 0}, Rescaled(), of_part, team.own(x));
}

/* y = exp(x) / sum(exp(x)) */
template <class T> LS_TEAM_KERNEL softmax_kernel(Rows rows, Slot *partials, T *y, const T *x) {
    using C = Compute<T>;
    Team<T> team(rows, partials);
    const Normaliser<C> row = normaliser(team, x);
    const C shift = row.shift(), scale = 1 / row.sum;
    const auto probability = [=](C value) { return exp(value - shift) * scale; };
    team.map(team.own(y), probability, team.own(x));
}

/* dx = y (dy - sum(dy y)) */
template <class T>
LS_TEAM_KERNEL softmax_grad_kernel(Rows rows, Slot *partials, T *dx, const T *dy, const T *y) {
    using C = Compute<T>;
    Team<T> team(rows, partials);
    const auto product = [](C upstream, C p) { return upstream * p; };
    const C mean = team.template sum<C>(product, team.own(dy), team.own(y));
    const auto gradient = [=](C upstream, C p) { return p * (upstream - mean); };
    team.map(team.own(dx), gradient, team.own(dy), team.own(y));
}

/* lse[rows] = log(sum(exp(x))) */
template <class T>
LS_TEAM_KERNEL logsumexp_kernel(Rows rows, Slot *partials, Compute<T> *lse, const T *x) {
    Team<T> team(rows, partials);
    const Normaliser<Compute<T>> row = normaliser(team, x);
    if (team.leads())
        lse[team.row] = row.shift() + log(row.sum);
}

/* The row's log-sum-exp is shift + log(sum). The two are kept apart, since adding them would round
 * away the digits of log(sum) where the logits share a large offset. */
template <class C> struct Logits { C shift, sum; };

/* From the lse of the whole vocabulary, where x is a shard of it; else from the row itself. */
template <class T>
__device__ Logits<Compute<T>> measure_logits(Team<T> &team, const T *x, const Compute<T> *lse) {
    if (lse)
        return {lse[team.row], 1};
    const Normaliser<Compute<T>> row = normaliser(team, x);
    return {row.shift(), row.sum};
}

/* The distribution that a row is held to: `own` on its label, and `each` on every class. */
template <class C> struct Target {
    int64_t first, ignored;
    bool ignores;
    C own, each;

    __device__ bool leaves_out(int64_t id) const {
        return ignores && id == ignored;
    }
};

/* loss[rows] = sum(target * (lse - x)). A label that lies in another shard adds nothing. */
template <class T>
LS_TEAM_KERNEL cross_entropy_kernel(Rows rows, Slot *partials, T *loss, const T *x,
                                    const int64_t *labels, const Compute<T> *lse,
                                    Target<Compute<T>> target) {
    using C = Compute<T>;
    Team<T> team(rows, partials);
    const int64_t id = labels[team.row];
    const Logits<C> row = measure_logits(team, x, lse);
    const Index label = index_in_shard(id, target.first, rows.n);
    const auto of_class = [shift = row.shift, rest = log(row.sum)](C value) {
        return (shift - value) + rest;
    };
    const C of_all = target.each > 0 ? team.template sum<C>(of_class, team.own(x)) : 0;
    if (!team.leads())
        return;
    const C of_label = label < 0 ? 0 : target.own * of_class(widen(team.own(x)[label]));
    loss[team.row] = narrow<T>(target.leaves_out(id) ? 0 : of_label + target.each * of_all);
}

/* dx = dy[row] (exp(x - lse) - target) */
template <class T>
LS_TEAM_KERNEL cross_entropy_grad_kernel(Rows rows, Slot *partials, T *dx, const T *dy, const T *x,
                                         const int64_t *labels, const Compute<T> *lse,
                                         Target<Compute<T>> target) {
    using C = Compute<T>;
    Team<T> team(rows, partials);
    const int64_t id = labels[team.row];
    const T own_dy = dy[team.row];
    const Logits<C> row = measure_logits(team, x, lse);
    const Index label = index_in_shard(id, target.first, rows.n);
    const C upstream = widen(own_dy), scale = 1 / row.sum;
    const auto gradient = [=](C value, Index column) {
        const C p = exp(value - row.shift) * scale;
        return target.leaves_out(id)
                   ? 0
                   : upstream * (p - target.own * C(column == label) - target.each);
    };
    team.map(team.own(dx), gradient, team.own(x), Columns());
}

template <class T> static const Compute<T> *optional_lse(Task task, int index) {
    return index < task->call->n_inputs ? input<Compute<T>>(task, index) : nullptr;
}

template <class C> static Target<C> target_of(Task task, bool of_tokens) {
    if (!of_tokens)
        return {int_attr(task, 0), 0, false, 1, 0};
    const double smoothing = real_attr(task, 0);
    return {int_attr(task, 0), int_attr(task, 1), true, static_cast<C>(1 - smoothing),
            static_cast<C>(smoothing / static_cast<double>(int_attr(task, 2)))};
}

template <class T> static bool softmax(Task task) {
    return launch_teams(task, rows_of<T>(input_type(task, 0)), {1, true}, softmax_kernel<T>,
                        output<T>(task), input<T>(task, 0));
}

template <class T> static bool softmax_grad(Task task) {
    return launch_teams(task, rows_of<T>(input_type(task, 0)), {1, true}, softmax_grad_kernel<T>,
                        output<T>(task), input<T>(task, 0), input<T>(task, 1));
}

template <class T> static bool logsumexp(Task task) {
    return launch_teams(task, rows_of<T>(input_type(task, 0)), {1, false}, logsumexp_kernel<T>,
                        output<Compute<T>>(task), input<T>(task, 0));
}

template <class T, bool of_tokens> static bool cross_entropy(Task task) {
    const auto target = target_of<Compute<T>>(task, of_tokens);
    const Compute<T> *lse = optional_lse<T>(task, 2);
    return launch_teams(task, rows_of<T>(input_type(task, 0)), {!lse + (target.each > 0), false},
                        cross_entropy_kernel<T>, output<T>(task), input<T>(task, 0),
                        input<int64_t>(task, 1), lse, target);
}

template <class T, bool of_tokens> static bool cross_entropy_grad(Task task) {
    const Compute<T> *lse = optional_lse<T>(task, 3);
    return launch_teams(task, rows_of<T>(input_type(task, 1)), {lse ? 0 : 1, true},
                        cross_entropy_grad_kernel<T>, output<T>(task), input<T>(task, 0),
                        input<T>(task, 1), input<int64_t>(task, 2), lse,
                        target_of<Compute<T>>(task, of_tokens));
}

} // namespace ls

const ls_cuda_op ls_cuda_softmax_ops[] = {
    {"softmax", LS_FLOATING(softmax)},
    {"softmax_grad", LS_FLOATING(softmax_grad)},
    {"logsumexp", LS_FLOATING(logsumexp)},
    {"cross_entropy", LS_FLOATING(cross_entropy, false)},
    {"cross_entropy_grad", LS_FLOATING(cross_entropy_grad, false)},
    {"token_cross_entropy", LS_FLOATING(cross_entropy, true)},
    {"token_cross_entropy_grad", LS_FLOATING(cross_entropy_grad, true)},
    {},
};
