/* What the files of a diff share. diff.c pairs results, and diff_parts.c the places where they ran.
 */
#ifndef LS_REPORT_CHANGES_H
#define LS_REPORT_CHANGES_H

#include "harness/report/compare.h"

/* `ok` is cleared when memory runs out, and read once at the end. */
typedef struct {
    json_t *lines; /* for each ls_change_kind, an array */
    bool by_label; /* two lone backends are compared whatever their names */
    bool ok;
} ls_changes;

void ls_note_change(ls_changes *changes, ls_change_kind kind, const char *name, const char *format,
                    ...) LS_PRINTF(4, 5);
/* Notes what changed in the environment, and the hardware that is no longer tested. */
void ls_diff_parts(ls_changes *changes, const json_t *old, const json_t *new);
bool ls_same_failure(const json_t *old, const json_t *new, bool same_seed);

#endif
