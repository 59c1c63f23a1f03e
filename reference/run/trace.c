/* Each step of a run lists the same names in the same order. So a step takes its pieces' names and
 * regions, and its index of names, from the step before for as long as the two agree. */
#include "reference/run/trace.h"

#include "reference/number/random.h"
#include "reference/run/sharing.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 8 };

ls_trace *ls_trace_new(int n_steps, int n_ranks, ls_error *error) {
    ls_trace *trace = calloc(1, sizeof *trace);
    if (trace)
        trace->steps = LS_NEW(&trace->arena, ls_step, n_steps + 1);
    if (!trace || !trace->steps) {
        free(trace);
        return ls_no_memory(error);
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

static bool check_place(const ls_trace *trace, int step, int rank, const ls_type *type,
                        const ls_region *region, ls_error *error) {
    if (step < 0 || step > trace->n_steps || rank < 0 || rank >= trace->n_ranks)
        return ls_fail(error, LS_INVALID, "the run has no step %d on rank %d", step, rank);
    const ls_type global = ls_global_type(type, region);
    if (!ls_check_type(&global, error))
        return false;
    for (int axis = 0; axis < type->ndim; axis++)
        if (region->origin[axis] < 0 ||
            region->origin[axis] > global.shape[axis] - type->shape[axis])
            return ls_fail(error, LS_INVALID, "it lies outside its global tensor");
    return true;
}

/* Makes the piece at `place` the first of its name, or links it to the last one. */
static bool link_piece(ls_step *step, int place, ls_arena *arena) {
    ls_piece *pieces = step->pieces;
    pieces[place].namesake = 0;
    int last = ls_index_find(&step->firsts, pieces[place].name);
    if (last < 0)
        return ls_index_add(&step->firsts, pieces[place].name, place, arena);
    while (last != place && pieces[last].namesake)
        last = pieces[last].namesake;
    if (last != place)
        pieces[last].namesake = place;
    return true;
}

/* The piece that `before` has where the step's next one goes, if it has this name. */
static const ls_piece *counterpart(const ls_step *step, const ls_step *before, const char *name) {
    const ls_piece *piece =
        before && step->n_pieces < before->n_pieces ? &before->pieces[step->n_pieces] : NULL;
    return piece && strcmp(piece->name, name) == 0 ? piece : NULL;
}

static bool append(ls_step *step, const ls_step *before, const ls_piece *piece, ls_arena *arena,
                   ls_error *error) {
    const int count = step->n_pieces;
    if (count >= step->capacity) {
        const int capacity =
            before && before->n_pieces > count ? before->n_pieces : 2 * count + FIRST_CAPACITY;
        ls_piece *pieces = LS_NEW(arena, ls_piece, capacity);
        if (!pieces)
            return ls_out_of_memory(error);
        if (count > 0)
            memcpy(pieces, step->pieces, (size_t)count * sizeof *pieces);
        step->pieces = pieces;
        step->capacity = capacity;
    }
    const bool borrowed = step->borrows_firsts || count == 0;
    step->borrows_firsts = borrowed && counterpart(step, before, piece->name);
    if (borrowed)
        step->firsts = step->borrows_firsts ? before->firsts : (ls_index){0};
    step->pieces[count] = *piece;
    for (int place = borrowed && !step->borrows_firsts ? 0 : count; place <= count; place++)
        if (!link_piece(step, place, arena))
            return ls_out_of_memory(error);
    step->n_pieces++;
    return true;
}

bool ls_trace_put_from(ls_trace *trace, int number, const ls_piece *given, ls_reader *reader,
                       ls_error *error) {
    ls_piece piece = *given;
    const ls_type *type = &piece.tensor.type;
    if (!ls_check_type(type, error))
        return false;
    const ls_region region = piece.region ? *piece.region : ls_whole_region(type);
    if (!check_place(trace, number, piece.rank, type, &region, error))
        return ls_fail_within(error, "%s", piece.name);
    ls_arena *arena = &trace->arena;
    ls_step *step = &trace->steps[number];
    const ls_step *before = number > 0 ? step - 1 : NULL;
    const ls_piece *earlier = counterpart(step, before, piece.name);
    piece.name = earlier ? earlier->name : ls_arena_format(arena, "%s", piece.name);
    if (earlier && memcmp(earlier->region, &region, sizeof region) == 0) {
        piece.region = earlier->region;
    } else {
        ls_region *copy = LS_NEW(arena, ls_region, 1);
        piece.region = copy ? memcpy(copy, &region, sizeof region) : NULL;
    }
    if (!piece.name || !piece.region)
        return ls_out_of_memory(error);
    piece.tensor.data = ls_store_once(reader, ls_bytes(type), step, before, arena, error);
    return piece.tensor.data && append(step, before, &piece, arena, error);
}

typedef struct {
    ls_reader reader;
    const char *data;
} host_reader;

static const void *read_host(ls_reader *reader, size_t offset, size_t bytes, ls_error *error) {
    (void)bytes, (void)error;
    return ((host_reader *)reader)->data + offset;
}

bool ls_trace_put(ls_trace *trace, int step, const ls_piece *piece, ls_error *error) {
    host_reader host = {{read_host}, piece->tensor.data};
    return ls_trace_put_from(trace, step, piece, &host.reader, error);
}

uint64_t ls_trace_digest(const ls_trace *trace) {
    uint64_t digest = 0;
    for (int step = 0; step <= trace->n_steps; step++) {
        for (int i = 0; i < trace->steps[step].n_pieces; i++) {
            const ls_piece *piece = &trace->steps[step].pieces[i];
            uint64_t hash = ls_hash_word((uint64_t)step, (uint64_t)piece->rank);
            for (int axis = 0; axis < piece->tensor.type.ndim; axis++)
                hash = ls_hash_word(hash, (uint64_t)piece->region->origin[axis]);
            digest += ls_hash_tensor(ls_hash_text(hash, piece->name), &piece->tensor);
        }
    }
    return digest;
}

const ls_piece *ls_step_find(const ls_step *step, const char *name) {
    const int first = ls_index_find(&step->firsts, name);
    return first < 0 || first >= step->n_pieces ? NULL : &step->pieces[first];
}

const ls_piece *ls_step_next(const ls_step *step, const ls_piece *piece) {
    return piece->namesake ? &step->pieces[piece->namesake] : NULL;
}

bool ls_step_select(ls_step step, bool (*wanted)(const char *name), ls_step *part, ls_arena *arena,
                    ls_error *error) {
    *part = (ls_step){0};
    for (int i = 0; i < step.n_pieces; i++)
        if (wanted(step.pieces[i].name) && !append(part, NULL, &step.pieces[i], arena, error))
            return false;
    return true;
}

int ls_step_owner(const ls_step *step, const char *name, int64_t index) {
    int owner = -1;
    LS_EACH_PIECE(piece, step, name) {
        bool inside = ls_elements(&piece->tensor.type) > 0;
        int64_t rest = index;
        for (int axis = piece->tensor.type.ndim - 1; axis >= 0 && inside; axis--) {
            const int64_t at = rest % piece->region->shape[axis] - piece->region->origin[axis];
            inside = at >= 0 && at < piece->tensor.type.shape[axis];
            rest /= piece->region->shape[axis];
        }
        if (inside && (owner < 0 || piece->rank < owner))
            owner = piece->rank;
    }
    return owner;
}
