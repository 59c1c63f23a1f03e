/* A report format is one of these functions and one line in the table in write.c. */
#ifndef LS_REPORT_FORMATS_H
#define LS_REPORT_FORMATS_H

#include "harness/report/request.h"
#include "harness/report/text.h"

/* `overview` is ls_overview(record). False means that memory ran out; the caller checks the stream
 * for errors of its own. */
typedef bool ls_report_writer(FILE *out, const json_t *record, const json_t *overview);

ls_report_writer ls_format_json, ls_format_junit, ls_format_markdown, ls_format_html;

typedef struct {
    const char *name;
    ls_report_writer *print;
} ls_output;

/* Writes files from one value, as safely as ls_write_report does. */
bool ls_write_files(const ls_output *outputs, int count, const char *folder, const json_t *json,
                    const json_t *overview, ls_error *error);

#endif
