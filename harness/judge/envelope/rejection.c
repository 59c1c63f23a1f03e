/* Describing a tensor that lies outside the envelope. */
#include "harness/judge/envelope/tensor_error.h"

#include <math.h>

/* The factor that takes the truth closest to the run, or NaN if more than noise is left over. */
static double best_factor(const ls_tensor_error *item) {
    const int64_t count = ls_elements(&item->got.type);
    const double norm = item->distance.norm;
    double factor = 0, rest = 0;
    for (int64_t i = 0; i < count; i++)
        factor += ls_tensor_get(&item->got, i) / norm * (ls_tensor_get(&item->want, i) / norm);
    for (int64_t i = 0; i < count; i++)
        rest += pow(ls_tensor_get(&item->got, i) - factor * ls_tensor_get(&item->want, i), 2);
    return sqrt(rest) <= 2 * item->bound * fmax(1, fabs(factor)) ? factor : NAN;
}

static void hint_at_factor(ls_trace_check *check, const ls_tensor_error *item,
                           ls_failure *failure) {
    const ls_job *job = check->job;
    struct {
        double value;
        const char *meaning;
    } known[] = {[LS_MESH_AXES] = {ls_job_ranks(job), "the number of ranks"},
                 {job->accumulate.count, "the number of micro-batches"},
                 {job->amp.scaler.init, "the first loss scale"},
                 {2, "as if counted twice, or halved"}};
    for (ls_mesh_axis axis = LS_FIRST_RANK_AXIS; axis < LS_MESH_AXES; axis++) {
        known[axis].value = ls_axis_size(job, axis);
        known[axis].meaning =
            ls_check_text(check, "the number of %s-parallel ranks", ls_axes[axis].kind);
    }
    const double factor = best_factor(item), off = fmax(factor, 1 / factor);
    const double margin = 0.01 + item->bound / item->distance.norm;
    for (int i = 0; i < LS_LENGTH(known); i++) {
        if (known[i].value > 1 && fabs(off / known[i].value - 1) <= margin) {
            snprintf(failure->hint, sizeof failure->hint, "it is too %s by a factor of %g, %s",
                     factor > 1 ? "large" : "small", known[i].value, known[i].meaning);
            return;
        }
    }
    if (!isnan(factor) && ls_elements(&item->got.type) > 1)
        snprintf(failure->hint, sizeof failure->hint, "it is %.6g times what it should be", factor);
}

void ls_reject_tensor_error(ls_trace_check *check, const ls_tensor_error *item,
                            const ls_program *program) {
    const char *judge = ls_judge_name(check->judge);
    ls_failure failure;
    if (item->distance.mismatched)
        failure = ls_new_failure(judge, check->step,
                                 "%s is not finite where it should be, or the reverse, and no "
                                 "overflow in a correct run can reach it",
                                 item->name);
    else
        failure = ls_new_failure(
            judge, check->step,
            "%s %s: its L2 error is %.3g, where %.3g is allowed and its norm is %.3g", item->name,
            check->judge == LS_JUDGE_TWIN
                ? "differs from the plain single-card reference even in f64"
                : "is further from the truth than rounding explains",
            item->distance.error, item->bound, item->distance.norm);
    hint_at_factor(check, item, &failure);
    ls_reject_tensor(check, &failure, item->name, &item->got, &item->want, item->distance.worst,
                     item->bound, program);
}
