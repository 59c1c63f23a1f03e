/* The command that a launcher starts once for each rank. */
#include "harness/backend/ranks/ranks.h"
#include "harness/runner/command.h"

int ls_rank_command(ls_invocation *invocation) {
    int64_t local = 0;
    const char *address = "";
    bool far = false;
    const ls_flag flags[] = {
        {"local", "N", "Start this many ranks here, without MPI", .integer = &local, .min = 1,
         .max = LS_MAX_RANKS},
        {"call", "ADDRESS", "Where lockstep waits for its ranks", .text = &address},
        {"far", NULL, "Call as if from another machine", .on = &far},
        {0},
    };
    if (!ls_parse_flags(invocation, flags))
        return invocation->status;
    ls_error error;
    return ls_serve_as_rank(address, (int)local, far, &error)
               ? LS_EXIT_PASSED
               : ls_command_error(invocation, &error);
}
