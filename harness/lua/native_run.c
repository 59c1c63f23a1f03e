/* Native functions that run or compile a job, and read what came of it. */
#include "harness/base/json.h"
#include "harness/lua/fields.h"
#include "harness/lua/objects.h"
#include "reference/base/glob.h"
#include "reference/graph/op.h"
#include "reference/number/random.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <string.h>

typedef struct {
    ls_run *run;
} run_object;

static int free_run(lua_State *lua) {
    run_object *object = lua_touserdata(lua, 1);
    ls_run_free(object->run);
    object->run = NULL;
    return 0;
}

ls_view ls_lua_to_view(lua_State *lua, int index) {
    lua_pushvalue(lua, index);
    const run_object *object = ls_get_pointer(lua, "handle");
    /* A finalizer in a case can still reach a run that has been collected. */
    if (!object->run)
        luaL_error(lua, "this run has been freed");
    const ls_view view = {
        .run = object->run,
        .step = (int)ls_get_integer(lua, "step"),
        .rank = ls_get_boolean(lua, "rank") ? (int)ls_get_integer(lua, "rank") : -1,
    };
    lua_pop(lua, 1);
    return view;
}

/* -1 when the backend cannot tell. */
static int64_t peak_of(const ls_trace *trace, int rank) {
    if (rank >= 0)
        return trace->peak_bytes[rank];
    int64_t peak = -1;
    for (int i = 0; i < trace->n_ranks; i++)
        peak = trace->peak_bytes[i] > peak ? trace->peak_bytes[i] : peak;
    return peak;
}

bool ls_record_verdict(ls_session *session, const ls_run_label *label, const ls_verdict *verdict,
                       ls_error *error) {
    session->digest = ls_hash_word(session->digest, label->digest);
    json_t *record = json_pack(
        "{so ss ss so so}", "source", ls_json_text(label->source ? label->source : ""), "precision",
        label->precision, "plan", label->plan, "digest", json_sprintf("%016" PRIx64, label->digest),
        "peak_bytes", label->peak_bytes < 0 ? json_null() : json_integer(label->peak_bytes));
    const bool whole = json_object_update_new(record, ls_verdict_json(verdict)) == 0;
    return (json_array_append_new(session->runs, record) == 0 && whole) || ls_out_of_memory(error);
}

static bool record_run(ls_session *session, const ls_run *run, const char *precision,
                       const char *plan, ls_error *error) {
    const ls_run_label label = {run->job->source, precision, plan, ls_trace_digest(run->trace),
                                peak_of(run->trace, -1)};
    return ls_record_verdict(session, &label, &run->verdict, error);
}

/* run(job, slow, precision, plan): the run, and its judges' failure or nil. */
static int run_job(lua_State *lua) {
    ls_session *session = ls_lua_session(lua);
    const ls_job *job = ls_lua_to_job(lua, 1);
    ls_judging judging = session->context->judging;
    judging.slow = lua_toboolean(lua, 2);
    const char *precision = luaL_checkstring(lua, 3), *plan = luaL_checkstring(lua, 4);
    /* Lua does not know how large the traces of runs that a case has dropped are. */
    lua_gc(lua, LUA_GCCOLLECT);

    run_object *object = ls_lua_new_object(lua, "run", sizeof *object, free_run);
    lua_pushvalue(lua, 1);
    lua_setiuservalue(lua, -2, 1);
    ls_error error;
    object->run = ls_run_job(session->context->backend, job, &judging, &error);
    if (!object->run || !record_run(session, object->run, precision, plan, &error))
        return ls_lua_refuse(lua, &error);
    ls_lua_push_failure(lua, &object->run->verdict.failure);
    return 2;
}

/* names(run): those of the view's tensors. */
static int names(lua_State *lua) {
    const ls_view view = ls_lua_to_view(lua, 1);
    ls_names found;
    ls_error error;
    if (!ls_view_names(&view, &found, ls_lua_new_arena(lua, true), &error))
        return ls_lua_refuse(lua, &error);
    lua_createtable(lua, found.count, 0);
    for (int i = 0; i < found.count; i++)
        ls_append_text(lua, found.items[i]);
    return 1;
}

/* values(run, name): the elements at the view's last step. */
static int values(lua_State *lua) {
    const ls_view view = ls_lua_to_view(lua, 1);
    const char *name = luaL_checkstring(lua, 2);
    ls_tensor tensor;
    ls_error error;
    if (!ls_view_tensor(&view, ls_view_last_step(&view), name, &tensor, ls_lua_new_arena(lua, true),
                        &error))
        return ls_lua_refuse(lua, &error);
    if (ls_elements(&tensor.type) > INT_MAX) {
        ls_error_set(&error, LS_INVALID, "run:values: %s is %s, too large for a list", name,
                     ls_type_text(&tensor.type).text);
        return ls_lua_refuse(lua, &error);
    }
    const int count = (int)ls_elements(&tensor.type);
    lua_createtable(lua, count, 0);
    for (int i = 0; i < count; i++) {
        const double value = ls_tensor_get(&tensor, i);
        if (ls_is_float(tensor.type.dtype))
            lua_pushnumber(lua, value);
        else
            lua_pushinteger(lua, (lua_Integer)value);
        lua_rawseti(lua, -2, i + 1);
    }
    return 1;
}

static long double sum_of_squares(const ls_tensor *tensor) {
    enum { TILE = 512 };
    const int64_t count = ls_elements(&tensor->type);
    long double sum = 0;
    for (int64_t first = 0; first < count; first += TILE) {
        const int64_t length = count - first < TILE ? count - first : TILE;
        double x[TILE];
        ls_tensor_read(tensor, first, length, x);
        for (int64_t i = 0; i < length; i++)
            sum += (long double)x[i] * x[i];
    }
    return sum;
}

/* norm(run, glob): the L2 norm of all matching tensors together, at the view's last step. */
static int norm(lua_State *lua) {
    const ls_view view = ls_lua_to_view(lua, 1);
    const char *glob = luaL_checkstring(lua, 2);
    ls_names found;
    ls_error error;
    bool ok = ls_view_names(&view, &found, ls_lua_new_arena(lua, true), &error);
    long double squares = 0; /* those of doubles do not overflow it */
    for (int i = 0; ok && i < found.count; i++) {
        if (!ls_glob_matches(glob, found.items[i]))
            continue;
        ls_arena arena = {0};
        ls_tensor tensor;
        ok = ls_view_tensor(&view, ls_view_last_step(&view), found.items[i], &tensor, &arena,
                            &error);
        squares += ok ? sum_of_squares(&tensor) : 0;
        ls_arena_free(&arena);
    }
    if (!ok)
        return ls_lua_refuse(lua, &error);
    lua_pushnumber(lua, (double)sqrtl(squares));
    return 1;
}

/* peak_bytes(run) */
static int peak_bytes(lua_State *lua) {
    const ls_view view = ls_lua_to_view(lua, 1);
    const int64_t peak = peak_of(view.run->trace, view.rank);
    if (peak < 0)
        return ls_lua_refuse(
            lua, &(ls_error){LS_UNSUPPORTED,
                             "run:peak_bytes: this backend does not measure its memory"});
    lua_pushinteger(lua, peak);
    return 1;
}

static bool is_or_any(const char *wanted, const char *text) {
    return !wanted || strcmp(wanted, text) == 0;
}

/* The entries that pass the filter on top of the stack. */
static int64_t count_entries(lua_State *lua, const ls_op_counts *op_counts) {
    const char *op = ls_get_text(lua, "op"), *dtype = ls_get_text(lua, "dtype");
    const char *phase = ls_get_text(lua, "phase"), *scope = ls_get_text(lua, "scope");
    const bool any_precision = lua_getfield(lua, -1, "multi_precision") == LUA_TNIL;
    const bool multi_precision = lua_toboolean(lua, -1);
    lua_pop(lua, 1);

    int64_t count = 0;
    for (int i = 0; i < op_counts->count; i++) {
        const ls_counted_op *entry = &op_counts->entries[i];
        count += is_or_any(op, entry->op) && is_or_any(dtype, ls_dtype_name(entry->dtype)) &&
                 is_or_any(phase, ls_phase_name(entry->phase)) &&
                 (!scope || ls_glob_covers(scope, entry->scope)) &&
                 (any_precision || multi_precision == entry->multi_precision);
    }
    return count;
}

/* Whether the filter on top of the stack selects only ops that the model itself calls. */
static bool selects_model_ops(lua_State *lua) {
    const char *op = ls_get_text(lua, "op"), *phase = ls_get_text(lua, "phase");
    const ls_op_def *def = op ? ls_find_op(op) : NULL;
    const bool own = !op || (def && def->flags & LS_OP_PUBLIC && strcmp(op, "cast") != 0 &&
                             strcmp(op, "fill") != 0);
    return own && phase && (strcmp(phase, "forward") == 0 || strcmp(phase, "recompute") == 0);
}

/* count_run(run, filter) */
static int count_run(lua_State *lua) {
    const ls_view view = ls_lua_to_view(lua, 1);
    lua_settop(lua, 2);
    int64_t count = 0;
    for (int step = ls_view_first_step(&view); step <= ls_view_last_step(&view); step++) {
        const ls_op_counts *op_counts = &view.run->trace->steps[step].op_counts;
        if (!op_counts->entries)
            return ls_lua_refuse(
                lua,
                &(ls_error){LS_UNSUPPORTED, "run:count: this backend does not record its ops"});
        if (op_counts->model_only && !selects_model_ops(lua))
            return ls_lua_refuse(
                lua, &(ls_error){LS_UNSUPPORTED,
                                 "run:count: this backend records only the model's own ops, in "
                                 "the forward and recompute phases"});
        count += count_entries(lua, op_counts);
    }
    lua_pushinteger(lua, count);
    return 1;
}

/* compile(job): the op counts of the first rank of each stage. */
static int compile(lua_State *lua) {
    const ls_job *job = ls_lua_to_job(lua, 1);
    const ls_compile_options options = {.policy = &ls_lua_session(lua)->context->backend->policy};
    ls_arena *scratch = ls_lua_new_arena(lua, true);
    ls_op_counts *op_counts = ls_lua_new_object(lua, "op_counts", sizeof *op_counts, NULL);
    ls_arena *kept = ls_lua_new_arena(lua, false);
    lua_setiuservalue(lua, -2, 1);
    ls_plan plan;
    ls_error error;
    if (!ls_compile(job, &options, &plan, scratch, &error) ||
        !ls_count_plan_ops(job, plan.programs, op_counts, kept, &error))
        return ls_lua_refuse(lua, &error);
    return 1;
}

/* count_program(op_counts, filter) */
static int count_program(lua_State *lua) {
    lua_settop(lua, 2);
    lua_pushinteger(lua, count_entries(lua, luaL_checkudata(lua, 1, "op_counts")));
    return 1;
}

const luaL_Reg ls_lua_run_functions[] = {
    {"run", run_job},
    {"names", names},
    {"values", values},
    {"norm", norm},
    {"peak_bytes", peak_bytes},
    {"count_run", count_run},
    {"compile", compile},
    {"count_program", count_program},
    {NULL, NULL},
};
