/* Putting a traced tensor together from its pieces. */
#include "reference/run/trace.h"

#include <string.h>

static bool same_origin(const ls_piece *a, const ls_piece *b) {
    return memcmp(a->region->origin, b->region->origin,
                  (size_t)a->tensor.type.ndim * sizeof(int64_t)) == 0;
}

static bool overlap(const ls_piece *a, const ls_piece *b) {
    for (int axis = 0; axis < a->tensor.type.ndim; axis++) {
        const int64_t from_a = a->region->origin[axis], from_b = b->region->origin[axis];
        const int64_t to_a = from_a + a->tensor.type.shape[axis];
        const int64_t to_b = from_b + b->tensor.type.shape[axis];
        if ((to_a < to_b ? to_a : to_b) <= (from_a > from_b ? from_a : from_b))
            return false;
    }
    return true;
}

bool ls_same_place(const ls_piece *a, const ls_piece *b) {
    return ls_same_shape(&a->tensor.type, &b->tensor.type) && same_origin(a, b);
}

typedef struct {
    const ls_piece **items;
    int count;
    ls_type global;
} piece_list;

/* The pieces of one name on ranks [from, to), by rank, leaving out copies of earlier ones. */
static bool list_pieces(const ls_step *step, const char *name, int from, int to, piece_list *list,
                        ls_arena *arena, ls_error *error) {
    *list = (piece_list){0};
    const ls_piece *first = ls_step_find(step, name);
    for (int rank = from; rank < to; rank++) {
        for (const ls_piece *piece = first; piece; piece = ls_step_next(step, piece)) {
            if (piece->rank != rank)
                continue;
            const ls_type global = ls_global_type(&piece->tensor.type, piece->region);
            if (list->count > 0 && !ls_same_type(&global, &list->global))
                return ls_fail(error, LS_FAILED, "the trace gives %s two types", name);
            list->global = global;
            bool copy = false;
            for (int i = 0; i < list->count && !copy; i++) {
                copy = ls_same_place(piece, list->items[i]);
                if (!copy && overlap(piece, list->items[i]))
                    return ls_fail(error, LS_FAILED, "the trace's pieces of %s overlap", name);
            }
            if (copy)
                continue;
            list->items = ls_arena_grow(arena, (void *)list->items, list->count, sizeof(void *));
            if (!list->items)
                return ls_out_of_memory(error);
            list->items[list->count++] = piece;
        }
    }
    return list->count > 0 || ls_fail(error, LS_FAILED, "the trace has no %s", name);
}

bool ls_step_gather(const ls_step *step, const char *name, ls_tensor *tensor, ls_arena *arena,
                    ls_error *error) {
    piece_list list;
    if (!list_pieces(step, name, 0, LS_MAX_RANKS, &list, arena, error))
        return false;
    int64_t covered = 0;
    for (int i = 0; i < list.count; i++)
        covered += ls_elements(&list.items[i]->tensor.type);
    if (covered != ls_elements(&list.global))
        return ls_fail(error, LS_FAILED, "the trace has only a part of %s", name);
    if (list.count == 1) {
        *tensor = list.items[0]->tensor;
        return true;
    }
    if (!ls_tensor_new(tensor, &list.global, arena, error))
        return false;
    for (int i = 0; i < list.count; i++)
        ls_copy_to_region(tensor, &list.items[i]->tensor, list.items[i]->region);
    return true;
}

bool ls_step_gather_rank(const ls_step *step, const char *name, int rank, ls_tensor *tensor,
                         ls_arena *arena, ls_error *error) {
    piece_list list;
    if (!list_pieces(step, name, rank, rank + 1, &list, arena, error))
        return false;
    const ls_piece *first = list.items[0];
    if (list.count == 1) {
        *tensor = first->tensor;
        return true;
    }
    int axis = 0;
    while (axis + 1 < list.global.ndim &&
           first->region->origin[axis] == list.items[1]->region->origin[axis])
        axis++;
    ls_type joined = first->tensor.type;
    for (int i = 1; i < list.count; i++) {
        ls_type other = list.items[i]->tensor.type;
        joined.shape[axis] += other.shape[axis];
        other.shape[axis] = joined.shape[axis];
        if (!ls_same_shape(&other, &joined))
            return ls_fail(error, LS_FAILED, "rank %d's pieces of %s do not join", rank, name);
    }
    if (!ls_tensor_new(tensor, &joined, arena, error))
        return false;
    ls_region region = ls_whole_region(&joined);
    for (int i = 0; i < list.count; i++) {
        ls_copy_to_region(tensor, &list.items[i]->tensor, &region);
        region.origin[axis] += list.items[i]->tensor.type.shape[axis];
    }
    return true;
}
