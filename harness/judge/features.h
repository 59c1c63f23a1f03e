/* Features that a job asks for, and whether its run made any use of them. */
#ifndef LS_JUDGE_FEATURES_H
#define LS_JUDGE_FEATURES_H

#include "harness/judge/judge.h"

typedef enum { LS_NOT_ASKED, LS_EXERCISED, LS_IDLE } ls_use;

/* What follows when a feature is idle, besides a note in the verdict. */
typedef enum {
    LS_FAILS_NOTHING,
    LS_FAILS_THE_CASE, /* unless another of its runs exercises it: see outcome.lua */
    LS_FAILS_THE_RUN,
} ls_consequence;

typedef struct ls_feature ls_feature;
struct ls_feature {
    const char *name;
    ls_consequence consequence;
    ls_use (*use)(const ls_run *run, const ls_feature *feature);
    const char *complaint; /* follows "the job asks for" */
    ls_mesh_axis axis;     /* of a kind of parallelism */
};

/* Ends with a NULL name. */
extern const ls_feature ls_features[];

void ls_note_idle_features(ls_run *run);

#endif
