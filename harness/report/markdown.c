/* summary.md, for a GitHub step summary. Foreign text goes only into code spans and indented code
 * blocks, where Markdown gives no character a meaning; never into a table, where | has one. */
#include "harness/report/causes.h"
#include "harness/report/formats.h"

#include <string.h>

/* GitHub drops a summary of more than 1 MiB. Each section stops growing at SECTION_BYTES, and
 * clipping bounds the one entry that crosses that line, so the total stays under 800 KiB. */
enum {
    SECTION_BYTES = 96 << 10,
    BLOCK_BYTES = 4000,
    FULL_FAILURES = 20,
    NAMES_OF_A_CAUSE = 10,
};

typedef struct {
    FILE *out;
    const json_t *record;
    bool with_seed, with_label;
    long section_start;
} summary;

static void start_section(summary *in, const char *heading) {
    fputs(heading, in->out);
    in->section_start = ftell(in->out);
}

static bool has_room(const summary *in) {
    return ftell(in->out) - in->section_start < SECTION_BYTES;
}

static void print_rest(const summary *in, size_t count) {
    if (count > 0)
        fprintf(in->out, "\n%zu more are in `index.html` and `report.json`.\n", count);
}

static bool print_name(const summary *in, const json_t *result) {
    json_auto_t *name = ls_result_name(result, in->with_seed);
    if (!name)
        return false;
    ls_print_markup(in->out, ls_status_of(result));
    fputs(": ", in->out);
    ls_print_code(in->out, json_string_value(name));
    if (in->with_label) {
        fputs(" on ", in->out);
        ls_print_code(in->out, ls_part_label(ls_part_of(in->record, result)));
    }
    return true;
}

/* The middle of a long failure goes, since its last line is the command that reruns it. */
static bool print_failure(const summary *in, const json_t *result) {
    ls_auto_free char *text = print_name(in, result) ? ls_failure_text(result) : NULL;
    if (!text)
        return false;
    fputs("\n\n    ", in->out);
    const char *rest = text;
    if (strlen(text) > BLOCK_BYTES) {
        const size_t kept = ls_clipped_length(text, BLOCK_BYTES);
        const char *last = memrchr(text + kept, '\n', strlen(text + kept) - 1);
        rest = last && strlen(last) <= BLOCK_BYTES ? last + 1 : "";
        text[kept] = '\0';
        ls_print_lines(in->out, text, "    ", LS_PLAIN);
        fputs("…\n    ", in->out);
    }
    ls_print_lines(in->out, rest, "    ", LS_PLAIN);
    fputc('\n', in->out);
    return true;
}

static bool print_item(const summary *in, const json_t *result) {
    const char *reason = ls_text_at(result, "reason");
    if (!*reason)
        reason = ls_text_at(json_object_get(result, "failure"), "message");
    fputs("- ", in->out);
    if (!print_name(in, result))
        return false;
    if (*reason) {
        fputs(": ", in->out);
        ls_print_code(in->out, reason);
    }
    fputc('\n', in->out);
    return true;
}

static void print_cause(const summary *in, const json_t *group) {
    ls_print_code(in->out, ls_text_at(group, "cause"));
    fprintf(in->out, ": %zu cases fail from this one cause", ls_count_of_cause(group));
}

/* Adds the number of results that it names to *shown. */
static bool print_group(const summary *in, const json_t *group, size_t *shown) {
    const size_t count = ls_count_of_cause(group);
    fputs("\n#### ", in->out);
    if (count > 1) {
        print_cause(in, group);
        fputs("\n\nThe smallest: ", in->out);
    }
    bool ok = print_failure(in, ls_case_of_cause(in->record, group, 0));
    size_t named = 1;
    fputs(count > 1 ? "\nAlso:\n\n" : "", in->out);
    for (; ok && named < count && named <= NAMES_OF_A_CAUSE && has_room(in); named++)
        ok = print_item(in, ls_case_of_cause(in->record, group, named));
    *shown += named;
    return ok;
}

static bool print_failures(summary *in, const json_t *causes) {
    size_t all = 0, shown = 0;
    bool ok = true;
    LS_EACH_ITEM(group, causes) {
        all += ls_count_of_cause(group);
        if (group_at == 0)
            start_section(in, "\n### Failures\n");
        if (!ok || !has_room(in))
            continue;
        if (group_at < FULL_FAILURES) {
            ok = print_group(in, group, &shown);
            continue;
        }
        fputs(group_at == FULL_FAILURES ? "\n#### Further causes\n\n" : "", in->out);
        ok = print_item(in, ls_case_of_cause(in->record, group, 0));
        shown++;
    }
    print_rest(in, all - shown);
    return ok;
}

/* The cases that are not a plain pass, and do not count against the run. */
static bool print_others(summary *in) {
    size_t shown = 0, left_out = 0;
    bool ok = true;
    LS_EACH_AT(result, in->record, "cases") {
        if (!ok || ls_status_is(result, "pass") || ls_counts_against(in->record, result))
            continue;
        if (shown++ == 0)
            start_section(in, "\n### Not tested, or expected to fail\n\n");
        if (has_room(in))
            ok = print_item(in, result);
        else
            left_out++;
    }
    print_rest(in, left_out);
    return ok;
}

static void print_items(const summary *in, const char *bullet, const json_t *texts) {
    for (size_t i = 0; i < json_array_size(texts) && has_room(in); i++) {
        fputs(bullet, in->out);
        ls_print_code(in->out, json_string_value(json_array_get(texts, i)));
        fputc('\n', in->out);
    }
}

static void print_overview(summary *in, const json_t *overview) {
    const char *mark = ls_mark_of(ls_text_at(overview, "tone"));
    const json_t *tested = json_object_get(overview, "tested");
    fprintf(in->out, "## %s lockstep: %s\n\n**%s.**", mark, ls_text_at(overview, "title"),
            ls_text_at(overview, "counts"));
    LS_EACH_AT(caveat, overview, "caveats")
        fprintf(in->out, " %s", json_string_value(caveat));
    start_section(in, "\n\n");
    print_items(in, "- Missing: ", json_object_get(in->record, "missing"));
    for (size_t i = 0; i < json_array_size(tested) && has_room(in); i++) {
        const json_t *entry = json_array_get(tested, i);
        fputs("- Backend ", in->out);
        ls_print_code(in->out, ls_text_at(entry, "label"));
        fprintf(in->out, ": %s\n", ls_text_at(entry, "text"));
        print_items(in, "  - ", json_object_get(entry, "notes"));
    }
}

static void print_faults(summary *in) {
    const json_t *faults = json_object_get(in->record, "faults");
    size_t caught = 0, located = 0;
    if (json_array_size(faults) == 0)
        return;
    start_section(in, "\n### Planted faults\n\n");
    LS_EACH_ITEM(fault, faults) {
        if (json_array_size(json_object_get(fault, "caught_by")) > 0) {
            caught++;
            located += ls_flag_at(fault, "located");
        } else if (has_room(in)) {
            fputs("- Escaped: ", in->out);
            ls_print_code(in->out, ls_text_at(fault, "id"));
            fputc('\n', in->out);
        }
    }
    fprintf(in->out, "- %zu of %zu caught, %zu located\n", caught, json_array_size(faults),
            located);
}

static bool print_environments(summary *in) {
    start_section(in, "\n<details><summary>Environment</summary>\n");
    for (size_t i = 0; i < ls_count_parts(in->record) && has_room(in); i++) {
        json_auto_t *environment = ls_environment(ls_part(in->record, i));
        if (!environment)
            return false;
        fputs(i ? "\n---\n\n" : "\n", in->out);
        LS_EACH_MEMBER(key, value, environment) {
            if (!has_room(in))
                break;
            fputs("- ", in->out);
            ls_print_code(in->out, key);
            fputs(": ", in->out);
            ls_print_code(in->out, json_string_value(value));
            fputc('\n', in->out);
        }
    }
    fputs("\n</details>\n", in->out);
    return true;
}

bool ls_format_markdown(FILE *out, const json_t *record, const json_t *overview) {
    summary in = {.out = out,
                  .record = record,
                  .with_seed = ls_has_many_seeds(record),
                  .with_label = ls_has_many_labels(record)};
    print_overview(&in, overview);
    if (!print_failures(&in, json_object_get(overview, "causes")) || !print_others(&in))
        return false;
    print_faults(&in);
    return print_environments(&in);
}
