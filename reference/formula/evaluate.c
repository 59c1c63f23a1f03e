/* Nodes run in order, those that no claim needs are skipped, and each value is freed after its last
 * use. Primitives know only radii. For noise, their operands have none, so a result's radius is its
 * own rounding alone; that is then spent on moving the value. */
#include "reference/formula/evaluate.h"

#include "reference/formula/jitter.h"

#include <stdlib.h>
#include <string.h>

/* Of the values that are alive at once. */
static const double most_bytes = 6 * 0x1p30;

static bool run_pointwise(const ls_application *at, ls_ball *y, ls_error *error) {
    const int arity = at->node->n_operands;
    ls_shape shape = {0};
    for (int i = 0; i < arity; i++)
        if (!ls_broadcast_shapes(&shape, &at->operands[i]->shape, error))
            return false;
    if (!ls_new_ball(y, &shape, true, error))
        return false;
    ls_strided views[LS_MOST_OPERANDS];
    for (int i = 0; i < arity; i++)
        views[i] = ls_broadcast_view(&at->operands[i]->shape, &shape);
    ls_span_of_balls span;
    span.at = at;
    for (int64_t first = 0; first < y->count; first += LS_SPAN) {
        span.count = y->count - first < LS_SPAN ? y->count - first : LS_SPAN;
        span.y = y->value + first;
        span.radius = y->radius + first;
        for (int i = 0; i < arity; i++) {
            ls_read_view(span.x[i], at->operands[i]->value, &views[i], first, span.count);
            ls_read_view(span.r[i], at->operands[i]->radius, &views[i], first, span.count);
        }
        at->node->primitive->pointwise(&span);
    }
    return true;
}

static bool makes_nan(const ls_ball *y) {
    for (int64_t i = 0; i < y->count; i++)
        if (isnan(y->value[i]) && y->radius[i] != 0)
            return true;
    return false;
}

static bool is_exact(const ls_ball *y) {
    for (int64_t i = 0; i < y->count; i++)
        if (y->radius[i] != 0)
            return false;
    return true;
}

static bool run_node(const ls_node *node, const ls_ball *const *operands, const ls_evaluation *how,
                     ls_ball *y, ls_error *error) {
    ls_application at = {node, operands, ls_rounding_of(node->format),
                         .typical = how->manner != LS_WITH_RADII};
    if (how->narrow && !node->wide && at.own.unit > 0 &&
        ls_rounding_of(*how->narrow).unit > at.own.unit)
        at.narrow = (at.typical ? ls_drawn_narrowing : ls_rounding_of)(*how->narrow);
    if (how->manner == LS_WITHOUT_ERROR)
        at.own.unit = 0;
    if (!(node->primitive->run ? node->primitive->run : run_pointwise)(&at, y, error))
        return false;
    if (y->radius && how->manner == LS_WITH_NOISE)
        ls_draw_roundings(&at, y, how->salt);
    if (how->manner == LS_WITH_NOISE)
        ls_draw_ties(&at, y, how->salt);
    if (y->radius && how->made_nan && !*how->made_nan)
        *how->made_nan = makes_nan(y);
    if (y->radius && (how->manner != LS_WITH_RADII || is_exact(y))) {
        free(y->radius);
        y->radius = NULL;
    }
    return true;
}

static bool count_use(int *uses, int node, int before, ls_error *error) {
    if (node < 0 || node >= before)
        return ls_fail(error, LS_INVALID, "%d is no earlier node", node);
    uses[node]++;
    return true;
}

static bool count_uses(const ls_lowering *lowering, int *uses, ls_error *error) {
    const int count = lowering->n_nodes;
    for (const ls_claim *claim = lowering->claims; claim < lowering->claims + lowering->n_claims;
         claim++)
        if (!count_use(uses, claim->got, count, error) ||
            !count_use(uses, claim->want, count, error) ||
            (claim->where >= 0 && !count_use(uses, claim->where, count, error)))
            return ls_fail_within(error, "claim '%s'", claim->name);
    for (int i = count - 1; i >= 0; i--) {
        const ls_node *node = &lowering->nodes[i];
        const int arity = node->primitive->arity;
        if (arity >= 0 && arity != node->n_operands)
            return ls_fail(error, LS_INVALID, "node %d: %s takes %d operands, not %d", i,
                           node->primitive->name, arity, node->n_operands);
        for (int each = 0; uses[i] && each < node->n_operands; each++)
            if (!count_use(uses, node->operands[each], i, error))
                return ls_fail_within(error, "node %d", i);
    }
    return true;
}

static double bytes_of(const ls_ball *ball) {
    return (double)ball->count * (ball->radius ? 16 : 8);
}

static bool run_nodes(const ls_lowering *lowering, const ls_evaluation *how, int *uses,
                      ls_ball *balls, ls_error *error) {
    double bytes = 0;
    for (int i = 0; i < lowering->n_nodes; i++) {
        const ls_node *node = &lowering->nodes[i];
        if (!uses[i])
            continue;
        const ls_ball **operands = calloc((size_t)node->n_operands + 1, sizeof(const ls_ball *));
        for (int each = 0; operands && each < node->n_operands; each++)
            operands[each] = &balls[node->operands[each]];
        const bool ok =
            operands ? run_node(node, operands, how, &balls[i], error) : ls_out_of_memory(error);
        free((void *)operands);
        if (!ok)
            return ls_fail_within(error, "node %d, %s", i, node->primitive->name);
        bytes += bytes_of(&balls[i]);
        for (int each = 0; each < node->n_operands; each++) {
            if (--uses[node->operands[each]] == 0) {
                bytes -= bytes_of(&balls[node->operands[each]]);
                ls_free_ball(&balls[node->operands[each]]);
            }
        }
        if (bytes > most_bytes)
            return ls_fail(error, LS_UNSUPPORTED, "its values need more than %g GiB",
                           most_bytes / 0x1p30);
    }
    return true;
}

/* Moves a value that has no other use left, and copies any other. */
static bool take_side(ls_ball *to, ls_ball *from, int *uses, ls_shape shape, ls_error *error) {
    if (--*uses > 0 || from->shape.ndim != shape.ndim ||
        memcmp(from->shape.lengths, shape.lengths, (size_t)shape.ndim * sizeof(int64_t)) != 0)
        return ls_expand_ball(to, from, &shape, error);
    *to = *from;
    *from = (ls_ball){0};
    return true;
}

static void clear(ls_ball *ball, int64_t i) {
    ball->value[i] = 0;
    if (ball->radius)
        ball->radius[i] = 0;
}

static bool take_sides(const ls_claim *claim, ls_ball *balls, int *uses, ls_sides *sides,
                       ls_error *error) {
    const ls_shape shape = balls[claim->got].shape;
    ls_auto_ball where = {0};
    if (!take_side(&sides->got, &balls[claim->got], &uses[claim->got], shape, error) ||
        !take_side(&sides->want, &balls[claim->want], &uses[claim->want], shape, error) ||
        (claim->where >= 0 &&
         !take_side(&where, &balls[claim->where], &uses[claim->where], shape, error)))
        return ls_fail_within(error, "claim '%s'", claim->name);
    for (int64_t i = 0; i < where.count; i++) {
        if (!(fabs(where.value[i]) > ls_radius_at(&where, i))) {
            clear(&sides->got, i);
            clear(&sides->want, i);
        }
    }
    return true;
}

ls_sides *ls_evaluate_claims(const ls_lowering *lowering, const ls_evaluation *how,
                             ls_error *error) {
    ls_auto_free int *uses = calloc((size_t)lowering->n_nodes + 1, sizeof *uses);
    ls_auto_free ls_ball *balls = calloc((size_t)lowering->n_nodes + 1, sizeof *balls);
    ls_sides *sides = calloc((size_t)lowering->n_claims + 1, sizeof *sides);
    bool ok = uses && balls && sides ? count_uses(lowering, uses, error) &&
                                           run_nodes(lowering, how, uses, balls, error)
                                     : ls_out_of_memory(error);
    for (int i = 0; ok && i < lowering->n_claims; i++)
        ok = take_sides(&lowering->claims[i], balls, uses, &sides[i], error);
    for (int i = 0; balls && i < lowering->n_nodes; i++)
        ls_free_ball(&balls[i]);
    if (!ok)
        ls_free_sides(sides, lowering->n_claims);
    return ok ? sides : NULL;
}

void ls_free_sides(ls_sides *sides, int count) {
    for (int i = 0; sides && i < count; i++) {
        ls_free_ball(&sides[i].got);
        ls_free_ball(&sides[i].want);
    }
    free(sides);
}

ls_ruling *ls_start_rulings(ls_sides *sides, int count, ls_error *error) {
    ls_ruling *rulings = calloc((size_t)count + 1, sizeof *rulings);
    for (int i = 0; rulings && i < count; i++)
        rulings[i] = (ls_ruling){.got = sides[i].got, .want = sides[i].want};
    ls_free_sides(sides, rulings ? 0 : count);
    return rulings ? rulings : ls_no_memory(error);
}

void ls_free_rulings(ls_ruling *rulings, int count) {
    for (int i = 0; rulings && i < count; i++) {
        ls_free_ball(&rulings[i].got);
        ls_free_ball(&rulings[i].want);
    }
    free(rulings);
}
