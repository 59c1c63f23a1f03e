/* Takes the place of nccl_library.c in a build without NCCL's header. */
#include "kernels/cuda/nccl_library.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

static bool absent(ls_error *error) {
    return ls_fail(error, LS_UNAVAILABLE, "this build has no NCCL support");
}

ls_nccl *ls_nccl_load(const char *path, const ls_device_config *config, ls_error *error) {
    (void)absent(error);
    return NULL;
}

void ls_nccl_unload(ls_nccl *nccl) {
}

int ls_nccl_version(const ls_nccl *nccl) {
    return 0;
}

bool ls_nccl_connect(ls_nccl *nccl, ls_cuda_group *group, ls_error *error) {
    return absent(error);
}

bool ls_nccl_run(ls_nccl *nccl, const ls_cuda_group *group, const ls_collective *collective,
                 ls_error *error) {
    return absent(error);
}

bool ls_nccl_poll(ls_nccl *nccl, const ls_cuda_group *group, ls_error *error) {
    return absent(error);
}

void ls_nccl_abort(ls_nccl *nccl, ls_cuda_group *group) {
}
