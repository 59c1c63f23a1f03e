#include "harness/backend/adapter_check.h"

#include "reference/graph/op.h"

#include <string.h>

/* The op's output, or the cast by which the policy widens it. */
static const ls_value *result_of(const ls_op *op) {
    const ls_op *next = op->next;
    const bool widens = next && ls_op_is(next, "cast") && next->site.node == op->site.node &&
                        next->inputs[0] == op->outputs[0];
    return (widens ? next : op)->outputs[0];
}

static bool check_type_seen(const ls_op *op, const json_t *types, ls_error *error) {
    /* The policy adds casts and retypes numbers, so those have no counterpart to compare. */
    if (op->def->flags & LS_OP_MARKER || ls_op_is(op, "cast") || ls_op_is(op, "fill") ||
        op->site.phase != LS_FORWARD || op->site.node == 0)
        return true;
    char node[16];
    snprintf(node, sizeof node, "%d", op->site.node);
    const char *seen = json_string_value(json_object_get(types, node));
    const char *declared = ls_dtype_name(result_of(op)->type.dtype);
    if (!seen)
        return ls_fail(error, LS_FAILED, "the adapter's \"types\" lack op %s (%s)", node,
                       op->def->name);
    return strcmp(seen, declared) == 0 ||
           ls_fail(error, LS_FAILED, "%s: %s gave %s, but the backend's declared policy gives %s",
                   op->site.source, op->def->name, seen, declared);
}

bool ls_check_types_seen(const ls_job *job, const ls_policy *policy, const json_t *types,
                         ls_error *error) {
    const ls_job plain = ls_plain_job(job);
    ls_auto_arena arena = {0};
    ls_plan plan;
    bool ok = ls_compile(&plain, &(ls_compile_options){policy, "amp"}, &plan, &arena, error);
    for (const ls_op *op = ok ? plan.programs[0]->first : NULL; op && ok; op = op->next)
        ok = check_type_seen(op, types, error);
    return ok;
}

typedef struct {
    const char *name;
    ls_type global;
    unsigned flags;
    unsigned holders; /* bits: the ranks of the stages that have it */
    unsigned ranks;   /* bits: the ranks that gave a piece in the step being checked */
} expected_tensor;

typedef struct {
    expected_tensor *items;
    int count;
    json_t *positions; /* by name */
    ls_arena arena;
    ls_error *error;
} expectation;

static bool expect(expectation *all, const char *name, const ls_value *value, int rank) {
    const json_t *position = name ? json_object_get(all->positions, name) : NULL;
    if (position) {
        all->items[json_integer_value(position)].holders |= 1U << rank;
        return true;
    }
    all->items = ls_arena_grow(&all->arena, all->items, all->count, sizeof *all->items);
    if (!all->items || json_object_set_new(all->positions, name, json_integer(all->count)) != 0)
        return ls_out_of_memory(all->error);
    all->items[all->count++] = (expected_tensor){name, ls_global_type(&value->type, &value->region),
                                                 ls_quantity_of(name)->flags, 1U << rank};
    return true;
}

static bool list_expected(expectation *all, const ls_program *program, int rank) {
    LS_EACH_OP(op, program) {
        if (ls_op_is(op, "fetch") && !expect(all, op->args.name, op->inputs[0], rank))
            return false;
        if (ls_op_is(op, "dropout") && op->site.phase == LS_FORWARD &&
            !expect(all, ls_arena_format(&all->arena, LS_TRACE_DROPOUT "%d", op->site.node),
                    op->outputs[0], rank))
            return false;
    }
    return true;
}

static bool check_piece(const expectation *all, int step, const ls_piece *piece) {
    const json_t *position = json_object_get(all->positions, piece->name);
    expected_tensor *want = position ? &all->items[json_integer_value(position)] : NULL;
    if (!want || (step == 0 && !(want->flags & LS_IS_STATE)))
        return ls_fail(all->error, LS_FAILED, "the job has no %s here", piece->name);
    const ls_type got = ls_global_type(&piece->tensor.type, piece->region);
    if (!(want->flags & LS_IS_ANY_DTYPE ? ls_same_shape : ls_same_type)(&got, &want->global))
        return ls_fail(all->error, LS_FAILED, "%s is %s, not %s", piece->name,
                       ls_type_text(&got).text, ls_type_text(&want->global).text);
    want->ranks |= 1U << piece->rank;
    return true;
}

/* Every holder must show its copy or part: ranks that stayed silent could never disagree. */
static bool check_whole(const expected_tensor *want, const ls_job *job, const ls_step *step,
                        ls_error *error) {
    const bool owned = want->flags & LS_IS_OWNED && job->parallel.zero;
    for (int rank = 0; rank < ls_job_ranks(job) && !owned; rank++)
        if ((want->holders & ~want->ranks) >> rank & 1)
            return ls_fail(error, LS_FAILED, "rank %d has no %s", rank, want->name);
    ls_auto_arena arena = {0};
    ls_tensor whole;
    return ls_step_gather(step, want->name, &whole, &arena, error);
}

static bool check_step(const expectation *all, const ls_job *job, const ls_trace *trace, int step) {
    for (int i = 0; i < all->count; i++)
        all->items[i].ranks = 0;
    for (int i = 0; i < trace->steps[step].n_pieces; i++)
        if (!check_piece(all, step, &trace->steps[step].pieces[i]))
            return false;
    for (int i = 0; i < all->count; i++) {
        const expected_tensor *want = &all->items[i];
        const bool needed =
            !(want->flags & LS_IS_OPTIONAL) && (step > 0 || want->flags & LS_IS_STATE);
        if ((needed || want->ranks) && !check_whole(want, job, &trace->steps[step], all->error))
            return false;
    }
    return true;
}

bool ls_check_adapter_trace(const ls_job *job, const ls_plan *plan, const ls_trace *trace,
                            ls_error *error) {
    if (trace->n_steps != job->steps || trace->n_ranks != ls_job_ranks(job))
        return ls_fail(error, LS_FAILED, "it has %d steps on %d ranks, but the job has %d on %d",
                       trace->n_steps, trace->n_ranks, job->steps, ls_job_ranks(job));
    expectation all = {.positions = json_object(), .error = error};
    bool ok = true;
    for (int rank = 0; ok && rank < trace->n_ranks; rank++)
        ok = list_expected(&all, plan->programs[rank], rank);
    for (int step = 0; ok && step <= trace->n_steps; step++)
        ok = check_step(&all, job, trace, step) || ls_fail_within(error, "step %d", step);
    json_decref(all.positions);
    ls_arena_free(&all.arena);
    return ok;
}
