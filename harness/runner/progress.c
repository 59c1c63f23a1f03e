#include "harness/runner/progress.h"

#include "harness/report/causes.h"
#include "harness/report/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CLEAR_LINE "\r\033[K"
#define PLAIN "\033[0m"
#define RED "\033[1;31m"
#define GREEN "\033[32m"
#define YELLOW "\033[33m"

enum { NAMES_SHOWN = 5, CAUSES_SHOWN = 10 };

ls_progress ls_new_progress(int total, bool strict, bool seeds, const char *folder) {
    const char *type = getenv("TERM"), *no_colour = getenv("NO_COLOR");
    const bool terminal = isatty(STDOUT_FILENO) && type && strcmp(type, "dumb") != 0;
    return (ls_progress){terminal, terminal && !(no_colour && *no_colour), strict, seeds, folder,
                         total};
}

static void show_count(const ls_progress *progress) {
    if (progress->terminal && progress->duration > 0)
        fputs(progress->totals, stdout);
    else if (progress->terminal)
        printf("%d of %d done, %d failed", progress->done, progress->total, progress->failed);
    fflush(stdout);
}

/* Rounded up, as 1:05:09 or 5:09. */
static void write_clock(char text[32], double seconds) {
    const long long whole = (long long)ceil(fmax(seconds, 0));
    if (whole >= 3600)
        snprintf(text, 32, "%lld:%02lld:%02lld", whole / 3600, whole / 60 % 60, whole % 60);
    else
        snprintf(text, 32, "%lld:%02lld", whole / 60, whole % 60);
}

void ls_show_totals(ls_progress *progress, double seconds, const ls_burn_totals *totals) {
    char left[32];
    write_clock(left, progress->duration - seconds);
    snprintf(progress->totals, sizeof progress->totals,
             "%s%s, round %lld, %.3g TFLOP/s checked, %lld error%s",
             seconds < progress->duration ? left : "",
             seconds < progress->duration ? " left" : "finishing", (long long)totals->rounds + 1,
             totals->flops / seconds / 1e12, (long long)totals->errors,
             totals->errors == 1 ? "" : "s");
    if (progress->terminal) {
        fputs(CLEAR_LINE, stdout);
    } else if (seconds - progress->logged >= fmin(fmax(progress->duration / 20, 5), 60)) {
        puts(progress->totals);
        progress->logged = seconds;
    }
    show_count(progress);
}

void ls_show_start(const ls_progress *progress, const json_t *backend,
                   const ls_names *skipped_judges) {
    printf("Running %d case%s on ", progress->total, progress->total == 1 ? "" : "s");
    ls_say("", ls_text_at(backend, "name"), ls_flag_at(backend, "simulated") ? " (simulated)" : "");
    char clock[32];
    write_clock(clock, progress->duration);
    if (progress->duration > 0)
        printf(", again and again for %s", clock);
    for (int i = 0; i < skipped_judges->count; i++)
        printf("%s%s", i ? ", " : ", with these judges turned off: ", skipped_judges->items[i]);
    putchar('\n');
    show_count(progress);
}

/* "STATUS ID (seed, device, time)", without the end of the line. */
static void show_heading(const ls_progress *progress, const json_t *result) {
    const char *status = ls_status_of(result);
    const char *colour = ls_result_failed(result, progress->strict) ? RED
                         : ls_status_is(result, "pass")             ? GREEN
                                                                    : YELLOW;
    printf("%s%-7s%s ", progress->colour ? colour : "", status, progress->colour ? PLAIN : "");
    ls_say("", ls_text_at(result, "id"), "  (");
    if (progress->seeds)
        printf("seed %lld, ", (long long)ls_integer_at(result, "seed"));
    if (*ls_text_at(result, "device"))
        ls_say("device ", ls_text_at(result, "device"), ", ");
    const size_t borrowed = json_array_size(json_object_get(result, "on_cpu"));
    if (borrowed)
        printf("%zu op%s on the CPU, ", borrowed, borrowed == 1 ? "" : "s");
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
        if (failed && progress->duration > 0) /* the end may be hours away */
            ls_print_failure(stdout, result, progress->folder);
    }
    show_count(progress);
}

static void show_summary(const ls_progress *progress, const json_t *record) {
    fputs(!progress->colour ? "" : ls_report_status(record) == 0 ? GREEN : RED, stdout);
    printf("%lld passed", (long long)ls_count_status(record, "pass"));
    for (const ls_status_words *status = ls_statuses; status->name; status++) {
        const long long count = ls_count_status(record, status->name);
        const bool strictly = strcmp(status->name, "xpass") == 0 ||
                              (strcmp(status->name, "unsupported") == 0 &&
                               (size_t)count > ls_count_having(record, "allowed"));
        if (strcmp(status->name, "pass") != 0 && (count || status == ls_statuses))
            printf(", %lld %s%s", count, status->brief ? status->brief : status->words,
                   progress->strict && strictly ? ", which --strict fails" : "");
    }
    printf("%s (%.1f s)\n", progress->colour ? PLAIN : "", ls_seconds_of(record));
}

static void show_cause(const json_t *group) {
    ls_say("", ls_text_at(group, "cause"), ": ");
    printf("%zu cases fail from this one cause. The smallest", ls_count_of_cause(group));
}

void ls_show_common_causes(const json_t *record, const json_t *causes) {
    LS_EACH_ITEM(group, causes) {
        if (group_at < CAUSES_SHOWN && ls_count_of_cause(group) > 1) {
            show_cause(group);
            ls_say(": ", ls_text_at(ls_case_of_cause(record, group, 0), "id"), "\n");
        }
    }
}

static void show_group(const ls_progress *progress, const json_t *record, const json_t *group) {
    const size_t count = ls_count_of_cause(group);
    putchar('\n');
    if (count > 1) {
        show_cause(group);
        puts(":");
    }
    show_heading(progress, ls_case_of_cause(record, group, 0));
    putchar('\n');
    ls_print_failure(stdout, ls_case_of_cause(record, group, 0), progress->folder);
    for (size_t i = 1; i < count && i <= NAMES_SHOWN; i++) {
        json_auto_t *name = ls_result_name(ls_case_of_cause(record, group, i), progress->seeds);
        ls_say(i == 1 ? "  also     " : "           ", name ? json_string_value(name) : "", "\n");
    }
    if (count > 1 + NAMES_SHOWN)
        printf("           and %zu more, which the report lists\n", count - 1 - NAMES_SHOWN);
}

void ls_show_end(const ls_progress *progress, const json_t *record) {
    if (progress->terminal)
        fputs(CLEAR_LINE, stdout);
    json_auto_t *causes = ls_group_by_cause(record);
    if (progress->duration > 0) /* a burn has shown each failure as it came */
        ls_show_common_causes(record, causes);
    else
        LS_EACH_ITEM(group, causes)
            show_group(progress, record, group);
    putchar('\n');
    const char *note = ls_text_at(json_object_get(record, "backend"), "note");
    if (progress->done && *note)
        ls_say("", note, "\n");
    json_auto_t *remarks = ls_remarks(record);
    LS_EACH_ITEM(remark, remarks)
        puts(json_string_value(remark));
    if (progress->duration > 0 && !ls_flag_at(record, "complete"))
        puts("The run is incomplete: it was stopped before its time was up.");
    else if (progress->done == progress->total && progress->total &&
             !ls_flag_at(record, "complete"))
        puts("The run is incomplete, as the one before it was.");
    else if (progress->total && !ls_flag_at(record, "complete"))
        printf("The run is incomplete: %d of %d cases did not finish.\n",
               progress->total - progress->done, progress->total);
    show_summary(progress, record);
    fflush(stdout);
}
