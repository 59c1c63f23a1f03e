/* Looking up rows of table[vocabulary, n], which holds the ids from `first` on. */
#include "kernels/cuda/ops/row.cuh"

namespace ls {

/* y[tokens, n] = table[ids - first], or +0 for an id of another shard; a block for each token */
template <class B>
__global__ void embedding_kernel(B *y, const B *table, const int64_t *ids, int vocabulary, int n,
                                 int64_t first) {
    const int row = index_in_shard(ids[blockIdx.x], first, vocabulary);
    if (row >= 0)
        map_row(n, own_row(y, n), Identity(), table + row * n);
    else
        map_row(n, own_row(y, n), [] { return B(0); });
}

template <class T> static bool embedding(Task task) {
    using B = Bits<T>;
    const ls_type *table = input_type(task, 0);
    const int n = row_length(table);
    return launch(task, blocks_for<B>(elements(input_type(task, 1)), n), embedding_kernel<B>,
                  output<B>(task), input<B>(task, 0), input<int64_t>(task, 1), rows(table), n,
                  int_attr(task, 0));
}

/* The tokens of one id form a chain, in order. `next` is `tokens` at a chain's end. */
struct Link {
    int next;
    bool is_head;
};

__global__ void link_kernel(Link *links, const int64_t *ids, int tokens) {
    const int token = thread_in_grid();
    if (token >= tokens)
        return;
    const int64_t id = ids[token];
    int previous = token - 1, next = token + 1;
    while (previous >= 0 && ids[previous] != id)
        previous--;
    while (next < tokens && ids[next] != id)
        next++;
    links[token] = {next, previous < 0};
}

/* dtable[id - first] = the sum of dy over the chain of that id. Atomics would leave the order to
 * chance. A thread takes a pack of columns of one token, and works if that token heads a chain. */
template <class T>
__global__ void embedding_grad_kernel(T *dtable, const T *dy, const int64_t *ids, const Link *links,
                                      int tokens, int vocabulary, int n, int64_t first) {
    using C = Compute<T>;
    constexpr int W = WIDTH<T, C>;
    const int packs = divide_up(n, W), head = thread_in_grid() / packs;
    const int column = thread_in_grid() % packs * W;
    if (head >= tokens || !links[head].is_head)
        return;
    const int row = index_in_shard(ids[head], first, vocabulary);
    if (row < 0)
        return;
    Pack<C, W> sum = {};
    for (int token = head; token < tokens; token = links[token].next)
        sum = apply<C, W>(Plus(), sum, load<W>(dy + token * n + column, n - column));
    store(dtable + row * n + column, apply<T, W>(Identity(), sum), n - column);
}

template <class T> static bool embedding_grad(Task task) {
    const int tokens = elements(input_type(task, 1)), n = row_length(output_type(task));
    const int64_t *ids = input<int64_t>(task, 1);
    const Scratch<Link> links(task, tokens);
    return links.data && ls_cuda_clear_output(task) &&
           launch(task, threads_for(tokens), link_kernel, links.data, ids, tokens) &&
           launch(task, threads_for(tokens * divide_up(n, WIDTH<T, Compute<T>>)),
                  embedding_grad_kernel<T>, output<T>(task), input<T>(task, 0), ids, links.data,
                  tokens, rows(output_type(task)), n, int_attr(task, 0));
}

} // namespace ls

const ls_cuda_op ls_cuda_embedding_ops[] = {
    {"embedding", LS_FLOATING(embedding)},
    {"embedding_grad", LS_FLOATING(embedding_grad)},
    {},
};
