/* A job as the folder that an adapter reads: job.json and tensors.safetensors. */
#ifndef LS_BACKEND_ADAPTER_FOLDER_H
#define LS_BACKEND_ADAPTER_FOLDER_H

#include "reference/graph/job.h"

/* Besides the job, it holds the graph of each part that a rank runs and every drawn tensor, so that
 * an adapter splits and draws nothing. */
bool ls_write_job_folder(const ls_job *job, const char *folder, ls_error *error);

#endif
