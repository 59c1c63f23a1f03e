/* The file is run once to list its cases, and again, in a new Lua state, for each case that is
 * run. So a result never depends on which cases a worker ran before it. */
#include "harness/lua/case_file.h"

#include "harness/base/json.h"
#include "harness/lua/fields.h"
#include "reference/base/glob.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Which ls.case call, and which point of its matrix. */
typedef struct {
    int definition, point;
    const char *source, *signature;
} case_place;

struct ls_case_file {
    ls_arena arena;
    const char *path, *label, *library;
    json_t *cases;
    case_place *places; /* one for each of the cases */
};

/* Pushes a function of main.lua, and its first argument. */
static void push_call(lua_State *lua, const char *function, const ls_case_file *file) {
    ls_lua_push_function(lua, "main", function);
    lua_newtable(lua);
    ls_set_text(lua, "path", file->path);
    ls_set_text(lua, "label", file->label);
    ls_set_text(lua, "library", file->library);
}

static json_t *pop_text(lua_State *lua) {
    size_t length = 0;
    const char *bytes = lua_tolstring(lua, -1, &length);
    json_t *text = ls_json_text_n(bytes, length);
    lua_pop(lua, 1);
    return text;
}

static json_t *text_field(lua_State *lua, const char *key) {
    lua_getfield(lua, -1, key);
    return pop_text(lua);
}

static json_t *text_item(lua_State *lua, const char *list, int index) {
    lua_getfield(lua, -1, list);
    lua_rawgeti(lua, -1, index + 1);
    lua_remove(lua, -2);
    return pop_text(lua);
}

/* Adds the case on top of the stack. Each value is owned by `cases` before Lua is called again. */
static bool add_case(lua_State *lua, json_t *cases) {
    json_t *entry = json_pack("{s[] s{} sn}", "tags", "matrix", "timeout");
    bool ok = json_array_append_new(cases, entry) == 0;
    static const char *const texts[] = {"id", "name", "source"};
    for (int i = 0; ok && i < LS_LENGTH(texts); i++)
        ok = json_object_set_new(entry, texts[i], text_field(lua, texts[i])) == 0;
    if (ok && ls_get_boolean(lua, "timeout"))
        ok = json_object_set_new(entry, "timeout", json_real(ls_get_number(lua, "timeout"))) == 0;
    for (int i = 0; ok && i < ls_get_length(lua, "tags"); i++)
        ok = json_array_append_new(json_object_get(entry, "tags"), text_item(lua, "tags", i)) == 0;
    for (int i = 0; ok && i < ls_get_length(lua, "keys"); i++) {
        json_t *key = text_item(lua, "keys", i);
        ok = json_object_set_new(json_object_get(entry, "matrix"), json_string_value(key),
                                 text_item(lua, "texts", i)) == 0;
        json_decref(key);
    }
    return ok;
}

static int list_in_lua(lua_State *lua) {
    ls_case_file *file = lua_touserdata(lua, 1);
    push_call(lua, "list", file);
    lua_call(lua, 1, 1);
    const int count = (int)lua_rawlen(lua, -1);
    file->places = ls_lua_alloc(lua, &file->arena, count, sizeof *file->places);
    for (int i = 0; i < count; i++) {
        lua_rawgeti(lua, -1, i + 1);
        file->places[i] = (case_place){.definition = (int)ls_get_integer(lua, "definition"),
                                       .point = (int)ls_get_integer(lua, "point"),
                                       .source = ls_copy_text(lua, "source", &file->arena),
                                       .signature = ls_copy_text(lua, "signature", &file->arena)};
        if (!add_case(lua, file->cases))
            return luaL_error(lua, "out of memory");
        lua_pop(lua, 1);
    }
    return 0;
}

static bool load(ls_case_file *file, ls_error *error) {
    if (!file->path || !file->label || !file->library || !file->cases)
        return ls_out_of_memory(error);
    ls_session session = {0};
    if (ls_with_lua(&session, list_in_lua, file, error))
        return true;
    /* Only when memory is gone can the language not name a line. */
    if (ls_after_prefix(error->message, "out of memory"))
        ls_error_prefix(error, "%s:1", file->path);
    return false;
}

ls_case_file *ls_load_case_file(const char *path, const char *label, const char *library,
                                ls_error *error) {
    ls_case_file *file = calloc(1, sizeof *file);
    if (!file)
        return ls_no_memory(error);
    file->path = ls_arena_format(&file->arena, "%s", path);
    file->label = ls_arena_format(&file->arena, "%s", label);
    file->library = ls_arena_format(&file->arena, "%s", library);
    file->cases = json_array();
    if (load(file, error))
        return file;
    ls_close_case_file(file);
    return NULL;
}

void ls_close_case_file(ls_case_file *file) {
    if (!file)
        return;
    json_decref(file->cases);
    ls_arena_free(&file->arena);
    free(file);
}

json_t *ls_list_cases(const ls_case_file *file) {
    return json_deep_copy(file->cases);
}

static int list_assertions(lua_State *lua) {
    json_t *names = lua_touserdata(lua, 1);
    ls_lua_push_function(lua, "main", "assertions");
    lua_call(lua, 0, 1);
    for (int i = 0; i < ls_get_length(lua, "names"); i++)
        if (json_array_append_new(names, text_item(lua, "names", i)) != 0)
            return luaL_error(lua, "out of memory");
    return 0;
}

bool ls_add_assertion_names(json_t *names, ls_error *error) {
    return ls_with_lua(&(ls_session){0}, list_assertions, names, error);
}

typedef struct {
    const ls_case_file *file;
    const case_place *place;
    char status[16], case_source[sizeof((ls_failure *)NULL)->source];
    bool mistake;
    int64_t assertions;
    json_t *job;        /* from t:reproduce_with, or NULL */
    ls_failure failure; /* its message is also the reason for `unsupported` */
} case_run;

/* From the table that main.run returned. */
static ls_failure read_failure(lua_State *lua) {
    const ls_failure *detail = ls_get_pointer(lua, "detail");
    if (detail)
        return *detail;
    const char *judge = ls_get_text(lua, "judge"), *message = ls_get_text(lua, "message");
    ls_failure failure = ls_new_failure(judge ? judge : "", -1, "%s", message ? message : "");
    failure.inconclusive = ls_get_boolean(lua, "inconclusive");
    failure.has_values = ls_get_boolean(lua, "got");
    failure.got = ls_get_number(lua, "got");
    failure.want = ls_get_number(lua, "want");
    return failure;
}

static int run_in_lua(lua_State *lua) {
    case_run *run = lua_touserdata(lua, 1);
    push_call(lua, "run", run->file);
    lua_newtable(lua);
    ls_set_integer(lua, "definition", run->place->definition);
    ls_set_integer(lua, "point", run->place->point);
    ls_set_text(lua, "source", run->place->source);
    ls_set_text(lua, "signature", run->place->signature);
    lua_call(lua, 2, 1);
    snprintf(run->status, sizeof run->status, "%s", ls_get_text(lua, "status"));
    snprintf(run->case_source, sizeof run->case_source, "%s", ls_get_text(lua, "case_source"));
    run->mistake = ls_get_boolean(lua, "mistake");
    run->assertions = ls_get_integer(lua, "assertions");
    run->failure = read_failure(lua);
    run->job = ls_get_text(lua, "job") ? text_field(lua, "job") : NULL;
    return 0;
}

static json_t *failure_json(case_run *run) {
    if (!*run->failure.source)
        memcpy(run->failure.source, run->case_source, sizeof run->case_source);
    json_t *failure =
        ls_json_with(ls_failure_json(&run->failure), "case_source", ls_json_text(run->case_source));
    return run->job ? ls_json_with(failure, "job", json_incref(run->job)) : failure;
}

static json_t *result_json(case_run *run, const ls_session *session) {
    json_t *result = json_pack("{ss so sI sO}", "status", run->status, "digest",
                               json_sprintf("%016" PRIx64, session->digest), "assertions",
                               (json_int_t)run->assertions, "runs", session->runs);
    if (run->mistake)
        result = ls_json_with(result, "mistake", json_true());
    if (strcmp(run->status, "unsupported") == 0)
        return ls_json_with(result, "reason", ls_json_text(run->failure.message));
    return strcmp(run->status, "pass") == 0 ? result
                                            : ls_json_with(result, "failure", failure_json(run));
}

json_t *ls_run_case(ls_case_file *file, int index, const ls_case_context *context) {
    if (index < 0 || (size_t)index >= json_array_size(file->cases))
        return NULL;
    case_run run = {.file = file, .place = &file->places[index], .status = "error"};
    ls_session session = {.context = context, .runs = json_array()};
    ls_error error;
    if (!ls_with_lua(&session, run_in_lua, &run, &error)) {
        run.mistake = error.status == LS_INVALID;
        run.failure = ls_new_failure("", -1, "%s: %s", run.place->source, error.message);
        snprintf(run.case_source, sizeof run.case_source, "%s", run.place->source);
    }
    json_t *result = result_json(&run, &session);
    json_decref(session.runs);
    json_decref(run.job);
    return result;
}
