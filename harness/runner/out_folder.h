/* The --out folder, which several runs may use at once. Each saves its evidence in a folder of its
 * own. They publish one at a time, so the last one's report and evidence stay, whole. */
#ifndef LS_RUNNER_OUT_FOLDER_H
#define LS_RUNNER_OUT_FOLDER_H

#include "reference/base/error.h"

#include <jansson.h>
#include <limits.h>

/* The report that a refused command set aside. */
#define LS_PREVIOUS_REPORT "report.previous.json"

typedef struct {
    const char *path;
    char evidence[PATH_MAX]; /* PATH/evidence/run-TIME-N */
    int claim;               /* a lock on that folder, which tells other runs that it is in use */
    int adopted;             /* the number of folders that were copied into it */
    bool published;
} ls_out_folder;

/* Makes the folders, so that a path that cannot be written is found before any case runs. */
bool ls_open_out_folder(ls_out_folder *folder, const char *path, ls_error *error);
/* Copies a result's evidence from the folder of the report that it came from, and names the copy.
 */
bool ls_adopt_evidence(ls_out_folder *folder, const json_t *result, const char *source,
                       ls_error *error);
/* Writes the report, and faults.json unless `faults` is NULL. Then removes what runs that have
 * ended left behind: their evidence, faults.json and LS_PREVIOUS_REPORT. */
bool ls_publish_record(ls_out_folder *folder, const json_t *record, const json_t *faults,
                       ls_error *error);
/* Evidence that no report names goes. */
void ls_close_out_folder(ls_out_folder *folder);

/* If the folder holds a report, writes `record` in its place, as well as it can. Nothing is lost:
 * that report becomes LS_PREVIOUS_REPORT, unless it is itself of a refusal. */
void ls_set_report_aside(const char *folder, const json_t *record);

#endif
