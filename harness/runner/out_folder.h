/* The --out folder, which several runs may use at once. Each saves its evidence in a folder of its
 * own. They publish one at a time, so the last one's report and evidence stay, whole. */
#ifndef LS_RUNNER_OUT_FOLDER_H
#define LS_RUNNER_OUT_FOLDER_H

#include "reference/base/error.h"

#include <jansson.h>
#include <limits.h>

typedef struct {
    const char *path;
    char evidence[PATH_MAX]; /* PATH/evidence/run-TIME-N */
    int claim;               /* a lock on that folder, which tells other runs that it is in use */
} ls_out_folder;

/* Makes the folders, so that a path that cannot be written is found before any case runs. */
bool ls_open_out_folder(ls_out_folder *folder, const char *path, ls_error *error);
/* Writes the report, and faults.json unless `faults` is NULL. Then removes the evidence of runs
 * that have ended. */
bool ls_publish_record(ls_out_folder *folder, const json_t *record, const json_t *faults,
                       ls_error *error);
void ls_close_out_folder(ls_out_folder *folder);

#endif
