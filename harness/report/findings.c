/* Each form walks the same document, and differs in its punctuation and in how much it shows. What
 * it leaves out, it counts. */
#include "harness/report/findings.h"

#include <string.h>

json_t *ls_new_findings(const ls_finding_kind *kinds, int count) {
    json_t *sections = json_object();
    for (int i = 0; i < count; i++)
        sections = ls_json_with(sections, kinds[i].kind,
                                json_pack("{ss s[]}", "heading", kinds[i].heading, "entries"));
    return json_pack("{si ss ss ss so}", "schema", 1, "tone", "", "title", "", "counts", "",
                     "findings", sections);
}

json_t *ls_findings_of(const json_t *document, const char *kind) {
    return json_object_get(json_object_get(json_object_get(document, "findings"), kind), "entries");
}

json_t *ls_add_finding(json_t *document, const char *kind, json_t *name, json_t *text) {
    json_t *entry = json_pack("{so so s[]}", "name", name, "text", text, "details");
    return json_array_append_new(ls_findings_of(document, kind), entry) == 0 ? entry : NULL;
}

bool ls_add_detail(json_t *entry, json_t *detail) {
    return json_array_append_new(json_object_get(entry, "details"), detail) == 0;
}

size_t ls_count_findings(const json_t *document, const char *kind) {
    return json_array_size(ls_findings_of(document, kind));
}

bool ls_conclude(json_t *document, const char *tone, json_t *title, json_t *counts) {
    return json_object_update_new(document, json_pack("{ss so so}", "tone", tone, "title", title,
                                                      "counts", counts)) == 0;
}

typedef struct {
    size_t entries, details; /* the most that are shown, of a section and of an entry */
    size_t bytes;            /* of foreign text, which the sections share evenly */
    void (*quote)(FILE *out, const char *text);
    const char *heading[2], *entry[2], *detail[2]; /* what stands before and after each */
    const char *section_end, *details_start, *details_end;
} form;

/* Takes what `text` will need from the room that is left. */
static void quote(FILE *out, const form *as, const char *text, size_t *room) {
    const size_t needed = strnlen(text, LS_SPAN_BYTES) + 16;
    *room -= needed < *room ? needed : *room;
    as->quote(out, text);
}

static void print_entry(FILE *out, const form *as, const json_t *entry, size_t *room) {
    const json_t *details = json_object_get(entry, "details");
    const size_t count = json_array_size(details);
    const char *text = ls_text_at(entry, "text");
    fputs(as->entry[0], out);
    quote(out, as, ls_text_at(entry, "name"), room);
    fprintf(out, "%s%s%s", *text ? ": " : "", text, count ? as->details_start : "");
    size_t shown = 0;
    for (; shown < count && shown < as->details && *room; shown++) {
        fputs(as->detail[0], out);
        quote(out, as, json_string_value(json_array_get(details, shown)), room);
        fputs(as->detail[1], out);
    }
    if (shown < count)
        fprintf(out, "%sand %zu more%s", as->detail[0], count - shown, as->detail[1]);
    fprintf(out, "%s%s", count ? as->details_end : "", as->entry[1]);
}

static void print_sections(FILE *out, const form *as, const json_t *document) {
    const json_t *sections = json_object_get(document, "findings");
    size_t filled = 0;
    LS_EACH_MEMBER(kind, section, sections)
        filled += ls_count_findings(document, kind) > 0;
    LS_EACH_MEMBER(kind, section, sections) {
        const size_t count = ls_count_findings(document, kind);
        if (count == 0)
            continue;
        fprintf(out, "%s%s (%zu)%s", as->heading[0], ls_text_at(section, "heading"), count,
                as->heading[1]);
        size_t shown = 0;
        for (size_t room = as->bytes / filled; shown < count && shown < as->entries && room;)
            print_entry(out, as, json_array_get(ls_findings_of(document, kind), shown++), &room);
        if (shown < count)
            fprintf(out, "%sand %zu more%s", as->entry[0], count - shown, as->entry[1]);
        fputs(as->section_end, out);
    }
}

void ls_print_findings(FILE *out, const json_t *document) {
    static const form terminal = {
        20, 6, SIZE_MAX, ls_print_text, {"", "\n"}, {"  ", "\n"}, {"\n    ", ""}, "\n", "", ""};
    print_sections(out, &terminal, document);
    fprintf(out, "%s. %s.\n", ls_text_at(document, "title"), ls_text_at(document, "counts"));
}

/* GitHub refuses a comment of more than 65,536 characters. */
bool ls_format_findings_markdown(FILE *out, const json_t *document, const json_t *overview) {
    (void)overview;
    static const form markdown = {
        30, 10, 32000, ls_print_code, {"\n### ", "\n\n"}, {"- ", "\n"}, {"\n  - ", ""}, "", "", ""};
    fprintf(out, "## %s lockstep: %s\n\n**%s.**\n", ls_mark_of(ls_text_at(document, "tone")),
            ls_text_at(document, "title"), ls_text_at(document, "counts"));
    print_sections(out, &markdown, document);
    return true;
}

static void print_code_element(FILE *out, const char *text) {
    const size_t length = ls_clipped_length(text, LS_SPAN_BYTES);
    fputs("<code>", out);
    ls_print_span(out, text, length, LS_MARKUP);
    fprintf(out, "%s</code>", text[length] ? "…" : "");
}

void ls_print_findings_markup(FILE *out, const json_t *document) {
    static const form page = {1000,
                              500,
                              1 << 20,
                              print_code_element,
                              {"<section><h2>", "</h2><ul class=\"findings\">\n"},
                              {"<li>", "</li>\n"},
                              {"<li>", "</li>"},
                              "</ul></section>\n",
                              "<ul>",
                              "</ul>"};
    print_sections(out, &page, document);
}
