/* Replay: a run leaves a fingerprint of every op's output, against which a second run is held. */
#ifndef LS_AUDIT_REPLAY_H
#define LS_AUDIT_REPLAY_H

#include "harness/audit/op_call.h"
#include "harness/device/target.h"

/* The sums, of the elements' bits and of each times its index, give away a lone changed element. */
typedef struct {
    uint64_t hash, sum, moment;
} ls_fingerprint;

/* In the order in which this process made the outputs, which every run of a job repeats. */
typedef struct {
    ls_fingerprint **blocks; /* of equal size */
    int64_t count;
    int64_t next; /* the first that the second run has not reached */
    ls_arena arena;
} ls_recording;

enum { LS_MOST_PENDING_BYTES = 256 << 20 };

/* Runs the job with nothing added but downloads: the device is not made to wait, unless they pile
 * up past LS_MOST_PENDING_BYTES. The caller frees the recording's arena. */
ls_trace *ls_record_run(const ls_target *target, const ls_job *job, ls_recording *recording,
                        ls_error *error);

/* Whether the device declares that the op's bits may vary. */
bool ls_is_unrepeatable(const ls_device *device, const ls_op_def *def);
/* Holds the second run's next op against the recording. A difference is a failure, unless the
 * device declares the op unrepeatable; `differs` is set in both cases. */
bool ls_replay(ls_op_check *check, ls_recording *recording, const ls_op_call *seen, bool *differs);
/* The second run. It keeps no trace: each step is held against `first`, and then dropped. The
 * earliest piece that differs goes to `difference`, which matters if all the ops agreed. */
bool ls_run_again(const ls_target *target, const ls_job *job, ls_watcher *watcher,
                  const ls_trace *first, ls_failure *difference, ls_error *error);

#endif
