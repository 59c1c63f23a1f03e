#include "harness/watch/lowerer.h"

#include "harness/base/json.h"
#include "harness/base/location.h"

#include <stdlib.h>
#include <string.h>

enum { PATIENCE = 900 }; /* seconds */

/* The package's folder takes the place of the working one, whose files must not be imported.
 * With -S, the user's sitecustomize waits until what it prints cannot be taken for an answer. */
static const char program[] = "import sys; sys.path[:1] = [sys.argv[1]] + [p for p in sys.path[:1] "
                              "if p]; from lockstep.serve import main; main()";

static bool start(ls_lowerer *lowerer, ls_error *error) {
    char folder[PATH_MAX];
    const char *python = *lowerer->python ? lowerer->python : ls_python();
    const char *const argv[] = {python, "-S", "-c", program, folder, NULL};
    if (!ls_bundled_path("python", folder, error))
        return false;
    if (ls_adapter_start(&lowerer->process, argv, error))
        return true;
    error->status = LS_UNAVAILABLE;
    return ls_fail_within(error, "set LOCKSTEP_PYTHON to a Python interpreter");
}

json_t *ls_ask_lowerer(ls_lowerer *lowerer, json_t *request, ls_error *error) {
    ls_auto_free char *line = json_dumps(request, JSON_COMPACT);
    json_decref(request);
    if (!line)
        return ls_fail_null(error, LS_INVALID, "a path is not valid UTF-8");
    if (!lowerer->process.running && !start(lowerer, error))
        return NULL;
    json_auto_t *answer = ls_adapter_ask(&lowerer->process, line, PATIENCE, error);
    if (!answer)
        return ls_fail_null_within(error, "lowering calls");
    const char *problem = ls_text_at(answer, "error"), *kind = ls_text_at(answer, "kind");
    if (!*problem)
        return json_incref(answer);
    return ls_fail_null(error, strcmp(kind, "invalid") == 0 ? LS_INVALID : LS_FAILED, "%s",
                        problem);
}

void ls_stop_lowerer(ls_lowerer *lowerer) {
    ls_adapter_stop(&lowerer->process);
}
