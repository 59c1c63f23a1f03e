#include "harness/assert/view.h"

int ls_view_first_step(const ls_view *view) {
    return view->step ? view->step : 1;
}

int ls_view_last_step(const ls_view *view) {
    return view->step ? view->step : view->run->trace->n_steps;
}

static const ls_step *shown_step(const ls_view *view) {
    return &view->run->trace->steps[ls_view_last_step(view)];
}

const ls_piece *ls_view_find(const ls_view *view, const char *name) {
    LS_EACH_PIECE(piece, shown_step(view), name)
        if (view->rank < 0 || piece->rank == view->rank)
            return piece;
    return NULL;
}

bool ls_view_names(const ls_view *view, ls_names *names, ls_arena *arena, ls_error *error) {
    const ls_step *step = shown_step(view);
    *names = (ls_names){.items = LS_NEW(arena, const char *, step->n_pieces)};
    if (!names->items)
        return ls_out_of_memory(error);
    for (const ls_piece *piece = step->pieces; piece < step->pieces + step->n_pieces; piece++)
        if (!ls_quantity_is(piece->name, LS_IS_MASK) && ls_view_find(view, piece->name) == piece)
            names->items[names->count++] = piece->name;
    return true;
}

bool ls_view_tensor(const ls_view *view, int step, const char *name, ls_tensor *tensor,
                    ls_arena *arena, ls_error *error) {
    const ls_step *record = &view->run->trace->steps[step];
    return view->rank < 0 ? ls_step_gather(record, name, tensor, arena, error)
                          : ls_step_gather_rank(record, name, view->rank, tensor, arena, error);
}
