/* The flags that choose cases. A case is known here by its entry in ls_list_cases. */
#ifndef LS_RUNNER_QUERY_H
#define LS_RUNNER_QUERY_H

#include "harness/runner/settings.h"

/* A case is chosen if it passes every test that is set. Zeros choose the default suite. */
typedef struct {
    ls_names paths;        /* none for the bundled cases */
    ls_names filters;      /* its id contains one of these */
    ls_names tags;         /* it has one of these */
    ls_names skipped_tags; /* it has none of these */
    ls_names ids;          /* its id is one of these, as it is or as `list` prints it */
    bool all;              /* slow and large cases too */
    bool large;            /* large cases too */
    const char *shard;     /* "I/N": every Nth of those chosen, from the Ith */
} ls_case_query;

ls_flag_table ls_query_flags(ls_case_query *query);

bool ls_is_tagged(const json_t *listing, const char *tag);
/* A case tagged large or burn runs only when it is asked for, and has its device to itself. */
bool ls_is_heavy(const json_t *listing);

typedef enum { LS_CHOSEN, LS_NOT_WANTED, LS_TOO_SLOW, LS_TOO_HEAVY } ls_choice;

/* A query at work, which remembers what each of its filters, tags and ids has matched. */
typedef struct {
    const ls_case_query *query;
    struct ls_term *terms;
    int n_terms;
} ls_chooser;

bool ls_start_choosing(ls_chooser *chooser, ls_arena *arena, const ls_case_query *query,
                       ls_error *error);
/* `heavy` asks for large and burn cases. False only when memory is exhausted. */
bool ls_choose(ls_chooser *chooser, const json_t *listing, bool heavy, ls_choice *choice);
/* Refuses an id that matched no case, and with `all` also such a filter or tag. Among several, a
 * misspelt one would otherwise go unnoticed. */
bool ls_check_terms(const ls_chooser *chooser, bool all, ls_error *error);

#endif
