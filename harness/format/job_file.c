#include "harness/format/job_file.h"

#include "harness/format/document.h"
#include "harness/format/graph_file.h"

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
    LS_MEMBER(ls_leaf, name, TEXT),
    LS_MEMBER(ls_leaf, role, CHOICE, ls_role_names),
    LS_MEMBER(ls_leaf, type, TYPE),
    LS_MEMBER(ls_leaf, source, RECORD, NULL, source_members),
    LS_MEMBER(ls_leaf, fixed, BOOL),
    LS_MEMBER(ls_leaf, grad, BOOL),
    LS_MEMBER(ls_leaf, tp_axis, INT),
    LS_MEMBER(ls_leaf, frozen, BOOL),
    LS_MEMBER(ls_leaf, group, INT),
    LS_MEMBER(ls_leaf, experts, BOOL),
    {NULL},
};

static const ls_member group_members[] = {
    LS_LIST_MEMBER(ls_param_group, rates, n_rates, DOUBLE),
    LS_MEMBER(ls_param_group, weight_decay, DOUBLE),
    {NULL},
};

static const ls_member optimizer_members[] = {
    LS_MEMBER(ls_optimizer, kind, CHOICE, ls_optimizer_names),
    LS_MEMBER(ls_optimizer, momentum, DOUBLE),
    LS_MEMBER(ls_optimizer, beta1, DOUBLE),
    LS_MEMBER(ls_optimizer, beta2, DOUBLE),
    LS_MEMBER(ls_optimizer, eps, DOUBLE),
    LS_MEMBER(ls_optimizer, weight_decay, DOUBLE),
    LS_LIST_MEMBER(ls_optimizer, rates, n_rates, DOUBLE),
    LS_LIST_MEMBER(ls_optimizer, groups, n_groups, RECORD, .members = group_members),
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

static const ls_member fp8_members[] = {
    LS_MEMBER(ls_fp8, scaling, CHOICE, CHOICES("none", "current", "delayed", "block")),
    LS_MEMBER(ls_fp8, history, INT),
    LS_MEMBER(ls_fp8, powers_of_two, BOOL),
    LS_MEMBER(ls_fp8, exclude, NAMES),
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
    LS_MEMBER(ls_amp, fp8, RECORD, NULL, fp8_members),
    {NULL},
};

static const ls_member recompute_members[] = {
    LS_MEMBER(ls_recompute, asked, BOOL),
    LS_MEMBER(ls_recompute, preserve_rng, BOOL),
    LS_LIST_MEMBER(ls_recompute, regions, n_regions, NAMES),
    {NULL},
};

#define AXIS_SIZE(axis, option, ...) LS_MEMBER(ls_parallel, option, INT),

static const ls_member parallel_members[] = {
    LS_MESH_ROWS(AXIS_SIZE) /* dp, tp, pp, ep */
    LS_MEMBER(ls_parallel, sync, CHOICE, ls_sync_names),
    LS_MEMBER(ls_parallel, has_reduce_dtype, BOOL),
    LS_MEMBER(ls_parallel, reduce_dtype, CHOICE, ls_dtype_names),
    LS_MEMBER(ls_parallel, bucket_bytes, INT64),
    LS_MEMBER(ls_parallel, uneven, BOOL),
    LS_MEMBER(ls_parallel, sequence, BOOL),
    LS_MEMBER(ls_parallel, zero, INT),
    LS_MEMBER(ls_parallel, schedule, CHOICE, CHOICES("1f1b", "gpipe")),
    LS_LIST_MEMBER(ls_parallel, stages, n_stages, NAMES),
    {NULL},
};

static const ls_member accumulate_members[] = {
    LS_MEMBER(ls_accumulate, count, INT),
    LS_LIST_MEMBER(ls_accumulate, sizes, count, INT64, .may_be_null = true),
    {NULL},
};

static const ls_member overflow_members[] = {
    LS_MEMBER(ls_overflow, step, INT),
    LS_MEMBER(ls_overflow, rank, INT),
    LS_MEMBER(ls_overflow, param, TEXT),
    {NULL},
};

static const ls_overflow blank_overflow = {.param = ""};
static const ls_leaf blank_leaf = {.name = "", .tp_axis = -1};

const ls_member ls_job_members[] = {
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
    LS_LIST_MEMBER(ls_job, overflows, n_overflows, RECORD, .members = overflow_members,
                   .blank = &blank_overflow),
    LS_LIST_MEMBER(ls_job, leaves, n_leaves, RECORD, .members = leaf_members, .blank = &blank_leaf),
    {NULL},
};

/* A name that JSON had to escape would come back in the trace as another name. */
static bool check_names(const ls_job *job, ls_error *error) {
    LS_EACH_OP(op, job->graph) {
        if (!op->args.name)
            continue;
        json_auto_t *text = ls_json_text(op->args.name);
        if (!text)
            return ls_out_of_memory(error);
        if (strcmp(json_string_value(text), op->args.name) != 0)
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
    json = ls_json_merged(json, ls_record_json(ls_job_members, job));
    json = ls_json_with(json, "graph", ls_graph_to_json(job->graph, error));
    return json ? json : ls_no_memory(error);
}

bool ls_job_encode(const ls_job *job, ls_buffer *bytes, ls_arena *arena, ls_error *error) {
    ls_archive archive = {0};
    json_t *json = ls_job_to_json(job, &archive, arena, error);
    return json && ls_attach_document(&archive, json, arena, error) &&
           ls_safetensors_encode(&archive, bytes, arena, error);
}

static bool read_lists(const ls_archive *tensors, ls_job *job, ls_error *error) {
    ls_leaf *leaves = (ls_leaf *)job->leaves;
    for (int i = 0; i < job->n_leaves; i++) {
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
    return true;
}

static bool read_seed(const json_t *json, uint64_t *seed, ls_error *error) {
    const char *text = ls_text_at(json, "seed");
    if (text[0] && strspn(text, "0123456789") == strlen(text)) {
        errno = 0;
        *seed = strtoull(text, NULL, 10);
        if (errno == 0)
            return true;
    }
    return ls_fail(error, LS_INVALID, "the seed must be a string of digits, below 2^64");
}

bool ls_job_decode(ls_buffer bytes, ls_job *job, ls_arena *arena, ls_error *error) {
    ls_archive tensors;
    json_auto_t *json = ls_safetensors_decode(bytes, &tensors, arena, error)
                            ? ls_parse_document(&tensors, error)
                            : NULL;
    *job = ls_default_job();
    bool ok = json && ls_check_format(json, format, LS_JOB_VERSION, error) &&
              ls_record_from_json(json, ls_job_members, job, arena, error) &&
              read_seed(json, &job->seed, error) && read_lists(&tensors, job, error);
    job->graph = ok ? ls_graph_from_json(json_object_get(json, "graph"), arena, error) : NULL;
    ok = job->graph && ls_check_job(job, error);
    return ok || ls_fail_within(error, "cannot read the job");
}
