/* One step or one rank of a run, or all of it. */
#ifndef LS_ASSERT_VIEW_H
#define LS_ASSERT_VIEW_H

#include "harness/judge/judge.h"

typedef struct {
    const ls_run *run;
    int step; /* 0 for all */
    int rank; /* -1 for the global tensors */
} ls_view;

int ls_view_first_step(const ls_view *view);
int ls_view_last_step(const ls_view *view);
/* Its first piece of that name in its last step, or NULL. */
const ls_piece *ls_view_find(const ls_view *view, const char *name);
/* The tensors of that step, each once, in the order of their making. Masks that were recorded only
 * for the judges are left out. */
bool ls_view_names(const ls_view *view, ls_names *names, ls_arena *arena, ls_error *error);
bool ls_view_tensor(const ls_view *view, int step, const char *name, ls_tensor *tensor,
                    ls_arena *arena, ls_error *error);

#endif
