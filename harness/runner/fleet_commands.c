/* lockstep vote and lockstep history. */
#include "harness/base/file.h"
#include "harness/base/folder.h"
#include "harness/fleet/fleet.h"
#include "harness/runner/command.h"

#include <string.h>
#include <unistd.h>

/* Before any report is read, since that may take minutes. All three commands write an index.html.
 */
static bool prepare_folder(ls_invocation *invocation, const char *out, const char *own,
                           ls_error *error) {
    static const char *const files[] = {"report.json", LS_VOTE_FILE, LS_HISTORY_FILE};
    for (int i = 0; i < LS_LENGTH(files); i++) {
        const char *path = ls_arena_format(&invocation->arena, "%s/%s", out, files[i]);
        if (!path)
            return ls_out_of_memory(error);
        if (strcmp(files[i], own) != 0 && access(path, F_OK) == 0)
            return ls_fail(error, LS_INVALID,
                           "%s holds a %s, whose page would be lost; give --out another folder",
                           out, files[i]);
    }
    const bool ok =
        ls_make_folder(out, error) &&
        (access(out, W_OK | X_OK) == 0 || ls_fail(error, LS_INVALID, "cannot write in %s", out));
    error->status = LS_INVALID;
    return ok;
}

static int announce(const json_t *document, const char *out) {
    ls_print_findings(stdout, document);
    ls_say("Report: ", out, "/index.html\n");
    return (int)ls_integer_at(document, "status");
}

int ls_vote_command(ls_invocation *invocation) {
    const char *out = "results/vote";
    ls_names ignored = {0};
    bool strict = false;
    const ls_flag flags[] = {
        {"ignore", "LIST",
         "Take cards for equals though these facts differ, such as backend.driver",
         .list = &ignored},
        {"strict", NULL, "Fail if any card or case was not compared, or all fail a case",
         .on = &strict},
        {"out", "DIR", "Where the page goes (results/vote)", .text = &out},
        {0},
    };
    if (!ls_parse_flags(invocation, flags))
        return invocation->status;
    ls_error error;
    if (!prepare_folder(invocation, out, LS_VOTE_FILE, &error))
        return ls_command_error(invocation, &error);
    ls_auto_descriptor lock = ls_lock_folder(out, true);
    json_auto_t *document = ls_vote(&invocation->operands, out, &ignored, strict);
    const bool ok = document ? ls_write_vote(document, out, &error) : ls_out_of_memory(&error);
    return ok ? announce(document, out) : ls_command_error(invocation, &error);
}

int ls_history_command(ls_invocation *invocation) {
    const char *out = "results/history";
    bool as_given = false;
    const ls_flag flags[] = {
        {"as-given", NULL, "Keep the runs in the order given, not in that of their times",
         .on = &as_given},
        {"out", "DIR", "Where the site goes (results/history); give it as a REPORT to add to it",
         .text = &out},
        {0},
    };
    if (!ls_parse_flags(invocation, flags))
        return invocation->status;
    ls_error error;
    if (!prepare_folder(invocation, out, LS_HISTORY_FILE, &error))
        return ls_command_error(invocation, &error);
    ls_auto_descriptor lock = ls_lock_folder(out, true); /* two that add at once both count */
    json_auto_t *document = ls_history(&invocation->operands, out, as_given);
    int kept = 0;
    const bool ok =
        document ? ls_write_history(document, out, &kept, &error) : ls_out_of_memory(&error);
    if (kept) {
        ls_say("The history in ", out, " had other runs, and is kept there as ");
        printf(LS_KEPT_HISTORY ". To add to a history, name it among the reports.\n\n", kept);
    }
    return ok ? announce(document, out) : ls_command_error(invocation, &error);
}
