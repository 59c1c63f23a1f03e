/* Native functions that try a device's kernels outside any job. */
#include "harness/audit/kernel_shapes.h"
#include "harness/audit/product.h"
#include "harness/device/room.h"
#include "harness/lua/fields.h"
#include "harness/lua/objects.h"
#include "reference/base/glob.h"
#include "reference/number/random.h"

#include <math.h>
#include <string.h>

/* Appends {name, op, dtype, collective, unary, axes, feature, fp8} once for each kernel that the
 * samples are calls of. */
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
        ls_set_boolean(lua, "feature", def->flags & LS_OP_FEATURE);
        ls_set_boolean(lua, "fp8",
                       ls_is_fp8(dtype) || ls_is_fp8(samples->items[i].outputs.types[0].dtype) ||
                           ls_is_fp8(samples->items[i].inputs[0].type.dtype) ||
                           strcmp(def->name, "amax") == 0);
        int axes[LS_SAMPLE_AXES];
        ls_kernel_test test = {def, name.text, dtype, .check.error = &(ls_error){0}};
        ls_set_integer(lua, "axes", ls_find_axes(&test, axes));
        ls_arena_free(&test.arena);
        lua_rawseti(lua, list, luaL_len(lua, list) + 1);
    }
    lua_pop(lua, 1);
}

/* kernels(): in the order of the op table. */
static int kernels(lua_State *lua) {
    ls_arena *scratch = ls_lua_new_arena(lua, true);
    lua_newtable(lua);
    for (int i = 0; i < ls_op_count(); i++) {
        if (ls_after_prefix(ls_op_at(i)->name, "spread")) /* no job needs these */
            continue;
        for (int dtype = LS_F64; dtype < LS_DTYPES; dtype++) {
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

/* Each of these makes one kind of kernel test. Its arguments are the fields of the table on top of
 * the stack, and it raises no Lua error. */

static bool try_listed(lua_State *lua, ls_kernel_test *test) {
    return ls_try_kernel(test, (int)ls_get_integer(lua, "draws"));
}

static bool try_every_input(lua_State *lua, ls_kernel_test *test) {
    (void)lua;
    return ls_try_every_input(test);
}

static bool try_patterns(lua_State *lua, ls_kernel_test *test) {
    (void)lua;
    return ls_try_patterns(test);
}

static bool try_sweep(lua_State *lua, ls_kernel_test *test) {
    return ls_try_sweep(test, ls_get_integer(lua, "up_to"), ls_get_integer(lua, "beside"));
}

static bool try_lengths(lua_State *lua, ls_kernel_test *test) {
    int64_t lengths[LS_SAMPLE_AXES] = {1, 1, 1, 1};
    ls_get_integers(lua, "lengths", lengths, LS_SAMPLE_AXES);
    ls_drawing drawing = {0};
    if (ls_get_text(lua, "pattern"))
        drawing = (ls_drawing){.patterned = ~0U,
                               (ls_pattern)ls_get_choice(lua, "pattern", ls_pattern_names)};
    return ls_try_lengths(test, lengths, drawing, (int)ls_get_integer(lua, "calls"));
}

static ls_gemm get_shape(lua_State *lua, int64_t k) {
    return (ls_gemm){ls_get_integer(lua, "m"), ls_get_integer(lua, "n"), k,
                     ls_get_boolean(lua, "transpose_a"), ls_get_boolean(lua, "transpose_b")};
}

static bool try_probes(lua_State *lua, ls_kernel_test *test) {
    const int count = ls_get_length(lua, "k");
    int64_t *ks = LS_NEW(&test->arena, int64_t, count);
    bool ok = ks || ls_out_of_memory(test->check.error);
    ls_get_integers(lua, "k", ks, ok ? count : 0);
    for (int i = 0; ok && i < count && !ls_has_failed(test); i++) {
        const ls_gemm shape = get_shape(lua, ks[i]);
        ok = ls_try_probe(test, &shape);
    }
    return ok;
}

static bool try_product(lua_State *lua, ls_kernel_test *test) {
    int64_t exponents[2] = {0};
    ls_get_integers(lua, "exponents", exponents, 2);
    ls_product product = {get_shape(lua, ls_get_integer(lua, "k")),
                          .exponents = {(int)exponents[0], (int)exponents[1]}};
    while (product.kind < LS_DATA_KINDS &&
           strcmp(ls_data_kind_name(product.kind), ls_get_text(lua, "numbers")) != 0)
        product.kind++;
    product.exact = product.kind == LS_DATA_KINDS;
    product.form.lines = ls_get_integer(lua, "lines");
    ls_get_dtype(lua, "result", &product.form.result);
    test->seed = ls_hash_word(test->seed, ls_lua_session(lua)->digest); /* fresh for each call */
    return ls_try_product(test, &product, (int)ls_get_integer(lua, "repeats"));
}

static bool try_adder(lua_State *lua, ls_kernel_test *test) {
    (void)lua;
    return ls_try_adder(test);
}

static const struct {
    const char *name;
    bool (*run)(lua_State *lua, ls_kernel_test *test);
} tests[] = {
    {"kernel", try_listed},     {"every_input", try_every_input},
    {"patterns", try_patterns}, {"sweep", try_sweep},
    {"kernel_at", try_lengths}, {"probe", try_probes},
    {"product", try_product},   {"adder", try_adder},
};

/* try_kernel{call, name, op, dtype, source, ...}: true, a failure or nil, and an adder's bits and
 * span. `call` names the method of t, whose arguments are the other fields. */
static int try_kernel(lua_State *lua) {
    ls_session *session = ls_lua_session(lua);
    const ls_case_context *context = session->context;
    ls_error error;
    if (!context->backend->device) {
        ls_error_set(&error, LS_UNSUPPORTED, "this backend has no device whose kernels could run");
        return ls_lua_refuse(lua, &error);
    }
    lua_pushvalue(lua, 1);
    int call = 0;
    while (strcmp(tests[call].name, ls_get_text(lua, "call")) != 0)
        call++;
    ls_kernel_test test = {
        .def = ls_find_op(ls_get_text(lua, "op")),
        .name = ls_get_text(lua, "name"),
        .skipped = context->judging.skipped,
        .check = {context->backend->device, context->judging.evidence, .error = &error}};
    ls_get_dtype(lua, "dtype", &test.dtype);
    test.seed = ls_hash_word(ls_hash_text(context->seed, test.name), test.dtype);
    const bool ok = ls_check_dtype_support(test.check.device, test.dtype, &error) &&
                    ls_end_kernel_test(&test, tests[call].run(lua, &test));
    const ls_run_label label = {ls_get_text(lua, "source"), ls_dtype_name(test.dtype), "kernel",
                                test.digest, -1};
    if (!ok || !ls_record_verdict(session, &label, &test.verdict, &error))
        return ls_lua_refuse(lua, &error);
    json_t *recorded = json_array_get(session->runs, json_array_size(session->runs) - 1);
    if (json_object_set_new(recorded, "op", json_string(test.def->name)) != 0)
        return luaL_error(lua, "out of memory");
    lua_pushboolean(lua, true);
    ls_lua_push_failure(lua, &test.verdict.failure);
    lua_pushinteger(lua, test.adder.bits);
    lua_pushinteger(lua, test.adder.span);
    return 4;
}

/* kernel_words(): the names of the patterns, and those of the kinds of data. */
static int kernel_words(lua_State *lua) {
    lua_newtable(lua);
    for (int pattern = 0; pattern < LS_PATTERNS; pattern++)
        ls_append_text(lua, ls_pattern_names[pattern]);
    lua_newtable(lua);
    for (ls_data_kind kind = 0; kind < LS_DATA_KINDS; kind++)
        ls_append_text(lua, ls_data_kind_name(kind));
    return 2;
}

/* device(): {gpu, simulated, memory, host_memory}. */
static int device(lua_State *lua) {
    const ls_device *own = ls_lua_session(lua)->context->backend->device;
    const ls_room room = ls_find_room(own);
    lua_newtable(lua);
    ls_set_boolean(lua, "gpu", own && own->gpu);
    ls_set_boolean(lua, "simulated", own && own->simulated);
    ls_set_integer(lua, "memory", (int64_t)fmin(room.device, 0x1p53));
    ls_set_integer(lua, "host_memory", (int64_t)fmin(room.host, 0x1p53));
    return 1;
}

const luaL_Reg ls_lua_kernel_functions[] = {
    {"kernels", kernels},
    {"kernel_words", kernel_words},
    {"try_kernel", try_kernel},
    {"device", device},
    {NULL, NULL},
};
