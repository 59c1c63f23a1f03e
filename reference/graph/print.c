/* A program as text, one op a line. */
#include "reference/graph/op.h"

#include <inttypes.h>
#include <string.h>

static void print_attributes(FILE *out, const ls_op *op) {
    const ls_op_def *def = op->def;
    for (int i = 0; i < LS_INT_ATTRS && def->ints[i]; i++)
        if (op->args.attrs.ints[i] != 0)
            fprintf(out, " %s=%" PRId64, def->ints[i], op->args.attrs.ints[i]);
    for (int i = 0; i < LS_REAL_ATTRS && def->reals[i]; i++)
        fprintf(out, " %s=%.9g", def->reals[i], op->args.attrs.reals[i]);
}

static void print_op(FILE *out, const ls_op *op) {
    for (int i = 0; i < op->n_outputs; i++)
        fprintf(out, "%%%d:%s%s", op->outputs[i]->id, ls_type_text(&op->outputs[i]->type).text,
                i + 1 < op->n_outputs ? ", " : " = ");
    fprintf(out, "%s(", op->def->name);
    for (int i = 0; i < op->n_inputs; i++)
        fprintf(out, "%s%%%d", i ? ", " : "", op->inputs[i]->id);
    fputc(')', out);
    if (op->args.name)
        fprintf(out, " \"%s\"", op->args.name);
    print_attributes(out, op);
    if (op->site.source[0]) {
        const char *slash = strrchr(op->site.source, '/');
        fprintf(out, "  # %s%s%s", op->site.scope, op->site.scope[0] ? " " : "",
                slash ? slash + 1 : op->site.source);
    }
}

void ls_print_program(FILE *out, const ls_program *program) {
    int position = 0;
    LS_EACH_OP(op, program) {
        fprintf(out, "%5d  %-9s  ", position++, ls_phase_name(op->site.phase));
        print_op(out, op);
        fputc('\n', out);
    }
}
