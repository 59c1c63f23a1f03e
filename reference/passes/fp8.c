/* The fp8 pass. A linear layer is a 16-bit matmul of something that the inputs affect, x, by a
 * matrix that only parameters do, w. The pass turns it, and the two matmuls that the backward pass
 * has made for it, into products of FP8 tensors: E4M3 for x and w, and E5M2 for the gradient dy.
 * Gradients pass straight through the rounding. Each rank and micro-batch scales the piece that it
 * holds: by its own amax, by those of its blocks, or by the history that amax.c keeps.
 *
 * FP8 rounding magnifies the least difference between two correct runs to several percent, which
 * would drown every other error. So a run traces the three operands before their rounding, as
 * fp8/NODE/OPERAND, and the judges' steps fetch their own and go on with the run's. A step that is
 * also given the numbers that those were rounded to, as fp8/NODE/OPERAND/FORM, multiplies them with
 * its plain matmuls. */
#include "reference/passes/fp8.h"

#include "reference/base/glob.h"
#include "reference/ops/fp8.h"
#include "reference/ops/rules.h"
#include "reference/passes/pass.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

static const char *const operand_names[LS_FP8_OPERANDS] = {"x", "w", "dy"};

bool ls_parse_fp8_name(const char *name, int *node, ls_fp8_operand *operand) {
    const char *number = ls_after_prefix(name, LS_TRACE_FP8);
    char *end = NULL;
    const long value = number ? strtol(number, &end, 10) : 0;
    if (value <= 0 || value > INT_MAX || *end != '/')
        return false;
    *node = (int)value;
    for (*operand = 0; *operand < LS_FP8_OPERANDS; ++*operand)
        if (strcmp(end + 1, operand_names[*operand]) == 0)
            return true;
    return false;
}

int ls_fp8_forms(const ls_fp8 *fp8, ls_fp8_operand operand) {
    return fp8->scaling == LS_BLOCK_SCALING && operand != LS_FP8_W ? 2 : 1;
}

ls_args ls_fp8_args(const ls_fp8 *fp8, ls_fp8_operand operand, int form) {
    ls_args args = {.attrs.ints[LS_POWERS_OF_TWO] = fp8->powers_of_two,
                    .result.dtype = operand == LS_FP8_DY ? LS_E5M2 : LS_E4M3};
    if (fp8->scaling == LS_BLOCK_SCALING) {
        args.attrs.ints[LS_BLOCK_ROWS] = operand == LS_FP8_W || form == 1 ? LS_FP8_BLOCK : 1;
        args.attrs.ints[LS_BLOCK_COLUMNS] = form == 0 ? LS_FP8_BLOCK : 1;
    }
    return args;
}

typedef struct {
    const char *name;
    ls_value *wide;        /* in 16 bits, and placed */
    const ls_op *forms[2]; /* each a quantize, or the view of numbers that were fed as rounded */
} layer_operand;

typedef struct {
    bool is_linear;
    ls_value y;        /* the type and place of the forward result */
    bool transposed;   /* w is stored as [outputs, inputs] */
    ls_value *history; /* with delayed scaling */
    layer_operand operands[LS_FP8_OPERANDS];
} linear_layer;

static bool is_excluded(const ls_fp8 *fp8, const ls_op *op) {
    for (int i = 0; i < fp8->exclude.count; i++)
        if (ls_glob_covers(fp8->exclude.items[i], op->site.scope))
            return true;
    return false;
}

/* By node. The job's own graph decides, so every plan has the same layers. */
static linear_layer *find_layers(ls_compilation *compilation) {
    const ls_job *job = compilation->job;
    ls_builder *builder = &compilation->builder;
    int last_node = 0;
    LS_EACH_OP(op, job->graph)
        last_node = op->site.node > last_node ? op->site.node : last_node;
    linear_layer *layers = ls_builder_alloc(builder, last_node + 1, sizeof *layers);
    unsigned *roles = ls_builder_alloc(builder, job->graph->n_values, sizeof *roles);
    if (!layers || !roles)
        return NULL;
    LS_EACH_OP(op, job->graph) {
        const ls_leaf *leaf = ls_op_is(op, "feed") ? ls_leaf_of_feed(job, op->args.name) : NULL;
        for (int i = 0; i < op->n_inputs && op->n_outputs; i++)
            roles[op->outputs[0]->id] |= roles[op->inputs[i]->id];
        if (leaf && leaf->role != LS_CONSTANT)
            roles[op->outputs[0]->id] = 1U << leaf->role;
        if (ls_op_is(op, "matmul") && op->site.node > 0 && !op->site.custom)
            layers[op->site.node].is_linear =
                !op->args.attrs.ints[0] && roles[op->inputs[0]->id] & 1U << LS_INPUT &&
                op->inputs[1]->type.ndim == 2 && roles[op->inputs[1]->id] == 1U << LS_PARAM &&
                !is_excluded(&job->amp.fp8, op);
    }
    return layers;
}

/* Rounding a summand of dy is not rounding dy, and would give the layer no one meaning. */
static void require_own_rows(ls_compilation *compilation, const ls_value *y) {
    for (ls_mesh_axis axis = 0; axis < LS_MESH_AXES; axis++)
        if (ls_splits_batch(axis) && compilation->size[axis] > 1 && !(y->split & 1U << axis))
            ls_builder_fail(&compilation->builder, LS_INVALID,
                            "this linear layer's rows are not those of the batch, so it cannot run "
                            "in FP8 with %s; list its block in amp.fp8.exclude",
                            axis == LS_MESH_MICRO ? "accumulate" : ls_axes[axis].name);
}

static ls_value *emit_matrix(ls_builder *builder, ls_value *x) {
    const ls_args matrix = {
        .result = {x->type.dtype, 2, {ls_rows(&x->type), ls_row_length(&x->type)}}};
    return LS_EMIT(builder, "reshape", &matrix, x);
}

static ls_value *feed_like(ls_builder *builder, const char *name, const ls_value *model) {
    return ls_placed_like(ls_emit_feed(builder, name, &model->type), model);
}

static void take_operand(ls_compilation *compilation, linear_layer *layer, ls_fp8_operand which,
                         ls_value *x) {
    ls_builder *builder = &compilation->builder;
    layer_operand *operand = &layer->operands[which];
    operand->name =
        ls_builder_text(builder, LS_TRACE_FP8 "%d/%s", builder->site.node, operand_names[which]);
    operand->wide = x;
    ls_emit_fetch(builder, operand->name, x);
    if (layer->history && !compilation->recorded) /* amax.c finds it by its name */
        ls_emit_op(builder, "amax", &x, 1, &(ls_args){.name = operand->name});
}

static const ls_op *make_form(ls_compilation *compilation, const linear_layer *layer,
                              ls_fp8_operand which, int form) {
    ls_builder *builder = &compilation->builder;
    const layer_operand *operand = &layer->operands[which];
    ls_value *x = operand->wide;
    if (compilation->recorded) {
        const char *rounded = ls_builder_text(builder, "%s/%d", operand->name, form);
        if (ls_index_find(compilation->recorded, rounded) >= 0)
            return emit_matrix(builder, feed_like(builder, rounded, x))->producer;
        x = feed_like(builder, operand->name, x);
    }
    const ls_args args = ls_fp8_args(&compilation->job->amp.fp8, which, form);
    ls_args blocks = {args.attrs};
    blocks.attrs.ints[LS_POWERS_OF_TWO] = 0;
    ls_value *inputs[2] = {emit_matrix(builder, x)};
    inputs[1] = LS_EMIT(builder, "amax", &blocks,
                        layer->history ? ls_emit_slice(builder, layer->history, 1, which, which + 1)
                                       : inputs[0]);
    return ls_emit_op(builder, "quantize", inputs, LS_LENGTH(inputs), &args);
}

/* Turns `op`, a matmul of these operands, into a view of their new product. */
static void multiply(ls_compilation *compilation, linear_layer *layer, ls_op *op,
                     ls_fp8_operand left, ls_fp8_operand right) {
    ls_builder *builder = &compilation->builder;
    const ls_fp8 *fp8 = &compilation->job->amp.fp8;
    const ls_op *forms[2];
    for (int side = 0; side < 2; side++) {
        const ls_fp8_operand which = side ? right : left;
        const int form = right == LS_FP8_W ? 0 : ls_fp8_forms(fp8, which) - 1;
        const ls_op **made = &layer->operands[which].forms[form];
        forms[side] = *made = *made ? *made : make_form(compilation, layer, which, form);
    }
    if (!ls_builder_ok(builder))
        return;
    ls_value *const *a = forms[0]->outputs, *const *b = forms[1]->outputs;
    const ls_type result = op->outputs[0]->type;
    ls_args args = {op->args.attrs, .result.dtype = result.dtype};
    if (ls_op_is(forms[0], "quantize")) {
        if (fp8->scaling == LS_BLOCK_SCALING)
            args.attrs.ints[LS_SCALED_LINES] = right == LS_FP8_W ? LS_FP8_BLOCK : 1;
        op->inputs[0] = LS_EMIT(builder, "scaled_matmul", &args, a[0], b[0], a[1], b[1]);
    } else {
        op->inputs[0] = LS_EMIT(builder, "matmul", &args, a[0], b[0]);
    }
    op->def = ls_find_op("reshape");
    op->args = (ls_args){.result = result};
    op->n_inputs = 1;
}

static void visit_forward(ls_compilation *compilation, linear_layer *layer, ls_op *op) {
    ls_builder *builder = &compilation->builder;
    const ls_fp8 *fp8 = &compilation->job->amp.fp8;
    layer->y = *op->outputs[0];
    layer->y.partial = 0; /* a summand's gradient is that of the sum */
    layer->transposed = op->args.attrs.ints[1];
    require_own_rows(compilation, &layer->y);
    if (fp8->scaling == LS_DELAYED_SCALING)
        layer->history =
            ls_emit_feed(builder, ls_builder_text(builder, LS_TRACE_AMAX "%d", op->site.node),
                         &(ls_type){LS_F32, 2, {fp8->history, LS_FP8_OPERANDS}});
    take_operand(compilation, layer, LS_FP8_X, op->inputs[0]);
    take_operand(compilation, layer, LS_FP8_W, op->inputs[1]);
    multiply(compilation, layer, op, LS_FP8_X, LS_FP8_W);
}

/* As matmul's gradient rule has them: dx = dy w', and dw = x' dy or, transposed, dy' x. */
static void visit_backward(ls_compilation *compilation, linear_layer *layer, ls_op *op) {
    ls_builder *builder = &compilation->builder;
    const bool makes_dw = op->args.attrs.ints[0];
    const int place_of_dy = makes_dw && !layer->transposed;
    if (!layer->operands[LS_FP8_DY].wide) {
        ls_value *dy = LS_EMIT(builder, "reshape", &(ls_args){.result = layer->y.type},
                               op->inputs[place_of_dy]);
        take_operand(compilation, layer, LS_FP8_DY, ls_placed_like(dy, &layer->y));
    }
    /* A view that was made for this matmul would keep the 16-bit x alive. */
    if (makes_dw && layer->y.type.ndim > 2)
        ls_program_remove(builder->program, op->inputs[!place_of_dy]->producer);
    const ls_fp8_operand other = makes_dw ? LS_FP8_X : LS_FP8_W;
    multiply(compilation, layer, op, place_of_dy ? other : LS_FP8_DY,
             place_of_dy ? LS_FP8_DY : other);
}

void ls_use_fp8(ls_compilation *compilation) {
    ls_builder *builder = &compilation->builder;
    linear_layer *layers =
        compilation->job->amp.fp8.scaling == LS_NO_FP8 ? NULL : find_layers(compilation);
    for (ls_op *op = builder->program->first; layers && op && ls_builder_ok(builder);
         op = op->next) {
        if (!ls_op_is(op, "matmul") || !layers[op->site.node].is_linear ||
            !ls_is_half(op->outputs[0]->type.dtype))
            continue;
        ls_emit_before(builder, op);
        if (op->site.phase == LS_FORWARD)
            visit_forward(compilation, &layers[op->site.node], op);
        else
            visit_backward(compilation, &layers[op->site.node], op);
    }
}
