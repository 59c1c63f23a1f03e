#include "harness/runner/ask.h"

#include "harness/base/json.h"
#include "harness/runner/signals.h"

#include <stdio.h>
#include <string.h>

typedef struct {
    ls_request_kind kind;
    const ls_found_files *files;
    ls_worker_kind worker;
    int count; /* of the orders so far */
    json_t *answer;
    ls_error *error;
} question;

static bool prepare(void *context, int lane, ls_order *order) {
    question *asked = context;
    (void)lane;
    if (asked->count == (asked->files ? asked->files->count : 1))
        return false;
    order->number = asked->count++;
    order->worker = asked->worker;
    order->request.kind = asked->kind;
    if (asked->files) {
        snprintf(order->request.path, PATH_MAX, "%s", asked->files->items[order->number].path);
        snprintf(order->request.label, PATH_MAX, "%s", asked->files->items[order->number].label);
    }
    return true;
}

static ls_pool_step keep_greeting(void *context, const ls_order *order, const ls_outcome *outcome) {
    question *asked = context;
    (void)order;
    asked->answer = json_incref(outcome->reply);
    const ls_error *cause = &outcome->error;
    const size_t printed = strlen(outcome->output), room = sizeof cause->message / 2;
    ls_error_set(asked->error, cause->status == LS_INVALID ? LS_INVALID : LS_UNAVAILABLE, "%s%s%s",
                 cause->message, printed ? "\n" : "",
                 outcome->output + (printed > room ? printed - room : 0));
    return LS_POOL_GO_ON;
}

json_t *ls_ask_for_greeting(ls_worker_pool *pool, bool alone, ls_error *error) {
    question asked = {LS_ASK_GREETING, .worker = {.threads = ls_worker_threads(1), .alone = alone},
                      .error = error};
    ls_error_set(error, LS_FAILED, "interrupted before any case ran");
    ls_carry_out_orders(pool, &(ls_orders){1, prepare, keep_greeting, .context = &asked});
    return asked.answer;
}

static ls_pool_step keep_reply(void *context, const ls_order *order, const ls_outcome *outcome) {
    question *asked = context;
    ls_error cause = outcome->error;
    if (cause.status != LS_INVALID) /* a Lua error names its own place */
        ls_error_prefix(&cause, "%s: while loading", asked->files->items[order->number].path);
    json_t *reply = outcome->reply ? json_incref(outcome->reply) : ls_json_text(cause.message);
    json_array_set_new(asked->answer, (size_t)order->number, reply ? reply : json_null());
    return LS_POOL_GO_ON;
}

json_t *ls_ask_about_files(const ls_run_settings *settings, ls_request_kind kind,
                           const ls_found_files *files, ls_error *error) {
    question asked = {kind, files, {.list_only = true, .threads = 1}, .answer = json_array()};
    for (int i = 0; i < files->count; i++)
        asked.answer = ls_json_plus(asked.answer, json_null());
    ls_worker_pool *pool = ls_open_worker_pool(settings, error);
    if (pool && asked.answer)
        ls_carry_out_orders(
            pool, &(ls_orders){ls_most_workers(settings), prepare, keep_reply, .context = &asked});
    ls_close_worker_pool(pool);
    if (asked.answer && !ls_array_holds(asked.answer, json_null()))
        return asked.answer;
    json_decref(asked.answer);
    return ls_fail_null(error, LS_FAILED,
                        ls_interrupted() ? "interrupted before any case ran" : "out of memory");
}
