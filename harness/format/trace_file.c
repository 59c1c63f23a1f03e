#include "harness/format/trace_file.h"

#include "harness/format/document.h"
#include "harness/format/members.h"
#include "reference/base/limits.h"

#include <string.h>

static const char format[] = "lockstep-trace";

/* A step's op counts are stored under the key "census". */
static const ls_member op_members[] = {
    LS_MEMBER(ls_counted_op, op, TEXT),
    LS_MEMBER(ls_counted_op, scope, TEXT),
    LS_MEMBER(ls_counted_op, dtype, CHOICE, ls_dtype_names),
    LS_MEMBER(ls_counted_op, phase, CHOICE, ls_phase_names),
    LS_MEMBER(ls_counted_op, multi_precision, BOOL),
    LS_MEMBER(ls_counted_op, half, BOOL),
    LS_MEMBER(ls_counted_op, mesh_axis, INT),
    {NULL},
};

static json_t *op_counts_json(const ls_trace *trace, int step) {
    const ls_op_counts *op_counts = &trace->steps[step].op_counts;
    if (!op_counts->entries)
        return json_null();
    if (step > 0 && op_counts->entries == trace->steps[step - 1].op_counts.entries &&
        op_counts->count == trace->steps[step - 1].op_counts.count)
        return json_string("same");
    json_t *list = json_array();
    for (int i = 0; i < op_counts->count; i++)
        list = ls_json_plus(list, ls_record_json(op_members, &op_counts->entries[i]));
    return list;
}

/* Tensors are stored as STEP/RANK/NAME, for people to read; #NUMBER tells a name's pieces apart. */
static json_t *piece_json(const ls_piece *piece, int step, ls_archive *archive, ls_arena *arena,
                          ls_error *error) {
    json_auto_t *name = ls_json_text(piece->name);
    const char *key = name ? ls_arena_format(arena, "%d/%d/%s#%d", step, piece->rank,
                                             json_string_value(name), archive->count)
                           : NULL;
    const int ndim = piece->tensor.type.ndim;
    if (!ls_archive_add(archive, key, &piece->tensor, arena, error))
        return NULL;
    return json_pack("{s:O, s:i, s:s, s:o, s:o}", "name", name, "rank", piece->rank, "tensor", key,
                     "global_shape", ls_json_integers(piece->region->shape, ndim), "origin",
                     ls_json_integers(piece->region->origin, ndim));
}

static bool pack_trace(const ls_trace *trace, ls_archive *archive, ls_arena *arena,
                       ls_error *error) {
    json_t *steps = json_array();
    for (int step = 0; step <= trace->n_steps; step++) {
        json_t *pieces = json_array();
        for (int i = 0; i < trace->steps[step].n_pieces; i++)
            pieces = ls_json_plus(
                pieces, piece_json(&trace->steps[step].pieces[i], step, archive, arena, error));
        steps = ls_json_plus(steps, json_pack("{s:o, s:o, s:b}", "pieces", pieces, "census",
                                              op_counts_json(trace, step), "model_only",
                                              trace->steps[step].op_counts.model_only));
    }
    json_t *json = json_pack("{s:s, s:i, s:i, s:o, s:o}", "format", format, "version",
                             LS_TRACE_VERSION, "ranks", trace->n_ranks, "peak_bytes",
                             ls_json_integers(trace->peak_bytes, trace->n_ranks), "steps", steps);
    return ls_attach_document(archive, json, arena, error);
}

bool ls_trace_encode(const ls_trace *trace, ls_buffer *bytes, ls_arena *arena, ls_error *error) {
    ls_archive archive = {0};
    return pack_trace(trace, &archive, arena, error) &&
           ls_safetensors_encode(&archive, bytes, arena, error);
}

bool ls_trace_write(const char *path, const ls_trace *trace, ls_error *error) {
    ls_auto_arena arena = {0};
    ls_archive archive = {0};
    return pack_trace(trace, &archive, &arena, error) &&
           ls_safetensors_write(path, &archive, error);
}

typedef struct {
    const ls_archive *archive;
    json_t *unused; /* maps the key of each tensor that no piece has taken yet to its position */
    ls_trace *trace;
    ls_error *error;
} trace_reader;

static bool read_integers(const json_t *list, int64_t *integers, int count) {
    bool ok = json_is_array(list) && json_array_size(list) == (size_t)count;
    for (int i = 0; ok && i < count; i++) {
        integers[i] = json_integer_value(json_array_get(list, (size_t)i));
        ok = json_is_integer(json_array_get(list, (size_t)i));
    }
    return ok;
}

/* ls_trace_put checks that the region holds the piece. */
static bool read_region(const json_t *json, const ls_type *type, ls_region *region,
                        ls_error *error) {
    *region = ls_whole_region(type);
    const json_t *shape = json_object_get(json, "global_shape");
    const json_t *origin = json_object_get(json, "origin");
    if ((shape || origin) && !(read_integers(shape, region->shape, type->ndim) &&
                               read_integers(origin, region->origin, type->ndim)))
        return ls_fail(error, LS_INVALID,
                       "global_shape and origin need an integer for each of %d axes", type->ndim);
    return true;
}

static bool read_piece(const trace_reader *in, int step, const json_t *json) {
    const char *name = json_string_value(json_object_get(json, "name"));
    const char *key = json_string_value(json_object_get(json, "tensor"));
    const json_t *rank = json_object_get(json, "rank");
    if (!name || !key || !json_is_integer(rank))
        return ls_fail(in->error, LS_INVALID, "a piece needs a name, a rank and a tensor");
    if (json_integer_value(rank) < 0 || json_integer_value(rank) >= in->trace->n_ranks)
        return ls_fail(in->error, LS_INVALID, "%s: no rank %lld", name, json_integer_value(rank));
    const json_t *position = json_object_get(in->unused, key);
    if (!position)
        return ls_fail(in->error, LS_INVALID, "%s: the tensor '%s' is missing, or used twice", name,
                       key);
    const ls_tensor *tensor = &in->archive->items[json_integer_value(position)].tensor;
    json_object_del(in->unused, key);
    ls_region region;
    const ls_piece piece = {name, (int)json_integer_value(rank), .region = &region,
                            .tensor = *tensor};
    return (read_region(json, &tensor->type, &region, in->error) &&
            ls_trace_put(in->trace, step, &piece, in->error)) ||
           ls_fail_within(in->error, "%s", name);
}

static bool read_op_counts(const trace_reader *in, int step, const json_t *json) {
    ls_op_counts *op_counts = &in->trace->steps[step].op_counts;
    if (!json || json_is_null(json))
        return true;
    if (step > 0 && json_is_string(json) && strcmp(json_string_value(json), "same") == 0) {
        *op_counts = in->trace->steps[step - 1].op_counts;
        return true;
    }
    if (!json_is_array(json))
        return ls_fail(in->error, LS_INVALID, "a census is a list, null or \"same\"");
    ls_counted_op *entries = LS_NEW(&in->trace->arena, ls_counted_op, json_array_size(json));
    if (!entries)
        return ls_out_of_memory(in->error);
    *op_counts = (ls_op_counts){entries, (int)json_array_size(json)};
    for (int i = 0; i < op_counts->count; i++) {
        entries[i] = (ls_counted_op){.op = "", .scope = "", .mesh_axis = -1};
        if (!ls_record_from_json(json_array_get(json, (size_t)i), op_members, &entries[i],
                                 &in->trace->arena, in->error))
            return ls_fail_within(in->error, "census[%d]", i);
        if (!entries[i].op[0] || entries[i].mesh_axis < -1 || entries[i].mesh_axis >= LS_MESH_AXES)
            return ls_fail(in->error, LS_INVALID, "census[%d] has no op, or a bad mesh_axis", i);
    }
    return true;
}

static bool read_step(const trace_reader *in, int step, const json_t *json) {
    const json_t *pieces = json_object_get(json, "pieces");
    if (!json_is_array(pieces))
        return ls_fail(in->error, LS_INVALID, "pieces must be a list");
    LS_EACH_ITEM(piece, pieces)
        if (!read_piece(in, step, piece))
            return false;
    if (!read_op_counts(in, step, json_object_get(json, "census")))
        return false;
    in->trace->steps[step].op_counts.model_only = ls_flag_at(json, "model_only");
    return true;
}

static bool read_trace(trace_reader *in, const json_t *json) {
    if (!ls_check_format(json, format, LS_TRACE_VERSION, in->error))
        return false;
    const json_t *steps = json_object_get(json, "steps");
    const size_t count = json_array_size(steps);
    const json_int_t ranks = ls_integer_at(json, "ranks");
    if (count < 1 || count > LS_MAX_STEPS + 1 || ranks < 1 || ranks > LS_MAX_RANKS)
        return ls_fail(in->error, LS_INVALID, "it needs 1 to %d ranks, step 0, and at most %d more",
                       LS_MAX_RANKS, LS_MAX_STEPS);
    in->unused = json_object();
    for (int i = 0; i < in->archive->count; i++)
        in->unused = ls_json_with(in->unused, in->archive->items[i].name, json_integer(i));
    if (!in->unused)
        return ls_out_of_memory(in->error);
    in->trace = ls_trace_new((int)count - 1, (int)ranks, in->error);
    if (!in->trace)
        return false;
    for (size_t step = 0; step < count; step++)
        if (!read_step(in, (int)step, json_array_get(steps, step)))
            return ls_fail_within(in->error, "step %zu", step);
    const json_t *peaks = json_object_get(json, "peak_bytes");
    bool ok = !peaks || read_integers(peaks, in->trace->peak_bytes, (int)ranks);
    for (int rank = 0; rank < ranks; rank++)
        ok &= in->trace->peak_bytes[rank] >= -1;
    return ok || ls_fail(in->error, LS_INVALID, "peak_bytes needs a count, or -1, for each rank");
}

static ls_trace *unpack_trace(const ls_archive *archive, ls_error *error) {
    json_auto_t *json = ls_parse_document(archive, error);
    trace_reader in = {.archive = archive, .error = error};
    const bool ok = json && read_trace(&in, json);
    json_decref(in.unused);
    if (!ok)
        ls_trace_free(in.trace);
    return ok ? in.trace : NULL;
}

ls_trace *ls_trace_decode(ls_buffer bytes, ls_error *error) {
    ls_auto_arena arena = {0};
    ls_archive archive;
    const bool ok = ls_safetensors_decode(bytes, &archive, &arena, error);
    return ok ? unpack_trace(&archive, error) : NULL;
}

ls_trace *ls_trace_read(const char *path, ls_error *error) {
    ls_auto_arena arena = {0};
    ls_archive archive;
    const bool ok = ls_safetensors_read(path, &archive, &arena, error);
    return ok ? unpack_trace(&archive, error) : NULL;
}
