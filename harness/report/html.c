/* index.html: page/index.html with its {{slots}} filled in. The script draws the page from the
 * embedded record; the verdict is also plain markup, for viewers that forbid scripts. */
#include "harness/report/formats.h"
#include "harness/report/template.h"
#include "harness/verdict/verdict.h"

#include <string.h>

extern const char ls_page_markup[], ls_page_script[];

static void print_items(FILE *out, const char *start, const json_t *texts) {
    LS_EACH_ITEM(text, texts) {
        fputs(start, out);
        ls_print_markup(out, json_string_value(text));
        fputs("</li>", out);
    }
}

static void print_tested(FILE *out, const json_t *tested) {
    LS_EACH_ITEM(entry, tested) {
        fputs("<li><code>", out);
        ls_print_markup(out, ls_text_at(entry, "label"));
        fprintf(out, "</code> <strong>%s</strong><ul>", ls_text_at(entry, "text"));
        print_items(out, "<li>", json_object_get(entry, "notes"));
        fputs("</ul></li>", out);
    }
}

/* Correct rounding alone uses all of these judges' bounds. */
static void print_tight_judges(FILE *out) {
    for (int judge = 0; judge < LS_JUDGES; judge++)
        if (ls_judge_is_tight((ls_judge)judge))
            fprintf(out, " %s", ls_judge_name((ls_judge)judge));
}

static bool fill(FILE *out, const char *slot, const json_t *record, const json_t *overview) {
    if (strcmp(slot, "record") == 0)
        return ls_print_embedded_json(out, record);
    if (strcmp(slot, "causes") == 0)
        return ls_print_embedded_json(out, json_object_get(overview, "causes"));
    if (strcmp(slot, "style") == 0) {
        fputs(ls_page_style, out);
    } else if (strcmp(slot, "script") == 0) {
        fputs(ls_page_library, out);
        fputs(ls_page_script, out);
    } else if (strcmp(slot, "tight") == 0) {
        print_tight_judges(out);
    } else if (strcmp(slot, "tested") == 0) {
        print_tested(out, json_object_get(overview, "tested"));
    } else if (strcmp(slot, "caveats") == 0) {
        print_items(out, "<li>", json_object_get(overview, "caveats"));
        print_items(out, "<li>Missing: ", json_object_get(record, "missing"));
    } else {
        ls_print_markup(out, ls_text_at(overview, slot));
    }
    return true;
}

bool ls_format_html(FILE *out, const json_t *record, const json_t *overview) {
    return ls_fill_template(out, ls_page_markup, fill, record, overview);
}
