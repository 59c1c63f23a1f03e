#include "harness/format/job_file.h"

#include "harness/format/document.h"
#include "harness/format/graph_file.h"
#include "harness/format/members.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char format[] = "lockstep-job";

#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

static const ls_member source_members[] = {
    LS_MEMBER(ls_source, kind, CHOICE,
              CHOICES("normal", "uniform", "integers", "xavier", "fill", "list")),
    LS_MEMBER(ls_source, a, DOUBLE),
    LS_MEMBER(ls_source, b, DOUBLE),
    {NULL},
};

static const ls_member leaf_members[] = {
    LS_MEMBER(ls_leaf, name, TEXT),   LS_MEMBER(ls_leaf, role, CHOICE, ls_role_names),
    LS_MEMBER(ls_leaf, type, TYPE),   LS_MEMBER(ls_leaf, source, RECORD, NULL, source_members),
    LS_MEMBER(ls_leaf, fixed, BOOL),  LS_MEMBER(ls_leaf, grad, BOOL),
    LS_MEMBER(ls_leaf, tp_axis, INT), {NULL},
};

static const ls_member optimizer_members[] = {
    LS_MEMBER(ls_optimizer, kind, CHOICE, ls_optimizer_names),
    LS_MEMBER(ls_optimizer, momentum, DOUBLE),
    LS_MEMBER(ls_optimizer, beta1, DOUBLE),
    LS_MEMBER(ls_optimizer, beta2, DOUBLE),
    LS_MEMBER(ls_optimizer, eps, DOUBLE),
    LS_MEMBER(ls_optimizer, weight_decay, DOUBLE),
    {NULL},
};

static const ls_member clip_members[] = {
    LS_MEMBER(ls_clip, kind, CHOICE, CHOICES("none", "global_norm", "tensor_norm")),
    LS_MEMBER(ls_clip, limit, DOUBLE),
    {NULL},
};

static const ls_member scaler_members[] = {
    LS_MEMBER(ls_scaler, kind, CHOICE, CHOICES("none", "static", "dynamic")),
    LS_MEMBER(ls_scaler, init, DOUBLE),
    LS_MEMBER(ls_scaler, grow, DOUBLE),
    LS_MEMBER(ls_scaler, shrink, DOUBLE),
    LS_MEMBER(ls_scaler, grow_after, INT),
    LS_MEMBER(ls_scaler, shrink_after, INT),
    {NULL},
};

static const ls_member amp_members[] = {
    LS_MEMBER(ls_amp, level, CHOICE, CHOICES("none", "O1", "O2")),
    LS_MEMBER(ls_amp, dtype, CHOICE, ls_dtype_names),
    LS_MEMBER(ls_amp, scaler, RECORD, NULL, scaler_members),
    LS_MEMBER(ls_amp, promote, CHOICE, CHOICES("eager", "static", "activations")),
    LS_MEMBER(ls_amp, white, NAMES),
    LS_MEMBER(ls_amp, black, NAMES),
    LS_MEMBER(ls_amp, cast_params, BOOL),
    LS_MEMBER(ls_amp, master_weights, BOOL),
    LS_MEMBER(ls_amp, master_grad, BOOL),
    {NULL},
};

static const ls_member recompute_members[] = {
    LS_MEMBER(ls_recompute, asked, BOOL),
    LS_MEMBER(ls_recompute, preserve_rng, BOOL),
    {NULL},
};

#define AXIS_SIZE(axis, option, ...) LS_MEMBER(ls_parallel, option, INT),

static const ls_member parallel_members[] = {
    LS_MESH_ROWS(AXIS_SIZE) /* dp, tp */
    LS_MEMBER(ls_parallel, sync, CHOICE, ls_sync_names),
    LS_MEMBER(ls_parallel, has_reduce_dtype, BOOL),
    LS_MEMBER(ls_parallel, reduce_dtype, CHOICE, ls_dtype_names),
    LS_MEMBER(ls_parallel, bucket_bytes, INT64),
    LS_MEMBER(ls_parallel, uneven, BOOL),
    LS_MEMBER(ls_parallel, sequence, BOOL),
    LS_MEMBER(ls_parallel, zero, INT),
    {NULL},
};

static const ls_member accumulate_members[] = {LS_MEMBER(ls_accumulate, count, INT), {NULL}};

static const ls_member overflow_members[] = {
    LS_MEMBER(ls_overflow, step, INT),
    LS_MEMBER(ls_overflow, rank, INT),
    LS_MEMBER(ls_overflow, param, TEXT),
    {NULL},
};

/* The seed, the graph and the lists are left to the code below. */
static const ls_member job_members[] = {
    LS_MEMBER(ls_job, source, TEXT),
    LS_MEMBER(ls_job, forward_only, BOOL),
    LS_MEMBER(ls_job, steps, INT),
    LS_MEMBER(ls_job, optimizer, RECORD, NULL, optimizer_members),
    LS_MEMBER(ls_job, clip, RECORD, NULL, clip_members),
    LS_MEMBER(ls_job, amp, RECORD, NULL, amp_members),
    LS_MEMBER(ls_job, recompute, RECORD, NULL, recompute_members),
    LS_MEMBER(ls_job, parallel, RECORD, NULL, parallel_members),
    LS_MEMBER(ls_job, accumulate, RECORD, NULL, accumulate_members),
    LS_MEMBER(ls_job, restart_after, INT),
    {NULL},
};

static json_t *with_nested(json_t *json, const char *outer, const char *key, json_t *value) {
    if (json_object_set_new(json_object_get(json, outer), key, value) == 0)
        return json;
    json_decref(json);
    return NULL;
}

static json_t *with_lists(json_t *json, const ls_job *job) {
    json_t *rates = json_array(), *regions = json_array();
    json_t *overflows = json_array(), *leaves = json_array();
    for (int i = 0; i < job->optimizer.n_rates; i++)
        rates = ls_json_plus(rates, ls_json_number(job->optimizer.rates[i]));
    for (int i = 0; i < job->recompute.n_regions; i++)
        regions = ls_json_plus(regions, ls_names_json(&job->recompute.regions[i]));
    for (int i = 0; i < job->n_overflows; i++)
        overflows = ls_json_plus(overflows, ls_record_json(overflow_members, &job->overflows[i]));
    for (int i = 0; i < job->n_leaves; i++)
        leaves = ls_json_plus(leaves, ls_record_json(leaf_members, &job->leaves[i]));
    const ls_accumulate *accumulate = &job->accumulate;
    json = with_nested(json, "optimizer", "rates", rates);
    json = with_nested(json, "recompute", "regions", regions);
    json = with_nested(json, "accumulate", "sizes",
                       accumulate->sizes ? ls_json_integers(accumulate->sizes, accumulate->count)
                                         : json_null());
    return ls_json_with(ls_json_with(json, "overflows", overflows), "leaves", leaves);
}

/* A name that JSON had to escape would come back in the trace as another name. */
static bool check_names(const ls_job *job, ls_error *error) {
    LS_EACH_OP(op, job->graph) {
        if (!op->args.name)
            continue;
        json_t *text = ls_json_text(op->args.name);
        if (!text)
            return ls_out_of_memory(error);
        const bool same = strcmp(json_string_value(text), op->args.name) == 0;
        json_decref(text);
        if (!same)
            return ls_fail(error, LS_UNSUPPORTED,
                           "the name '%s' is not UTF-8, so the job cannot go to another process",
                           op->args.name);
    }
    return true;
}

json_t *ls_job_to_json(const ls_job *job, ls_archive *tensors, ls_arena *arena, ls_error *error) {
    if (!check_names(job, error))
        return NULL;
    for (int i = 0; i < job->n_leaves; i++) {
        const ls_leaf *leaf = &job->leaves[i];
        ls_tensor values = {leaf->type, (void *)leaf->source.values};
        values.type.dtype = LS_F64;
        if (leaf->source.kind == LS_LIST &&
            !ls_archive_add(tensors, ls_arena_format(arena, "list/%d", i), &values, arena, error))
            return NULL;
    }
    /* Many readers of JSON cannot hold a 64-bit integer, so the seed is a string. */
    json_t *json = json_pack("{s:s, s:i, s:o}", "format", format, "version", LS_JOB_VERSION, "seed",
                             json_sprintf("%" PRIu64, job->seed));
    if (json_object_update_new(json, ls_record_json(job_members, job)) != 0) {
        json_decref(json);
        json = NULL;
    }
    json = ls_json_with(with_lists(json, job), "graph", ls_graph_to_json(job->graph, error));
    if (!json)
        (void)ls_out_of_memory(error);
    return json;
}

bool ls_job_encode(const ls_job *job, ls_buffer *bytes, ls_arena *arena, ls_error *error) {
    ls_archive archive = {0};
    json_t *json = ls_job_to_json(job, &archive, arena, error);
    return json && ls_attach_document(&archive, json, arena, error) &&
           ls_safetensors_encode(&archive, bytes, arena, error);
}

typedef bool read_item(const json_t *json, void *item, ls_arena *arena, ls_error *error);

static bool read_rate(const json_t *json, void *item, ls_arena *arena, ls_error *error) {
    (void)arena;
    return ls_json_to_number(json, item) || ls_fail(error, LS_INVALID, "expected a number");
}

static bool read_size(const json_t *json, void *item, ls_arena *arena, ls_error *error) {
    (void)arena;
    *(int64_t *)item = json_integer_value(json);
    return json_is_integer(json) || ls_fail(error, LS_INVALID, "expected an integer");
}

static bool read_region(const json_t *json, void *item, ls_arena *arena, ls_error *error) {
    return ls_names_from_json(json, item, arena, error);
}

static bool read_overflow(const json_t *json, void *item, ls_arena *arena, ls_error *error) {
    *(ls_overflow *)item = (ls_overflow){.param = ""};
    return ls_record_from_json(json, overflow_members, item, arena, error);
}

static bool read_leaf(const json_t *json, void *item, ls_arena *arena, ls_error *error) {
    *(ls_leaf *)item = (ls_leaf){.name = "", .tp_axis = -1};
    return ls_record_from_json(json, leaf_members, item, arena, error);
}

/* Reads the list under `key` into a new array of items of `size` bytes. NULL on failure. */
static void *read_list(const json_t *owner, const char *key, read_item *read, size_t size,
                       int *count, ls_arena *arena, ls_error *error) {
    const json_t *list = json_object_get(owner, key);
    *count = (int)json_array_size(list);
    char *items = ls_arena_alloc(arena, (size_t)*count, size);
    bool ok = items || ls_out_of_memory(error);
    ok = ok && (json_is_array(list) || ls_fail(error, LS_INVALID, "%s must be a list", key));
    for (size_t i = 0; ok && i < json_array_size(list); i++)
        ok = read(json_array_get(list, i), items + i * size, arena, error) ||
             ls_fail_within(error, "%s[%zu]", key, i);
    return ok ? items : NULL;
}

static bool read_option_lists(const json_t *json, ls_job *job, ls_arena *arena, ls_error *error) {
    job->optimizer.rates = read_list(json_object_get(json, "optimizer"), "rates", read_rate,
                                     sizeof(double), &job->optimizer.n_rates, arena, error);
    if (!job->optimizer.rates)
        return false;
    job->recompute.regions = read_list(json_object_get(json, "recompute"), "regions", read_region,
                                       sizeof(ls_names), &job->recompute.n_regions, arena, error);
    if (!job->recompute.regions)
        return false;
    job->overflows = read_list(json, "overflows", read_overflow, sizeof(ls_overflow),
                               &job->n_overflows, arena, error);
    const json_t *accumulate = json_object_get(json, "accumulate");
    if (!job->overflows || json_is_null(json_object_get(accumulate, "sizes")))
        return job->overflows != NULL;
    int count = 0;
    job->accumulate.sizes =
        read_list(accumulate, "sizes", read_size, sizeof(int64_t), &count, arena, error);
    return job->accumulate.sizes &&
           (count == job->accumulate.count ||
            ls_fail(error, LS_INVALID, "there must be one size for each micro-batch"));
}

static bool read_leaves(const json_t *json, const ls_archive *tensors, ls_job *job, ls_arena *arena,
                        ls_error *error) {
    ls_leaf *leaves =
        read_list(json, "leaves", read_leaf, sizeof(ls_leaf), &job->n_leaves, arena, error);
    for (int i = 0; leaves && i < job->n_leaves; i++) {
        if (leaves[i].source.kind != LS_LIST)
            continue;
        char key[32];
        snprintf(key, sizeof key, "list/%d", i);
        const ls_tensor *values = ls_archive_find(tensors, key);
        if (!values || values->type.dtype != LS_F64 ||
            !ls_same_shape(&values->type, &leaves[i].type))
            return ls_fail(error, LS_INVALID, "no f64 tensor %s in the shape of '%s'", key,
                           leaves[i].name);
        leaves[i].source.values = values->data;
    }
    job->leaves = leaves;
    return leaves != NULL;
}

static bool read_seed(const json_t *json, uint64_t *seed, ls_error *error) {
    const char *text = json_string_value(json_object_get(json, "seed"));
    if (text && text[0] && strspn(text, "0123456789") == strlen(text)) {
        errno = 0;
        *seed = strtoull(text, NULL, 10);
        if (errno == 0)
            return true;
    }
    return ls_fail(error, LS_INVALID, "the seed must be a string of digits, below 2^64");
}

bool ls_job_decode(ls_buffer bytes, ls_job *job, ls_arena *arena, ls_error *error) {
    ls_archive tensors;
    json_t *json = ls_safetensors_decode(bytes, &tensors, arena, error)
                       ? ls_parse_document(&tensors, error)
                       : NULL;
    *job = ls_default_job();
    bool ok = json && ls_check_format(json, format, LS_JOB_VERSION, error) &&
              ls_record_from_json(json, job_members, job, arena, error) &&
              read_seed(json, &job->seed, error) && read_option_lists(json, job, arena, error) &&
              read_leaves(json, &tensors, job, arena, error);
    job->graph = ok ? ls_graph_from_json(json_object_get(json, "graph"), arena, error) : NULL;
    json_decref(json);
    ok = job->graph && ls_check_job(job, error);
    return ok || ls_fail_within(error, "cannot read the job");
}
