/* The job, trace and checkpoint that release 0.1.0 wrote for the sample job with a restart. */
#include "harness/format/job_file.h"
#include "harness/format/trace_file.h"
#include "reference/base/tests/suite.h"
#include "reference/run/executor.h"
#include "reference/run/reference_device.h"

#include <stdlib.h>

/* What that release made of its trace. */
static const uint64_t released_digest = 0x7f76a7fc0c24bc60;

static ls_buffer read_released(const char *name, ls_arena *arena) {
    enum { MOST = 1 << 16 };
    const char *source = getenv("LOCKSTEP_SOURCE");
    FILE *file = fopen(
        ls_arena_format(arena, "%s/harness/tests/compatibility/released/%s", source, name), "rb");
    ck_assert_msg(file, "cannot read %s", name);
    char *bytes = LS_NEW(arena, char, MOST);
    const size_t size = fread(bytes, 1, MOST, file);
    fclose(file);
    return (ls_buffer){bytes, size};
}

static ls_trace *read_trace(const char *name, ls_error *error) {
    ls_arena arena = {0};
    ls_trace *trace = ls_trace_decode(read_released(name, &arena), error);
    ls_arena_free(&arena);
    return trace;
}

START_TEST(the_trace_opens_whole) {
    ls_error error;
    ls_trace *trace = read_trace("trace.safetensors", &error);
    ck_assert_ok(trace, error);
    ck_assert_uint_eq(ls_trace_digest(trace), released_digest);
    ck_assert(trace->peak_bytes[1] > 0 && trace->steps[2].op_counts.count > 0);
    ls_trace_free(trace);
}
END_TEST

static bool discard(ls_storage *storage, const ls_step *state, ls_error *error) {
    (void)storage, (void)state, (void)error;
    return true;
}

static ls_trace *load_released(ls_storage *storage, ls_error *error) {
    (void)storage;
    return read_trace("checkpoint.safetensors", error);
}

START_TEST(the_job_goes_on_from_the_checkpoint_to_the_same_bits) {
    ls_arena arena = {0};
    ls_error error;
    ls_job job;
    ls_plan plan;
    ck_assert_ok(ls_job_decode(read_released("job.safetensors", &arena), &job, &arena, &error) &&
                     ls_compile(&job, NULL, &plan, &arena, &error),
                 error);
    ck_assert_int_eq(job.restart_after, 1);
    ls_device *device = ls_open_reference_device(&(ls_device_config){.only_rank = -1}, &error);
    ls_storage storage = {discard, load_released};
    ls_trace *trace = ls_execute(&(ls_execution){&job, &plan, device, .storage = &storage}, &error);
    ck_assert_ok(trace, error);
    ck_assert_uint_eq(ls_trace_digest(trace), released_digest);
    ls_trace_free(trace);
    device->close(device);
    ls_arena_free(&arena);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_trace_opens_whole);
    tcase_add_test(tests, the_job_goes_on_from_the_checkpoint_to_the_same_bits);
}
