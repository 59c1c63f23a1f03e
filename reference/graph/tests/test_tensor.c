#include "reference/base/limits.h"
#include "reference/base/tests/suite.h"
#include "reference/graph/tensor.h"

#include <math.h>
#include <string.h>

/* Element i holds i % 251, which every dtype can. */
static ls_tensor counting(ls_type type, ls_arena *arena) {
    ls_tensor tensor;
    ls_error error;
    ck_assert_ok(ls_tensor_new(&tensor, &type, arena, &error), error);
    for (int64_t i = 0; i < ls_elements(&type); i++)
        ls_tensor_set(&tensor, i, (double)(i % 251));
    return tensor;
}

START_TEST(types_and_indices_print) {
    const ls_type type = {LS_BF16, 2, {8, 64}}, scalar = {LS_F32}, empty = {LS_U8, 2, {0, 3}};
    ck_assert(strcmp(ls_type_text(&type).text, "bf16[8, 64]") == 0);
    ck_assert(strcmp(ls_type_text(&scalar).text, "f32[]") == 0);
    ck_assert(strcmp(ls_index_text(&type, 3 * 64 + 17).text, "[3, 17]") == 0);
    ck_assert(strcmp(ls_index_text(&empty, 0).text, "[0, 0]") == 0);
}
END_TEST

START_TEST(only_the_axes_in_use_make_a_shape) {
    const ls_type a = {LS_F32, 1, {4, 9}}, b = {LS_F16, 1, {4, 7}}, c = {LS_F32, 2, {4, 9}};
    ck_assert(ls_same_shape(&a, &b) && !ls_same_type(&a, &b));
    ck_assert(ls_same_type(&a, &a) && !ls_same_shape(&a, &c));
}
END_TEST

START_TEST(a_bad_type_is_refused_by_name) {
    const int64_t least = INT64_MIN;
    const struct {
        ls_type type;
        const char *cause;
    } bad[] = {
        {{LS_F32, 2, {3, -1}}, "f32[3, -1] has a negative length"},
        {{LS_BF16, 8, {least, least, least, least, least, least, least, least}}, "bf16[-9"},
        {{LS_F32, LS_MAX_DIMS + 1}, "9 axes"},
        {{LS_F32, 2, {2, LS_MAX_ELEMENTS / 2 + 1}}, "too many elements"},
        {{LS_F32, 3, {0, INT64_MAX, INT64_MAX}}, "too many elements"},
    };
    ls_error error;
    for (int i = 0; i < LS_LENGTH(bad); i++) {
        ck_assert(!ls_check_type(&bad[i].type, &error));
        ck_assert_int_eq(error.status, LS_INVALID);
        ck_assert_msg(strstr(error.message, bad[i].cause), "%s", error.message);
    }
    ck_assert_ok(ls_check_type(&(ls_type){LS_F32, 2, {2, LS_MAX_ELEMENTS / 2}}, &error), error);
}
END_TEST

START_TEST(a_part_goes_out_of_its_region_and_back) {
    static const int64_t shapes[][3] = {{2, 5, 900}, {4, 2, 900}, {4, 5, 3}, {1, 1, 1}, {4, 0, 9}};
    const int64_t *shape = shapes[_i / 2];
    const ls_region region = {{4, 5, 900}, {4 - shape[0], (5 - shape[1]) / 2, 900 - shape[2]}};
    const ls_type type = {_i % 2 ? LS_F32 : LS_F16, 3, {shape[0], shape[1], shape[2]}};
    ls_arena arena = {0};
    ls_error error;
    const ls_tensor global = counting((ls_type){LS_F32, 3, {4, 5, 900}}, &arena);
    const ls_tensor part = counting(type, &arena);
    const ls_type global_type = ls_global_type(&type, &region);
    ck_assert(ls_same_shape(&global_type, &global.type));
    ls_tensor back;
    ck_assert_ok(ls_tensor_new(&back, &global.type, &arena, &error), error);
    ls_copy_from_region(&part, &global, &region);
    ls_copy_to_region(&back, &part, &region);

    const double *values = ls_tensor_doubles(&back, &arena, &error);
    ck_assert_ptr_nonnull(values);
    int64_t seen = 0, wrong = 0;
    for (int64_t i = 0; i < ls_elements(&global.type); i++) {
        const int64_t position[] = {i / 4500, i / 900 % 5, i % 900};
        bool inside = true;
        for (int axis = 0; axis < 3; axis++)
            inside &= position[axis] >= region.origin[axis] &&
                      position[axis] < region.origin[axis] + shape[axis];
        wrong += values[i] != (double)(inside ? i % 251 : 0);
        if (inside) {
            wrong += ls_global_index(&type, &region, seen) != i;
            wrong += ls_tensor_get(&part, seen++) != (double)(i % 251);
        }
    }
    ck_assert_int_eq(wrong, 0);
    ck_assert_int_eq(seen, ls_elements(&type));
    ls_arena_free(&arena);
}
END_TEST

START_TEST(a_scalar_is_rounded_to_the_receiver) {
    double wide = 2049.0001;
    uint16_t narrow = 0;
    const ls_tensor global = {{LS_F64}, &wide}, part = {{LS_F16}, &narrow};
    const ls_region region = ls_whole_region(&global.type);
    ls_copy_from_region(&part, &global, &region);
    ck_assert_double_eq(ls_tensor_get(&part, 0), 2050);
}
END_TEST

static void check_comparison(const ls_tensor *a, const ls_tensor *b, int64_t difference) {
    ck_assert_int_eq(ls_first_difference(a, b), difference);
    ck_assert_int_eq(ls_hash_tensor(0, a) == ls_hash_tensor(0, b), difference < 0);
}

START_TEST(nans_are_one_value_and_zeros_are_two) {
    const ls_type type = {(ls_dtype)_i, 1, {5003}};
    const size_t size = ls_dtype_size(type.dtype);
    ls_arena arena = {0};
    const ls_tensor a = counting(type, &arena), b = counting(type, &arena);
    for (int64_t i = 0; i < 5003; i += 41) {
        char *element = (char *)b.data + (size_t)i * size;
        ls_tensor_set(&a, i, NAN);
        check_comparison(&a, &b, i);
        memset(element, 0xff, size); /* negative, with every fraction bit */
        check_comparison(&a, &b, -1);
        ls_tensor_set(&b, i, INFINITY);
        check_comparison(&a, &b, i);
        element[0] |= 1; /* signalling, with the lowest fraction bit alone */
        check_comparison(&a, &b, -1);
        ls_tensor_set(&a, i, 0);
        ls_tensor_set(&b, i, -0.0);
        check_comparison(&a, &b, i);
        ls_tensor_set(&b, i, 0);
    }
    ls_arena_free(&arena);
}
END_TEST

START_TEST(values_compare_across_dtypes_but_hash_with_their_type) {
    ls_arena arena = {0};
    const ls_tensor a = counting((ls_type){LS_F16, 2, {3, 1000}}, &arena);
    const ls_tensor b = counting((ls_type){LS_F64, 2, {3, 1000}}, &arena);
    ck_assert_int_eq(ls_first_difference(&a, &b), -1);
    ls_tensor_set(&b, 2999, ls_tensor_get(&a, 2999) + 1e-9);
    ck_assert_int_eq(ls_first_difference(&a, &b), 2999);
    const ls_tensor reshaped = {{LS_F16, 2, {1000, 3}}, a.data};
    const ls_tensor retyped = {{LS_BF16, 2, {3, 1000}}, a.data};
    ck_assert_uint_ne(ls_hash_tensor(0, &a), ls_hash_tensor(0, &reshaped));
    ck_assert_uint_ne(ls_hash_tensor(0, &a), ls_hash_tensor(0, &retyped));
    ls_arena_free(&arena);

    int64_t x[] = {1, INT64_MAX}, y[] = {1, INT64_MAX - 1};
    check_comparison(&(ls_tensor){{LS_I64, 1, {2}}, x}, &(ls_tensor){{LS_I64, 1, {2}}, y}, 1);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, types_and_indices_print);
    tcase_add_test(tests, only_the_axes_in_use_make_a_shape);
    tcase_add_test(tests, a_bad_type_is_refused_by_name);
    tcase_add_loop_test(tests, a_part_goes_out_of_its_region_and_back, 0, 10);
    tcase_add_test(tests, a_scalar_is_rounded_to_the_receiver);
    tcase_add_loop_test(tests, nans_are_one_value_and_zeros_are_two, LS_F64, LS_BF16 + 1);
    tcase_add_test(tests, values_compare_across_dtypes_but_hash_with_their_type);
}
