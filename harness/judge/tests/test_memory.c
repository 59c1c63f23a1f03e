/* What judging takes in memory, what is refused, and that neither costs a verdict. */
#include "harness/audit/tests/broken_device.h"
#include "harness/backend/device_backend.h"
#include "harness/device/room.h"
#include "harness/judge/need.h"
#include "reference/passes/tests/model.h"
#include "reference/run/forwarder.h"

#include <malloc.h>
#include <math.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define MIB 0x1p20
static const double rate = 0.01;

static ls_backend *open_cpu(void) {
    ls_error error;
    ls_backend *cpu = ls_open_backend(&(ls_backend_config){"cpu"}, &error);
    ck_assert_ok(cpu, error);
    return cpu;
}

static test_model *lookup(int64_t rows, bool trained) {
    test_model *model = model_new(1);
    ls_value *table = model_leaf(model, LS_PARAM, LS_TYPE(LS_BF16, rows, 4096), -1, 0);
    ls_value *ids = model_leaf(model, LS_INPUT, LS_TYPE(LS_I64, 4), -1, (int)rows);
    ls_job *job = model_finish(model, model_mean(model, OP(model, "embedding", NULL, table, ids)));
    job->optimizer = (ls_optimizer){trained ? LS_SGD : LS_NO_OPTIMIZER, &rate, 1};
    return model;
}

static test_model *with_adam(test_model *model, int steps) {
    model->job.steps = steps;
    model->job.amp = (ls_amp){LS_O1, LS_BF16};
    model->job.optimizer = (ls_optimizer){LS_ADAM, &rate, 1, 0, 0.9, 0.999, 1e-8};
    return model;
}

static test_model *layer(int64_t width) {
    test_model *model = model_new(1);
    ls_value *x = model_leaf(model, LS_INPUT, LS_TYPE(LS_F32, 8, width), -1, 0);
    ls_value *w = model_leaf(model, LS_PARAM, LS_TYPE(LS_F32, width, width), -1, 0);
    ls_value *y = OP(model, "matmul", NULL, x, w);
    model_finish(model, model_mean(model, OP(model, "mul", NULL, y, y)));
    return model;
}

/* Sanitizers and valgrind have allocators of their own, of which glibc knows nothing. */
static bool is_measurable(void) {
    return mallinfo2().uordblks > 0;
}

static double status_bytes(const char *key) {
    char line[256];
    double kib = NAN;
    FILE *file = fopen("/proc/self/status", "re");
    ck_assert(file);
    while (fgets(line, sizeof line, file))
        kib = strncmp(line, key, strlen(key)) == 0 ? strtod(line + strlen(key), NULL) : kib;
    fclose(file);
    return 1024 * kib;
}

/* Each test has a process of its own, so the peak is this job's. */
START_TEST(a_job_takes_about_what_was_estimated) {
    omp_set_num_threads(1);
    ls_backend *cpu = open_cpu();
    test_model *model = _i ? with_adam(layer(1024), 3) : lookup(4200, true);
    const double most = _i ? 190 * MIB : 9.5 * (double)ls_bytes(&model->leaves[0].type);
    ls_error error;
    ls_need need;
    const double before = status_bytes("VmRSS:");
    ck_assert_ok(ls_estimate_need(cpu, &model->job, &(ls_judging){0}, &need, &error), error);
    ls_run *run = ls_run_job(cpu, &model->job, &(ls_judging){0}, &error);
    ck_assert_ok(run, error);
    ck_assert_msg(!run->verdict.failure.failed, "%s", run->verdict.failure.message);
    const double taken = status_bytes("VmHWM:") - before;
    ck_assert_msg(!is_measurable() ||
                      (taken < most && taken < 1.3 * need.host && need.host < 1.3 * taken),
                  "%.0f MiB taken, %.0f estimated", taken / MIB, need.host / MIB);
    ls_run_free(run);
    model_free(model);
    cpu->close(cpu);
}
END_TEST

/* Its 832 parameters have six f32 values a step: a weight, two moments and three gradients. */
START_TEST(a_step_adds_little_but_its_own_numbers) {
    ls_backend *cpu = open_cpu();
    test_model *model = with_adam(model_mlp(1, LS_F32), 200);
    model->job.parallel.dp = 2;
    ls_error error;
    const double before = (double)mallinfo2().uordblks;
    ls_trace *trace = cpu->run(cpu, &model->job, &error);
    ck_assert_ok(trace, error);
    ck_assert_double_lt(((double)mallinfo2().uordblks - before) / 200, 1.75 * 832 * 6 * 4);
    ls_trace_free(trace);
    model_free(model);
    cpu->close(cpu);
}
END_TEST

START_TEST(a_large_tensor_goes_to_a_device_and_back_in_parts) {
    ls_error error;
    ls_backend *deferring =
        ls_new_device_backend(&open_broken_device(SOUND, "")->device, NULL, &error);
    test_model *model = lookup(2100, false);
    ls_trace *trace = deferring->run(deferring, &model->job, &error);
    ck_assert_ok(trace, error);
    ls_tensor want;
    ck_assert(ls_draw(&model->job, &model->leaves[0], 1, LS_BF16, &want, &model->arena, &error));
    const ls_tensor *first = &ls_step_find(&trace->steps[0], "weight/w0")->tensor;
    ck_assert_int_eq(ls_first_difference(first, &want), -1);
    ck_assert_ptr_eq(ls_step_find(&trace->steps[1], "param/w0")->tensor.data, first->data);
    ls_trace_free(trace);
    model_free(model);
    deferring->close(deferring);
}
END_TEST

/* The cpu device, with cards, whose f64 products may go wrong from some call on. */
typedef struct {
    ls_forwarder forwarder;
    int allocations, sound_products;
} test_device;

static void *allocate(ls_device *device, int rank, size_t bytes, ls_error *error) {
    test_device *self = (test_device *)device;
    self->allocations++;
    return self->forwarder.inner->allocate(self->forwarder.inner, rank, bytes, error);
}

static bool run(ls_device *device, int rank, const ls_call *call, ls_error *error) {
    test_device *self = (test_device *)device;
    const bool ok = self->forwarder.inner->run(self->forwarder.inner, rank, call, error);
    const ls_tensor *y = call->outputs;
    if (ok && strcmp(call->op, "matmul") == 0 && y->type.dtype == LS_F64 &&
        self->sound_products-- <= 0)
        ls_tensor_set(y, 0, ls_tensor_get(y, 0) * (1 + 1e-6));
    return ok;
}

static void keep_open(ls_device *device) {
    (void)device;
}

static ls_backend *wrap(test_device *self, const ls_backend *cpu, const ls_extension *extension) {
    ls_error error;
    ls_forward(&self->forwarder, cpu->device, extension);
    self->forwarder.device.allocate = allocate;
    self->forwarder.device.run = run;
    self->forwarder.device.close = keep_open;
    return ls_new_device_backend(&self->forwarder.device, NULL, &error);
}

START_TEST(the_twin_judges_every_step_although_it_keeps_two) {
    ls_backend *cpu = open_cpu();
    test_device device = {.sound_products = 2 * (_i - 1)}; /* a step has two */
    ls_backend *backend = wrap(&device, cpu, NULL);
    test_model *model = with_adam(layer(16), 4);
    model->job.restart_after = 2;
    ls_error error;
    ls_run *judged = ls_run_job(backend, &model->job, &(ls_judging){0}, &error);
    ck_assert_ok(judged, error);
    ck_assert_str_eq(judged->verdict.failure.judge, _i <= 4 ? "twin" : "");
    ck_assert_int_eq(judged->verdict.failure.step, _i <= 4 ? _i : 0);
    ls_run_free(judged);
    model_free(model);
    backend->close(backend);
    cpu->close(cpu);
}
END_TEST

START_TEST(a_job_that_does_not_fit_is_refused_before_it_allocates) {
    static const ls_card cards[] = {{.memory_bytes = 80ULL << 30}, {.memory_bytes = 100 << 20}};
    static const ls_extension extension = {sizeof extension, cards, 2};
    static const struct {
        int64_t rows;
        const ls_extension *extension;
        int64_t allowed;
        const char *message;
    } refusals[] = {
        {1 << 23, NULL, 0, "GiB of host memory, and "},
        {4096, &extension, 0, "MiB of memory on one card, and 100.0 MiB is available; the twin"},
        {4096, NULL, 100 << 20, "MiB of host memory, and --memory allows 100 MiB"},
    };
    ls_backend *cpu = open_cpu();
    test_device device = {0};
    ls_backend *backend = wrap(&device, cpu, refusals[_i].extension);
    test_model *model = lookup(refusals[_i].rows, true);
    model->job.parallel.dp = 4;
    ls_error error;
    const ls_judging judging = {.memory_bytes = refusals[_i].allowed};
    ck_assert_ptr_null(ls_run_job(backend, &model->job, &judging, &error));
    ck_assert_int_eq(error.status, LS_FAILED);
    ck_assert_msg(strstr(error.message, refusals[_i].message), "%s", error.message);
    ck_assert_int_eq(device.allocations, 0);
    model_free(model);
    backend->close(backend);
    cpu->close(cpu);
}
END_TEST

START_TEST(a_limit_on_address_space_counts) {
    struct rlimit before;
    ck_assert_int_eq(getrlimit(RLIMIT_AS, &before), 0);
    const struct rlimit limit = {(rlim_t)(status_bytes("VmSize:") + 64 * MIB), before.rlim_max};
    ck_assert_int_eq(setrlimit(RLIMIT_AS, &limit), 0);
    const ls_room room = ls_find_room(NULL);
    ck_assert_int_eq(setrlimit(RLIMIT_AS, &before), 0);
    ck_assert(room.shared && room.host > 32 * MIB && room.host < 65 * MIB);
}
END_TEST

/* The files' names and meanings are those of the kernel's cgroup-v1/memory and cgroup-v2 pages. */
START_TEST(the_tightest_control_group_counts_and_its_cached_files_do_not) {
    static const char *const folders[] = {"job", "job/step", "memory", "memory/job"};
    static const char *const files[][2] = {
        {"two", "0::/job/step\n"},
        {"job/step/memory.max", "max\n"},
        {"job/step/memory.current", "100\n"},
        {"job/memory.max", "1000\n"},
        {"job/memory.current", "700\n"},
        {"job/memory.stat", "anon 400\nfile 300\ninactive_file 200\nactive_file 100\n"},
        {"one", "5:cpu:/other\n4:memory:/job\n0::/\n"},
        {"memory/job/memory.limit_in_bytes", "500\n"},
        {"memory/job/memory.usage_in_bytes", "300\n"},
        {"memory/job/memory.stat", "active_file 1\ntotal_inactive_file 30\ntotal_active_file 20\n"},
    };
    char root[] = "groups-XXXXXX";
    ck_assert(mkdtemp(root) && chdir(root) == 0);
    for (int i = 0; i < LS_LENGTH(folders); i++)
        ck_assert_int_eq(mkdir(folders[i], 0700), 0);
    for (int i = 0; i < LS_LENGTH(files); i++) {
        FILE *file = fopen(files[i][0], "we");
        ck_assert(file && fputs(files[i][1], file) >= 0 && fclose(file) == 0);
    }
    ck_assert_double_eq(ls_control_group_room("two", "."), 600);
    ck_assert_double_eq(ls_control_group_room("one", "."), 250);
    ck_assert(isinf(ls_control_group_room("none", ".")));
    for (int i = 0; i < LS_LENGTH(files); i++)
        unlink(files[i][0]);
    for (int i = LS_LENGTH(folders) - 1; i >= 0; i--)
        rmdir(folders[i]);
    ck_assert(chdir("..") == 0 && rmdir(root) == 0);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_job_takes_about_what_was_estimated, 0, 2);
    tcase_add_test(tests, a_step_adds_little_but_its_own_numbers);
    tcase_add_test(tests, a_large_tensor_goes_to_a_device_and_back_in_parts);
    tcase_add_loop_test(tests, the_twin_judges_every_step_although_it_keeps_two, 1, 6);
    tcase_add_loop_test(tests, a_job_that_does_not_fit_is_refused_before_it_allocates, 0, 3);
    tcase_add_test(tests, a_limit_on_address_space_counts);
    tcase_add_test(tests, the_tightest_control_group_counts_and_its_cached_files_do_not);
}
