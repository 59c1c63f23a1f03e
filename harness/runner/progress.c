#include "harness/runner/progress.h"

#include "harness/report/record.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CLEAR_LINE "\r\033[K"
#define PLAIN "\033[0m"
#define RED "\033[1;31m"
#define GREEN "\033[32m"
#define YELLOW "\033[33m"

ls_progress ls_new_progress(int total, bool strict, bool seeds) {
    const char *type = getenv("TERM"), *no_colour = getenv("NO_COLOR");
    const bool terminal = isatty(STDOUT_FILENO) && type && strcmp(type, "dumb") != 0;
    return (ls_progress){terminal, terminal && !(no_colour && *no_colour), strict, seeds, total};
}

static void show_count(const ls_progress *progress) {
    if (progress->terminal)
        printf("%d of %d done, %d failed", progress->done, progress->total, progress->failed);
    fflush(stdout);
}

void ls_show_start(const ls_progress *progress, const json_t *backend,
                   const ls_names *skipped_judges) {
    printf("Running %d case%s on ", progress->total, progress->total == 1 ? "" : "s");
    ls_say("", ls_text_at(backend, "name"), ls_flag_at(backend, "simulated") ? " (simulated)" : "");
    for (int i = 0; i < skipped_judges->count; i++)
        printf("%s%s", i ? ", " : ", with these judges turned off: ", skipped_judges->items[i]);
    putchar('\n');
    show_count(progress);
}

/* "STATUS ID (seed, device, time)", without the end of the line. */
static void show_heading(const ls_progress *progress, const json_t *result) {
    const char *status = ls_text_at(result, "status");
    const char *colour = ls_result_failed(result, progress->strict) ? RED
                         : ls_status_is(result, "pass")             ? GREEN
                                                                    : YELLOW;
    printf("%s%-7s%s ", progress->colour ? colour : "", status, progress->colour ? PLAIN : "");
    ls_say("", ls_text_at(result, "id"), "  (");
    if (progress->seeds)
        printf("seed %lld, ", (long long)ls_integer_at(result, "seed"));
    if (*ls_text_at(result, "device"))
        ls_say("device ", ls_text_at(result, "device"), ", ");
    printf("%.2f s)", ls_seconds_of(result));
}

void ls_show_result(ls_progress *progress, const json_t *result, const char *output) {
    const bool failed = ls_result_failed(result, progress->strict);
    progress->done++;
    progress->failed += failed;
    if (progress->terminal)
        fputs(CLEAR_LINE, stdout);
    if (!progress->terminal || failed || *output || ls_status_is(result, "xpass")) {
        show_heading(progress, result);
        ls_say(*ls_text_at(result, "reason") ? ": " : "", ls_text_at(result, "reason"), "\n");
        ls_print_output(stdout, output);
    }
    show_count(progress);
}

static void show_summary(const ls_progress *progress, const json_t *record) {
    const struct {
        const char *status, *words;
        bool always;
    } counts[] = {
        {"pass", "passed", true},
        {"fail", "failed", true},
        {"error", "in error"},
        {"timeout", "timed out"},
        {"unsupported", progress->strict ? "unsupported, which --strict fails" : "unsupported"},
        {"xfail", "failed as expected"},
        {"xpass", "passed unexpectedly"},
    };
    fputs(!progress->colour ? "" : ls_report_status(record) == 0 ? GREEN : RED, stdout);
    for (int i = 0; i < LS_LENGTH(counts); i++) {
        const long long count = ls_count_status(record, counts[i].status);
        if (count || counts[i].always)
            printf("%s%lld %s", i ? ", " : "", count, counts[i].words);
    }
    printf("%s (%.1f s)\n", progress->colour ? PLAIN : "", ls_seconds_of(record));
}

void ls_show_end(const ls_progress *progress, const json_t *record) {
    const json_t *cases = json_object_get(record, "cases");
    if (progress->terminal)
        fputs(CLEAR_LINE, stdout);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *result = json_array_get(cases, i);
        if (ls_result_failed(result, progress->strict)) {
            putchar('\n');
            show_heading(progress, result);
            putchar('\n');
            ls_print_failure(stdout, result);
        }
    }
    putchar('\n');
    const char *note = ls_text_at(json_object_get(record, "backend"), "note");
    if (progress->done && *note)
        ls_say("", note, "\n");
    if (progress->total && json_is_false(json_object_get(record, "complete")))
        printf("The run is incomplete: %d of %d cases did not finish.\n",
               progress->total - progress->done, progress->total);
    show_summary(progress, record);
    fflush(stdout);
}
