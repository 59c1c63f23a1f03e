/* Reading many reports, a few at a time, so that memory does not grow with their number. */
#ifndef LS_FLEET_SOURCES_H
#define LS_FLEET_SOURCES_H

#include "harness/report/findings.h"
#include "reference/graph/job.h"

#define LS_VOTE_FILE "vote.json"
#define LS_HISTORY_FILE "history.json"
/* The kinds of finding that the reader adds. */
#define LS_SOURCE_FINDINGS                                                                         \
    {"damaged", "Damaged or missing, and not counted"}, {                                          \
        "repeated", "Repeated, and not counted"                                                    \
    }

typedef struct {
    json_t *document; /* of findings */
    json_t *seen;     /* for each fingerprint, the path that had it first */
    void *context;
    /* Gets the parts of one report that were not seen before, each as {part, cases, fingerprint}.
     * Both return false only when out of memory. */
    bool (*take_parts)(void *context, const char *path, const json_t *parts);
    bool (*take_history)(void *context, const char *path, const json_t *history); /* or NULL */
} ls_reader_of_reports;

/* A path is a report, a report's folder, or a folder with reports below it. They are taken in
 * order. One that cannot be read is a finding, not an error; but the folder `out` may be empty.
 * False when out of memory. */
bool ls_read_reports(const ls_reader_of_reports *reader, const ls_names *paths, const char *out);

/* Sets *repeated if the fingerprint was seen before, which is then a finding about `path`. False
 * when out of memory. */
bool ls_check_repeat(const ls_reader_of_reports *reader, const char *fingerprint, const char *path,
                     bool *repeated);

#endif
