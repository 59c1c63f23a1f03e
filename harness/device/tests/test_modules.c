/* What the author of a module meets: missing ops, crashes, and the module's name in a report. */
#include "harness/format/safetensors.h"
#include "harness/runner/tests/scratch.h"

#include <string.h>

static const char *const launchers[] = {"", "--launcher local"};

/* Builds the example module, after a sed script has changed it. */
static void build_module(const char *change) {
    shell(0,
          "sed '%s' \"$LOCKSTEP_SOURCE/kernels/example/example.c\" >module.c && cc -shared -fPIC "
          "$(PKG_CONFIG_PATH=$LOCKSTEP_BUILD/meson-uninstalled pkg-config --cflags lockstep) "
          "module.c -o module.so",
          change);
}

static void write_jobs(void) {
    write_cases("jobs.lua",
                "ls.case('trains', function(t)\n"
                "  t:check(t:train{steps = 2, parallel = {dp = 2}, optimizer = ls.sgd{lr = 0.1},\n"
                "    model = function(m)\n"
                "      local x = m:input('x', {4, 3}, ls.normal(0, 1))\n"
                "      local y = ls.relu(ls.matmul(x, m:param('w', {3, 5}, ls.xavier())))\n"
                "      return ls.mean(ls.tanh(y))\n"
                "    end} ~= nil, 'ran')\n"
                "end)\n"
                "ls.case('has none of its ops', function(t)\n"
                "  local run = t:eval(function(m) return -m:input('x', {1}, {2}) end)\n"
                "  t:equal(run:values('out'), {-2})\n"
                "end)\n"
                "ls.case('lacks the kernel', function(t) t:kernel('tanh', 'f32') end)");
}

static const char *place(const json_t *record, const char *op) {
    const json_t *ops = json_object_get(json_object_get(record, "backend"), "ops");
    return ls_text_at(json_object_get(ops, op), "f32");
}

START_TEST(missing_ops_run_on_the_cpu_and_earn_no_pass) {
    write_jobs();
    build_module("");
    shell(0, "lockstep run jobs.lua --backend module.so --missing-ops cpu --out out %s",
          launchers[_i]);
    const json_t *record = report_in("out");
    ck_assert_str_eq(column(record, "status"), "pass unsupported unsupported");
    ck_assert_str_eq(place(record, "matmul"), "module");
    ck_assert_str_eq(place(record, "tanh"), "cpu");
    ck_assert_str_eq(place(record, "all_reduce"), "cpu");
    ck_assert_uint_gt(json_array_size(json_object_get(result_at(record, 0), "on_cpu")), 0);
}
END_TEST

START_TEST(a_wrong_op_is_found_among_borrowed_ones) {
    write_jobs();
    build_module("s/? 0 : x.i./? 0 : x[i] * 1.000001F/");
    shell(1, "lockstep run jobs.lua --backend module.so --missing-ops cpu --out out");
    ck_assert_str_eq(ls_text_at(json_object_get(result_at(report_in("out"), 0), "failure"), "op"),
                     "relu");
}
END_TEST

START_TEST(a_crash_leaves_the_call_and_its_inputs) {
    build_module("s/float sum = 0;/__builtin_trap(); &/");
    const char *output = shell(1,
                               "lockstep run \"$LOCKSTEP_SOURCE/kernels/example/layer.lua\" "
                               "--backend module.so --out out %s",
                               launchers[_i]);
    assert_contains(output, "matmul of f32[2, 3] and f32[3, 2] crashed with signal");
    ck_assert_str_eq(ls_text_at(json_object_get(result_at(report_in("out"), 0), "failure"), "op"),
                     "matmul");
    shell(0, "cp $(find out -name 'crash-matmul-*.safetensors') inputs");
    ls_arena arena = {0};
    ls_error error;
    ls_tensor x;
    ck_assert_ok(ls_safetensors_read_one("inputs", "input/0", &x, &arena, &error), error);
    ck_assert(ls_elements(&x.type) == 6);
    for (int i = 0; i < 6; i++)
        ck_assert(((const float *)x.data)[i] == (float)(i + 1));
    ls_arena_free(&arena);
}
END_TEST

START_TEST(the_report_names_the_file) {
    build_module("");
    shell(0, "lockstep run \"$LOCKSTEP_SOURCE/kernels/example/layer.lua\" --backend module.so "
             "--out out");
    const json_t *backend = json_object_get(report_in("out"), "backend");
    shell(0, "echo '%s  %s' | sha256sum --check && test $(wc -c <module.so) = %s",
          ls_text_at(backend, "module_sha256"), ls_text_at(backend, "module_path"),
          ls_text_at(backend, "module_bytes"));
}
END_TEST

void add_tests(TCase *tests) {
    use_scratch_folders(tests);
    tcase_add_loop_test(tests, missing_ops_run_on_the_cpu_and_earn_no_pass, 0, 2);
    tcase_add_test(tests, a_wrong_op_is_found_among_borrowed_ones);
    tcase_add_loop_test(tests, a_crash_leaves_the_call_and_its_inputs, 0, 2);
    tcase_add_test(tests, the_report_names_the_file);
}
