/* junit.xml, in the part of the format that both Jenkins and GitLab read. Each backend is a suite.
 */
#include "harness/report/formats.h"

#include <stdlib.h>
#include <string.h>

typedef enum { PASSED, FAILURE, ERROR, SKIPPED, OUTCOMES } outcome;

typedef struct {
    FILE *out;
    const json_t *record;
    const json_t *tested; /* this suite's entry in the overview */
    bool with_seed;
} suite;

static outcome outcome_of(const json_t *record, const json_t *result) {
    if (!ls_counts_against(record, result))
        return ls_result_passed(result) ? PASSED : SKIPPED;
    return ls_status_is(result, "error") || ls_status_is(result, "timeout") ? ERROR : FAILURE;
}

static void print_attribute(FILE *out, const char *name, const char *value) {
    fprintf(out, " %s=\"", name);
    ls_print_markup(out, value);
    fputc('"', out);
}

/* BACKEND.FILE. Jenkins takes what follows the last dot as the class, so the ending must go. */
static void print_class(const suite *in, const char *id) {
    const char *end = strstr(id, "::");
    size_t length = end ? (size_t)(end - id) : strlen(id);
    if (length > 4 && strncmp(id + length - 4, ".lua", 4) == 0)
        length -= 4;
    fputs(" classname=\"", in->out);
    ls_print_markup(in->out, ls_text_at(in->tested, "label"));
    fputs(ls_flag_at(in->tested, "gpu") ? "." : " (no GPU).", in->out);
    ls_print_span(in->out, id, length, LS_MARKUP);
    fputc('"', in->out);
}

static bool print_outcome(const suite *in, const json_t *result) {
    static const char *const elements[OUTCOMES] = {"system-out", "failure", "error", "skipped"};
    const outcome kind = outcome_of(in->record, result);
    const char *message = ls_text_at(json_object_get(result, "failure"), "message");
    ls_auto_free char *text = ls_failure_text(result);
    if (!text)
        return false;
    fprintf(in->out, "      <%s", elements[kind]);
    if (kind != PASSED) {
        print_attribute(in->out, "type", ls_status_of(result));
        print_attribute(in->out, "message",
                        kind == SKIPPED || !*message ? ls_text_at(result, "reason") : message);
    }
    fputs(ls_status_is(result, "xpass") ? ">Passed, although it was expected to fail.\n" : ">",
          in->out);
    ls_print_lines(in->out, text, "", LS_MARKUP);
    fprintf(in->out, "</%s>\n", elements[kind]);
    return true;
}

static bool print_case(const suite *in, const json_t *result) {
    json_auto_t *name = ls_result_name(result, in->with_seed);
    if (!name)
        return false;
    fputs("    <testcase", in->out);
    print_class(in, ls_text_at(result, "id"));
    print_attribute(in->out, "name", json_string_value(name));
    fprintf(in->out, " time=\"%.3f\"", ls_seconds_of(result));
    if (ls_status_is(result, "pass") && !json_object_get(result, "on_cpu")) {
        fputs("/>\n", in->out);
        return true;
    }
    fputs(">\n", in->out);
    const bool ok = print_outcome(in, result);
    fputs("    </testcase>\n", in->out);
    return ok;
}

static bool print_properties(const suite *in) {
    json_auto_t *environment = ls_environment(ls_part(json_object_get(in->tested, "run"), 0));
    if (!environment)
        return false;
    fputs("    <properties>\n", in->out);
    LS_EACH_MEMBER(key, value, environment) {
        fputs("      <property", in->out);
        print_attribute(in->out, "name", key);
        print_attribute(in->out, "value", json_string_value(value));
        fputs("/>\n", in->out);
    }
    fputs("    </properties>\n", in->out);
    return true;
}

static bool print_suite(const suite *in) {
    const json_t *cases = json_object_get(json_object_get(in->tested, "run"), "cases");
    const size_t tests = json_array_size(cases);
    size_t counts[OUTCOMES] = {0};
    double seconds = 0;
    for (size_t i = 0; i < tests; i++) {
        counts[outcome_of(in->record, json_array_get(cases, i))]++;
        seconds += ls_seconds_of(json_array_get(cases, i));
    }
    fputs("  <testsuite name=\"", in->out);
    ls_print_markup(in->out, ls_text_at(in->tested, "label"));
    fprintf(
        in->out,
        " (%s)\" tests=\"%zu\" failures=\"%zu\" errors=\"%zu\" skipped=\"%zu\" time=\"%.3f\">\n",
        ls_text_at(in->tested, "text"), tests, counts[FAILURE], counts[ERROR], counts[SKIPPED],
        seconds);
    bool ok = print_properties(in);
    for (size_t i = 0; ok && i < json_array_size(cases); i++)
        ok = print_case(in, json_array_get(cases, i));
    fputs("  </testsuite>\n", in->out);
    return ok;
}

/* A CI server sees only test cases, so a run that proves nothing needs one that is red. */
static void print_void_run(FILE *out, const char *message) {
    fprintf(out,
            "  <testsuite name=\"lockstep\" tests=\"1\" failures=\"0\" errors=\"1\" skipped=\"0\""
            " time=\"0.000\">\n"
            "    <testcase classname=\"lockstep.run\" name=\"the run is whole\" time=\"0.000\">\n"
            "      <error type=\"run\" message=\"%s\">%s</error>\n"
            "    </testcase>\n"
            "  </testsuite>\n",
            message, message);
}

bool ls_format_junit(FILE *out, const json_t *record, const json_t *overview) {
    const json_t *tested = json_object_get(overview, "tested");
    suite in = {.out = out, .record = record, .with_seed = ls_has_many_seeds(record)};
    fputs("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"lockstep\">\n", out);
    LS_EACH_ITEM(entry, tested) {
        in.tested = entry;
        if (!print_suite(&in))
            return false;
    }
    if (!ls_flag_at(record, "complete"))
        print_void_run(out, "The run is incomplete: some cases have no result.");
    else if (ls_count_cards(record, "ecc_uncorrected") > 0)
        print_void_run(out, "A card had uncorrected ECC errors.");
    else if (ls_a_fault_escaped(record))
        print_void_run(out, "A planted fault escaped.");
    else if (ls_flag_at(overview, "idle"))
        print_void_run(out, "A backend ran no case.");
    fputs("</testsuites>\n", out);
    return true;
}
