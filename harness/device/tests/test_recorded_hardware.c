/* The tensor-core models against results recorded on real GPUs, kept as safetensors files. */
#include "harness/format/safetensors.h"
#include "kernels/cpu/tensor_core.h"
#include "reference/base/tests/suite.h"
#include "reference/number/round.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct {
    const char *gpu, *input;
} recordings[] = {
    {"v100", "f16"},  {"a100", "f16"},  {"a100", "bf16"}, {"a100", "tf32"}, {"h100", "f16"},
    {"h100", "bf16"}, {"h100", "tf32"}, {"b200", "f16"},  {"b200", "bf16"}, {"b200", "tf32"},
    {"h100", "e4m3"}, {"h100", "e5m2"}, {"b200", "e4m3"}, {"b200", "e5m2"},
};

static void match_recording(const ls_archive *archive, const char *gpu, const char *result) {
    const ls_tensor *a = ls_archive_find(archive, "a"), *b = ls_archive_find(archive, "b");
    const ls_tensor *c = ls_archive_find(archive, "c"), *d = ls_archive_find(archive, result);
    ck_assert(a && b && c && d);
    const ls_core_mode mode = {ls_find_tensor_core(gpu), a->type.dtype, d->type.dtype == LS_F16,
                               b->type.dtype};
    const int64_t k = a->type.shape[1];
    ck_assert(a->type.shape[0] == 5000 && k <= 32);
    for (int64_t row = 0; row < a->type.shape[0]; row++) {
        float x[32], y[32];
        for (int64_t i = 0; i < k; i++) {
            x[i] = (float)ls_tensor_get(a, row * k + i);
            y[i] = (float)ls_tensor_get(b, row * k + i);
        }
        float got = (float)ls_round(d->type.dtype, ls_tensor_get(c, row));
        const bool ran = ls_tensor_core_gemm(&mode, &(ls_gemm){.m = 1, .n = 1, .k = k}, x, y, &got);
        if (!ran || got != ls_tensor_get(d, row))
            ck_abort_msg("%s %s[%d]: %a, not %a", gpu, result, (int)row, got,
                         ls_tensor_get(d, row));
    }
}

START_TEST(matches_recorded_hardware) {
    char path[PATH_MAX];
    const char *source = getenv("LOCKSTEP_SOURCE");
    snprintf(path, sizeof path, "%s/../shared/tensor-cores/%s_%s.safetensors",
             source ? source : ".", recordings[_i].gpu, recordings[_i].input);
    if (access(path, F_OK) != 0) {
        printf("skipped: %s is absent\n", path);
        return;
    }
    ls_arena arena = {0};
    ls_archive archive;
    ls_error error;
    ck_assert_ok(ls_safetensors_read(path, &archive, &arena, &error), error);
    match_recording(&archive, recordings[_i].gpu, "d");
    if (strcmp(recordings[_i].input, "f16") == 0)
        match_recording(&archive, recordings[_i].gpu, "d_f16");
    ls_arena_free(&arena);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, matches_recorded_hardware, 0, LS_LENGTH(recordings));
}
