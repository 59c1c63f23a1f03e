/* Looking things up in a result record. Every function takes NULL or a value of the wrong type as
 * absent, so that the formats can be written from whatever a run left behind. */
#ifndef LS_REPORT_RECORD_H
#define LS_REPORT_RECORD_H

#include "harness/base/json.h"
#include "harness/report/report.h"

double ls_seconds_of(const json_t *object);

/* A part says where some cases ran: its backend, host and command. A merged record lists its parts;
 * any other record is its own single part. */
size_t ls_count_parts(const json_t *record);
const json_t *ls_part(const json_t *record, size_t index);
#define LS_EACH_PART(part, record)                                                                 \
    LS_EACH_JSON(part, ls_count_parts(record), ls_part(record, part##_at))
const json_t *ls_part_of(const json_t *record, const json_t *result);
/* What --label gave, or "". */
const char *ls_given_label(const json_t *part);
/* The shards of one run share a label. */
const char *ls_part_label(const json_t *part);
/* A new object that has, for each label in order, its run: {parts, cases}. NULL when out of memory.
 */
json_t *ls_group_by_label(const json_t *record);
bool ls_has_many_labels(const json_t *record);
/* A simulation is no GPU, whatever else the backend says of itself. */
bool ls_ran_on_gpu(const json_t *part);
/* Whether the `nccl` property of any of a run's backends starts with "exercised". */
bool ls_exercised_nccl(const json_t *run);

/* Every status, worst first, with how the overview and a terminal count it. Ends with zeros. */
typedef struct {
    const char *name, *words, *brief;
} ls_status_words;
extern const ls_status_words ls_statuses[];

/* The status as people see it. An inconclusive result is stored as a `fail` whose failure says so,
 * and counted among those in the summary, so that no reader of schema 1 can take it for a pass. */
const char *ls_status_of(const json_t *result);
bool ls_status_is(const json_t *result, const char *status);
bool ls_result_passed(const json_t *result); /* pass or xpass */
/* Whether it stands for a whole file, which did not load. */
bool ls_is_broken_file(const json_t *result);
bool ls_counts_against(const json_t *record, const json_t *result);
/* The largest share of its bound that a judge used in a case; -1 if it never ran. A run that the
 * case wanted rejected counts as 0. */
double ls_largest_share(const json_t *result, const char *judge);
double ls_checked_flops(const json_t *result);
json_int_t ls_count_status(const json_t *record, const char *status);
/* One of the counts of `calls`, summed over the results. */
json_int_t ls_count_calls(const json_t *record, const char *key);
size_t ls_count_having(const json_t *record, const char *key); /* the results with that key */
size_t ls_count_cards(const json_t *record,
                      const char *key); /* those where that count is above 0 */
bool ls_a_fault_escaped(const json_t *record);
bool ls_has_many_seeds(const json_t *record);
/* Whether no case ran at all in one of the runs of ls_group_by_label. */
bool ls_has_idle_backend(json_t *runs);

/* What a reader must see first, as a new object; NULL when out of memory.
 *   tone     fail, void (incomplete, or nothing ran), partial, cpu, or gpu for a whole GPU pass
 *   title    such as "Passed without a GPU"; counts, such as "3 failed, 120 passed"
 *   tested   one {label, gpu, text, notes: [], run} for each label; only `text` is our own wording
 *   idle     whether some backend ran no case
 *   caveats  sentences, all our own wording
 *   causes   from ls_group_by_cause */
json_t *ls_overview(const json_t *record);

/* A new array of sentences, in our own wording, on what the counts of statuses do not show: a
 * burn's totals, the health of the cards, and work that the device did not do. */
json_t *ls_remarks(const json_t *record);
/* Those, and the rest of the overview's caveats. */
json_t *ls_caveats(const json_t *record, bool idle);

/* Holds a value against one of the schema's definitions, such as "faults_file"; NULL is the record.
 */
bool ls_check_definition(const json_t *json, const char *definition, ls_error *error);
/* Adds the faults of the faults.json in `folder` to the record, if there is such a file. */
bool ls_attach_faults(json_t *record, const char *folder, ls_error *error);

#endif
