/* The native function that fills in an ls_job from the table that job.lua made. Each reader takes
 * its part of the table from the top of the stack. Lists of words follow the order of their enum.
 */
#include "harness/format/members.h"
#include "harness/lua/fields.h"
#include "harness/lua/objects.h"
#include "reference/number/random.h"

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

static const double *copy_numbers(lua_State *lua, const char *key, ls_arena *arena) {
    const int count = ls_get_length(lua, key);
    double *numbers = ls_lua_alloc(lua, arena, count, sizeof *numbers);
    ls_get_numbers(lua, key, numbers, count);
    return numbers;
}

static ls_source read_source(lua_State *lua, ls_arena *arena) {
    ls_source source = {
        .kind = (ls_source_kind)ls_get_choice(
            lua, "kind", WORDS("normal", "uniform", "integers", "xavier", "fill", "list")),
        .a = ls_get_number(lua, "a"),
        .b = ls_get_number(lua, "b"),
        .values = ls_get_pointer(lua, "values"),
    };
    if (source.kind == LS_LIST && !source.values)
        source.values = copy_numbers(lua, "list", arena);
    return source;
}

static void read_leaves(lua_State *lua, ls_job *job, ls_arena *arena) {
    job->n_leaves = (int)lua_rawlen(lua, -1);
    ls_leaf *leaves = ls_lua_alloc(lua, arena, job->n_leaves, sizeof *leaves);
    for (int i = 0; i < job->n_leaves; i++) {
        lua_rawgeti(lua, -1, i + 1);
        leaves[i] = (ls_leaf){
            .name = ls_copy_text(lua, "name", arena),
            .role = (ls_role)ls_get_choice(lua, "role", WORDS("input", "param", "constant")),
            .type = ls_get_type(lua),
            .fixed = ls_get_boolean(lua, "fixed"),
            .grad = ls_get_boolean(lua, "grad"),
            .tp_axis = ls_get_boolean(lua, "tp") ? (int)ls_get_integer(lua, "tp") : -1,
        };
        lua_getfield(lua, -1, "source");
        leaves[i].source = read_source(lua, arena);
        lua_pop(lua, 2);
    }
    job->leaves = leaves;
    for (int i = 0; i < job->n_leaves; i++)
        if (!ls_index_add(&job->leaf_places, leaves[i].name, i, arena))
            luaL_error(lua, "out of memory");
}

static void read_optimizer(lua_State *lua, ls_job *job, ls_arena *arena) {
    job->optimizer = (ls_optimizer){
        .kind = (ls_optimizer_kind)ls_get_choice(lua, "kind",
                                                 WORDS("", "sgd", "momentum", "adam", "adamw")),
        .rates = copy_numbers(lua, "rates", arena),
        .n_rates = ls_get_length(lua, "rates"),
        .momentum = ls_get_number(lua, "momentum"),
        .beta1 = ls_get_number(lua, "beta1"),
        .beta2 = ls_get_number(lua, "beta2"),
        .eps = ls_get_number(lua, "eps"),
        .weight_decay = ls_get_number(lua, "weight_decay"),
    };
}

static void read_clip(lua_State *lua, ls_job *job, ls_arena *arena) {
    (void)arena;
    job->clip.kind = (ls_clip_kind)ls_get_choice(lua, "kind", WORDS("", "global", "tensor"));
    job->clip.limit = ls_get_number(lua, "limit");
}

static ls_scaler read_scaler(lua_State *lua) {
    return (ls_scaler){
        .kind = (ls_scaler_kind)ls_get_choice(lua, "kind", WORDS("", "static", "dynamic")),
        .init = ls_get_number(lua, "init"),
        .grow = ls_get_number(lua, "grow"),
        .shrink = ls_get_number(lua, "shrink"),
        .grow_after = (int)ls_get_integer(lua, "grow_after"),
        .shrink_after = (int)ls_get_integer(lua, "shrink_after"),
    };
}

static void read_amp(lua_State *lua, ls_job *job, ls_arena *arena) {
    job->amp = (ls_amp){
        .level = (ls_amp_level)ls_get_choice(lua, "level", WORDS("", "O1", "O2")),
        .promote =
            (ls_promotion)ls_get_choice(lua, "promote", WORDS("eager", "static", "activations")),
        .white = ls_copy_names(lua, "white", arena),
        .black = ls_copy_names(lua, "black", arena),
        .cast_params = ls_get_boolean(lua, "cast_params"),
        .master_weights = ls_get_boolean(lua, "master_weights"),
        .master_grad = ls_get_boolean(lua, "master_grad"),
    };
    ls_get_dtype(lua, "dtype", &job->amp.dtype);
    if (ls_enter(lua, "scaler")) {
        job->amp.scaler = read_scaler(lua);
        lua_pop(lua, 1);
    }
}

static void read_recompute(lua_State *lua, ls_job *job, ls_arena *arena) {
    const int count = ls_get_length(lua, "regions");
    ls_names *regions = ls_lua_alloc(lua, arena, count, sizeof *regions);
    job->recompute = (ls_recompute){.asked = true,
                                    .regions = regions,
                                    .n_regions = count,
                                    .preserve_rng = ls_get_boolean(lua, "preserve_rng")};
    lua_getfield(lua, -1, "regions");
    for (int i = 0; i < count; i++) {
        lua_rawgeti(lua, -1, i + 1);
        regions[i] = ls_copy_list(lua, arena);
        lua_pop(lua, 1);
    }
    lua_pop(lua, 1);
}

static void read_parallel(lua_State *lua, ls_job *job, ls_arena *arena) {
    (void)arena;
    ls_parallel *parallel = &job->parallel;
#define READ_SIZE(axis, option, ...) parallel->option = (int)ls_get_integer(lua, #option);
    LS_MESH_ROWS(READ_SIZE)
    parallel->sync = (ls_sync)ls_get_choice(lua, "sync", ls_sync_names);
    parallel->has_reduce_dtype = ls_get_dtype(lua, "reduce_dtype", &parallel->reduce_dtype);
    parallel->bucket_bytes = ls_get_integer(lua, "bucket_bytes");
    parallel->uneven = ls_get_boolean(lua, "uneven");
    parallel->sequence = ls_get_boolean(lua, "sequence");
    parallel->zero = (int)ls_get_integer(lua, "zero");
}

static void read_overflows(lua_State *lua, ls_job *job, ls_arena *arena) {
    job->n_overflows = (int)lua_rawlen(lua, -1);
    ls_overflow *overflows = ls_lua_alloc(lua, arena, job->n_overflows, sizeof *overflows);
    for (int i = 0; i < job->n_overflows; i++) {
        lua_rawgeti(lua, -1, i + 1);
        overflows[i] = (ls_overflow){.step = (int)ls_get_integer(lua, "step"),
                                     .rank = (int)ls_get_integer(lua, "rank"),
                                     .param = ls_copy_text(lua, "param", arena)};
        lua_pop(lua, 1);
    }
    job->overflows = overflows;
}

static void read_job(lua_State *lua, ls_job *job, ls_arena *arena) {
    static const struct {
        const char *key;
        void (*read)(lua_State *lua, ls_job *job, ls_arena *arena);
    } parts[] = {
        {"leaves", read_leaves},       {"optimizer", read_optimizer},
        {"clip", read_clip},           {"amp", read_amp},
        {"recompute", read_recompute}, {"parallel", read_parallel},
        {"overflow", read_overflows},
    };
    for (int i = 0; i < LS_LENGTH(parts); i++) {
        if (ls_enter(lua, parts[i].key)) {
            parts[i].read(lua, job, arena);
            lua_pop(lua, 1);
        }
    }
    job->source = ls_copy_text(lua, "source", arena);
    job->forward_only = ls_get_boolean(lua, "forward_only");
    job->steps = (int)ls_get_integer(lua, "steps");
    job->restart_after = (int)ls_get_integer(lua, "restart_after");
    job->accumulate.count = (int)ls_get_integer(lua, "accumulate");
    if (ls_get_boolean(lua, "micro_batch_sizes")) {
        int64_t *sizes = ls_lua_alloc(lua, arena, job->accumulate.count, sizeof *sizes);
        ls_get_integers(lua, "micro_batch_sizes", sizes, job->accumulate.count);
        job->accumulate.sizes = sizes;
    }
}

const ls_job *ls_lua_to_job(lua_State *lua, int index) {
    return luaL_checkudata(lua, index, "job");
}

/* job(graph, options): the job, checked and shown to the context. */
static int new_job(lua_State *lua) {
    const ls_case_context *context = ls_lua_session(lua)->context;
    ls_lua_graph *graph = ls_lua_to_graph(lua, 1);
    ls_job *job = ls_lua_new_object(lua, "job", sizeof *job, NULL);
    lua_pushvalue(lua, 1);
    lua_setiuservalue(lua, -2, 1);

    *job = ls_default_job();
    job->graph = graph->program;
    lua_pushvalue(lua, 2);
    read_job(lua, job, &graph->arena);
    job->seed = ls_hash_word(ls_hash_word(0, context->seed), (uint64_t)ls_get_integer(lua, "seed"));
    lua_pop(lua, 1);

    ls_error error;
    if (!ls_check_job(job, &error))
        return ls_lua_refuse(lua, &error);
    if (context->on_job)
        context->on_job(context->context, job);
    return 1;
}

const luaL_Reg ls_lua_job_functions[] = {{"job", new_job}, {NULL, NULL}};
