#include "harness/report/evidence.h"

#include "harness/base/json.h"

#include <string.h>

const char *ls_within_report(const char *path) {
    const char *last = NULL;
    for (const char *at = path; (at = strstr(at, "evidence/run-")); at++)
        last = at;
    return last;
}

/* A path need not be UTF-8, so it is looked for as JSON holds it. */
static bool replace(json_t *failure, const char *key, const json_t *from, const char *to) {
    const char *text = ls_text_at(failure, key), *found = strstr(text, json_string_value(from));
    return !found || json_object_set_new(failure, key,
                                         json_sprintf("%.*s%s%s", (int)(found - text), text, to,
                                                      found + json_string_length(from))) == 0;
}

bool ls_rename_evidence(json_t *failure, const char *from, const char *to) {
    json_auto_t *text = ls_json_text(from);
    return text && replace(failure, "saved", text, to) && replace(failure, "message", text, to);
}
