/* Reading a report that is much like the one before it. */
#ifndef LS_FLEET_RECALL_H
#define LS_FLEET_RECALL_H

#include "harness/base/json.h"

/* One thread's memory of the reports that it accepted last. Starts as zeros. */
typedef struct {
    json_t *known; /* each case's `runs`, under its own text */
    json_t
        *places; /* in the report at hand: [a case's number, its known `runs` or else their text] */
} ls_recall;

/* As ls_read_json, but a case's `runs` that is known is left empty. */
json_t *ls_read_unknown(ls_recall *recall, const char *path, ls_error *error);
/* Once ls_accept_report has accepted that value: fills those in, and learns the others. False when
 * out of memory. */
bool ls_fill_in_known(ls_recall *recall, json_t *record);
void ls_free_recall(ls_recall *recall);

#endif
