#include "harness/format/checkpoint.h"

#include "harness/format/trace_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static FILE *nameless_file(ls_error *error) {
    const char *chosen = getenv("TMPDIR"), *folder = chosen && *chosen ? chosen : "/tmp";
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/lockstep-state-XXXXXX", folder);
    const int descriptor = mkostemp(path, O_CLOEXEC);
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "w+b");
    if (!file)
        ls_error_set(error, LS_FAILED, "cannot save the state in %s: %s", folder, strerror(errno));
    if (descriptor >= 0)
        unlink(path);
    if (descriptor >= 0 && !file)
        close(descriptor);
    return file;
}

static bool save(ls_storage *storage, const ls_step *state, ls_error *error) {
    ls_checkpoint *checkpoint = (ls_checkpoint *)storage;
    ls_close_checkpoint(checkpoint);
    ls_step step = *state;
    const ls_trace trace = {.n_ranks = checkpoint->n_ranks, .steps = &step};
    ls_arena arena = {0};
    ls_buffer bytes = {0};
    if (ls_trace_encode(&trace, &bytes, &arena, error))
        checkpoint->file = nameless_file(error);
    FILE *file = checkpoint->file;
    checkpoint->size = bytes.size;
    bool ok = file != NULL;
    if (ok && (fwrite(bytes.data, 1, bytes.size, file) != bytes.size || fflush(file) != 0))
        ok = ls_fail(error, LS_FAILED, "cannot save the state: %s", strerror(errno));
    ls_arena_free(&arena);
    return ok;
}

static ls_trace *load(ls_storage *storage, ls_error *error) {
    const ls_checkpoint *checkpoint = (const ls_checkpoint *)storage;
    void *bytes = malloc(checkpoint->size + 1);
    ls_trace *trace = NULL;
    if (!bytes)
        (void)ls_out_of_memory(error);
    else if (!checkpoint->file || fseek(checkpoint->file, 0, SEEK_SET) != 0 ||
             fread(bytes, 1, checkpoint->size, checkpoint->file) != checkpoint->size)
        ls_error_set(error, LS_FAILED, "cannot read the saved state back");
    else
        trace = ls_trace_decode((ls_buffer){bytes, checkpoint->size}, error);
    free(bytes);
    return trace;
}

ls_checkpoint ls_new_checkpoint(const ls_job *job) {
    return (ls_checkpoint){.storage = {save, load}, .n_ranks = ls_job_ranks(job)};
}

void ls_close_checkpoint(ls_checkpoint *checkpoint) {
    if (checkpoint->file)
        fclose(checkpoint->file);
    checkpoint->file = NULL;
}
