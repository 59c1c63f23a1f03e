/* Native functions that try a device's kernels outside any job. */
#include "harness/audit/kernel_test.h"
#include "harness/lua/fields.h"
#include "harness/lua/objects.h"
#include "reference/number/random.h"

#include <string.h>

/* Appends {name, op, dtype, collective, unary} once for each kernel that the samples are calls of.
 */
static void list_forms(lua_State *lua, const ls_op_def *def, ls_dtype dtype,
                       const ls_samples *samples) {
    const bool unary = ls_is_unary(def, samples);
    const int list = lua_gettop(lua);
    lua_newtable(lua); /* the names so far */
    for (int i = 0; i < samples->count; i++) {
        const ls_kernel_name name = ls_name_kernel(def, &samples->items[i]);
        if (ls_get_boolean(lua, name.text))
            continue;
        ls_set_boolean(lua, name.text, true);
        lua_newtable(lua);
        ls_set_text(lua, "name", name.text);
        ls_set_text(lua, "op", def->name);
        ls_set_text(lua, "dtype", ls_dtype_name(dtype));
        ls_set_boolean(lua, "collective", def->flags & LS_OP_COLLECTIVE);
        ls_set_boolean(lua, "unary", unary);
        lua_rawseti(lua, list, luaL_len(lua, list) + 1);
    }
    lua_pop(lua, 1);
}

/* kernels(): in the order of the op table. */
static int kernels(lua_State *lua) {
    ls_arena *scratch = ls_lua_new_arena(lua, true);
    lua_newtable(lua);
    for (int i = 0; i < ls_op_count(); i++) {
        if (ls_op_at(i)->flags & LS_OP_FEATURE) /* a device need not have it */
            continue;
        for (int dtype = LS_F64; dtype <= LS_U8; dtype++) {
            ls_samples samples;
            ls_error error;
            if (!ls_list_samples(ls_op_at(i), (ls_dtype)dtype, &samples, scratch, &error))
                return ls_lua_refuse(lua, &error);
            list_forms(lua, ls_op_at(i), (ls_dtype)dtype, &samples);
            ls_arena_free(scratch);
        }
    }
    return 1;
}

/* The table on top of the stack has the field `k`, a list, and the rest of an ls_gemm. */
static bool try_probes(lua_State *lua, ls_kernel_test *test, ls_dtype dtype, const int64_t *ks,
                       int count) {
    ls_gemm shape = {.m = ls_get_integer(lua, "m"),
                     .n = ls_get_integer(lua, "n"),
                     .transpose_a = ls_get_boolean(lua, "transpose_a"),
                     .transpose_b = ls_get_boolean(lua, "transpose_b")};
    for (int i = 0; i < count && !test->verdict.failure.failed; i++) {
        shape.k = ks[i];
        if (!ls_try_probe(test, dtype, &shape))
            return false;
    }
    return true;
}

/* try_kernel{call, dtype, source, ...}: true, and a failure or nil. `call` names the method of t,
 * whose arguments are the other fields. */
static int try_kernel(lua_State *lua) {
    static const char *const calls[] = {"kernel", "every_input", "probe", NULL};
    enum { KERNEL, EVERY_INPUT, PROBE };
    ls_session *session = ls_lua_session(lua);
    const ls_case_context *context = session->context;
    ls_error error;
    if (!context->backend->device) {
        ls_error_set(&error, LS_UNSUPPORTED, "this backend has no device whose kernels could run");
        return ls_lua_refuse(lua, &error);
    }
    ls_arena *scratch = ls_lua_new_arena(lua, true);
    lua_pushvalue(lua, 1);
    const int call = ls_get_choice(lua, "call", calls), n_ks = ls_get_length(lua, "k");
    const int draws = (int)ls_get_integer(lua, "draws");
    const char *name = ls_get_text(lua, "name"), *source = ls_get_text(lua, "source");
    const ls_op_def *def = ls_find_op(ls_get_text(lua, "op"));
    int64_t *ks = ls_lua_alloc(lua, scratch, n_ks, sizeof *ks);
    ls_get_integers(lua, "k", ks, n_ks);
    ls_dtype dtype = LS_F32;
    ls_get_dtype(lua, "dtype", &dtype);

    ls_kernel_test test = {
        .check = {context->backend->device, context->judging.evidence, .error = &error},
        .seed = ls_hash_word(ls_hash_text(context->seed, name), dtype),
        .skipped = context->judging.skipped};
    const bool ok = call == KERNEL        ? ls_try_kernel(&test, def, name, dtype, draws)
                    : call == EVERY_INPUT ? ls_try_every_input(&test, def, name, dtype)
                                          : try_probes(lua, &test, dtype, ks, n_ks);
    const ls_run_label label = {source, ls_dtype_name(dtype), "kernel", test.digest, -1};
    if (!ok || !ls_record_verdict(session, &label, &test.verdict, &error))
        return ls_lua_refuse(lua, &error);
    lua_pushboolean(lua, true);
    ls_lua_push_failure(lua, &test.verdict.failure);
    return 2;
}

const luaL_Reg ls_lua_kernel_functions[] = {
    {"kernels", kernels},
    {"try_kernel", try_kernel},
    {NULL, NULL},
};
