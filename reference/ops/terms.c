#include "reference/ops/terms.h"

#include "reference/ops/rules.h"

double ls_fixed_sum(const double *x, int64_t stride, int64_t count) {
    /* Four running sums, so that an addition need not wait for the one before. */
    double lanes[4] = {0};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
        lanes[0] += x[i * stride];
        lanes[1] += x[(i + 1) * stride];
        lanes[2] += x[(i + 2) * stride];
        lanes[3] += x[(i + 3) * stride];
    }
    for (; i < count; i++)
        lanes[0] += x[i * stride];
    return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
}

void ls_add_terms(const ls_kernel *kernel, ls_terms *terms, const double *x, int64_t stride,
                  int64_t count) {
    terms->count += (double)count;
    terms->sum += ls_fixed_sum(x, stride, count);
    if (!kernel->wants_slack)
        return;
    double sizes = 0, squares = 0;
    for (int64_t i = 0; i < count; i++) {
        double size = isfinite(x[i * stride]) ? fabs(x[i * stride]) : 0;
        sizes += size;
        squares += size * size;
    }
    terms->sizes += sizes;
    terms->squares += squares;
    for (int64_t i = 0; !isfinite(terms->sum) && i < count; i++)
        terms->has_infinity |= isinf(x[i * stride]) != 0;
}

ls_terms ls_sum_of(const ls_kernel *kernel, int n_inputs, ls_formula *formula) {
    int64_t count = ls_elements(&kernel->inputs[0].type);
    ls_terms terms = {0};
    ls_tile tile;
    for (int64_t first = 0; first < count; first += LS_TILE) {
        tile.count = ls_block_length(count, first, LS_TILE);
        for (int input = 0; input < n_inputs; input++)
            ls_load(kernel, input, first, tile.count, tile.x[input]);
        formula(kernel, &tile);
        ls_add_terms(kernel, &terms, tile.y, 1, tile.count);
    }
    return terms;
}

double ls_sum_slack(const ls_kernel *kernel, const ls_terms *terms, int roundings) {
    if (terms->count == 0)
        return 0;
    double error = ls_roundings(kernel, terms->count - 1 + roundings);
    if (kernel->mode == LS_AUDIT)
        return error * terms->sizes + terms->count * kernel->underflow;
    /* Partial sums walk at random about a straight line to the total. */
    return error * sqrt(terms->sum * terms->sum + terms->squares);
}

double ls_quotient_slack(const ls_kernel *kernel, const ls_terms *terms, int roundings,
                         double divisor) {
    double slack = ls_sum_slack(kernel, terms, roundings);
    double sizes = roundings > 0 ? ls_reach_of_products(kernel, terms) : terms->sizes;
    if (divisor == 1)
        return ls_unless_overflow(kernel, slack, sizes + slack);
    /* The divisor, its reciprocal and the product may each be rounded. */
    double reach = ls_reach(sizes + slack) * ls_reach(1 / divisor);
    slack += ls_roundings(kernel, 3) * (fabs(terms->sum) + slack);
    return ls_product_slack(kernel, slack / fabs(divisor), reach);
}
