/* What the files of a history share. runs.c keeps what a history needs of each report, trends.c
 * finds what changed, and history.c says so. The schema's `history_file` describes a run.
 *
 * A track is the runs of one backend, model and options. Only those follow one another. */
#ifndef LS_FLEET_RUNS_H
#define LS_FLEET_RUNS_H

#include "harness/fleet/setup.h"
#include "harness/fleet/sources.h"

typedef struct {
    ls_reader_of_reports reader;
    json_t *cases;   /* ids; a run's lists are in this order, and may end early */
    json_t *numbers; /* each id's place in it */
    json_t *runs;
} ls_run_log;

/* As ls_reader_of_reports takes parts and histories. */
bool ls_log_parts(void *log, const char *path, const json_t *parts);
bool ls_log_history(void *log, const char *path, const json_t *history);

/* The letter of a case's worst result in a run, or '.'. */
char ls_letter_at(const json_t *run, size_t number);
bool ls_letter_is_bad(char letter);
bool ls_letter_is_good(char letter);
/* Reads one entry of a list of shares and moves past it. NaN where there is none. */
double ls_next_share(const char **list);

/* Adds the findings about one track's cases. *failing grows by those that fail now. */
bool ls_find_trends(json_t *document, const json_t *cases, const json_t *runs, bool name_track,
                    size_t *failing);
/* A new string: its commit, label and time. NULL when out of memory. */
json_t *ls_name_logged_run(const json_t *run);

#endif
