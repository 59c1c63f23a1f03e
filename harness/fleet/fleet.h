/* What many reports say together. Each function returns a new document of findings, as
 * harness/report/findings.h describes, with the exit status as `status`; or NULL when out of
 * memory. ls_read_reports says what `paths` and `out` are. */
#ifndef LS_FLEET_FLEET_H
#define LS_FLEET_FLEET_H

#include "harness/fleet/sources.h"

/* Which cards disagree with their equals. `ignored` holds patterns of the facts in which equals may
 * differ. When `strict`, whatever could not be judged fails. */
json_t *ls_vote(const ls_names *paths, const char *out, const ls_names *ignored, bool strict);

/* How cases fared from run to run. The document also holds the runs, and can be read back in
 * the place of their reports. */
json_t *ls_history(const ls_names *paths, const char *out, bool as_given);

/* Each writes its JSON file, summary.md and index.html. The caller holds the folder's lock. */
bool ls_write_vote(const json_t *document, const char *folder, ls_error *error);
/* A history in the folder with runs that this one lacks becomes LS_KEPT_HISTORY, with the number
 * *kept. Otherwise that is 0. */
#define LS_KEPT_HISTORY "history.previous-%d.json"
bool ls_write_history(const json_t *document, const char *folder, int *kept, ls_error *error);

#endif
