/* Describes a device's arithmetic to a kernel, from the mode and the liberties, and runs it. */
#include "reference/ops/evaluate.h"

#include "reference/number/random.h"
#include "reference/ops/kernel.h"

static void describe_arithmetic(ls_kernel *kernel, const ls_evaluation *evaluation) {
    kernel->mode = evaluation->mode;
    kernel->compute = ls_compute_dtype(kernel->outputs[0].type.dtype);
    kernel->wants_slack = kernel->mode != LS_NEAREST;
    if (!kernel->wants_slack)
        return;
    kernel->rounds_log_softmax = evaluation->rounds_log_softmax;
    if (evaluation->liberties)
        kernel->liberties = *evaluation->liberties;
    kernel->salt = ls_hash_text(ls_hash_word(0, evaluation->variant), kernel->def->name);
    if (kernel->mode == LS_PERTURBED && kernel->liberties.flushes_subnormals &&
        evaluation->variant % 4 == 2)
        kernel->flush = LS_FLUSH_ALL;
    kernel->unit = ls_unit_roundoff(kernel->compute);
    /* An ULP is up to two units, and no function does better than half of one. */
    kernel->function_error = 2 * fmax(kernel->liberties.ulps, 0.5) * kernel->unit;
    kernel->largest = ls_largest(kernel->compute);
    if (kernel->mode == LS_AUDIT || evaluation->errs_near_zero)
        kernel->underflow = kernel->liberties.flushes_subnormals
                                ? ls_smallest_normal(kernel->compute)
                                : ls_ulp(kernel->compute, 0);
    kernel->loses_small_results = evaluation->variant % 2 == 0;
    if (kernel->mode != LS_AUDIT)
        return;
    kernel->least = evaluation->least;
    kernel->greatest = evaluation->greatest;
    if (kernel->compute == LS_F64) {
        /* The reference errs as a device does; SLEEF's functions by up to 1.5 ULPs. */
        kernel->function_error += 3 * kernel->unit;
        kernel->unit *= 2;
    }
}

/* For a device that may read subnormal inputs as zero: an element is right if it is so for one of
 * the ways to read them. The plain way comes last, so that it is the one reported. */
static bool audit_each_reading(ls_kernel *kernel, ls_error *error) {
    static const ls_flush readings[] = {LS_FLUSH_ALL, LS_FLUSH_ALL_BUT_F16, LS_FLUSH_NONE};
    ls_auto_arena arena = {0};
    unsigned char **passed = LS_NEW(&arena, unsigned char *, kernel->n_outputs);
    bool ok = passed != NULL;
    for (int i = 0; ok && i < kernel->n_outputs; i++) {
        passed[i] = LS_NEW(&arena, unsigned char, ls_elements(&kernel->outputs[i].type));
        ok = passed[i] != NULL;
    }
    ok = ok || ls_out_of_memory(error);
    kernel->passed = passed;
    for (int i = 0; ok && i < LS_LENGTH(readings); i++) {
        kernel->flush = readings[i];
        kernel->tally = (ls_evaluation){0};
        ok = kernel->def->kernel(kernel, error);
    }
    return ok;
}

static bool run(ls_kernel *kernel, ls_evaluation *evaluation, ls_error *error) {
    describe_arithmetic(kernel, evaluation);
    if (!kernel->def->kernel(kernel, error))
        return false;
    if (kernel->tally.n_wrong > 0 && kernel->liberties.flushes_subnormals &&
        !audit_each_reading(kernel, error))
        return false;
    if (evaluation->n_wrong > 0)
        kernel->tally.first = evaluation->first;
    ls_merge_tally(evaluation, &kernel->tally);
    return true;
}

bool ls_evaluate(const ls_call *call, ls_evaluation *evaluation, ls_error *error) {
    const ls_op_def *def = ls_find_op(call->op);
    if (!def || !def->kernel || def->flags & LS_OP_COLLECTIVE)
        return ls_fail(error, LS_UNSUPPORTED, "the reference has no kernel named '%s'", call->op);
    if (call->n_inputs < def->min_inputs || call->n_inputs > def->max_inputs || call->n_outputs < 1)
        return ls_fail(error, LS_INVALID, "%s cannot have %d inputs and %d outputs", call->op,
                       call->n_inputs, call->n_outputs);
    ls_kernel kernel = {def,          call->n_inputs, call->n_outputs,
                        call->inputs, call->outputs,  &call->attrs};
    return run(&kernel, evaluation, error);
}

bool ls_evaluate_collective(const ls_collective *collective, ls_evaluation *evaluation,
                            ls_error *error) {
    const ls_op_def *def = ls_find_op(collective->op);
    int size = collective->size;
    if (!def || !(def->flags & LS_OP_COLLECTIVE))
        return ls_fail(error, LS_UNSUPPORTED, "the reference has no collective named '%s'",
                       collective->op);
    if (size < 1 || size > LS_MAX_RANKS)
        return ls_fail(error, LS_INVALID, "%s cannot have %d members", def->name, size);
    for (int member = 0; member < size; member++)
        if (!collective->inputs[member].data && ls_elements(&collective->inputs[member].type) > 0)
            return ls_fail(error, LS_UNSUPPORTED,
                           "the reference's %s needs every member's input, and rank %d is in "
                           "another process",
                           def->name, collective->ranks[member]);
    ls_kernel kernel = {def, size, size, collective->inputs, collective->outputs};
    return run(&kernel, evaluation, error);
}
