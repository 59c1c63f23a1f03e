/* Choosing the experts of each token. */
#include "kernels/cpu/real.h"

/* y[rows, n] = 1 at the k largest of x[rows, n]. Each turn takes the first largest that is left. */
static void top_k_mask(const ls_cpu_work *work) {
    const row_shape shape = rows_of(input_type(work, 0));
    LS_PARALLEL(shape.rows * shape.n)
    for (int64_t row = 0; row < shape.rows; row++) {
        const real *x = (const real *)work->in[0] + row * shape.n;
        real *y = (real *)work->out[0] + row * shape.n;
        for (int64_t i = 0; i < shape.n; i++)
            y[i] = 0;
        for (int64_t turn = 0; turn < work->call->attrs.ints[0]; turn++) {
            int64_t best = -1;
            for (int64_t i = 0; i < shape.n; i++)
                if (y[i] == 0 && (best < 0 || (!isnan(x[best]) && !(x[i] <= x[best]))))
                    best = i;
            y[best] = 1;
        }
    }
}

const ls_cpu_op TYPED(ls_cpu_routing)[] = {
    {"top_k_mask", top_k_mask},
    {NULL},
};
