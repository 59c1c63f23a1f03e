/* lockstep list */
#include "harness/base/json.h"
#include "harness/report/report.h"
#include "harness/runner/agenda.h"

static bool print_json(const ls_agenda *agenda, ls_error *error) {
    json_auto_t *cases = json_array();
    for (int i = 0; i < agenda->count; i++) {
        const ls_case_task *task = &agenda->tasks[i];
        if (!task->mistake)
            cases = ls_json_plus(cases, ls_json_with(json_copy(task->listing), "file",
                                                     ls_json_text(task->file->path)));
    }
    if (!cases)
        return ls_out_of_memory(error);
    json_dumpf(cases, stdout, JSON_INDENT(2));
    putchar('\n');
    return true;
}

static int print_agenda(const ls_agenda *agenda, bool ids) {
    int status = LS_EXIT_PASSED;
    for (int i = 0; i < agenda->count; i++) {
        const ls_case_task *task = &agenda->tasks[i];
        if (task->mistake) {
            ls_print_text(stderr, task->mistake);
            fputc('\n', stderr);
            status = LS_EXIT_MISTAKE;
        } else if (ids) {
            ls_say("", task->id, "\n");
        }
    }
    if (agenda->count > 0)
        return status;
    ls_explain_empty_agenda(agenda);
    return LS_EXIT_UNAVAILABLE;
}

int ls_list_command(ls_invocation *invocation) {
    ls_case_query query = {0};
    ls_run_settings settings = {0};
    bool json = false;
    const ls_flag_table choosing = ls_query_flags(&query);
    const ls_flag flags[] = {
        {.more = choosing.rows},
        {"json", NULL, "Print each case's file, line, tags and matrix too, as JSON", .on = &json},
        {"timeout", "SECONDS", "For loading a file (120)", .seconds = &settings.worker.timeout},
        {0},
    };
    if (!ls_parse_flags(invocation, flags))
        return invocation->status;
    query.paths = invocation->operands;

    ls_agenda agenda;
    ls_error error;
    const bool ok = ls_make_agenda(&query, &settings, &agenda, &error) &&
                    (!json || print_json(&agenda, &error));
    const int status = ok ? print_agenda(&agenda, !json) : ls_command_error(invocation, &error);
    ls_free_agenda(&agenda);
    return status;
}
