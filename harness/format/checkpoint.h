/* Where a job with restart_after keeps its state: in a safetensors file on disk. The file loses its
 * name at once, so that not even a crash leaves it behind. */
#ifndef LS_FORMAT_CHECKPOINT_H
#define LS_FORMAT_CHECKPOINT_H

#include "reference/run/executor.h"

typedef struct {
    ls_storage storage;
    int n_ranks;
    int descriptor;
    char path[32]; /* of that descriptor; empty until something is saved */
} ls_checkpoint;

ls_checkpoint ls_new_checkpoint(const ls_job *job);
void ls_close_checkpoint(ls_checkpoint *checkpoint);

#endif
