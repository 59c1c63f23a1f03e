/* A report format is one of these functions and one line in the table in write.c. */
#ifndef LS_REPORT_FORMATS_H
#define LS_REPORT_FORMATS_H

#include "harness/report/request.h"
#include "harness/report/text.h"

/* `overview` is ls_overview(record). False means that memory ran out; the caller checks the stream
 * for errors of its own. */
typedef bool ls_report_writer(FILE *out, const json_t *record, const json_t *overview);

ls_report_writer ls_format_json, ls_format_junit, ls_format_markdown, ls_format_html;

#endif
