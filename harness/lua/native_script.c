/* Native functions that run a user's command. A script is {words, variables, steps}. */
#include "harness/base/json.h"
#include "harness/base/location.h"
#include "harness/compare/compare.h"
#include "harness/lua/fields.h"
#include "harness/lua/objects.h"
#include "harness/watch/watch.h"

#include <stdlib.h>
#include <string.h>

#define COPY_TEXT(failure, key, json)                                                              \
    snprintf((failure)->key, sizeof(failure)->key, "%s", ls_text_at(json, #key))

static const char **to_list(lua_State *lua, const char *key, ls_arena *arena) {
    const ls_names names = ls_copy_names(lua, key, arena);
    const char **list = ls_lua_alloc(lua, arena, names.count + 1, sizeof *list);
    for (int i = 0; i < names.count; i++)
        list[i] = names.items[i];
    return list;
}

static ls_launch_plan to_script(lua_State *lua, int index, ls_arena *arena) {
    lua_pushvalue(lua, index);
    const ls_launch_plan script = {.argv = to_list(lua, "words", arena),
                                   .variables = to_list(lua, "variables", arena),
                                   .steps = ls_get_integer(lua, "steps")};
    lua_pop(lua, 1);
    return script;
}

/* python(): the program that the word `python` stands for. */
static int python(lua_State *lua) {
    lua_pushstring(lua, ls_python());
    return 1;
}

/* has_package(script, python, name) */
static int has_package(lua_State *lua) {
    const char *const argv[] = {
        luaL_checkstring(lua, 2), "-c",
        "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))",
        luaL_checkstring(lua, 3), NULL};
    const ls_launch_plan plan = {argv, "", "", .output = "/dev/null",
                                 .variables =
                                     to_script(lua, 1, ls_lua_new_arena(lua, true)).variables};
    ls_launch launch;
    ls_error error;
    const bool started = ls_launch_start(&launch, &plan, &error);
    if (started)
        ls_launch_wait(&launch);
    lua_pushboolean(lua, started && ls_launch_succeeded(&launch, &error));
    return 1;
}

static int answer(lua_State *lua, bool ok, const ls_failure *failure, const ls_error *error) {
    if (!ok)
        return ls_lua_refuse(lua, error);
    lua_pushboolean(lua, true);
    ls_lua_push_failure(lua, failure);
    return 2;
}

/* Commands that start otherwise fail, as two jobs do: that they start alike is part of the claim.
 */
static bool compare(ls_session *session, const ls_compare_plan *plan, ls_failure *failure,
                    ls_error *error) {
    ls_compare_result found;
    if (!ls_compare_commands(plan, &found, error))
        return false;
    json_auto_t *runs = found.runs, *backend = found.backend;
    json_t *last = json_array_get(runs, json_array_size(runs) - 1);
    const json_t *note = json_object_get(backend, "note");
    if (json_array_extend(session->runs, runs) != 0 ||
        (last && note && json_object_set(last, "ran", (json_t *)note) != 0))
        return ls_out_of_memory(error);
    *failure = found.failure;
    if (found.finding == LS_FOUND_NOTHING || found.finding == LS_FOUND_ERROR)
        return ls_fail(error, found.finding == LS_FOUND_ERROR ? LS_FAILED : LS_UNSUPPORTED, "%s",
                       failure->message);
    return true;
}

/* compare_scripts(a, b): true, and a failure or nil. */
static int compare_scripts(lua_State *lua) {
    ls_arena *scratch = ls_lua_new_arena(lua, true);
    const ls_launch_plan a = to_script(lua, 1, scratch), b = to_script(lua, 2, scratch);
    ls_session *session = ls_lua_session(lua);
    const ls_compare_plan plan = {
        {a.argv, b.argv},
        {a.variables, b.variables},
        (int)(a.steps && (!b.steps || a.steps < b.steps) ? a.steps : b.steps),
        session->context->judging.evidence};
    ls_failure failure;
    ls_error error;
    return answer(lua, compare(session, &plan, &failure, &error), &failure, &error);
}

static ls_failure failure_of(const json_t *json) {
    const json_t *step = json_object_get(json, "step"), *rank = json_object_get(json, "rank");
    ls_failure failure =
        ls_new_failure("watch", json_is_integer(step) ? (int)json_integer_value(step) : -1, "%s",
                       ls_text_at(json, "message"));
    failure.rank = json_is_integer(rank) ? (int)json_integer_value(rank) : -1;
    COPY_TEXT(&failure, op, json);
    COPY_TEXT(&failure, hint, json);
    COPY_TEXT(&failure, source, json);
    COPY_TEXT(&failure, tensor, json);
    COPY_TEXT(&failure, saved, json);
    const json_t *index = json_object_get(json, "index");
    if (ls_dtype_parse(ls_text_at(json, "dtype"), &failure.type.dtype) && json_is_integer(index) &&
        ls_json_to_shape(json_object_get(json, "shape"), &failure.type, &(ls_error){0}))
        failure.index = json_integer_value(index);
    failure.has_values = ls_json_to_number(json_object_get(json, "got"), &failure.got) &&
                         ls_json_to_number(json_object_get(json, "want"), &failure.want) &&
                         ls_json_to_number(json_object_get(json, "bound"), &failure.bound);
    return failure;
}

static json_t *watched_run(const json_t *results, bool rejected) {
    const json_t *calls = json_object_get(results, "calls");
    const char *note = ls_text_at(json_object_get(results, "backend"), "note");
    return json_pack("{ss sb so}", "plan", "watched", "rejected", rejected, "ran",
                     json_sprintf("%lld of %lld calls judged, %lld imprecise; %lld unknown, %lld "
                                  "inconclusive. %s",
                                  ls_integer_at(calls, "judged"), ls_integer_at(calls, "seen"),
                                  ls_integer_at(calls, "imprecise"),
                                  ls_integer_at(calls, "unknown"),
                                  ls_integer_at(calls, "inconclusive"), note));
}

static bool watch(ls_session *session, const ls_watch_plan *plan, ls_failure *failure,
                  ls_error *error) {
    json_auto_t *results = ls_watch(plan, error);
    if (!results)
        return false;
    const json_t *trouble = NULL;
    LS_EACH_AT(result, results, "cases") {
        const json_t *cause = json_object_get(result, "failure");
        if (strcmp(ls_text_at(result, "status"), "error") == 0)
            trouble = cause;
        else if (strcmp(ls_text_at(result, "status"), "fail") == 0 && !failure->failed)
            *failure = failure_of(cause);
    }
    if (json_array_append_new(session->runs, watched_run(results, failure->failed)) != 0)
        return ls_out_of_memory(error);
    if (trouble && !failure->failed)
        return ls_fail(error, LS_FAILED, "%s", ls_text_at(trouble, "message"));
    return ls_integer_at(json_object_get(results, "calls"), "judged") > 0 ||
           ls_fail(error, LS_UNSUPPORTED, "no call was judged. %s",
                   ls_text_at(json_object_get(results, "backend"), "note"));
}

/* watch_script(script): true, and the first wrong op's failure or nil. */
static int watch_script(lua_State *lua) {
    ls_session *session = ls_lua_session(lua);
    const ls_watch_plan plan = {to_script(lua, 1, ls_lua_new_arena(lua, true)),
                                session->context->judging.evidence};
    ls_failure failure = {0};
    ls_error error;
    return answer(lua, watch(session, &plan, &failure, &error), &failure, &error);
}

const luaL_Reg ls_lua_script_functions[] = {
    {"python", python},
    {"has_package", has_package},
    {"compare_scripts", compare_scripts},
    {"watch_script", watch_script},
    {NULL, NULL},
};
