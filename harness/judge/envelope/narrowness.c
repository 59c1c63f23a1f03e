#include "harness/judge/envelope/narrowness.h"

#include "reference/number/round.h"

#include <math.h>

/* A right sum of two 16-bit numbers is itself one about half of the time, and a run's terms may
 * round otherwise than the reference's. Equal numbers would do so together, and count once. */
enum { ENOUGH_WIDE_NUMBERS = 64 };

static bool is_wide(ls_dtype half, double x) {
    return isfinite(x) && ls_round(half, x) != x;
}

static int count_wide_numbers(ls_dtype half, const ls_tensor *tensor, int most) {
    double seen[ENOUGH_WIDE_NUMBERS];
    int count = 0;
    for (int64_t i = 0, n = ls_elements(&tensor->type); i < n && count < most; i++) {
        const double size = fabs(ls_tensor_get(tensor, i));
        int place = 0;
        while (place < count && seen[place] != size)
            place++;
        if (place == count && is_wide(half, size))
            seen[count++] = size;
    }
    return count;
}

bool ls_was_narrowed(const ls_job *job, const ls_tensor *got, const ls_tensor *reference) {
    const ls_dtype half = job->amp.dtype;
    return job->amp.level != LS_NO_AMP && got->type.dtype == LS_F32 &&
           (job->accumulate.count > 1 || ls_job_ranks(job) > 1) &&
           count_wide_numbers(half, got, 1) == 0 &&
           count_wide_numbers(half, reference, ENOUGH_WIDE_NUMBERS) == ENOUGH_WIDE_NUMBERS;
}

void ls_reject_narrowed(ls_trace_check *check, const ls_tensor_error *item,
                        const ls_program *program) {
    ls_failure failure =
        ls_new_failure(ls_judge_name(check->judge), check->step,
                       "%s is a sum in f32, but holds only %s numbers, as no correct run does",
                       item->name, ls_dtype_name(check->job->amp.dtype));
    snprintf(failure.hint, sizeof failure.hint, "micro-batches or ranks are added up in 16 bits");
    ls_reject_tensor(check, &failure, item->name, &item->got, &item->want, item->distance.worst,
                     NAN, program);
}
