/* The executor runs one step on a device that does nothing, which tells what is live at each op. To
 * that a watcher adds the copies that each judge of ops would make there. The size of a trace comes
 * from the plan's fetches: a value counts once, whatever its names and however many ranks hold it.
 */
#include "harness/judge/footprint.h"

#include "harness/audit/probe.h"
#include "harness/audit/replay.h"
#include "harness/judge/trace_check.h"
#include "reference/base/glob.h"
#include "reference/run/dry_device.h"

#include <math.h>

enum { PAGE_BYTES = 4096 };

typedef struct {
    ls_watcher watcher;
    ls_footprint *footprint;
    const ls_executor *executor;
    double fed;     /* the inputs and constants that the feeder holds */
    double pending; /* outputs that replay has not fingerprinted yet */
} gauge;

static void raise_peak(ls_peak *peak, double copies, double device) {
    peak->copies = fmax(peak->copies, copies);
    peak->with_device = fmax(peak->with_device, copies + device);
}

static bool gauge_call(ls_watcher *watcher, ls_device *dry, const ls_point *point,
                       const ls_op_call *call, ls_error *error) {
    (void)dry, (void)point, (void)error;
    gauge *self = (gauge *)watcher;
    ls_footprint *footprint = self->footprint;
    double bytes = 0, elements = 0, outputs = 0, widened = 0;
    for (int i = 0; i < call->n_inputs + call->n_outputs; i++) {
        const ls_type *type =
            i < call->n_inputs ? &call->inputs[i].type : &call->outputs[i - call->n_inputs].type;
        bytes += (double)ls_bytes(type);
        elements += (double)ls_elements(type);
        outputs += i < call->n_inputs ? 0 : (double)ls_bytes(type);
        widened += ls_is_half(type->dtype) ? 4 * (double)ls_elements(type) : 0;
    }
    /* A device in host memory does most 16-bit ops on f32 copies. */
    const bool widens = !(call->def->flags & (LS_OP_EXACT | LS_OP_OPTIMIZER | LS_OP_COLLECTIVE));
    const double live = (double)ls_executor_live(self->executor), device = live + widens * widened;
    self->pending = outputs + (self->pending > LS_MOST_PENDING_BYTES ? 0 : self->pending);
    footprint->fingerprints += (double)call->n_outputs * sizeof(ls_fingerprint);
    footprint->tensors = fmax(footprint->tensors, self->fed + live);
    raise_peak(&footprint->plain, self->fed, device);
    raise_peak(&footprint->recorded, self->fed + self->pending, device);
    raise_peak(&footprint->observed, self->fed + bytes, device);
    if (ls_can_probe(call)) { /* its numbers in f64, in their own type, and as they come back */
        raise_peak(&footprint->probed, self->fed + 8 * elements + 3 * bytes, device + bytes);
        footprint->largest_probe = fmax(footprint->largest_probe, bytes);
    }
    return true;
}

static bool run_dry(const ls_job *job, const ls_plan *plan, ls_footprint *footprint,
                    ls_error *error) {
    ls_job endless = *job; /* so that step 1 is not the last, and keeps its state */
    endless.steps = 2;
    gauge self = {{gauge_call}, footprint};
    for (const ls_leaf *leaf = job->leaves; leaf < job->leaves + job->n_leaves; leaf++)
        self.fed += leaf->role == LS_PARAM ? 0 : (double)ls_bytes(&leaf->type);
    const ls_execution execution = {&endless, plan, ls_open_dry_device(error),
                                    .watcher = &self.watcher};
    if (!execution.device)
        return false;
    ls_executor *executor = ls_new_executor(&execution, error);
    self.executor = executor;
    const bool ok = executor && ls_execute_step(executor, NULL, 0, error) &&
                    ls_execute_step(executor, NULL, 0, error);
    footprint->state = ok ? (double)ls_executor_live(executor) : 0;
    for (int rank = 0; ok && rank < ls_job_ranks(job); rank++)
        footprint->rank_peaks[rank] = (double)ls_executor_peak(executor, rank);
    ls_executor_free(executor);
    execution.device->close(execution.device);
    return ok;
}

static const ls_value *behind_views(const ls_value *value) {
    while (value->producer->def->flags & LS_OP_VIEW)
        value = value->producer->inputs[0];
    return value;
}

/* Of an embedding's gradient, only the pages of the rows that were looked up are stored. */
static double stored_bytes(const ls_job *job, const ls_value *value) {
    const ls_type global = ls_global_type(&value->type, &value->region);
    const double bytes = (double)ls_bytes(&global);
    const ls_op *maker = behind_views(value)->producer;
    while (ls_op_is(maker, "cast"))
        maker = behind_views(maker->inputs[0])->producer;
    if (!ls_op_is(maker, "embedding_grad") || bytes == 0)
        return bytes;
    const double rows = (double)ls_elements(&maker->inputs[1]->type) * ls_job_ranks(job);
    return fmin(bytes, rows * (bytes / (double)maker->outputs[0]->region.shape[0] + PAGE_BYTES));
}

/* Adds what the ranks of one stage fetch, given the program of the first. */
static bool count_fetches(const ls_job *job, const ls_program *program, ls_footprint *footprint,
                          ls_arena *arena) {
    const int ranks = ls_job_ranks(job) / job->parallel.pp;
    bool *stored = LS_NEW(arena, bool, program->n_values),
         *read = LS_NEW(arena, bool, program->n_values);
    ls_index names = {0};
    if (!stored || !read)
        return false;
    LS_EACH_OP(op, program) {
        if (!ls_op_is(op, "fetch"))
            continue;
        const char *name = op->args.name;
        const ls_value *value = op->inputs[0], *root = behind_views(value);
        const double part = (double)ls_bytes(&value->type),
                     piece = ranks * (double)sizeof(ls_piece);
        footprint->step += piece;
        footprint->whole_step += piece + ranks * part;
        if (ls_index_find(&names, name) >= 0) /* another micro-batch's part */
            continue;
        if (!ls_index_add(&names, name, 0, arena))
            return false;
        const int copies =
            ls_quantity_is(name, LS_IS_LOCAL) ? job->parallel.dp * job->parallel.ep : 1;
        const double bytes = copies * stored_bytes(job, value);
        if (ls_is_state(name)) {
            footprint->whole_start += ranks * part;
            footprint->start +=
                stored[root->id] || ls_after_prefix(name, LS_TRACE_STATE) ? 0 : bytes;
        }
        const bool unchanged = ls_is_state(name) && ls_op_is(root->producer, "feed");
        footprint->step += stored[root->id] || unchanged ? 0 : bytes;
        stored[root->id] = true;
        footprint->twin_step += ls_twin_reads(name) && !read[root->id] ? bytes : 0;
        read[root->id] |= ls_twin_reads(name);
        if (ls_after_prefix(name, LS_TRACE_RAW_GRAD) && value->split)
            footprint->split += bytes;
    }
    return true;
}

bool ls_measure_footprint(const ls_job *job, ls_plan *plan, bool as_f64, ls_footprint *footprint,
                          ls_error *error) {
    for (int rank = 0; as_f64 && rank < ls_job_ranks(job); rank++)
        LS_EACH_OP(op, plan->programs[rank])
            for (int i = 0; i < op->n_outputs; i++)
                if (ls_is_float(op->outputs[i]->type.dtype))
                    op->outputs[i]->type.dtype = LS_F64;
    *footprint = (ls_footprint){0};
    for (int stage = 0; stage < job->parallel.pp; stage++)
        if (!count_fetches(job, plan->programs[ls_axis_peer(job, LS_MESH_PP, 0, stage)], footprint,
                           plan->arena))
            return ls_out_of_memory(error);
    return run_dry(job, plan, footprint, error);
}
