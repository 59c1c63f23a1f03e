/* lockstep diff */
#include "harness/report/causes.h"
#include "harness/report/compare.h"
#include "harness/report/findings.h"
#include "harness/runner/command.h"

enum { LINES_OF_A_KIND = 30 };
enum { NEVER, WITH_SAME_BITS, ALWAYS };

static const struct {
    const char *heading;
    int regression;
} kinds[LS_CHANGE_KINDS] = {
    [LS_CHANGED_ENVIRONMENT] = {"Environment", NEVER},
    [LS_NEW_FAILURES] = {"New failures", ALWAYS},
    [LS_CHANGED_FAILURES] = {"Failing in another way", ALWAYS},
    [LS_LOST_COVERAGE] = {"Lost coverage", ALWAYS},
    [LS_SHRINKING_MARGINS] = {"Shrinking margins", NEVER},
    [LS_CHANGED_BITS] = {"Changed bits", WITH_SAME_BITS},
    [LS_UNCOMPARED_BITS] = {"Bits not compared", WITH_SAME_BITS},
    [LS_NO_BASELINE] = {"No bits to compare with", WITH_SAME_BITS},
    [LS_STILL_FAILING] = {"Still failing", NEVER},
    [LS_FIXED] = {"Fixed", NEVER},
    [LS_GAINED_COVERAGE] = {"Gained coverage", NEVER},
};

typedef struct {
    bool same_bits, all, markdown;
    const json_t *changes;
} difference;

static const json_t *lines_of(const difference *diff, int kind) {
    return kind == LS_NO_BASELINE && !diff->same_bits ? NULL
                                                      : json_array_get(diff->changes, (size_t)kind);
}

static bool is_regression(const difference *diff, int kind) {
    return json_array_size(lines_of(diff, kind)) > 0 &&
           kinds[kind].regression >= (diff->same_bits ? WITH_SAME_BITS : ALWAYS);
}

static void print_text(const difference *diff, bool regressed) {
    for (int kind = 0; kind < LS_CHANGE_KINDS; kind++) {
        const json_t *lines = lines_of(diff, kind);
        const size_t count = json_array_size(lines);
        if (count == 0)
            continue;
        printf("%s (%zu)%s\n", kinds[kind].heading, count,
               is_regression(diff, kind) ? ": a regression" : "");
        for (size_t i = 0; i < count && (diff->all || i < LINES_OF_A_KIND); i++)
            ls_say("  ", json_string_value(json_array_get(lines, i)), "\n");
        if (!diff->all && count > LINES_OF_A_KIND)
            printf("  and %zu more, which --all lists\n", count - LINES_OF_A_KIND);
        fputc('\n', stdout);
    }
    puts(regressed ? "The new run is a regression." : "No regression.");
}

static bool add_causes(json_t *document, const json_t *new, const json_t *causes) {
    bool ok = true;
    LS_EACH_ITEM(group, causes) {
        const json_t *smallest = ls_case_of_cause(new, group, 0);
        const size_t count = ls_count_of_cause(group);
        json_t *entry = ls_add_finding(
            document, "causes", json_incref(json_object_get(group, "cause")),
            count == 1 ? json_string("1 case") : json_sprintf("%zu cases; the smallest", count));
        const char *rerun = ls_text_at(smallest, "rerun");
        ok = ok && ls_add_detail(entry, ls_result_name(smallest, false)) &&
             (!*rerun || ls_add_detail(entry, json_string(rerun)));
    }
    return ok;
}

/* A reviewer reads the top, so the regressions come first. */
static json_t *new_document(const difference *diff) {
    ls_finding_kind sections[1 + LS_CHANGE_KINDS] = {
        {"causes", "Causes of the new run's failures"}};
    char headings[LS_CHANGE_KINDS][64];
    int count = 1;
    for (int regression = 1; regression >= 0; regression--) {
        for (int kind = 0; kind < LS_CHANGE_KINDS; kind++) {
            if (is_regression(diff, kind) != regression)
                continue;
            snprintf(headings[kind], sizeof headings[kind], "%s%s", kinds[kind].heading,
                     regression ? ": a regression" : "");
            sections[count++] = (ls_finding_kind){kinds[kind].heading, headings[kind]};
        }
    }
    return ls_new_findings(sections, count);
}

/* Without a regression the mark is the new run's own, or amber if that still fails. */
static bool print_markdown(const difference *diff, const json_t *new, bool regressed) {
    json_auto_t *document = new_document(diff), *overview = ls_overview(new);
    bool ok = document && overview;
    if (is_regression(diff, LS_NEW_FAILURES) || is_regression(diff, LS_CHANGED_FAILURES))
        ok = ok && add_causes(document, new, json_object_get(overview, "causes"));
    for (int kind = 0; kind < LS_CHANGE_KINDS; kind++)
        LS_EACH_ITEM(line, lines_of(diff, kind))
            ok = ok &&
                 ls_add_finding(document, kinds[kind].heading, json_incref(line), json_string(""));
    const char *tone = regressed               ? "fail"
                       : ls_report_status(new) ? "partial"
                                               : ls_text_at(overview, "tone");
    return ok &&
           ls_conclude(document, tone,
                       json_string(regressed ? "The new run is a regression" : "No regression"),
                       json_sprintf("The new run: %s; %s", ls_text_at(overview, "title"),
                                    ls_text_at(overview, "counts"))) &&
           ls_format_findings_markdown(stdout, document, NULL);
}

int ls_diff_command(ls_invocation *invocation) {
    difference diff = {0};
    const ls_flag flags[] = {
        {"same-bits", NULL, "Count bits that changed, or cannot be compared, as a regression",
         .on = &diff.same_bits},
        {"all", NULL, "List every change, not only the first 30 of each kind", .on = &diff.all},
        {"markdown", NULL, "Print Markdown, short enough for a comment on a pull request",
         .on = &diff.markdown},
        {0},
    };
    if (!ls_parse_flags(invocation, flags))
        return invocation->status;
    if (diff.all && diff.markdown)
        return ls_usage_error(invocation,
                              "--markdown has a limited size, so it goes without --all");
    ls_error error;
    json_auto_t *old = ls_read_report(invocation->operands.items[0], &error);
    json_auto_t *new = old ? ls_read_report(invocation->operands.items[1], &error) : NULL;
    if (!new)
        return ls_command_error(invocation, &error);
    json_auto_t *changes = ls_diff_reports(old, new);
    diff.changes = changes;
    bool regressed = false;
    for (int kind = 0; kind < LS_CHANGE_KINDS; kind++)
        regressed = regressed || is_regression(&diff, kind);
    if (!changes || (diff.markdown && !print_markdown(&diff, new, regressed))) {
        (void)ls_out_of_memory(&error);
        return ls_command_error(invocation, &error);
    }
    if (!diff.markdown)
        print_text(&diff, regressed);
    return regressed ? LS_EXIT_FAILED : LS_EXIT_PASSED;
}
