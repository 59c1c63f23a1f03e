/* The program: picks a command and runs it. */
#include "build_config.h"
#include "harness/backend/ranks/protocol.h"
#include "harness/runner/command.h"
#include "harness/runner/protocol.h"
#include "harness/runner/run_record.h"
#include "harness/runner/signals.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Name, function, operands, their least and greatest number, summary. */
static const ls_command commands[] = {
    {"run", ls_run_command, "[PATH...]", 0, -1, "Run cases on a backend, and write a report"},
    {"watch", ls_watch_command, "-- COMMAND...", 1, -1,
     "Judge every op of an unchanged PyTorch script"},
    {"audit", ls_audit_command, "FILE...", 1, -1, "Judge calls that were recorded"},
    {"compare", ls_compare_command, "'COMMAND A' 'COMMAND B'", 2, 2,
     "Say whether two training commands differ by rounding or by a bug"},
    {"list", ls_list_command, "[PATH...]", 0, -1, "Print the ids of the cases that would run"},
    {"explain", ls_explain_command, "CASE", 1, 1, "Print the programs of a file or a case's id"},
    {"faults", ls_faults_command, "[PATH...]", 0, -1,
     "Plant known bugs, and see if the cases catch them"},
    {"new", ls_new_command, "NAME", 1, 1, "Write a working case to NAME.lua"},
    {"report", ls_report_command, "REPORT", 1, 1, "Write a report's files again from its JSON"},
    {"diff", ls_diff_command, "OLD NEW", 2, 2, "Show what changed between two reports"},
    {"merge", ls_merge_command, "REPORT...", 1, -1, "Join shards, or set runs side by side"},
    {"vote", ls_vote_command, "REPORT...", 1, -1, "Name the cards that disagree with their equals"},
    {"history", ls_history_command, "REPORT...", 1, -1, "Write a site of runs over commits"},
    {"doctor", ls_doctor_command, "", 0, 0, "Say which backends work here, and why others do not"},
    {"judge", ls_judge_command, "CALLS FORMULA", 2, 2, NULL},
    {LS_RANK_COMMAND, ls_rank_command, "", 0, 0, NULL},
    {LS_CASE_WORKER, ls_case_worker_command, "", 0, 0, NULL},
    {0},
};

static void print_usage(FILE *stream) {
    fputs("Usage: lockstep COMMAND [ARGUMENT...]\n\n"
          "Checks that a training stack computes what it should, and finds where it does not.\n\n",
          stream);
    for (const ls_command *command = commands; command->name; command++)
        if (command->summary)
            fprintf(stream, "  %-9s %s\n", command->name, command->summary);
    fputs("\n`lockstep COMMAND --help` lists a command's flags; `lockstep --version` prints the "
          "version.\n",
          stream);
}

static int dispatch(int argc, char **argv) {
    if (argc < 2) {
        print_usage(stderr);
        return LS_EXIT_MISTAKE;
    }
    for (const ls_command *command = commands; command->name; command++) {
        if (strcmp(argv[1], command->name) == 0) {
            ls_invocation invocation = {.command = command, .argc = argc, .argv = argv};
            const int status = command->main(&invocation);
            if (invocation.stale && invocation.error.status != LS_OK)
                ls_report_refusal(&invocation);
            json_decref(invocation.flags);
            ls_arena_free(&invocation.arena);
            return status;
        }
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("lockstep " LS_VERSION);
        return LS_EXIT_PASSED;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
        print_usage(stdout);
        return LS_EXIT_PASSED;
    }
    fprintf(stderr, "lockstep: unknown command '%s'\nSee `lockstep --help`.\n", argv[1]);
    return LS_EXIT_MISTAKE;
}

/* Otherwise the next file or socket to be opened would take a closed stream's place. */
static void fill_standard_streams(void) {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
}

int main(int argc, char **argv) {
    fill_standard_streams();
    const int status = dispatch(argc, argv);
    const bool printed = fflush(stdout) == 0 && !ferror(stdout);
    ls_deliver_interrupt();
    if (printed)
        return status;
    fputs("lockstep: cannot write to standard output\n", stderr);
    return status == LS_EXIT_PASSED ? LS_EXIT_FAILED : status;
}
