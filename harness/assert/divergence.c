/* Both jobs run again while every output is hashed under a key that says what it stands for: step,
 * rank, node, phase and shape. Equal keys in two runs, or in a forward op and its recomputation,
 * mean the same value. Ops run after their inputs, so the earliest output whose bits have no match
 * is one whose own op differed. A third run keeps just that op's tensors, as evidence. */
#include "harness/assert/divergence.h"

#include "harness/audit/blame.h"
#include "harness/audit/observe.h"
#include "harness/backend/device_backend.h"
#include "reference/number/random.h"

#include <stdlib.h>
#include <string.h>

/* One output of one op. Those with one key stand for the same thing in both runs. */
typedef struct {
    uint64_t key, hash;
    int order; /* in its run */
    int step;  /* as the first view counts */
    bool recomputed;
} entry;

/* Runs a view's job to list its outputs, or to keep one of them. */
typedef struct {
    ls_watcher watcher;
    const ls_view *view;
    int first_step, last_step, shift; /* an entry's step is the job's plus `shift` */
    int only_rank;                    /* or -1 */
    ls_op_check check;
    int seen_outputs;

    entry *entries; /* by key, once listed */
    int count;
    ls_arena arena;

    const entry *wanted; /* NULL while listing */
    ls_op_call kept;     /* in the check's arena */
    int kept_output;     /* -1 until then */
    ls_failure place;
} lister;

static uint64_t key_of(const lister *self, const ls_point *point, const ls_op_call *call,
                       int output) {
    const ls_op *op = point->op;
    const ls_site *site = &op->site;
    const ls_type *type = &call->outputs[output].type;
    const int64_t numbers[] = {point->step + self->shift,
                               self->only_rank < 0 ? ls_rank_of(call, output) : 0,
                               site->node,
                               site->micro,
                               site->phase == LS_RECOMPUTE ? LS_FORWARD : site->phase,
                               ls_is_collective(call) ? 0 : output,
                               type->dtype};
    uint64_t key = ls_hash_bytes(0, numbers, sizeof numbers);
    key = ls_hash_bytes(key, type->shape, (size_t)type->ndim * sizeof type->shape[0]);
    key = ls_hash_text(ls_hash_text(key, op->def->name), op->args.name ? op->args.name : "");
    return ls_hash_text(key, site->scope);
}

static bool note_output(lister *self, const ls_point *point, const ls_op_call *seen, int output) {
    const int order = self->seen_outputs++;
    if (self->wanted && self->wanted->order == order) {
        self->kept = *seen;
        self->kept_output = output;
        self->place.step = point->step;
        ls_failure_at_op(&self->place, point->op);
    }
    if (self->wanted || (self->only_rank >= 0 && self->only_rank != ls_rank_of(seen, output)))
        return true;
    self->entries = ls_arena_grow(&self->arena, self->entries, self->count, sizeof(entry));
    if (!self->entries)
        return ls_out_of_memory(self->check.error);
    self->entries[self->count++] =
        (entry){key_of(self, point, seen, output), ls_hash_tensor(0, &seen->outputs[output]), order,
                point->step + self->shift, point->op->site.phase == LS_RECOMPUTE};
    return true;
}

static bool list_call(ls_watcher *watcher, ls_device *device, const ls_point *point,
                      const ls_op_call *call, ls_error *error) {
    lister *self = (lister *)watcher;
    if (point->step < self->first_step || point->step > self->last_step || self->kept_output >= 0)
        return ls_run_call(device, call, error);
    ls_op_call seen;
    ls_arena_free(&self->check.arena);
    bool ok = ls_observe(&self->check, call, &seen);
    for (int i = 0; ok && i < seen.n_outputs; i++)
        ok = note_output(self, point, &seen, i);
    return ok;
}

static bool run_again(lister *self, const entry *wanted) {
    const ls_run *run = self->view->run;
    self->wanted = wanted;
    self->seen_outputs = 0;
    ls_trace *trace = ls_run_watched(ls_backend_target(run->backend), run->job, &self->watcher,
                                     self->check.error);
    const bool ran = trace != NULL;
    ls_trace_free(trace);
    return ran && (wanted ? self->kept_output >= 0 : self->count > 0);
}

static int compare_entries(const void *left, const void *right) {
    const entry *a = left, *b = right;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : a->order - b->order;
}

/* What a run has under a key, recomputed ops aside. */
typedef struct {
    int count;
    const entry *nth; /* or the last, if there are too few */
    int before;       /* how many precede `like`, when that is of this run */
    bool has_bits;    /* some entry has those of `like` */
} match;

static match find_match(const lister *run, const entry *like, int nth) {
    int low = 0, high = run->count;
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (run->entries[middle].key < like->key)
            low = middle + 1;
        else
            high = middle;
    }
    match found = {0};
    for (const entry *at = run->entries + low;
         at < run->entries + run->count && at->key == like->key; at++) {
        if (at->recomputed)
            continue;
        found.nth = found.count++ <= nth ? at : found.nth;
        found.before += at->order < like->order;
        found.has_bits = found.has_bits || at->hash == like->hash;
    }
    return found;
}

typedef struct {
    lister *run, *other_run;
    const entry *output, *other; /* NULL when none differs */
} difference;

/* One line of a model may make several like ops, and in another order in each run. So an output
 * differs only if none under its key has its bits, and the runs have equally many there. */
static difference first_difference(lister *run, lister *other) {
    difference first = {run};
    for (int i = 0; i < run->count; i++) {
        const entry *at = &run->entries[i];
        if (first.output && first.output->order < at->order)
            continue;
        const match own = find_match(run, at, 0);
        const match theirs = at->recomputed ? own : find_match(other, at, own.before);
        if (theirs.count > 0 && theirs.count == own.count && !theirs.has_bits)
            first = (difference){run, at->recomputed ? run : other, at, theirs.nth};
    }
    return first;
}

static lister new_lister(const ls_view *view, ls_error *error) {
    return (lister){{list_call},
                    view,
                    .check = {view->run->backend->device, .error = error},
                    .kept_output = -1};
}

/* A lister that keeps one of the outputs that `run` listed. */
static lister new_keeper(const lister *run) {
    lister keeper = new_lister(run->view, run->check.error);
    keeper.first_step = run->first_step;
    keeper.last_step = run->last_step;
    return keeper;
}

static void rewrite(lister *keeper, const ls_tensor *want, const char *against,
                    ls_failure *failure) {
    const ls_tensor *got = &keeper->kept.outputs[keeper->kept_output];
    const ls_finding finding = {"output", keeper->kept_output, got, want,
                                ls_first_difference(got, want)};
    ls_op_check *check = &keeper->check;
    check->assertion = failure->judge;
    check->evidence = keeper->view->run->judging.evidence;
    check->failure.failed = false;
    if (finding.index < 0 || !ls_blame(check, &keeper->kept, &finding, "is the first op to differ"))
        return;
    const ls_failure *cause = &check->failure, *place = &keeper->place;
    const int digits = got->type.dtype == LS_F64 ? 17 : 9;
    const ls_text index = ls_index_text(&got->type, finding.index);
    const ls_failure told =
        ls_new_failure(failure->judge, place->step,
                       "%s\nat step %d on rank %d, %s%s is %.*g, but %.*g %s\nlater, %s",
                       cause->message, place->step, cause->rank,
                       got->type.ndim ? "element " : "its output", got->type.ndim ? index.text : "",
                       digits, cause->got, digits, cause->want, against, failure->message);
    memcpy(failure->message, told.message, sizeof told.message);
    memcpy(failure->op, place->op, sizeof place->op);
    memcpy(failure->phase, place->phase, sizeof place->phase);
    memcpy(failure->scope, place->scope, sizeof place->scope);
    memcpy(failure->source, place->source, sizeof place->source);
    memcpy(failure->saved, cause->saved, sizeof cause->saved);
}

static void explain(const difference *found, ls_failure *failure) {
    lister keeper = new_keeper(found->run), other = new_keeper(found->other_run);
    if (run_again(&keeper, found->output) && run_again(&other, found->other))
        rewrite(&keeper, &other.kept.outputs[other.kept_output],
                found->output->recomputed ? "in the forward op that it recomputes"
                                          : "in the second run",
                failure);
    ls_arena_free(&keeper.check.arena);
    ls_arena_free(&other.check.arena);
}

static void compare_runs(lister *a, lister *b, ls_failure *failure) {
    qsort(a->entries, (size_t)a->count, sizeof(entry), compare_entries);
    qsort(b->entries, (size_t)b->count, sizeof(entry), compare_entries);
    const difference in_a = first_difference(a, b), in_b = first_difference(b, a);
    /* The first run's list has all that the second's has, but for the second's recomputed ops. */
    if (in_b.output && in_b.output->recomputed &&
        (!in_a.output || in_b.output->step <= in_a.output->step))
        explain(&in_b, failure);
    else if (in_a.output)
        explain(&in_a, failure);
}

static bool can_watch(const ls_view *view) {
    const ls_target *target = ls_backend_target(view->run->backend);
    return target && !target->peers;
}

void ls_find_divergence(const ls_view *a, const ls_view *b, ls_failure *failure) {
    if (!can_watch(a) || !can_watch(b))
        return;
    ls_error ignored;
    lister runs[] = {new_lister(a, &ignored), new_lister(b, &ignored)};
    runs[1].shift = ls_view_first_step(a) - ls_view_first_step(b);
    for (int i = 0; i < LS_LENGTH(runs); i++) {
        runs[i].last_step = failure->step - runs[i].shift;
        runs[i].first_step = runs[1].shift ? runs[i].last_step : 1;
        runs[i].only_rank = a->rank >= 0 && b->rank >= 0 ? runs[i].view->rank : -1;
    }
    if (run_again(&runs[0], NULL) && run_again(&runs[1], NULL))
        compare_runs(&runs[0], &runs[1], failure);
    for (int i = 0; i < LS_LENGTH(runs); i++) {
        ls_arena_free(&runs[i].check.arena);
        ls_arena_free(&runs[i].arena);
    }
}
