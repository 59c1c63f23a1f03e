/* Saving the tensors of a call that failed, whatever made the call. */
#ifndef LS_VERDICT_EVIDENCE_H
#define LS_VERDICT_EVIDENCE_H

#include "harness/verdict/verdict.h"

typedef struct {
    const char *attributes;
    int rank; /* of the process that saves it */
    int n_inputs, n_outputs;
    const ls_tensor *inputs, *outputs, *want; /* in host memory; `want` may be NULL */
} ls_evidence;

/* Writes a file into `folder`, and names it in the failure. It saves nothing past 256 MiB, or where
 * it cannot write: the failure stands all the same. */
void ls_save_evidence(const char *folder, const ls_evidence *evidence, ls_failure *failure);

#endif
