/* What a command of the program is given: its arguments and a flag parser.
 * A new command is one function, declared here, and one line in the table in harness/main.c. */
#ifndef LS_RUNNER_COMMAND_H
#define LS_RUNNER_COMMAND_H

#include "harness/base/exit_status.h"
#include "harness/runner/names.h"

#include <jansson.h>

typedef struct ls_invocation ls_invocation;

typedef struct {
    const char *name;
    int (*main)(ls_invocation *invocation); /* returns the exit status */
    const char *operands;                   /* as --help shows them, such as "OLD NEW" */
    int min_operands, max_operands;         /* a maximum of -1 is no limit */
    const char *summary;                    /* NULL hides the command */
} ls_command;

struct ls_invocation {
    const ls_command *command;
    int argc; /* the whole command line: argv[1] is the command's name */
    char **argv;
    ls_arena arena;    /* freed when the command returns */
    ls_names operands; /* from ls_parse_flags */
    int status;        /* what to return when ls_parse_flags gives false */
    json_t *flags;     /* from ls_parse_flags: each flag that is not zero, with its value */
    /* A folder whose report would be taken for this command's, until the command writes its own.
     * If the command ends in an error before that, a report of the error takes its place. */
    const char *stale;
    ls_error error; /* the last that was printed */
};

/* Exactly one of the pointers is set. A flag that is not given leaves its target alone. */
typedef struct ls_flag {
    const char *name;  /* without the dashes */
    const char *value; /* as --help shows it, such as "DIR"; NULL for a switch */
    const char *help;
    bool *on;
    const char **text; /* never empty */
    ls_names *words;   /* the flag may be repeated */
    ls_names *list;    /* the same, and each value is also split at commas */
    int64_t *integer;  /* within [min, max] */
    int64_t min, max;
    double *seconds;            /* positive and finite; may end in s, m or h */
    const struct ls_flag *more; /* another table, read at this place; the row has no name */
} ls_flag;

/* `flags` ends with a row of zeros. Takes `--flag VALUE`, `--flag=VALUE`, and `--` before operands
 * that start with a dash. False means that the help or a usage error has been printed:
 *     if (!ls_parse_flags(invocation, flags))
 *         return invocation->status; */
bool ls_parse_flags(ls_invocation *invocation, const ls_flag *flags);

/* Each prints one message on stderr and returns the exit status that goes with it. */
int ls_usage_error(ls_invocation *invocation, const char *format, ...) LS_PRINTF(2, 3);
int ls_command_error(ls_invocation *invocation, const ls_error *error);

int ls_run_command(ls_invocation *invocation);
int ls_watch_command(ls_invocation *invocation);
int ls_audit_command(ls_invocation *invocation);
int ls_judge_command(ls_invocation *invocation);
int ls_compare_command(ls_invocation *invocation);
int ls_list_command(ls_invocation *invocation);
int ls_explain_command(ls_invocation *invocation);
int ls_faults_command(ls_invocation *invocation);
int ls_new_command(ls_invocation *invocation);
int ls_report_command(ls_invocation *invocation);
int ls_diff_command(ls_invocation *invocation);
int ls_merge_command(ls_invocation *invocation);
int ls_vote_command(ls_invocation *invocation);
int ls_history_command(ls_invocation *invocation);
int ls_doctor_command(ls_invocation *invocation);
int ls_rank_command(ls_invocation *invocation);
int ls_case_worker_command(ls_invocation *invocation);

#endif
