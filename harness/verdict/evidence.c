#include "harness/verdict/evidence.h"

#include "harness/format/safetensors.h"

#include <sys/stat.h>
#include <unistd.h>

enum { MOST_BYTES = 256 << 20 };

static bool add_tensors(ls_archive *archive, const char *side, const ls_tensor *tensors, int count,
                        size_t *bytes, ls_arena *arena) {
    ls_error error;
    for (int i = 0; i < count; i++) {
        const char *name = ls_arena_format(arena, "%s/%d", side, i);
        if (!name || !ls_archive_add(archive, name, &tensors[i], arena, &error))
            return false;
        *bytes += ls_bytes(&tensors[i].type);
    }
    return true;
}

/* The name is unique because a case's runs, and their ranks' processes, share the folder. */
void ls_save_evidence(const char *folder, const ls_evidence *evidence, ls_failure *failure) {
    const ls_property metadata[] = {
        {"op", failure->op}, {"attributes", evidence->attributes}, {"tensor", failure->tensor}};
    ls_archive archive = {.metadata = metadata, .n_metadata = LS_LENGTH(metadata)};
    ls_auto_arena arena = {0};
    ls_error error;
    size_t bytes = evidence->want ? ls_bytes(&evidence->want->type) : 0;
    if (!add_tensors(&archive, "input", evidence->inputs, evidence->n_inputs, &bytes, &arena) ||
        !add_tensors(&archive, "output", evidence->outputs, evidence->n_outputs, &bytes, &arena) ||
        (evidence->want && !ls_archive_add(&archive, "want", evidence->want, &arena, &error)) ||
        bytes > MOST_BYTES)
        return;
    mkdir(folder, 0777);
    const char *path = NULL;
    for (int number = 1; number == 1 || (path && access(path, F_OK) == 0); number++)
        path = ls_arena_format(&arena, "%s/%s-%s-rank%d-%d.safetensors", folder, failure->judge,
                               failure->op, evidence->rank, number);
    if (path && ls_safetensors_write(path, &archive, &error))
        snprintf(failure->saved, sizeof failure->saved, "%s", path);
}
