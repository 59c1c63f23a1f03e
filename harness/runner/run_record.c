#include "harness/runner/run_record.h"

#include "build_config.h"
#include "harness/report/record.h"
#include "harness/runner/machine.h"
#include "harness/runner/result.h"

#include <math.h>
#include <time.h>

json_t *ls_time_json(double ago) {
    char text[32];
    const time_t then = time(NULL) - (time_t)ago;
    strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&then, &(struct tm){0}));
    return json_string(text);
}

json_t *ls_make_record(const ls_run_settings *settings, double seconds, bool complete,
                       json_t *backend, json_t *cases, ls_error *error) {
    json_t *record = json_pack(
        "{s:i, s:s, s:o, s:f, s:b, s:o, s:[], s:b, s:o, s:{}, s:o}", "schema", 1, "lockstep",
        LS_VERSION, "started", ls_time_json(seconds), "seconds", round(seconds * 1e3) / 1e3,
        "complete", complete, "host", ls_describe_host(), "command", "strict", settings->strict,
        "backend", backend, "summary", "cases", cases);
    if (record ? ls_summarize(record, error) : ls_out_of_memory(error))
        return record;
    json_decref(record);
    return NULL;
}

json_t *ls_record_without_backend(const ls_run_settings *settings, const ls_case_task *tasks,
                                  int count, const ls_error *cause, ls_error *error) {
    json_t *cases = json_array();
    for (int i = 0; i < count; i++)
        if (tasks[i].mistake)
            cases = ls_json_plus(cases, ls_make_result(&tasks[i], NULL, "", settings));
    ls_error note = *cause;
    const bool unavailable = cause->status == LS_UNAVAILABLE;
    ls_error_prefix(&note, "%s",
                    unavailable ? "The backend is unavailable, so nothing was tested"
                                : "Nothing was tested");
    const char *name = settings->worker.backend;
    json_t *backend =
        json_pack("{s:o, s:b, s:b, s:o}", "name", ls_json_text(name ? name : "auto"), "gpu", false,
                  "simulated", false, "note", ls_json_text(note.message));
    return ls_make_record(settings, 0, unavailable, backend, cases, error);
}
