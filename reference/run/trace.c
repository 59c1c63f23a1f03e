#include "reference/run/trace.h"

#include "reference/number/random.h"

#include <stdlib.h>

ls_trace *ls_trace_new(int n_steps, int n_ranks, ls_error *error) {
    ls_trace *trace = calloc(1, sizeof *trace);
    if (trace)
        trace->steps = LS_NEW(&trace->arena, ls_step, n_steps + 1);
    if (!trace || !trace->steps) {
        free(trace);
        (void)ls_out_of_memory(error);
        return NULL;
    }
    trace->n_steps = n_steps;
    trace->n_ranks = n_ranks;
    for (int rank = 0; rank < LS_MAX_RANKS; rank++)
        trace->peak_bytes[rank] = -1;
    return trace;
}

void ls_trace_free(ls_trace *trace) {
    if (trace)
        ls_arena_free(&trace->arena);
    free(trace);
}

static bool check_piece(const ls_trace *trace, int step, const ls_piece *piece, ls_error *error) {
    const ls_type *type = &piece->tensor.type;
    if (step < 0 || step > trace->n_steps || piece->rank < 0 || piece->rank >= trace->n_ranks)
        return ls_fail(error, LS_INVALID, "the run has no step %d on rank %d", step, piece->rank);
    const ls_type global = ls_global_type(type, &piece->region);
    if (!ls_check_type(&global, error))
        return false;
    for (int axis = 0; axis < type->ndim; axis++)
        if (piece->region.origin[axis] < 0 ||
            piece->region.origin[axis] > global.shape[axis] - type->shape[axis])
            return ls_fail(error, LS_INVALID, "it lies outside its global tensor");
    return true;
}

static bool append(ls_step *step, const ls_piece *piece, ls_arena *arena, ls_error *error) {
    int last = ls_index_find(&step->firsts, piece->name);
    ls_piece *pieces = ls_arena_grow(arena, step->pieces, step->n_pieces, sizeof *pieces);
    if (!pieces || (last < 0 && !ls_index_add(&step->firsts, piece->name, step->n_pieces, arena)))
        return ls_out_of_memory(error);
    while (last >= 0 && pieces[last].namesake)
        last = pieces[last].namesake;
    if (last >= 0)
        pieces[last].namesake = step->n_pieces;
    pieces[step->n_pieces] = *piece;
    pieces[step->n_pieces++].namesake = 0;
    step->pieces = pieces;
    return true;
}

static bool add_piece(ls_trace *trace, int step, ls_piece *piece, const char *name,
                      ls_error *error) {
    if (!check_piece(trace, step, piece, error))
        return ls_fail_within(error, "%s", name);
    piece->name = ls_arena_format(&trace->arena, "%s", name);
    piece->tensor.data = ls_arena_alloc(&trace->arena, 1, ls_bytes(&piece->tensor.type));
    if (!piece->name || !piece->tensor.data)
        return ls_out_of_memory(error);
    return append(&trace->steps[step], piece, &trace->arena, error);
}

void *ls_trace_add(ls_trace *trace, int step, int rank, const char *name, const ls_type *type,
                   const ls_region *region, ls_error *error) {
    if (!ls_check_type(type, error))
        return NULL;
    ls_piece piece = {
        .rank = rank, .region = region ? *region : ls_whole_region(type), .tensor.type = *type};
    return add_piece(trace, step, &piece, name, error) ? piece.tensor.data : NULL;
}

uint64_t ls_trace_digest(const ls_trace *trace) {
    uint64_t digest = 0;
    for (int step = 0; step <= trace->n_steps; step++) {
        for (int i = 0; i < trace->steps[step].n_pieces; i++) {
            const ls_piece *piece = &trace->steps[step].pieces[i];
            uint64_t hash = ls_hash_word((uint64_t)step, (uint64_t)piece->rank);
            for (int axis = 0; axis < piece->tensor.type.ndim; axis++)
                hash = ls_hash_word(hash, (uint64_t)piece->region.origin[axis]);
            digest += ls_hash_tensor(ls_hash_text(hash, piece->name), &piece->tensor);
        }
    }
    return digest;
}

const ls_piece *ls_step_find(const ls_step *step, const char *name) {
    const int first = ls_index_find(&step->firsts, name);
    return first < 0 ? NULL : &step->pieces[first];
}

const ls_piece *ls_step_next(const ls_step *step, const ls_piece *piece) {
    return piece->namesake ? &step->pieces[piece->namesake] : NULL;
}

bool ls_step_select(ls_step step, bool (*wanted)(const char *name), ls_step *part, ls_arena *arena,
                    ls_error *error) {
    *part = (ls_step){0};
    for (int i = 0; i < step.n_pieces; i++)
        if (wanted(step.pieces[i].name) && !append(part, &step.pieces[i], arena, error))
            return false;
    return true;
}

int ls_step_owner(const ls_step *step, const char *name, int64_t index) {
    int owner = -1;
    LS_EACH_PIECE(piece, step, name) {
        bool inside = ls_elements(&piece->tensor.type) > 0;
        int64_t rest = index;
        for (int axis = piece->tensor.type.ndim - 1; axis >= 0 && inside; axis--) {
            const int64_t at = rest % piece->region.shape[axis] - piece->region.origin[axis];
            inside = at >= 0 && at < piece->tensor.type.shape[axis];
            rest /= piece->region.shape[axis];
        }
        if (inside && (owner < 0 || piece->rank < owner))
            owner = piece->rank;
    }
    return owner;
}
