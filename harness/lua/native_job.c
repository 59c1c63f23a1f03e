/* The native function that makes an ls_job. job.lua gives the options in the form that they have in
 * a job file, so one table of members reads both. An option that has no member is refused. */
#include "harness/format/job_file.h"
#include "harness/lua/fields.h"
#include "harness/lua/objects.h"
#include "reference/number/random.h"
#include "reference/number/round.h"

/* Pops a value that the language has made and checked. Never raises. An empty table is a list. */
static json_t *pop_json(lua_State *lua) {
    json_t *json = lua_isboolean(lua, -1)             ? json_boolean(lua_toboolean(lua, -1))
                   : lua_isinteger(lua, -1)           ? json_integer(lua_tointeger(lua, -1))
                   : lua_type(lua, -1) == LUA_TNUMBER ? ls_json_number(lua_tonumber(lua, -1))
                   : lua_isstring(lua, -1)            ? json_string_nocheck(lua_tostring(lua, -1))
                                                      : json_array();
    if (lua_istable(lua, -1) && lua_rawlen(lua, -1) > 0) {
        for (lua_Integer i = 1; lua_rawgeti(lua, -1, i) != LUA_TNIL; i++)
            json = ls_json_plus(json, pop_json(lua));
        lua_pop(lua, 1);
    } else if (lua_istable(lua, -1)) {
        for (lua_pushnil(lua); lua_next(lua, -2);) {
            if (json_is_array(json)) {
                json_decref(json);
                json = json_object();
            }
            const char *key = lua_tostring(lua, -2);
            json = ls_json_with(json, key, pop_json(lua));
        }
    }
    lua_pop(lua, 1);
    return json;
}

/* From a table on top of the stack, which has each list source under the name of its leaf: as a
 * list, or as what read_tensor gave. */
static void finish_leaves(lua_State *lua, ls_job *job, ls_arena *arena) {
    for (int i = 0; i < job->n_leaves; i++) {
        ls_leaf *leaf = (ls_leaf *)&job->leaves[i];
        if (!ls_index_add(&job->leaf_places, leaf->name, i, arena))
            luaL_error(lua, "out of memory");
        leaf->source.values = ls_get_pointer(lua, leaf->name);
        if (leaf->source.kind != LS_LIST || leaf->source.values)
            continue;
        const int count = ls_get_length(lua, leaf->name);
        double *values = ls_lua_alloc(lua, arena, count, sizeof *values);
        ls_get_numbers(lua, leaf->name, values, count);
        ls_encode(values, LS_F64, values, count); /* the sign of 0/0 depends on the processor */
        leaf->source.values = values;
    }
}

const ls_job *ls_lua_to_job(lua_State *lua, int index) {
    return luaL_checkudata(lua, index, "job");
}

/* job(graph, options, seed, lists): the job, checked and shown to the context. */
static int new_job(lua_State *lua) {
    const ls_case_context *context = ls_lua_session(lua)->context;
    ls_lua_graph *graph = ls_lua_to_graph(lua, 1);
    ls_job *job = ls_lua_new_object(lua, "job", sizeof *job, NULL);
    lua_pushvalue(lua, 1);
    lua_setiuservalue(lua, -2, 1);

    *job = ls_default_job();
    job->graph = graph->program;
    job->seed = ls_hash_word(ls_hash_word(0, context->seed), (uint64_t)lua_tointeger(lua, 3));
    lua_pushvalue(lua, 2);
    json_t *options = pop_json(lua);
    ls_error error;
    const bool ok =
        options ? ls_record_from_json_strictly(options, ls_job_members, job, &graph->arena, &error)
                : ls_out_of_memory(&error);
    json_decref(options);
    if (!ok)
        return ls_lua_refuse(lua, &error);
    lua_pushvalue(lua, 4);
    finish_leaves(lua, job, &graph->arena);
    lua_pop(lua, 1);
    if (!ls_check_job(job, &error))
        return ls_lua_refuse(lua, &error);
    if (context->on_job)
        context->on_job(context->context, job);
    return 1;
}

const luaL_Reg ls_lua_job_functions[] = {{"job", new_job}, {NULL, NULL}};
