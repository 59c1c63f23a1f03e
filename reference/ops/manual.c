#include "reference/ops/manual.h"

#include "reference/ops/family.h"

#include <string.h>

enum { PAGE_WIDTH = 100 };

static const char *const preface[] = {
    "# Ops",
    "What a device must compute for each op. This page is printed from the op table in "
    "`reference/ops/`: change the table, then run "
    "`tools/update-docs`.",
    "## Reading an entry",
    "The first line lists inputs and outputs in the order of `ls_call`; `[, x]` may be absent. "
    "Attributes are listed in the order of `ls_attrs`. Axes count from 0. Any length may be 0. A "
    "shape or dtype that the inputs do not decide is that of the output which the call brings. A "
    "collective's call has no attributes; they tell the passes which group it runs in.",
    "T is the floating dtype that an op's tensors share, unless the entry says otherwise. C is the "
    "type of the arithmetic: f64 for f64, and f32 for f32, f16 and bf16. A device widens to C, "
    "computes, and rounds each output once, to nearest even. Real attributes are first rounded to "
    "C; a divisor need not be.",
    "## What the audit allows",
    "An **exact** op must give the correctly rounded result, bit for bit, the sign of zero "
    "included. All NaNs are one value.",
    "Any other element may be off by half an ULP of its dtype, plus a slack: the worst error of "
    "the entry's formula in C, with or without fused multiply-add. The "
    "slack grows with the sizes of the terms, not of the result; u is C's unit roundoff. It covers "
    "intermediates that underflow. In f64 it is doubled, as the reference rounds too.",
    "A matmul, and any sum in f64, may add in any order. Every other sum is allowed the error of "
    "chains of at most 4096 terms, added one after another and joined in a balanced tree, in an "
    "order that does not depend on the data. Only the error is judged: a longer chain passes where "
    "it is as accurate, and fails where it drifts or stalls.",
    "Where the slack is over half of a result, and over half of the Euclidean norm of its terms, "
    "the call is inconclusive.",
    "NaN never passes for a number and infinities must match, unless an intermediate of the "
    "formula is infinite or can overflow C. Then any infinity or NaN passes. Any number passes too "
    "where the overflow could leave one, as in a variance, and in f64, where the reference "
    "overflows as well.",
    "| Liberty | What it adds |\n"
    "|---|---|\n"
    "| `ulps` | That error in each exp, log, tanh, erf and rsqrt. |\n"
    "| `tf32` | To f32 matmuls, `2^-9 * sum(abs(a * b))`. |\n"
    "| `half_split_k` | To 16-bit matmuls, up to 32 roundings of partial sums to T. |\n"
    "| `half_accumulator` | To 16-bit matmuls, a rounding to T of each product and each sum. |\n"
    "| `truncating_matmul` | A matmul may round its sums toward zero; a subnormal operand counts "
    "as "
    "the smallest normal one. |\n"
    "| `fp8_sum_bits`, `fp8_sum_span` | To FP8 matmuls, `9/8 * span * 2^-bits * sum(abs(a * b))`. "
    "The span is at most k, or a block. |\n"
    "| `flushes_subnormals` | A subnormal result may be 0. A call may read all of its subnormal "
    "inputs as 0, or all but the f16 ones. |",
};

/* Breaks lines at spaces, but not inside `code`, nor in a table. */
static void print_paragraph(FILE *out, const char *text) {
    size_t column = 0;
    bool is_table = text[0] == '|';
    while (*text) {
        size_t length = 0;
        for (bool in_code = false; text[length] && (in_code || !strchr(" \n", text[length]));)
            in_code ^= text[length++] == '`';
        if (column > 0) {
            bool fits = is_table || column + 1 + length <= PAGE_WIDTH;
            fputc(fits ? ' ' : '\n', out);
            column = fits ? column + 1 : 0;
        }
        fwrite(text, 1, length, out);
        column += length;
        for (text += length; *text == ' ' || *text == '\n'; text++) {
            if (*text == '\n') {
                fputc('\n', out);
                column = 0;
            }
        }
    }
    fputc('\n', out);
}

static void print_names(FILE *out, const char *title, const char *const *names, int limit) {
    if (!names[0])
        return;
    fprintf(out, "%s: %s", title, names[0]);
    for (int i = 1; i < limit && names[i]; i++)
        fprintf(out, ", %s", names[i]);
    fputc('\n', out);
}

static void print_traits(FILE *out, const ls_op_def *def) {
    static const char *const lists[] = {
        [LS_AMP_WHITE] = "white",       [LS_AMP_GRAY] = "gray",
        [LS_AMP_UNLISTED] = "unlisted", [LS_AMP_BLACK_AT_O1] = "black at O1",
        [LS_AMP_BLACK] = "black",
    };
    const char *traits[4] = {0};
    int count = 0;
    if (!def->kernel)
        traits[count++] = "never reaches a device";
    else if (def->flags & LS_OP_EXACT)
        traits[count++] = "exact";
    if (def->flags & LS_OP_ANY_DTYPE)
        traits[count++] = "also i64, u8 and FP8";
    if (def->flags & LS_OP_PUBLIC)
        traits[count++] = "may appear in a model";
    print_names(out, "notes", traits, LS_LENGTH(traits));
    if (def->flags & LS_OP_PUBLIC)
        print_names(out, "AMP list", &lists[def->amp], 1);
}

static void print_op(FILE *out, const ls_op_def *def) {
    fprintf(out, "\n### %s\n\n```\n%s\n", def->name, def->signature);
    print_names(out, "ints", def->ints, LS_INT_ATTRS);
    print_names(out, "reals", def->reals, LS_REAL_ATTRS);
    print_traits(out, def);
    fputs("```\n\n", out);
    print_paragraph(out, def->meaning);
}

void ls_print_op_manual(FILE *out) {
    for (int i = 0; i < LS_LENGTH(preface); i++) {
        fputs(i > 0 ? "\n" : "", out);
        print_paragraph(out, preface[i]);
    }
    for (int i = 0; ls_family_at(i); i++) {
        const ls_family *family = ls_family_at(i);
        fprintf(out, "\n## %s\n", family->title);
        for (int j = 0; j < family->count; j++)
            print_op(out, &family->ops[j]);
    }
}
