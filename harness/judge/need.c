/* The judges take turns, and each frees what it took, so a job needs its trace and the most that
 * any one judge takes. Each part is measured by a dry run of the very plan that it will execute,
 * which costs time in proportion to the ops and none to their sizes. What a device or a framework
 * takes besides its tensors cannot be known, so this is an estimate and not a promise. */
#include "harness/judge/need.h"

#include "harness/backend/device_backend.h"
#include "harness/device/room.h"
#include "harness/judge/footprint.h"
#include "harness/judge/trace_check.h"
#include "reference/run/fetcher.h"

#include <math.h>

typedef struct {
    const ls_backend *backend;
    const ls_job *job;
    const ls_judging *judging;
    int n_cards;
    ls_footprint run;
    double trace;
    ls_need *need;
    ls_arena arena;
    ls_error *error;
} estimate;

static bool is_on(const estimate *self, ls_judge judge) {
    return !(self->judging->skipped & 1U << judge);
}

static bool measure(estimate *self, const ls_job *job, const char *last_pass, bool as_f64,
                    ls_footprint *footprint) {
    const ls_compile_options options = {.policy = &self->backend->policy, .last_pass = last_pass};
    ls_plan plan;
    return ls_compile(job, &options, &plan, &self->arena, self->error) &&
           ls_measure_footprint(job, &plan, as_f64, footprint, self->error);
}

/* `host` comes on top of the run's trace. */
static void take(estimate *self, ls_judge judge, double host, double card) {
    if (self->trace + host > self->need->host) {
        self->need->host = self->trace + host;
        self->need->on_host = judge;
    }
    if (card > self->need->card) {
        self->need->card = card;
        self->need->on_card = judge;
    }
}

/* A launcher starts a process for each rank, with a card of its own. */
static int processes(const estimate *self) {
    return ls_backend_target(self->backend) ? 1 : ls_job_ranks(self->job);
}

static double fullest_card(const estimate *self, const ls_footprint *footprint, double extra) {
    const int n_cards = self->n_cards * processes(self);
    double fullest = 0;
    for (int card = 0; card < n_cards; card++) {
        double bytes = extra;
        for (int rank = card; rank < LS_MAX_RANKS; rank += n_cards)
            bytes += footprint->rank_peaks[rank];
        fullest = fmax(fullest, bytes);
    }
    return fullest;
}

static double on_host(const estimate *self, const ls_peak *peak) {
    return (self->n_cards > 0 ? peak->copies : peak->with_device) +
           (processes(self) - 1) * peak->copies;
}

static double trace_bytes(const ls_footprint *footprint, int steps) {
    return footprint->start + steps * footprint->step;
}

/* Other processes keep every piece of a run, which then comes over as a file or a message. */
static double elsewhere(const estimate *self, const ls_footprint *footprint, int steps) {
    return ls_backend_target(self->backend)
               ? 0
               : 2 * (footprint->whole_start + steps * footprint->whole_step);
}

static void take_run(estimate *self) {
    const ls_footprint *run = &self->run;
    const double others = elsewhere(self, run, self->job->steps);
    take(self, LS_JUDGES, others + on_host(self, &run->plain), fullest_card(self, run, 0));
    if (!self->backend->inspect)
        return;
    const double prints = self->job->steps * run->fingerprints * is_on(self, LS_JUDGE_REPLAY);
    if (is_on(self, LS_JUDGE_REPLAY))
        take(self, LS_JUDGE_REPLAY, others + prints + on_host(self, &run->recorded), 0);
    if (is_on(self, LS_JUDGE_AUDIT) || is_on(self, LS_JUDGE_REPLAY))
        take(self, is_on(self, LS_JUDGE_AUDIT) ? LS_JUDGE_AUDIT : LS_JUDGE_REPLAY,
             others + prints + on_host(self, &run->observed), 0);
    if (is_on(self, LS_JUDGE_PROBE))
        take(self, LS_JUDGE_PROBE, others + prints + on_host(self, &run->probed),
             fullest_card(self, run, run->largest_probe));
}

/* The envelope holds the f64 step's results while a reference runs, and both hold whole tensors
 * where ranks have parts. */
static bool take_envelope(estimate *self, ls_judge judge, const ls_footprint *f64_step) {
    ls_footprint reference;
    if (!measure(self, self->job, "sync", false, &reference))
        return false;
    const double running = fmax(f64_step->tensors, reference.tensors + reference.step);
    take(self, judge, f64_step->step + running + 2 * reference.split, 0);
    return true;
}

static bool take_twin(estimate *self, const ls_footprint *f64_step) {
    const int steps = self->judging->slow ? 1 : self->job->steps;
    const bool stepwise = ls_twin_target(self->backend);
    ls_job job;
    ls_footprint wide;
    if (!ls_widen_job(self->job, &job, &self->arena, self->error) ||
        !measure(self, &job, stepwise && steps == 1 ? "sync" : NULL, false, &wide))
        return false;
    const double kept = !stepwise   ? trace_bytes(&wide, steps)
                        : steps > 1 ? 2 * wide.twin_step
                                    : wide.twin_step;
    const double saved = stepwise && steps > 1 && job.restart_after ? wide.step : 0;
    const double waiting = stepwise && steps > 1 && self->n_cards == 0 ? wide.state : 0;
    const double judging = waiting + f64_step->tensors + f64_step->step + 2 * wide.split;
    const double running = elsewhere(self, &wide, steps) + on_host(self, &wide.plain);
    take(self, LS_JUDGE_TWIN, kept + saved + fmax(running, judging), fullest_card(self, &wide, 0));
    return true;
}

static bool take_all(estimate *self) {
    const ls_job plain = ls_plain_job(self->job);
    ls_footprint f64_step;
    if (!measure(self, self->job, NULL, false, &self->run) ||
        !measure(self, &plain, "sync", true, &f64_step))
        return false;
    self->trace = trace_bytes(&self->run, self->job->steps) + LS_MOST_STAGED_BYTES;
    take_run(self);
    const bool f64 = ls_is_f64_job(self->job);
    const ls_judge first = f64 ? LS_JUDGE_TWIN : LS_JUDGE_ENVELOPE;
    return (!is_on(self, first) || take_envelope(self, first, &f64_step)) &&
           (f64 || !is_on(self, LS_JUDGE_TWIN) || take_twin(self, &f64_step));
}

bool ls_estimate_need(const ls_backend *backend, const ls_job *job, const ls_judging *judging,
                      ls_need *need, ls_error *error) {
    const ls_extension *extension = backend->device ? backend->device->extension : NULL;
    estimate self = {backend,      job,           judging, extension ? extension->n_cards : 0,
                     .need = need, .error = error};
    *need = (ls_need){0, 0, LS_JUDGES, LS_JUDGES};
    const bool ok = take_all(&self);
    ls_arena_free(&self.arena);
    return ok;
}

/* No plan makes sixteen f64 tensors a step, on each rank, of one tensor of the graph. */
bool ls_is_small_job(const ls_job *job) {
    double elements = 0;
    LS_EACH_OP(op, job->graph)
        for (int i = 0; i < op->n_outputs; i++)
            elements += (double)ls_elements(&op->outputs[i]->type) + sizeof(ls_piece);
    const double steps = job->steps + job->accumulate.count + 4.0;
    return 16 * 8 * elements * steps * ls_job_ranks(job) < 256 << 20;
}

static bool name_judge(ls_judge judge, ls_error *error) {
    if (judge == LS_JUDGES)
        return false;
    const ls_error refusal = *error;
    return ls_fail(error, LS_FAILED, "%s; the %s judge takes the most", refusal.message,
                   ls_judge_name(judge));
}

bool ls_check_need(const ls_backend *backend, const ls_job *job, const ls_judging *judging,
                   ls_error *error) {
    ls_need need;
    if (!ls_estimate_need(backend, job, judging, &need, error))
        return false;
    bool ok =
        (ls_check_room(backend->device, 0, need.card, "the job", error) ||
         name_judge(need.on_card, error)) &&
        (ls_check_room(NULL, need.host, 0, "the job", error) || name_judge(need.on_host, error));
    if (ok && judging->memory_bytes > 0 && need.host > (double)judging->memory_bytes) {
        ls_error_set(error, LS_FAILED,
                     "the job needs %.0f MiB of host memory, and --memory allows %.0f MiB",
                     ceil(need.host * 0x1p-20), floor((double)judging->memory_bytes * 0x1p-20));
        ok = name_judge(need.on_host, error);
    }
    return ok || (job->source[0] && ls_fail_within(error, "%s", job->source));
}
