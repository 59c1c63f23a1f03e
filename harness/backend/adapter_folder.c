#include "harness/backend/adapter_folder.h"

#include "harness/base/folder.h"
#include "harness/format/graph_file.h"
#include "harness/format/job_file.h"
#include "harness/format/members.h"
#include "reference/passes/compile.h"

#include <errno.h>
#include <string.h>

/* parts[dp index][micro-batch], with one dp index where the framework splits the batch itself. */
static json_t *parts_json(const ls_job *job, ls_arena *arena, ls_error *error) {
    const int replicas = job->parallel.sync == LS_SYNC_PLACEMENT ? 1 : job->parallel.dp;
    json_t *parts = json_array();
    for (int dp_index = 0; dp_index < replicas; dp_index++) {
        json_t *graphs = json_array();
        for (int micro = 0; micro < job->accumulate.count; micro++) {
            const ls_program *graph = ls_local_graph(job, micro, dp_index, arena, error);
            if (!graph) {
                json_decref(graphs);
                json_decref(parts);
                return NULL;
            }
            graphs = ls_json_plus(graphs, ls_graph_to_json(graph, error));
        }
        parts = ls_json_plus(parts, graphs);
    }
    return parts ? parts : ls_no_memory(error);
}

/* STEP/ROLE/NAME, with step 0 for what is drawn once. */
static bool draw_leaves(const ls_job *job, ls_archive *tensors, ls_arena *arena, ls_error *error) {
    for (int i = 0; i < job->n_leaves; i++) {
        const ls_leaf *leaf = &job->leaves[i];
        const bool each_step = leaf->role == LS_INPUT && !leaf->fixed;
        for (int step = 1; step <= (each_step ? job->steps : 1); step++) {
            const char *key = ls_arena_format(arena, "%d/%s/%s", each_step ? step : 0,
                                              ls_role_name(leaf->role), leaf->name);
            ls_tensor tensor;
            if (!ls_draw(job, leaf, step, leaf->type.dtype, &tensor, arena, error) ||
                !ls_archive_add(tensors, key, &tensor, arena, error))
                return false;
        }
    }
    return true;
}

static bool write_files(const ls_job *job, json_t *json, const char *folder, ls_archive *tensors,
                        ls_arena *arena, ls_error *error) {
    /* The frameworks' sharded optimizers and pipelines wrap a model that runs on each rank's own
     * samples. */
    ls_job split = *job;
    if ((job->parallel.zero || (job->parallel.pp > 1 && job->parallel.dp > 1)) &&
        job->parallel.tp == 1) {
        split.parallel.sync = LS_SYNC_BUCKETS;
        split.parallel.zero = 0;
    }
    json_t *parts = parts_json(&split, arena, error);
    if (!parts && error->status == LS_INVALID && split.parallel.sync != job->parallel.sync) {
        error->status = LS_UNSUPPORTED;
        return ls_fail_within(error, "in a framework, %s runs each rank on its own samples",
                              job->parallel.zero ? "ZeRO" : "a pipeline");
    }
    if (!parts)
        return false;
    const char *job_path = ls_arena_format(arena, "%s/job.json", folder);
    const char *tensors_path = ls_arena_format(arena, "%s/tensors.safetensors", folder);
    if (json_object_set_new(json, "parts", parts) != 0 || !job_path || !tensors_path)
        return ls_out_of_memory(error);
    if (json_dump_file(json, job_path, JSON_COMPACT) != 0)
        return ls_fail(error, LS_FAILED, "cannot write %s: %s", job_path, strerror(errno));
    return draw_leaves(job, tensors, arena, error) &&
           ls_safetensors_write(tensors_path, tensors, error);
}

bool ls_write_job_folder(const ls_job *job, const char *folder, ls_error *error) {
    ls_auto_arena arena = {0};
    ls_archive tensors = {0};
    json_auto_t *json = ls_job_to_json(job, &tensors, &arena, error);
    return json && ls_make_folder(folder, error) &&
           write_files(job, json, folder, &tensors, &arena, error);
}
