/* What a command found among several reports, in one form for the terminal, Markdown and a page:
 *   {tone, title, counts, findings: {KIND: {heading, entries: [{name, text, details: []}]}}}
 * `title`, `counts`, `heading` and `text` are our own wording; `name` and `details` are foreign
 * text. An entry may have further members, for scripts. The tones are those of ls_overview. */
#ifndef LS_REPORT_FINDINGS_H
#define LS_REPORT_FINDINGS_H

#include "harness/report/formats.h"

typedef struct {
    const char *kind, *heading;
} ls_finding_kind;

/* A new document with an empty section of each kind, in order. NULL when out of memory. */
json_t *ls_new_findings(const ls_finding_kind *kinds, int count);
/* Takes over `name` and `text`, and returns the entry, which the document keeps; or NULL. */
json_t *ls_add_finding(json_t *document, const char *kind, json_t *name, json_t *text);
/* Takes over `detail`. False if either is NULL, or when out of memory. */
bool ls_add_detail(json_t *entry, json_t *detail);
json_t *ls_findings_of(const json_t *document, const char *kind); /* its entries */
size_t ls_count_findings(const json_t *document, const char *kind);
/* Takes over `title` and `counts`. */
bool ls_conclude(json_t *document, const char *tone, json_t *title, json_t *counts);

/* The first few entries of each kind, and then the title. */
void ls_print_findings(FILE *out, const json_t *document);
/* Short enough for a comment on a pull request. */
ls_report_writer ls_format_findings_markdown;
/* The sections, as markup for the body of a page. */
void ls_print_findings_markup(FILE *out, const json_t *document);

#endif
