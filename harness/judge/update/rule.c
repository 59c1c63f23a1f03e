/* Tensors are read a tile at a time, in f64, so a rule takes no memory whatever their size. Threads
 * share the tiles. The element that is reported is the first that breaks the rule, however they do.
 */
#include "harness/judge/update/rule.h"

#include "reference/number/round.h"
#include "reference/number/vector.h"

#include <math.h>

enum { THREADED_COUNT = 1 << 15 };

bool ls_find_now(ls_updating *updating, const char *name, const ls_type *shape, ls_tensor *tensor) {
    ls_trace_check *check = updating->check;
    return ls_find_traced(check, check->step, name, shape, &updating->arena, tensor);
}

bool ls_find_before(ls_updating *updating, const char *name, const ls_type *shape,
                    ls_tensor *tensor) {
    ls_trace_check *check = updating->check;
    return ls_find_traced(check, check->step - 1, name, shape, &updating->arena, tensor);
}

static void fill_tile(ls_rule_tile *tile, const ls_tensor *got, const ls_rule *rule,
                      int64_t first) {
    const int64_t left = ls_elements(&got->type) - first;
    tile->count = left < LS_RULE_TILE ? left : LS_RULE_TILE;
    ls_tensor_read(got, first, tile->count, tile->got);
    for (int i = 0; i < LS_RULE_INPUTS; i++)
        if (rule->inputs[i])
            ls_tensor_read(rule->inputs[i], first, tile->count, tile->x[i]);
    if (rule->formula) {
        rule->formula(rule->context, tile);
    } else {
        ls_encode(tile->x[1], got->type.dtype, tile->x[0], tile->count);
        ls_decode(tile->want, tile->x[1], got->type.dtype, tile->count);
    }
}

typedef struct {
    int64_t wrong; /* the first such element, or -1 */
    double bound;  /* of that element */
    double share;  /* of the bound: the largest that was used, or that element's */
} finding;

static finding compare_bits(const ls_rule_tile *tile) {
    for (int64_t i = 0; i < tile->count; i++)
        if (ls_bits(tile->got[i]) != ls_bits(tile->want[i]) &&
            !(isnan(tile->got[i]) && isnan(tile->want[i])))
            return (finding){i};
    return (finding){-1};
}

static finding compare_to_bounds(const ls_rule_tile *tile, ls_dtype dtype) {
    const bool is_float = ls_is_float(dtype), is_half = ls_is_half(dtype);
    const double tiny = is_float ? ls_smallest_normal(ls_compute_dtype(dtype)) : 0;
    const double largest = is_float ? ls_largest(dtype) : INFINITY;
    double share = 0;
    for (int64_t i = 0; i < tile->count; i++) {
        const double x = tile->got[i], want = tile->want[i];
        if (x == want || (!isfinite(x) && (!isfinite(want) || tile->slack[i] < 0)))
            continue;
        double bound = fabs(tile->slack[i]) + tiny;
        if (is_half && isfinite(want))
            bound += ls_ulp(dtype, fabs(want) + bound) / 2;
        if (isinf(x) && signbit(x) == signbit(want) && fabs(want) + bound > largest)
            continue;
        const double used = fabs(x - want) / bound;
        if (!(used <= 1))
            return (finding){i, bound, isnan(used) ? INFINITY : used};
        share = used > share ? used : share;
    }
    return (finding){-1, .share = share};
}

static finding check_tile(ls_rule_tile *tile, const ls_tensor *got, const ls_rule *rule,
                          int64_t first) {
    fill_tile(tile, got, rule, first);
    return rule->formula ? compare_to_bounds(tile, got->type.dtype) : compare_bits(tile);
}

/* `start` is that of the first tile with a wrong element. */
static void reject(ls_updating *updating, const char *name, const ls_tensor *got,
                   const ls_rule *rule, int64_t start) {
    ls_trace_check *check = updating->check;
    ls_rule_tile tile;
    const finding found = check_tile(&tile, got, rule, start);
    ls_failure failure = ls_new_failure("update", check->step, "%s is not %s", name, rule->text);
    ls_failure_at_value(&failure, name, &got->type, start + found.wrong, tile.got[found.wrong],
                        tile.want[found.wrong], found.bound);
    for (int64_t first = 0; first < ls_elements(&got->type); first += LS_RULE_TILE) {
        fill_tile(&tile, got, rule, first);
        const ls_type run = {LS_F64, 1, {tile.count}};
        ls_map_tensors(&failure, first, &(ls_tensor){run, tile.got}, &(ls_tensor){run, tile.want});
    }
    ls_verdict_share(check->verdict, LS_JUDGE_UPDATE, found.share);
    ls_reject_traced(check, &failure, name, updating->program);
}

void ls_check_rule(ls_updating *updating, const char *name, const ls_tensor *got,
                   const ls_rule *rule) {
    const int64_t count = ls_elements(&got->type);
    int64_t start = count;
    double share = 0;
#pragma omp parallel for if (count > THREADED_COUNT) reduction(min : start) reduction(max : share)
    for (int64_t first = 0; first < count; first += LS_RULE_TILE) {
        ls_rule_tile tile;
        const finding found = check_tile(&tile, got, rule, first);
        start = found.wrong >= 0 && first < start ? first : start;
        share = fmax(share, found.share);
    }
    if (start < count)
        reject(updating, name, got, rule, start);
    else
        ls_verdict_share(updating->check->verdict, LS_JUDGE_UPDATE, share);
}

static void given_scalar(const void *context, ls_rule_tile *tile) {
    const double *want_and_slack = context;
    tile->want[0] = want_and_slack[0];
    tile->slack[0] = want_and_slack[1];
}

void ls_check_scalar(ls_updating *updating, const char *name, double want, double slack,
                     const char *text) {
    ls_tensor got;
    if (ls_find_now(updating, name, &(ls_type){0}, &got))
        ls_check_rule(updating, name, &got,
                      &(ls_rule){text, given_scalar, (double[]){want, slack}});
}

void ls_check_copy(ls_updating *updating, const char *name, const ls_tensor *want,
                   const char *text) {
    ls_tensor got;
    if (ls_find_now(updating, name, &want->type, &got) &&
        (got.type.dtype != want->type.dtype || ls_first_difference(&got, want) >= 0))
        ls_check_rule(updating, name, &got, &(ls_rule){text, .inputs = {want}});
}
