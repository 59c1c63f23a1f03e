/* An f32 layer that is run in bf16 errs no more than the bf16 layers before it do, so noise cannot
 * show it. Its results can: their last bits are all 0. A drawn evaluation rounds where the formula
 * does, so its values lie on or beside the grid of a narrow type wherever that is as it should be.
 *
 * A sum that cancels has few bits too. But it is far from its draw, and only the largest of such
 * sums use the narrow type's last bit, which half of all rounded numbers do. */
#include "reference/formula/grid.h"

#include "reference/formula/primitive.h"
#include "reference/number/random.h"
#include "reference/number/round.h"

#include <string.h>

/* So many different numbers do not all fall on a grid by chance. */
enum { TELLING = 16 };

bool ls_lies_on_grid(const ls_ball *got, const ls_ball *drawn, ls_dtype dtype) {
    int64_t numbers = 0, apart = 0, odd = 0;
    uint64_t different = 0;
    for (int64_t i = 0; i < got->count; i++) {
        const double value = got->value[i], other = drawn->value[i];
        if (value == 0 || !isfinite(value) || !isfinite(other))
            continue;
        if (ls_round(dtype, value) != value)
            return false;
        numbers++;
        odd += fmod(value / ls_ulp(dtype, value), 2) != 0;
        if (fabs(ls_round(dtype, other) - other) > ls_ulp(dtype, other) / 16 &&
            fabs(value - other) < fabs(other) / 4) {
            apart++;
            different |= UINT64_C(1) << ls_hash_bytes(0, &value, sizeof value) % 64;
        }
    }
    return 2 * apart > numbers && 4 * odd > numbers && __builtin_popcountll(different) >= TELLING;
}

bool ls_ends_wide(const ls_lowering *lowering, const ls_claim *claim) {
    const ls_node *node = &lowering->nodes[claim->want];
    while (strcmp(node->primitive->name, "view") == 0)
        node = &lowering->nodes[node->operands[0]];
    return node->wide;
}
