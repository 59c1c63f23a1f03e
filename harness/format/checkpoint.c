#include "harness/format/checkpoint.h"

#include "harness/format/trace_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool save(ls_storage *storage, const ls_step *state, ls_error *error) {
    ls_checkpoint *checkpoint = (ls_checkpoint *)storage;
    ls_close_checkpoint(checkpoint);
    const char *chosen = getenv("TMPDIR"), *folder = chosen && *chosen ? chosen : "/tmp";
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s/lockstep-state-XXXXXX", folder);
    checkpoint->descriptor = mkostemp(name, O_CLOEXEC);
    if (checkpoint->descriptor < 0)
        return ls_fail(error, LS_FAILED, "cannot save the state in %s: %s", folder,
                       strerror(errno));
    unlink(name);
    snprintf(checkpoint->path, sizeof checkpoint->path, "/proc/self/fd/%d", checkpoint->descriptor);
    const ls_trace trace = {.n_ranks = checkpoint->n_ranks, .steps = (ls_step *)state};
    return ls_trace_write(checkpoint->path, &trace, error) ||
           ls_fail_within(error, "cannot save the state in %s", folder);
}

static ls_trace *load(ls_storage *storage, ls_error *error) {
    return ls_trace_read(((const ls_checkpoint *)storage)->path, error);
}

ls_checkpoint ls_new_checkpoint(const ls_job *job) {
    return (ls_checkpoint){.storage = {save, load}, .n_ranks = ls_job_ranks(job)};
}

void ls_close_checkpoint(ls_checkpoint *checkpoint) {
    if (checkpoint->path[0])
        close(checkpoint->descriptor);
    checkpoint->path[0] = '\0';
}
