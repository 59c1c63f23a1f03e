/* Filling in the {{slots}} of a page's markup. */
#ifndef LS_REPORT_TEMPLATE_H
#define LS_REPORT_TEMPLATE_H

#include "harness/report/text.h"

/* The style that all pages share, and the scripts that build elements and charts. */
extern const char ls_page_style[], ls_page_library[];

/* Prints what stands for one slot. False when memory runs out. */
typedef bool ls_slot_filler(FILE *out, const char *slot, const json_t *record,
                            const json_t *overview);

bool ls_fill_template(FILE *out, const char *markup, ls_slot_filler *fill, const json_t *record,
                      const json_t *overview);
/* As the text of a script element. */
bool ls_print_embedded_json(FILE *out, const json_t *json);

#endif
