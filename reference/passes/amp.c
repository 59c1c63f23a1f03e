/* The amp pass. In program order it picks the type in which each op runs, from the op's class and
 * its inputs' types, and casts the inputs that have another. Afterwards an op's floating inputs
 * share one type, apart from a norm's gain and bias. A value is cast to a type once, for all its
 * readers, so their gradients are added before the cast back, as in the frameworks. A job without
 * AMP needs the pass too, to promote mixed inputs. The rules are Paddle's unless the policy brings
 * lists of its own. */
#include "reference/base/glob.h"
#include "reference/passes/pass.h"

typedef struct {
    int uses;
    bool normalises;            /* is the gain or bias of a norm */
    ls_value *casts[LS_DTYPES]; /* made once, for all who need them */
} value_facts;

static bool is_number(const ls_value *x) {
    return ls_op_is(x->producer, "fill");
}

static bool is_param(const ls_value *x) {
    return ls_op_is(x->producer, "feed") && ls_after_prefix(x->producer->args.name, LS_TRACE_PARAM);
}

static bool is_wide_input(const ls_op *op, int input) {
    return input < 32 && op->def->wide_inputs >> input & 1;
}

static bool votes(const ls_op *op, int input) {
    const ls_value *x = op->inputs[input];
    return ls_is_float(x->type.dtype) && !is_number(x) &&
           (!is_wide_input(op, input) || x->type.dtype == LS_F64);
}

/* The widest dtype among the inputs that vote, or `otherwise` when none does. */
static ls_dtype widest_input(const ls_op *op, bool with_params, ls_dtype otherwise) {
    bool any = false;
    for (int i = 0; i < op->n_inputs; i++) {
        if (!votes(op, i) || (!with_params && is_param(op->inputs[i])))
            continue;
        const ls_dtype dtype = op->inputs[i]->type.dtype;
        otherwise = any ? ls_promote(otherwise, dtype) : dtype;
        any = true;
    }
    return otherwise;
}

static ls_dtype last_computed_input(const ls_op *op, ls_dtype otherwise) {
    for (int i = op->n_inputs - 1; i >= 0; i--)
        if (votes(op, i) && !ls_op_is(op->inputs[i]->producer, "feed"))
            return op->inputs[i]->type.dtype;
    return otherwise;
}

/* An op that Lua calls by another's name answers to that too. */
static bool covers_op(const ls_names *list, const ls_op *op) {
    for (int i = 0; i < list->count; i++)
        if (ls_glob_covers(list->items[i], op->site.scope))
            return true;
    return ls_names_contain(list, op->def->name) ||
           (ls_op_is(op, "token_cross_entropy") && ls_names_contain(list, "cross_entropy")) ||
           (ls_op_is(op, "counted_mean") && ls_names_contain(list, "mean"));
}

/* Where a name in one custom list meets a scope in the other, the safer black wins. */
static ls_amp_class classify(const ls_compilation *compilation, const ls_op *op) {
    const ls_amp *amp = &compilation->job->amp;
    const ls_policy *policy = compilation->policy;
    if (covers_op(&amp->black, op))
        return LS_AMP_BLACK;
    if (covers_op(&amp->white, op))
        return LS_AMP_WHITE;
    if (policy->own_lists)
        return ls_names_contain(&policy->low, op->def->name)    ? LS_AMP_WHITE
               : ls_names_contain(&policy->wide, op->def->name) ? LS_AMP_BLACK
                                                                : LS_AMP_GRAY;
    if (op->def->amp == LS_AMP_BLACK_AT_O1)
        return amp->level == LS_O1 ? LS_AMP_BLACK : LS_AMP_UNLISTED;
    return op->def->amp;
}

static ls_dtype running_dtype(const ls_compilation *compilation, const ls_op *op) {
    const ls_amp *amp = &compilation->job->amp;
    const ls_dtype promoted = widest_input(op, true, op->outputs[0]->type.dtype);
    if (amp->level == LS_NO_AMP || promoted == LS_F64)
        return promoted;
    const ls_amp_class class = classify(compilation, op);
    if (class == LS_AMP_WHITE)
        return amp->dtype;
    if (class == LS_AMP_BLACK)
        return LS_F32;
    if (amp->promote == LS_PROMOTE_EAGER)
        return promoted;
    if (amp->promote == LS_PROMOTE_ACTIVATIONS)
        return widest_input(op, false, promoted);
    if (amp->level == LS_O2)
        return amp->dtype;
    return class == LS_AMP_GRAY ? last_computed_input(op, amp->dtype) : LS_F32;
}

/* A 16-bit norm takes its gain and bias in f32, unless both are already of its own dtype. */
static ls_dtype wide_dtype(const ls_op *op, ls_dtype dtype) {
    for (int i = 0; i < op->n_inputs; i++)
        if (is_wide_input(op, i) && op->inputs[i]->type.dtype != dtype)
            return ls_compute_dtype(dtype);
    return dtype;
}

static ls_value *convert(ls_builder *builder, value_facts *facts, ls_value *x, ls_dtype dtype) {
    if (!ls_is_float(x->type.dtype) || x->type.dtype == dtype)
        return x;
    if (is_number(x)) { /* rounded once, from the double */
        ls_args args = x->producer->args;
        args.result.dtype = dtype;
        if (--facts[x->id].uses == 0)
            ls_program_remove(builder->program, x->producer);
        return ls_emit_op(builder, "fill", NULL, 0, &args)->outputs[0];
    }
    ls_value **cast = &facts[x->id].casts[dtype];
    if (*cast)
        return *cast;
    ls_value *converted = ls_emit_cast(builder, x, dtype);
    if (builder->site.phase == LS_FORWARD) /* a custom backward runs later, or not at all */
        *cast = converted;
    return converted;
}

static void narrow_attributes(ls_op *op) {
    double *first = &op->args.attrs.reals[0];
    if (ls_op_is(op, "layer_norm"))
        *first = (float)*first;
    else if (ls_op_is(op, "dropout"))
        *first = 1 - (double)(1 - (float)*first);
}

static void type_op(ls_compilation *compilation, value_facts *facts, ls_op *op) {
    const ls_amp *amp = &compilation->job->amp;
    ls_builder *builder = &compilation->builder;
    ls_emit_before(builder, op);
    if (compilation->policy->f32_attributes)
        narrow_attributes(op);
    if (op->n_outputs && is_param(op->outputs[0])) {
        if (amp->level != LS_NO_AMP && amp->cast_params && op->args.result.dtype == LS_F32 &&
            !facts[op->outputs[0]->id].normalises)
            op->args.result.dtype = amp->dtype;
    } else if (ls_op_is(op, "custom_gradient")) {
        op->inputs[0] = convert(builder, facts, op->inputs[0], op->inputs[1]->type.dtype);
    } else if (op->def->amp != LS_AMP_NONE && ls_is_float(op->outputs[0]->type.dtype)) {
        const ls_dtype dtype = running_dtype(compilation, op), wide = wide_dtype(op, dtype);
        for (int i = 0; i < op->n_inputs; i++)
            op->inputs[i] =
                convert(builder, facts, op->inputs[i], is_wide_input(op, i) ? wide : dtype);
    }
    ls_reinfer(builder, op);
}

/* The cast carries the node of the op that it follows, whose result it stands for. */
static void widen_results(ls_compilation *compilation) {
    ls_builder *builder = &compilation->builder;
    for (ls_op *op = builder->program->first; op && ls_builder_ok(builder); op = op->next) {
        if (!ls_names_contain(&compilation->policy->widened, op->def->name) ||
            op->def->amp == LS_AMP_NONE || !ls_is_float(op->outputs[0]->type.dtype) ||
            op->outputs[0]->type.dtype == LS_F64)
            continue;
        ls_op *const rest = op->next; /* never NULL: a graph ends with a fetch */
        ls_emit_before(builder, rest);
        builder->site = op->site;
        ls_value *wide =
            LS_EMIT(builder, "cast", &(ls_args){.result.dtype = LS_F32}, op->outputs[0]);
        for (ls_op *user = rest; user && ls_builder_ok(builder); user = user->next)
            for (int i = 0; i < user->n_inputs; i++)
                if (user->inputs[i] == op->outputs[0])
                    user->inputs[i] = wide;
    }
}

void ls_insert_casts(ls_compilation *compilation) {
    ls_builder *builder = &compilation->builder;
    ls_program *program = builder->program;
    if (compilation->job->amp.level != LS_NO_AMP)
        widen_results(compilation);
    value_facts *facts = ls_builder_alloc(builder, program->n_values, sizeof *facts);
    if (!facts)
        return;
    LS_EACH_OP(op, program) {
        for (int i = 0; i < op->n_inputs; i++) {
            facts[op->inputs[i]->id].uses++;
            facts[op->inputs[i]->id].normalises |= is_wide_input(op, i);
        }
    }
    program->untyped = false;
    for (ls_op *op = program->first; op && ls_builder_ok(builder); op = op->next)
        type_op(compilation, facts, op);
}
