#include "harness/lua/fault_file.h"

#include "harness/format/members.h"
#include "harness/lua/fields.h"
#include "harness/lua/objects.h"
#include "reference/graph/op.h"

#include <string.h>

static int load_in_lua(lua_State *lua) {
    ls_fault *fault = lua_touserdata(lua, 1);
    ls_lua_push_function(lua, "fault", "load");
    lua_pushstring(lua, fault->path);
    lua_pushstring(lua, fault->library);
    lua_pushliteral(lua, LS_FAULT_STATE);
    lua_call(lua, 3, 1);
    fault->description = json_null();
    if (lua_isnil(lua, -1))
        return 0;
    fault->wrapped = ls_copy_names(lua, "wrapped", &fault->arena);
    const ls_names tags = ls_copy_names(lua, "tags", &fault->arena);
    const char *title = ls_get_text(lua, "title"), *source = ls_get_text(lua, "source");
    fault->description =
        json_pack("{s:o, s:o, s:o}", "title", ls_json_text(title), "source",
                  source ? ls_json_text(source) : json_null(), "tags", ls_names_json(&tags));
    return fault->description ? 0 : luaL_error(lua, "out of memory");
}

bool ls_load_fault(ls_fault *fault, ls_error *error) {
    fault->lua = ls_open_lua(&fault->session, error);
    return fault->lua && ls_call_lua(fault->lua, load_in_lua, fault, error);
}

void ls_close_fault(ls_fault *fault) {
    if (fault->lua)
        lua_close(fault->lua);
    json_decref(fault->description);
    ls_arena_free(&fault->arena);
}

typedef struct {
    const char *function; /* the fault's: rewrite or restore */
    const ls_job *job;
    int rank;
    ls_lua_edit edit;
} rewriting;

static int rewrite_in_lua(lua_State *lua) {
    rewriting *task = lua_touserdata(lua, 1);
    const ls_job *job = task->job;
    ls_lua_push_function(lua, "fault", "rewrite");
    lua_pushstring(lua, task->function);
    lua_newtable(lua);
    ls_set_pointer(lua, "edit", &task->edit);
    ls_set_integer(lua, "rank", task->rank);
    for (ls_mesh_axis axis = LS_FIRST_RANK_AXIS; axis < LS_MESH_AXES; axis++)
        ls_set_integer(lua, ls_axes[axis].name, ls_axis_size(job, axis));
    ls_set_integer(lua, "micro_batches", job->accumulate.count);
    ls_set_text(lua, "sync", ls_sync_names[job->parallel.sync]);
    ls_set_integer(lua, "zero", job->parallel.zero);
    ls_set_boolean(lua, "sequence", job->parallel.sequence);
    if (job->amp.level != LS_NO_AMP)
        ls_set_text(lua, "half", ls_dtype_name(job->amp.dtype));
    lua_call(lua, 2, 0);
    return 0;
}

/* The verifier cannot know the mesh, and a device sizes its writes by the real group. */
static bool check_groups(const ls_program *program, const ls_job *job, int rank, ls_error *error) {
    LS_EACH_OP(op, program) {
        const int64_t *ints = op->args.attrs.ints, axis = ints[LS_COLLECTIVE_AXIS];
        if (!(op->def->flags & LS_OP_COLLECTIVE))
            continue;
        int ranks[LS_MAX_RANKS];
        const int size = axis == LS_MESH_MICRO ? 0 : ls_list_members(job, op, rank, ranks);
        bool is_member = false;
        for (int member = 0; member < size; member++)
            is_member |= ranks[member] == rank;
        if (!is_member || ints[LS_COLLECTIVE_SIZE] != size)
            return ls_fail(error, LS_INVALID,
                           "%s needs the axis and size of one of the rank's groups", op->def->name);
    }
    return true;
}

static bool rewrite_program(ls_fault *fault, rewriting task, ls_program *program, bool *edited,
                            ls_error *error) {
    if (!program)
        return true;
    task.edit = (ls_lua_edit){program, program->n_values};
    if (!ls_call_lua(fault->lua, rewrite_in_lua, &task, error))
        return false;
    *edited |= task.edit.edited;
    return !task.edit.edited ||
           (ls_verify(program, error) && check_groups(program, task.job, task.rank, error)) ||
           ls_fail_within(error, "%s:1: the verifier refuses the program that `%s` left",
                          fault->path, task.function);
}

bool ls_rewrite_plan(ls_fault *fault, const ls_job *job, ls_plan *plan, bool *edited,
                     ls_error *error) {
    for (int rank = 0; rank < ls_job_ranks(job); rank++)
        if (!rewrite_program(fault, (rewriting){"rewrite", job, rank}, plan->programs[rank], edited,
                             error) ||
            !rewrite_program(fault, (rewriting){"restore", job, rank}, plan->restores[rank], edited,
                             error))
            return false;
    return true;
}

typedef struct {
    int step;
    const ls_op_call *call;
    const ls_tensor *stale;
    bool *changed;
} spoiling;

static void set_tensors(lua_State *lua, const char *key, const ls_tensor *tensors, int count) {
    lua_createtable(lua, count, 0);
    for (int i = 0; i < count; i++) {
        ls_lua_push_tensor(lua, &tensors[i]);
        lua_rawseti(lua, -2, i + 1);
    }
    lua_setfield(lua, -2, key);
}

/* fault_call.lua has checked the replacement's `shape`, but a fault can write to that table. */
static bool replace_output(lua_State *lua, const ls_tensor *output, const ls_tensor *given) {
    if (!ls_same_type(&given->type, &output->type))
        luaL_error(lua, "the fault gave %s for %s: writing to `shape` reshapes nothing",
                   ls_type_text(&given->type).text, ls_type_text(&output->type).text);
    const bool changed = memcmp(output->data, given->data, ls_bytes(&output->type)) != 0;
    memcpy(output->data, given->data, ls_bytes(&output->type));
    return changed;
}

static int spoil_in_lua(lua_State *lua) {
    const spoiling *task = lua_touserdata(lua, 1);
    const ls_op_call *call = task->call;
    ls_lua_push_function(lua, "fault", "spoil");
    lua_newtable(lua);
    ls_set_text(lua, "kind", call->def->name);
    ls_set_integer(lua, "step", task->step);
    ls_set_integer(lua, "rank", call->ranks[0]);
    ls_set_attrs(lua, &call->attrs);
    set_tensors(lua, "inputs", call->inputs, call->n_inputs);
    set_tensors(lua, "outputs", call->outputs, call->n_outputs);
    set_tensors(lua, "stale", task->stale, call->n_outputs);
    lua_call(lua, 1, 1);
    for (int i = 0; i < call->n_outputs; i++) {
        task->changed[i] = lua_rawgeti(lua, -1, i + 1) == LUA_TTABLE &&
                           replace_output(lua, &call->outputs[i], ls_lua_to_tensor(lua, -1));
        lua_pop(lua, 1);
    }
    return 0;
}

/* Lua's limit on memory rises with the largest call, so that a fault which works on small tensors
 * also works on large ones: an element of a list takes 16 bytes, and a fault may make several. */
bool ls_spoil_call(ls_fault *fault, int step, const ls_op_call *call, const ls_tensor *stale,
                   bool *changed, ls_error *error) {
    enum { BYTES_PER_ELEMENT = 128, MOST_GARBAGE = 64 << 20 };
    ls_session *session = &fault->session;
    size_t extra = 0;
    for (int i = 0; i < call->n_inputs; i++)
        extra += BYTES_PER_ELEMENT * (size_t)ls_elements(&call->inputs[i].type);
    for (int i = 0; i < call->n_outputs; i++)
        extra += BYTES_PER_ELEMENT * (size_t)ls_elements(&call->outputs[i].type);
    session->extra = extra > session->extra ? extra : session->extra;
    const bool ok =
        ls_call_lua(fault->lua, spoil_in_lua, &(spoiling){step, call, stale, changed}, error);
    if (session->bytes > MOST_GARBAGE)
        lua_gc(fault->lua, LUA_GCCOLLECT);
    return ok;
}
