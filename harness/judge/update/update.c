/* The update judge: is the initial state the job's, and does each step's state follow from its
 * gradients? Every stage (unscaling, the scaler, the clip, the moments, the weights) is recomputed
 * in f64 from the run's own stage before it. No error is carried from one stage or step to the
 * next, so each bound is a few roundings, however long the run. */
#include "harness/judge/update/update.h"

#include "reference/base/glob.h"
#include "reference/run/feeder.h"

#include <string.h>

/* lockstep's programs give `dtype` to this state; a policy may give it its weight's instead. */
static ls_dtype stored_dtype(ls_trace_check *check, const char *name, ls_dtype dtype) {
    const char *param = ls_after_prefix(name, LS_TRACE_STATE);
    if (!param || ls_quantity_is(name, LS_IS_OPTIONAL) ||
        !check->backend->policy.updates_in_weight_type)
        return dtype;
    const ls_piece *weight = ls_step_find(
        &check->trace->steps[0],
        ls_check_text(check, LS_TRACE_WEIGHT "%.*s", (int)(strrchr(param, '/') - param), param));
    return weight ? weight->tensor.type.dtype : dtype;
}

static void check_start(ls_updating *updating, const char *name, const ls_tensor *first) {
    ls_trace_check *check = updating->check;
    const ls_piece *piece = ls_step_find(&check->trace->steps[0], name);
    if (!piece && ls_quantity_is(name, LS_IS_OPTIONAL))
        return;
    const ls_dtype dtype = stored_dtype(check, name, first->type.dtype);
    if (piece && piece->tensor.type.dtype != dtype) {
        ls_failure failure =
            ls_new_failure("update", 0, "%s is %s, but the job stores it in %s", name,
                           ls_dtype_name(piece->tensor.type.dtype), ls_dtype_name(dtype));
        snprintf(failure.tensor, sizeof failure.tensor, "%s", name);
        ls_verdict_fail(check->verdict, &failure);
    }
    ls_check_copy(updating, name, first, "what the job starts with");
}

/* In the start program, each feed is followed by the fetches of its value. */
static void check_initial_state(ls_updating *updating, const ls_program *start) {
    ls_trace_check *check = updating->check;
    ls_feeder feeder = {&(ls_execution){.job = check->job, .policy = &check->backend->policy}};
    ls_tensor first = {0};
    LS_EACH_OP(op, start) {
        if (ls_op_is(op, "fetch")) {
            check_start(updating, op->args.name, &first);
            continue;
        }
        ls_feeder_reset(&feeder, 0);
        ls_arena_free(&updating->arena);
        ls_fed fed;
        if (!ls_feed(&feeder, op, 0, &fed, check->error) ||
            (!ls_lies_ready(&fed) &&
             !ls_tensor_new(&first, &fed.type, &updating->arena, check->error)))
            break;
        first =
            (ls_tensor){fed.type, (void *)ls_read_fed(&fed, 0, ls_elements(&fed.type), first.data)};
    }
    ls_feeder_reset(&feeder, 0);
}

/* Each dropout takes one stream, however often it is recomputed or split. */
static void check_random_offset(ls_updating *updating) {
    const ls_trace_check *check = updating->check;
    if (!ls_step_find(&check->trace->steps[0], LS_TRACE_RNG))
        return;
    int draws = 0;
    LS_EACH_OP(op, check->job->graph)
        draws += ls_op_is(op, "dropout");
    ls_check_scalar(updating, LS_TRACE_RNG, (double)draws * check->step, 0,
                    "the number of dropouts so far");
}

bool ls_judge_update(ls_trace_check *check) {
    const ls_job plain = ls_plain_job(check->job);
    ls_auto_arena arena = {0};
    ls_plan plan;
    if (ls_compile(&plain, &(ls_compile_options){&check->backend->policy}, &plan, &arena,
                   check->error)) {
        ls_updating updating = {check, plan.programs[0]};
        ls_verdict_share(check->verdict, LS_JUDGE_UPDATE, 0);
        for (check->step = -1; ls_next_step(check);) {
            if (check->step == 0) {
                check_initial_state(&updating, plan.starts[0]);
                continue;
            }
            ls_check_histories(&updating);
            ls_check_unscale(&updating);
            ls_check_clip(&updating);
            ls_check_optimizer(&updating);
            check_random_offset(&updating);
        }
        ls_arena_free(&updating.arena);
    }
    return check->error->status == LS_OK;
}
