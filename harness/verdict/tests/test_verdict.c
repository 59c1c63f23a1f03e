#include "harness/report/record.h"
#include "harness/verdict/verdict.h"
#include "reference/base/tests/suite.h"

#include <math.h>

START_TEST(the_earliest_failure_is_kept_in_any_order) {
    static const struct {
        const char *judge;
        int step, position;
    } ascending[] = {{"update", 0, -1},    {"audit", 1, 3},    {"audit", 1, 9},
                     {"audit", 1, -1},     {"envelope", 1, 0}, {"twin", 1, -1},
                     {"identical", 1, -1}, {"audit", 2, 0},    {"audit", -1, 0}};
    for (int i = 0; i < LS_LENGTH(ascending); i++)
        for (int j = 0; j < LS_LENGTH(ascending); j++) {
            ls_verdict verdict = {0};
            const int arrivals[] = {i, j};
            for (int k = 0; k < 2; k++) {
                const int row = arrivals[k];
                ls_failure failure = ls_new_failure(ascending[row].judge, ascending[row].step, "x");
                failure.position = ascending[row].position;
                failure.rank = row;
                ls_verdict_fail(&verdict, &failure);
            }
            ls_verdict_fail(&verdict, &(ls_failure){0});
            ck_assert(verdict.failure.failed);
            ck_assert_int_eq(verdict.failure.rank, i < j ? i : j);
        }
}
END_TEST

START_TEST(no_share_hides_a_nan_and_no_note_another) {
    ls_verdict verdict = {0};
    const ls_judge_record *twin = &verdict.judges[LS_JUDGE_TWIN];
    ls_verdict_share(&verdict, LS_JUDGE_TWIN, 0.5);
    ls_verdict_share(&verdict, LS_JUDGE_TWIN, 0.25);
    ck_assert(twin->ran && twin->share == 0.5 && !verdict.judges[LS_JUDGE_AUDIT].ran);
    ls_verdict_share(&verdict, LS_JUDGE_TWIN, NAN);
    ls_verdict_share(&verdict, LS_JUDGE_TWIN, 0.75);
    ck_assert(isnan(twin->share));
    for (int i = 0; i < 4; i++)
        ls_verdict_note(&verdict, LS_JUDGE_TWIN, "note %d", i % 2);
    ck_assert_str_eq(twin->note, "note 0; note 1");
}
END_TEST

START_TEST(the_map_shows_each_error_in_its_cell) {
    enum { ROWS = 64, COLUMNS = 3 };
    const ls_type type = {LS_F64, 3, {2, ROWS / 2, COLUMNS}};
    double got[ROWS * COLUMNS] = {[0] = NAN, [1] = INFINITY, [2] = 1e-300, [6] = NAN, [191] = -2};
    double want[ROWS * COLUMNS] = {[0] = NAN, [1] = INFINITY, [188] = 1};
    ls_failure failure = ls_new_failure("audit", 1, "x");
    ls_failure_in_tensor(&failure, "y", &(ls_tensor){type, got}, &(ls_tensor){type, want}, 191,
                         0.5);
    ck_assert(failure.map.rows == LS_MAP_SIDE && failure.map.columns == COLUMNS);
    for (int cell = 0; cell < LS_MAP_SIDE * COLUMNS; cell++)
        ck_assert_int_eq(failure.map.cells[cell] > 0, cell == 2 || cell == 3 || cell == 95);
    ck_assert(isinf(failure.map.cells[3]) && failure.map.cells[95] == 2);

    json_t *json = ls_failure_json(&failure), *element = json_pack("[iii]", 1, 31, 2);
    ls_error error;
    ck_assert_ok(ls_check_definition(json, "failure", &error), error);
    ck_assert(json_equal(json_object_get(json, "element"), element));
    ck_assert(json_real_value(json_object_get(json, "got")) == -2);
    json_decref(element);
    json_decref(json);
}
END_TEST

START_TEST(a_bare_failure_and_a_verdict_fit_the_schema) {
    const ls_failure failure = ls_new_failure("check", -1, "bad \xff byte");
    ls_step_record steps[] = {{0}, {.loss = 1, .share = NAN}, {.loss = -INFINITY}};
    json_t *bare = ls_failure_json(&failure);
    json_t *run = ls_verdict_json(&(ls_verdict){.steps = steps, .n_steps = 2});
    ls_error error;
    ck_assert_ok(ls_check_definition(bare, "failure", &error), error);
    ck_assert_ok(ls_check_definition(run, "run", &error), error);
    ck_assert_str_eq(ls_text_at(bare, "message"), "bad \\xff byte");
    ck_assert(json_is_null(json_object_get(bare, "step")));
    ck_assert(json_is_null(json_object_get(bare, "got")));
    ck_assert_str_eq(ls_text_at(json_array_get(json_object_get(run, "steps"), 1), "loss"), "-inf");
    json_decref(bare);
    json_decref(run);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_earliest_failure_is_kept_in_any_order);
    tcase_add_test(tests, no_share_hides_a_nan_and_no_note_another);
    tcase_add_test(tests, the_map_shows_each_error_in_its_cell);
    tcase_add_test(tests, a_bare_failure_and_a_verdict_fit_the_schema);
}
