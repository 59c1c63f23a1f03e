/* One case's failure as text, for a terminal and for the formats that quote it. */
#include "harness/base/json.h"
#include "harness/report/record.h"
#include "harness/report/text.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define LABEL "  %-8s "
static const char under_label[] = "           ";

static void print_row(FILE *out, const char *label, const char *text) {
    if (!*text)
        return;
    fprintf(out, LABEL, label);
    ls_print_lines(out, text, under_label, LS_PLAIN);
    fputc('\n', out);
}

static void print_cause(FILE *out, const json_t *failure) {
    const char *judge = ls_text_at(failure, "judge");
    fputs("  ", out);
    ls_print_text(out, judge);
    fputs(*judge ? ": " : "", out);
    ls_print_lines(out, ls_text_at(failure, "message"), "    ", LS_PLAIN);
    fputc('\n', out);
}

/* step 2, rank 1, op matmul, phase backward, scope block1.fc */
static void print_place(FILE *out, const json_t *failure) {
    static const char *const keys[] = {"step", "rank", "op", "phase", "scope"};
    bool started = false;
    for (int i = 0; i < LS_LENGTH(keys); i++) {
        const bool is_count = json_is_integer(json_object_get(failure, keys[i]));
        if (!is_count && !*ls_text_at(failure, keys[i]))
            continue;
        if (!started)
            fprintf(out, LABEL, "at");
        fprintf(out, "%s%s ", started ? ", " : "", keys[i]);
        if (is_count)
            fprintf(out, "%lld", (long long)ls_integer_at(failure, keys[i]));
        ls_print_text(out, ls_text_at(failure, keys[i]));
        started = true;
    }
    if (started)
        fputc('\n', out);
}

static void print_integers(FILE *out, const json_t *array) {
    fputc('[', out);
    for (size_t i = 0; i < json_array_size(array); i++)
        fprintf(out, "%s%lld", i ? ", " : "",
                (long long)json_integer_value(json_array_get(array, i)));
    fputc(']', out);
}

/* grad/w f16[8, 64], element [3, 17] */
static void print_tensor(FILE *out, const json_t *failure) {
    const json_t *shape = json_object_get(failure, "shape");
    const json_t *element = json_object_get(failure, "element");
    if (!*ls_text_at(failure, "tensor"))
        return;
    fprintf(out, LABEL, "tensor");
    ls_print_text(out, ls_text_at(failure, "tensor"));
    if (json_is_array(shape)) {
        fputc(' ', out);
        ls_print_text(out, ls_text_at(failure, "dtype"));
        print_integers(out, shape);
    }
    if (json_array_size(element) > 0) {
        fputs(", element ", out);
        print_integers(out, element);
    } else if (!json_is_array(element) && json_is_integer(json_object_get(failure, "index"))) {
        fprintf(out, ", element %lld", (long long)ls_integer_at(failure, "index"));
    }
    fputc('\n', out);
}

static void print_values(FILE *out, const json_t *failure) {
    double got = 0, want = 0, bound = 0;
    if (!ls_json_to_number(json_object_get(failure, "got"), &got) ||
        !ls_json_to_number(json_object_get(failure, "want"), &want))
        return;
    /* Nine digits tell any two f32 values apart; closer values need all seventeen. */
    const double error = fabs(got - want);
    const int digits = error > 0 && error < 2e-8 * fabs(want) ? 17 : 9;
    fprintf(out, LABEL "%.*g\n" LABEL "%.*g\n", "got", digits, got, "want", digits, want);
    if (!ls_json_to_number(json_object_get(failure, "bound"), &bound) || isnan(bound))
        return;
    fprintf(out, LABEL "%.3g, allowed %.3g", "error", error, bound);
    if (error > bound && isfinite(error / bound))
        fprintf(out, " (%.3g times as much)", error / bound);
    fputc('\n', out);
}

static void print_borrowed(FILE *out, const json_t *ops) {
    for (size_t i = 0; i < json_array_size(ops); i++) {
        fputs(i ? ", " : "  on CPU   ", out);
        ls_print_text(out, json_string_value(json_array_get(ops, i)));
        fputs(i + 1 == json_array_size(ops) ? "\n" : "", out);
    }
}

void ls_print_failure(FILE *out, const json_t *result, const char *folder) {
    const json_t *failure = json_object_get(result, "failure");
    const char *source = ls_text_at(failure, "source");
    const char *case_source = ls_text_at(failure, "case_source");
    const char *rerun = ls_text_at(failure, "rerun");
    if (json_is_object(failure))
        print_cause(out, failure);
    print_row(out, "reason", ls_text_at(result, "reason"));
    print_place(out, failure);
    print_row(out, "line", source);
    print_tensor(out, failure);
    print_values(out, failure);
    const json_t *bound = json_object_get(failure, "bound");
    /* Bits say something of one op's output, or where equal bits were due; not of a whole step. */
    if (*ls_text_at(failure, "op") || (json_is_number(bound) && json_number_value(bound) == 0))
        print_row(out, "flipped", ls_text_at(failure, "flipped_bits"));
    print_row(out, "hint", ls_text_at(failure, "hint"));
    print_row(out, "device", ls_text_at(result, "device"));
    print_row(out, "card", ls_text_at(result, "card"));
    print_row(out, "time", ls_text_at(result, "time"));
    print_borrowed(out, json_object_get(result, "on_cpu"));
    if (!*case_source && !*source)
        case_source = ls_text_at(result, "source");
    print_row(out, "case", strcmp(case_source, source) != 0 ? case_source : "");
    const char *saved = ls_text_at(failure, "saved");
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder ? folder : "", saved);
    print_row(out, "saved", folder && *saved ? path : saved);
    print_row(out, "job", ls_text_at(failure, "job"));
    print_row(out, "rerun", *rerun ? rerun : ls_text_at(result, "rerun"));
}

char *ls_failure_text(const json_t *result) {
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return NULL;
    ls_print_failure(out, result, NULL);
    const bool written = !ferror(out);
    if (fclose(out) == 0 && written)
        return text;
    free(text);
    return NULL;
}
