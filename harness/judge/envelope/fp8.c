/* Scaling and rounding are exact functions of a piece of an operand, and with delayed scaling of
 * the history before the step. So the reference's kernels repeat them here, piece by piece as the
 * run traced them, and a run that scaled or rounded in any other way is then off by FP8's error in
 * a step that allows only that of 16 bits. */
#include "harness/judge/envelope/fp8.h"

#include "reference/ops/fp8.h"
#include "reference/ops/rules.h"
#include "reference/passes/fp8.h"
#include "reference/passes/pass.h"
#include "reference/run/call.h"

#include <math.h>

bool ls_is_fp8_gradient(const char *name) {
    int node;
    ls_fp8_operand operand;
    return ls_parse_fp8_name(name, &node, &operand) && operand == LS_FP8_DY;
}

static double gradient_factor(const ls_job *job) {
    return ls_averages_gradients(job) ? job->parallel.dp : 1;
}

bool ls_scale_fetched_gradients(const ls_job *job, ls_program *program, ls_error *error) {
    ls_builder builder;
    ls_builder_start(&builder, program, error);
    LS_EACH_OP(op, program) {
        if (gradient_factor(job) == 1 || !ls_op_is(op, "fetch") ||
            !ls_is_fp8_gradient(op->args.name))
            continue;
        ls_emit_before(&builder, op);
        op->inputs[0] = ls_emit_times(&builder, op->inputs[0], gradient_factor(job));
    }
    return ls_builder_ok(&builder);
}

typedef struct {
    const ls_trace_check *check;
    int step, node;
    ls_fp8_operand operand;
    ls_arena arena;
} rounding;

static bool evaluate(const char *op, const ls_attrs *attrs, const ls_tensor *inputs,
                     const ls_tensor *outputs, int count, ls_error *error) {
    const ls_call call = {op, count, count, inputs, outputs, *attrs};
    return ls_evaluate(&call, &(ls_evaluation){LS_NEAREST}, error);
}

static bool find_amax(rounding *self, const ls_attrs *attrs, const ls_tensor *x,
                      const ls_tensor *amax) {
    const ls_trace_check *check = self->check;
    if (check->job->amp.fp8.scaling != LS_DELAYED_SCALING)
        return evaluate("amax", attrs, x, amax, 1, check->error);
    char name[32];
    snprintf(name, sizeof name, LS_TRACE_AMAX "%d", self->node);
    ls_tensor history;
    if (!ls_step_gather(&check->trace->steps[self->step - 1], name, &history, &self->arena,
                        check->error))
        return false;
    double largest = 0;
    for (int64_t i = self->operand; i < ls_elements(&history.type); i += LS_FP8_OPERANDS)
        largest = fmax(largest, ls_tensor_get(&history, i));
    ls_tensor_set(amax, 0, largest);
    return true;
}

static bool put_form(rounding *self, const ls_piece *piece, int form, ls_trace *into) {
    const ls_job *job = self->check->job;
    ls_error *error = self->check->error;
    const ls_args args = ls_fp8_args(&job->amp.fp8, self->operand, form);
    const ls_type *type = &piece->tensor.type;
    const ls_type matrix = {type->dtype, 2, {ls_rows(type), ls_row_length(type)}};
    const ls_type blocks = ls_type_of_blocks(&matrix, &args.attrs);
    ls_tensor inputs[2] = {{matrix, piece->tensor.data}};
    const ls_tensor types[] = {
        {ls_with_dtype(matrix, args.result.dtype)}, {blocks}, {ls_with_dtype(*type, LS_F64)}};
    const ls_tensor *outputs = ls_tensors_like(types, LS_LENGTH(types), &self->arena, error);
    if (!outputs || !ls_tensor_new(&inputs[1], &blocks, &self->arena, error) ||
        !find_amax(self, &args.attrs, &inputs[0], &inputs[1]) ||
        !evaluate("quantize", &args.attrs, inputs, outputs, 2, error))
        return false;

    const double factor = self->operand == LS_FP8_DY ? gradient_factor(job) : 1;
    const float *inverses = outputs[1].data;
    double *numbers = outputs[2].data;
    const int64_t count = ls_elements(type);
    ls_tensor_read(&outputs[0], 0, count, numbers);
    for (int64_t i = 0; i < count; i++)
        numbers[i] *= inverses[ls_block_of(&matrix, &args.attrs, i)] / factor;
    ls_piece rounded = *piece;
    rounded.name = ls_arena_format(&self->arena, "%s/%d", piece->name, form);
    rounded.tensor = outputs[2];
    return rounded.name ? ls_trace_put(into, 0, &rounded, error) : ls_out_of_memory(error);
}

ls_trace *ls_round_operands(const ls_trace_check *check, int step) {
    const ls_step *traced = &check->trace->steps[step];
    ls_trace *rounded = ls_trace_new(0, check->trace->n_ranks, check->error);
    bool ok = rounded;
    for (const ls_piece *piece = traced->pieces; ok && piece < traced->pieces + traced->n_pieces;
         piece++) {
        rounding self = {check, step};
        if (ls_parse_fp8_name(piece->name, &self.node, &self.operand))
            for (int form = 0; ok && form < ls_fp8_forms(&check->job->amp.fp8, self.operand);
                 form++)
                ok = put_form(&self, piece, form, rounded);
        else if (ls_quantity_is(piece->name, LS_IS_MASK))
            ok = ls_trace_put(rounded, 0, piece, check->error);
        ls_arena_free(&self.arena);
    }
    if (!ok)
        ls_trace_free(rounded);
    return ok ? rounded : NULL;
}
