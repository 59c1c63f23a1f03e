/* Printing foreign text so that it stays text. */
#ifndef LS_REPORT_TEXT_H
#define LS_REPORT_TEXT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

typedef enum { LS_PLAIN, LS_MARKUP /* XML or HTML, in an element or an attribute */ } ls_syntax;

/* Prints `length` bytes on one line. What could steer a terminal, reorder the line or break XML
 * becomes a visible escape such as \x1b or \u202e, and so does invalid UTF-8. */
void ls_print_span(FILE *out, const char *text, size_t length, ls_syntax syntax);
void ls_print_markup(FILE *out, const char *text);
/* The same for several lines: each line break becomes a new line that starts with `indent`. */
void ls_print_lines(FILE *out, const char *text, const char *indent, ls_syntax syntax);
enum { LS_SPAN_BYTES = 500 };
/* A code span of Markdown, in which no character has a meaning. It is clipped to LS_SPAN_BYTES. */
void ls_print_code(FILE *out, const char *text);
/* The sign that stands for one of the overview's tones in Markdown. */
const char *ls_mark_of(const char *tone);
/* The length of the longest start of `text`, up to `limit` bytes, that splits no character. */
size_t ls_clipped_length(const char *text, size_t limit);

/* What ls_print_failure prints, which the caller frees. NULL when out of memory. */
char *ls_failure_text(const json_t *result);
/* A new string: the case's id, its device if any, and its seed if asked. NULL when out of memory.
 */
json_t *ls_result_name(const json_t *result, bool with_seed);

#endif
