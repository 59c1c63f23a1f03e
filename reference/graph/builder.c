/* Adding ops to a program. */
#include "reference/base/limits.h"
#include "reference/graph/op.h"

#include <stdarg.h>

void ls_builder_start(ls_builder *builder, ls_program *program, ls_error *error) {
    *builder = (ls_builder){.program = program, .error = error, .site = {"", ""}};
    builder->placeholder.type = (ls_type){LS_F32, 2, {1, 1}};
    builder->placeholder.producer = &builder->placeholder_op;
    for (int i = 0; i < LS_MAX_OUTPUTS; i++)
        builder->placeholder_op.outputs[i] = &builder->placeholder;
    error->status = LS_OK;
    error->message[0] = '\0';
}

bool ls_builder_ok(const ls_builder *builder) {
    return builder->error->status == LS_OK;
}

static void add_source(ls_builder *builder) {
    if (builder->site.source && builder->site.source[0])
        ls_error_prefix(builder->error, "%s", builder->site.source);
}

void ls_builder_fail(ls_builder *builder, ls_status status, const char *format, ...) {
    if (!ls_builder_ok(builder))
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(builder->error->message, sizeof builder->error->message, format, arguments);
    va_end(arguments);
    builder->error->status = status;
    add_source(builder);
}

void *ls_builder_alloc(ls_builder *builder, int count, size_t size) {
    void *memory = ls_arena_alloc(builder->program->arena, (size_t)count, size);
    if (!memory)
        ls_builder_fail(builder, LS_FAILED, "out of memory");
    return memory;
}

const char *ls_builder_text(ls_builder *builder, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *text = ls_arena_vformat(builder->program->arena, format, arguments);
    va_end(arguments);
    if (!text)
        ls_builder_fail(builder, LS_FAILED, "out of memory");
    return text ? text : "";
}

static bool infer(ls_builder *builder, ls_op *op, ls_outputs *outputs) {
    if (!ls_builder_ok(builder))
        return false;
    if (op->def->locate && op->n_inputs >= op->def->min_inputs)
        op->def->locate(op);
    if (ls_infer_op(op, builder->program->untyped, outputs, builder->error))
        return true;
    add_source(builder);
    return false;
}

ls_op *ls_emit_op(ls_builder *builder, const char *op_name, ls_value *const *inputs, int n_inputs,
                  const ls_args *args) {
    ls_program *program = builder->program;
    const ls_op_def *def = ls_find_op(op_name);
    if (!def)
        ls_builder_fail(builder, LS_INVALID, "there is no op '%s'", op_name);
    if (program->n_ops >= LS_MAX_OPS)
        ls_builder_fail(builder, LS_INVALID, "the program passes the limit of %d ops", LS_MAX_OPS);
    ls_op *op = ls_builder_alloc(builder, 1, sizeof *op);
    ls_value **own_inputs = ls_builder_alloc(builder, n_inputs, sizeof(ls_value *));
    if (!def || !op || !own_inputs)
        return &builder->placeholder_op;

    *op = (ls_op){.def = def, .site = builder->site, .n_inputs = n_inputs, .inputs = own_inputs};
    if (args)
        op->args = *args;
    for (int i = 0; i < n_inputs; i++)
        own_inputs[i] = inputs[i];

    ls_outputs outputs = {0};
    ls_value *values = NULL;
    if (infer(builder, op, &outputs))
        values = ls_builder_alloc(builder, outputs.count, sizeof *values);
    if (!values)
        return &builder->placeholder_op;
    op->n_outputs = outputs.count;
    for (int i = 0; i < outputs.count; i++) {
        values[i] = (ls_value){.id = program->n_values++,
                               .type = outputs.types[i],
                               .region = ls_whole_region(&outputs.types[i]),
                               .producer = op};
        op->outputs[i] = &values[i];
    }
    ls_program_insert(program, op, builder->before);
    return op;
}

void ls_reinfer(ls_builder *builder, ls_op *op) {
    ls_outputs outputs = {0};
    if (infer(builder, op, &outputs))
        for (int i = 0; i < op->n_outputs; i++)
            op->outputs[i]->type = outputs.types[i];
}

ls_value *ls_emit_feed(ls_builder *builder, const char *name, const ls_type *type) {
    const ls_args args = {.result = *type, .name = name};
    return ls_emit_op(builder, "feed", NULL, 0, &args)->outputs[0];
}

void ls_emit_fetch(ls_builder *builder, const char *name, ls_value *x) {
    ls_emit_op(builder, "fetch", &x, 1, &(ls_args){.name = name});
}

ls_value *ls_emit_scalar(ls_builder *builder, ls_dtype dtype, double value) {
    const ls_args args = {.attrs.reals = {value}, .result.dtype = dtype};
    return ls_emit_op(builder, "fill", NULL, 0, &args)->outputs[0];
}

ls_value *ls_placed_like(ls_value *x, const ls_value *model) {
    x->region = model->region;
    x->split = model->split;
    x->partial = model->partial;
    return x;
}

ls_value *ls_emit_cast(ls_builder *builder, ls_value *x, ls_dtype dtype) {
    if (x->type.dtype == dtype)
        return x;
    const ls_args args = {.result.dtype = dtype};
    return ls_placed_like(LS_EMIT(builder, "cast", &args, x), x);
}

ls_value *ls_emit_reshape(ls_builder *builder, ls_value *x, const ls_type *shape) {
    if (ls_same_shape(&x->type, shape))
        return x;
    const ls_args args = {.result = *shape};
    return LS_EMIT(builder, "reshape", &args, x);
}

ls_value *ls_emit_slice(ls_builder *builder, ls_value *x, int axis, int64_t from, int64_t to) {
    if (from == 0 && to == x->type.shape[axis])
        return x;
    const ls_args args = {.attrs.ints = {axis, from, to}};
    return LS_EMIT(builder, "slice", &args, x);
}

ls_value *ls_emit_pad(ls_builder *builder, ls_value *x, int axis, int64_t from, int64_t length) {
    if (length == x->type.shape[axis])
        return x;
    const ls_args args = {.attrs.ints = {axis, from, length}};
    return LS_EMIT(builder, "pad", &args, x);
}
