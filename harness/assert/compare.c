/* Each assertion walks the views' steps in order, and in each step the tensors that the globs
 * select, one pair at a time. The walk itself fails whatever would let an assertion pass unseen: a
 * name on one side only, a glob that matches nothing, or one that covers only zeros and NaNs. */
#include "harness/assert/compare.h"

#include "harness/assert/divergence.h"
#include "harness/assert/equivalent.h"
#include "reference/base/glob.h"

#include <math.h>
#include <string.h>

/* One selected tensor at one step, on both sides. */
typedef struct {
    const char *name;
    int step, rank; /* a's; the rank is -1 for a global tensor */
    ls_tensor a, b;
} tensor_pair;

typedef struct walk walk;
struct walk {
    const ls_comparison *comparison;
    const char *assertion;
    /* Looks at a pair of one shape, and may set the failure. NULL if shapes do not matter. */
    bool (*visit)(walk *walk, const tensor_pair *pair);
    ls_failure *failure;
    ls_error *error;
    ls_arena arena, step_arena;
    bool *matched, *nonempty, *differed; /* by glob */
};

/* Sets the flag of each glob that selects the name, and returns whether there is one. `flags` may
 * be NULL. */
static bool mark(const walk *w, const char *name, bool *flags) {
    bool any = false;
    for (int i = 0; i < w->comparison->globs.count; i++) {
        if (ls_glob_matches(w->comparison->globs.items[i], name)) {
            any = true;
            if (flags)
                flags[i] = true;
        }
    }
    return any;
}

static bool is_nonempty(const ls_tensor *tensor, unsigned allowed) {
    const int64_t count = ls_elements(&tensor->type);
    for (int64_t i = 0; i < count; i++) {
        const double x = ls_tensor_get(tensor, i);
        if ((isfinite(x) || allowed & LS_ALLOW_NONFINITE) && (x != 0 || allowed & LS_ALLOW_ZERO))
            return true;
    }
    return count == 0 && allowed & LS_ALLOW_ZERO;
}

static void name_tensor(const walk *w, const char *name) {
    snprintf(w->failure->tensor, sizeof w->failure->tensor, "%s", name);
}

static bool visit_pair(walk *w, const char *name, ls_view a, ls_view b) {
    const ls_comparison *c = w->comparison;
    tensor_pair pair = {.name = name, .step = a.step, .rank = a.rank};
    if (!ls_view_tensor(&a, a.step, name, &pair.a, &w->step_arena, w->error) ||
        !ls_view_tensor(&b, b.step, name, &pair.b, &w->step_arena, w->error))
        return false;
    if (is_nonempty(&pair.a, c->allowed) || is_nonempty(&pair.b, c->allowed))
        mark(w, name, w->nonempty);
    if (!w->visit)
        return true;
    if (ls_same_shape(&pair.a.type, &pair.b.type))
        return w->visit(w, &pair);
    *w->failure =
        ls_new_failure(w->assertion, a.step, "%s is %s in the first run, but %s in the second",
                       name, ls_type_text(&pair.a.type).text, ls_type_text(&pair.b.type).text);
    name_tensor(w, name);
    return true;
}

/* Local gradients make up no global tensor, so runs of one plan are compared rank by rank. */
static bool visit_name(walk *w, const char *name, ls_view a, ls_view b) {
    bool by_rank = ls_quantity_is(name, LS_IS_LOCAL) && a.rank < 0 && b.rank < 0;
    for (ls_mesh_axis axis = LS_FIRST_RANK_AXIS; axis < LS_MESH_AXES; axis++)
        by_rank &= ls_axis_size(a.run->job, axis) == ls_axis_size(b.run->job, axis);
    if (!by_rank)
        return visit_pair(w, name, a, b);
    for (int rank = 0; rank < a.run->trace->n_ranks && !w->failure->failed; rank++) {
        a.rank = b.rank = rank;
        /* In a pipeline, the ranks of other stages have no such gradient. */
        if ((ls_view_find(&a, name) || ls_view_find(&b, name)) && !visit_pair(w, name, a, b))
            return false;
    }
    return true;
}

static bool lacks_a_name(walk *w, const ls_names *has, const ls_view *lacks, const char *side,
                         int step) {
    for (int i = 0; i < has->count; i++) {
        if (mark(w, has->items[i], NULL) && !ls_view_find(lacks, has->items[i])) {
            *w->failure =
                ls_new_failure(w->assertion, step, "the %s run has no %s, which the other has",
                               side, has->items[i]);
            name_tensor(w, has->items[i]);
            return true;
        }
    }
    return false;
}

static bool visit_step(walk *w, int step_a, int step_b) {
    const ls_view a = {w->comparison->a.run, step_a, w->comparison->a.rank};
    const ls_view b = {w->comparison->b.run, step_b, w->comparison->b.rank};
    ls_names in_a, in_b;
    if (!ls_view_names(&a, &in_a, &w->step_arena, w->error) ||
        !ls_view_names(&b, &in_b, &w->step_arena, w->error))
        return false;
    if (lacks_a_name(w, &in_a, &b, "second", step_a) || lacks_a_name(w, &in_b, &a, "first", step_a))
        return true;
    for (int i = 0; i < in_a.count && !w->failure->failed; i++)
        if (mark(w, in_a.items[i], w->matched) && !visit_name(w, in_a.items[i], a, b))
            return false;
    return true;
}

static void check_globs(const walk *w) {
    static const char *const lacking[] = {
        [0] = "nothing finite and non-zero; if that is meant, allow \"nonfinite\" or \"zero\"",
        [LS_ALLOW_NONFINITE] = "nothing non-zero; if that is meant, allow \"zero\"",
        [LS_ALLOW_ZERO] = "nothing finite; if that is meant, allow \"nonfinite\"",
        [LS_ALLOW_NONFINITE | LS_ALLOW_ZERO] = "nothing",
    };
    const ls_comparison *c = w->comparison;
    for (int i = 0; i < c->globs.count && !w->failure->failed; i++) {
        if (!w->matched[i])
            *w->failure = ls_new_failure(w->assertion, -1, "the glob \"%s\" matches nothing",
                                         c->globs.items[i]);
        else if (!w->nonempty[i])
            *w->failure =
                ls_new_failure(w->assertion, -1, "the glob \"%s\" covers %s", c->globs.items[i],
                               lacking[c->allowed & (LS_ALLOW_NONFINITE | LS_ALLOW_ZERO)]);
    }
}

/* Visits every selected pair until one fails. The caller frees w->arena. */
static bool visit_all(walk *w) {
    const ls_comparison *c = w->comparison;
    w->failure->failed = false;
    w->matched = LS_NEW(&w->arena, bool, c->globs.count);
    w->nonempty = LS_NEW(&w->arena, bool, c->globs.count);
    w->differed = LS_NEW(&w->arena, bool, c->globs.count);
    if (!w->matched || !w->nonempty || !w->differed)
        return ls_out_of_memory(w->error);

    const int first_a = ls_view_first_step(&c->a), first_b = ls_view_first_step(&c->b);
    const int count_a = ls_view_last_step(&c->a) - first_a + 1;
    const int count_b = ls_view_last_step(&c->b) - first_b + 1;
    if (w->visit && count_a != count_b)
        *w->failure = ls_new_failure(w->assertion, -1,
                                     "the runs cover different numbers of steps, %d and %d; choose "
                                     "one of each with run:at{step = ...}",
                                     count_a, count_b);
    for (int i = 0; i < count_a && i < count_b && !w->failure->failed; i++) {
        const bool ok = visit_step(w, first_a + i, first_b + i);
        ls_arena_free(&w->step_arena);
        if (!ok)
            return false;
    }
    check_globs(w);
    return true;
}

static bool visit_and_free(walk w) {
    const bool ok = visit_all(&w);
    ls_arena_free(&w.arena);
    return ok;
}

static void fail_at(walk *w, const tensor_pair *pair, int64_t index, double bound,
                    const char *problem) {
    const ls_view *view = &w->comparison->a;
    *w->failure = ls_new_failure(w->assertion, pair->step, "%s %s at step %d", pair->name, problem,
                                 pair->step);
    w->failure->rank = pair->rank >= 0
                           ? pair->rank
                           : ls_step_owner(&view->run->trace->steps[pair->step], pair->name, index);
    ls_failure_in_tensor(w->failure, pair->name, &pair->a, &pair->b, index, bound);
}

static bool visit_identical(walk *w, const tensor_pair *pair) {
    const int64_t index = ls_first_difference(&pair->a, &pair->b);
    if (index < 0)
        return true;
    fail_at(w, pair, index, 0, "is not identical: it differs between the runs");
    ls_find_divergence(&w->comparison->a, &w->comparison->b, w->failure);
    return true;
}

/* A backend that does not record its ops may have run any of them. */
static bool is_repeatable(const ls_run *run, ls_error *error) {
    for (const char *const *op = run->backend->liberties.unrepeatable; op && *op; op++) {
        for (int step = 1; step <= run->trace->n_steps; step++) {
            const ls_op_counts *op_counts = &run->trace->steps[step].op_counts;
            bool ran = !op_counts->entries;
            for (int i = 0; !ran && i < op_counts->count; i++)
                ran = strcmp(op_counts->entries[i].op, *op) == 0;
            if (ran)
                return ls_fail(error, LS_UNSUPPORTED,
                               "t:identical: this backend's %s does not repeat bit for bit", *op);
        }
    }
    return true;
}

bool ls_compare_identical(const ls_comparison *comparison, ls_failure *failure, ls_error *error) {
    return is_repeatable(comparison->a.run, error) && is_repeatable(comparison->b.run, error) &&
           visit_and_free((walk){comparison, "identical", visit_identical, failure, error});
}

static bool visit_differs(walk *w, const tensor_pair *pair) {
    if (ls_first_difference(&pair->a, &pair->b) >= 0)
        mark(w, pair->name, w->differed);
    return true;
}

static void check_differences(const walk *w) {
    const ls_comparison *c = w->comparison;
    bool any = false;
    for (int i = 0; i < c->globs.count && !w->failure->failed; i++) {
        any = any || w->differed[i];
        if (c->each_glob && !w->differed[i])
            *w->failure = ls_new_failure(
                w->assertion, -1, "no bit differs under \"%s\": the runs are identical there",
                c->globs.items[i]);
    }
    if (!any && !w->failure->failed)
        *w->failure = ls_new_failure(w->assertion, -1, "no bit differs: the runs are identical");
}

bool ls_compare_differs(const ls_comparison *comparison, ls_failure *failure, ls_error *error) {
    walk w = {comparison, "differs", visit_differs, failure, error};
    const bool ok = visit_all(&w);
    if (ok)
        check_differences(&w);
    ls_arena_free(&w.arena);
    return ok;
}

static bool visit_close(walk *w, const tensor_pair *pair) {
    const int64_t count = ls_elements(&pair->a.type);
    for (int64_t i = 0; i < count && !w->failure->failed; i++) {
        const double a = ls_tensor_get(&pair->a, i), b = ls_tensor_get(&pair->b, i);
        /* An infinite b would make the bound infinite, and let any a pass. */
        const double bound =
            w->comparison->atol + (isfinite(b) ? w->comparison->rtol * fabs(b) : 0);
        if (a != b && !(fabs(a - b) <= bound))
            fail_at(w, pair, i, bound, "is not close to the second run's");
    }
    return true;
}

bool ls_compare_close(const ls_comparison *comparison, ls_failure *failure, ls_error *error) {
    return visit_and_free((walk){comparison, "close", visit_close, failure, error});
}

bool ls_compare_equivalent(const ls_comparison *comparison, ls_failure *failure, ls_error *error) {
    const ls_run *a = comparison->a.run, *b = comparison->b.run;
    const ls_selection selection = {
        .step = comparison->a.step ? comparison->a.step : comparison->b.step,
        .globs = comparison->globs,
    };
    if (selection.step > a->trace->n_steps || selection.step > b->trace->n_steps)
        return ls_fail(error, LS_INVALID, "t:equivalent: only one run has a step %d",
                       selection.step);
    ls_comparison global = *comparison;
    global.a = (ls_view){a, selection.step, -1};
    global.b = (ls_view){b, selection.step, -1};
    return visit_and_free((walk){&global, "equivalent", NULL, failure, error}) &&
           (failure->failed || ls_check_equivalent(a, b, &selection, failure, error));
}
