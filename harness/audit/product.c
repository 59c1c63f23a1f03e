/* The operands are spread, on the device, from a few dozen distinct rows and columns. Every element
 * of the large result is then one of the few thousand sums of the small product, which the host
 * works out. The device holds each element to the range of its own sum, and returns two numbers for
 * each row: the first element that is out of range, and a digest. So each sum is computed by
 * thousands of different units, and an error shows whether it repeats or not.
 *
 * On a probe's numbers the range is one value. On rounded numbers it is the audit's bound; there,
 * one copy of each sum is also audited on the host, and every repeat must give the first one's
 * bits. The device's checking is not taken on trust: it must find an error that is planted. */
#include "harness/audit/product.h"

#include "harness/audit/audit.h"
#include "harness/audit/blame.h"
#include "harness/audit/probe.h"
#include "harness/audit/replay.h"
#include "harness/audit/spread.h"
#include "harness/device/room.h"
#include "reference/number/random.h"
#include "reference/number/round.h"
#include "reference/run/forwarder.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { Y = LS_PRODUCT_RESULT, MAPPED_ROWS = 4 * LS_MAP_SIDE };

typedef struct {
    ls_kernel_test *test;
    const ls_product *product;
    ls_product_data data;
    ls_holdings holdings;

    /* On the device. */
    ls_op_call call;
    ls_tensor tensors[LS_PRODUCT_TENSORS]; /* the call's */
    ls_tensor first_result;
    ls_tensor lines[2], places[2][2]; /* what each operand is spread from */
    ls_tensor picks[2], range[2], poison, found[2];

    /* On the host. */
    ls_tensor least, greatest; /* as `range` */
    int64_t *wrong;            /* by row: the first wrong column, or -1 */
    uint64_t *digests, *first_digests;
} product_test;

static bool has_room(const product_test *self, int repeats) {
    const ls_gemm *shape = &self->product->shape, small = ls_distinct_shape(*shape);
    const ls_device *device = self->test->check.device;
    const double m = (double)shape->m, n = (double)shape->n, k = (double)shape->k;
    const double of_result = (double)ls_bytes(&self->tensors[Y].type);
    const double size = (double)ls_dtype_size(self->test->dtype),
                 lines = (double)(small.m + small.n) * k;
    const double on_device = size * (m * k + k * n + lines) + of_result * (repeats > 1 ? 2 : 1);
    const double copies =
        ls_device_has(device, "spread_check") ? 0 : fmax(of_result, size * fmax(m, n) * k);
    return ls_check_room(device, 32 * (lines + m + n + k) + copies, on_device, "the product",
                         self->test->check.error);
}

/* A line's scales go where it goes. Where 128 columns share theirs, all the distinct ones do. */
static bool hold_inverses(product_test *self, int operand) {
    ls_holdings *holdings = &self->holdings;
    ls_tensor *inverses = &self->tensors[2 + operand];
    const ls_tensor table = ls_hold(holdings, self->data.tensors[2 + operand]);
    if (inverses->type.ndim == 0) {
        *inverses = table;
        return true;
    }
    const bool sums_last = ls_sums_last_axis(&self->call, operand);
    ls_tensor places[2] = {self->places[operand][0], self->places[operand][1]};
    places[sums_last].type.shape[0] = inverses->type.shape[sums_last];
    if (operand == 1 && self->product->form.lines > 1) {
        ls_op_check *check = &self->test->check;
        const ls_type list = LS_TYPE(LS_I64, inverses->type.shape[!sums_last]);
        if (!ls_tensor_new(&places[!sums_last], &list, &check->arena, check->error))
            return false;
        places[!sums_last] = ls_hold(holdings, places[!sums_last]);
    }
    *inverses = ls_hold(holdings, *inverses);
    ls_spread(holdings, *inverses, table, places);
    return true;
}

static void hold_operands(product_test *self) {
    ls_holdings *holdings = &self->holdings;
    const ls_tensor terms = ls_hold(holdings, self->data.terms);
    for (int i = 0; i < 2; i++) {
        const bool sums_last = ls_sums_last_axis(&self->call, i);
        self->picks[i] = self->places[i][!sums_last] = ls_hold(holdings, self->data.picks[i]);
        self->places[i][sums_last] = terms;
        self->lines[i] = ls_hold(holdings, self->data.tensors[i]);
        self->tensors[i] = ls_hold(holdings, self->tensors[i]);
        ls_spread(holdings, self->tensors[i], self->lines[i], self->places[i]);
    }
    self->first_result = self->tensors[Y] = ls_hold(holdings, self->tensors[Y]);
}

/* A device that flushes subnormals may give zero wherever a range holds one. */
static bool find_ranges(product_test *self) {
    ls_op_check *check = &self->test->check;
    const ls_tensor *sums = &self->data.tensors[Y];
    const int64_t count = ls_elements(&sums->type);
    if (self->product->exact) {
        self->least = self->greatest = *sums;
        return ls_evaluate_call(&self->data.small, &(ls_evaluation){LS_NEAREST}, check->error);
    }
    double *least = LS_NEW(&check->arena, double, 2 * count), *greatest = least + count;
    ls_evaluation audit = {LS_AUDIT, &check->device->liberties, .least = least,
                           .greatest = greatest};
    if (!least)
        return ls_out_of_memory(check->error);
    if (!ls_evaluate_call(&self->data.small, &audit, check->error) ||
        !ls_tensor_new(&self->least, &sums->type, &check->arena, check->error) ||
        !ls_tensor_new(&self->greatest, &sums->type, &check->arena, check->error))
        return false;
    const double tiny =
        audit.liberties->flushes_subnormals ? ls_smallest_normal(sums->type.dtype) : 0;
    for (int64_t i = 0; i < count; i++) {
        ls_tensor_set(&self->least, i, least[i] > 0 && least[i] < tiny ? 0 : least[i]);
        ls_tensor_set(&self->greatest, i, greatest[i] < 0 && greatest[i] > -tiny ? 0 : greatest[i]);
    }
    return true;
}

static bool prepare(product_test *self) {
    ls_op_check *check = &self->test->check;
    ls_holdings *holdings = &self->holdings;
    const ls_gemm *shape = &self->product->shape;
    const int64_t rows = shape->m + shape->n + shape->k; /* enough for an operand, too */
    self->wrong = LS_NEW(&check->arena, int64_t, rows);
    self->digests = LS_NEW(&check->arena, uint64_t, 2 * shape->m);
    const ls_tensor *poison =
        ls_tensors_like(&self->data.tensors[Y], 1, &check->arena, check->error);
    if (!self->wrong || !self->digests || !poison)
        return ls_out_of_memory(check->error);
    self->first_digests = self->digests + shape->m;
    memset(poison->data, LS_POISON, ls_bytes(&poison->type));
    hold_operands(self);
    for (int i = 0; i + 2 < self->call.n_inputs; i++)
        if (!hold_inverses(self, i))
            return false;
    if (!holdings->ok || !find_ranges(self))
        return false;
    self->range[0] = ls_hold(holdings, self->least);
    self->range[1] = ls_hold(holdings, self->greatest);
    self->poison = ls_hold(holdings, *poison);
    for (int i = 0; i < 2; i++)
        self->found[i] = ls_hold(holdings, (ls_tensor){LS_TYPE(LS_I64, rows)});
    return holdings->ok;
}

/* Fills `wrong`, and returns the first row that has a wrong element, or -1. */
static int64_t check_matrix(product_test *self, ls_tensor y, const ls_tensor range[2],
                            const ls_tensor places[2]) {
    const int64_t rows = y.type.shape[0];
    const ls_tensor found[] = {{LS_TYPE(LS_I64, rows), self->found[0].data},
                               {LS_TYPE(LS_I64, rows), self->found[1].data}};
    ls_spread_check(&self->holdings, y, range, places, found);
    ls_read_held(&self->holdings, self->wrong, found[0], 0, rows);
    for (int64_t row = 0; self->holdings.ok && row < rows; row++)
        if (self->wrong[row] != -1)
            return row;
    return -1;
}

static void blame_op(product_test *self, const char *op, const char *problem) {
    ls_op_check *check = &self->test->check;
    ls_blame_call(check, &self->call, problem);
    snprintf(check->failure.op, sizeof check->failure.op, "%s", op);
}

static int64_t sum_index(const product_test *self, int64_t row, int64_t column) {
    const int64_t *rows = self->data.picks[0].data, *columns = self->data.picks[1].data;
    return rows[row] * self->least.type.shape[1] + columns[column];
}

/* Reads a row of the result as it is, and as it should be: that of the first run if `repeat`. */
static void read_row(product_test *self, int64_t row, bool repeat, const ls_tensor sides[2]) {
    const int64_t n = self->product->shape.n;
    ls_read_held(&self->holdings, sides[0].data, self->tensors[Y], row * n, n);
    if (repeat)
        ls_read_held(&self->holdings, sides[1].data, self->first_result, row * n, n);
    for (int64_t column = 0; !repeat && column < n; column++)
        ls_tensor_set(&sides[1], column,
                      ls_tensor_get(&self->data.tensors[Y], sum_index(self, row, column)));
}

/* Names the first wrong element, maps a choice of the wrong rows, and saves the small product. */
static bool reject(product_test *self, int64_t row, bool repeat, int run) {
    ls_op_check *check = &self->test->check;
    const int64_t m = self->product->shape.m, n = self->product->shape.n;
    const ls_tensor line = {LS_TYPE(self->tensors[Y].type.dtype, n)};
    const ls_tensor *sides =
        ls_tensors_like((ls_tensor[]){line, line}, 2, &check->arena, check->error);
    if (!sides || !ls_evaluate_call(&self->data.small, &(ls_evaluation){LS_NEAREST}, check->error))
        return false;
    int64_t count = 0, last = row;
    for (int64_t i = row; i < m; i++) {
        count += self->wrong[i] != -1;
        last = self->wrong[i] != -1 ? i : last;
    }
    char problem[200];
    snprintf(problem, sizeof problem,
             "gave %s in %" PRId64 " row%s, from %" PRId64 " to %" PRId64 ", in run %d%s",
             repeat ? "other bits than at first" : "wrong elements", count, count == 1 ? "" : "s",
             row, last, run,
             self->product->exact ? " on numbers whose sums are exact in any order" : "");
    read_row(self, row, repeat, sides);
    const int64_t column = repeat ? ls_first_difference(&sides[0], &sides[1]) : self->wrong[row];
    if (column < 0 || column >= n) {
        blame_op(self, "spread_check",
                 "was checked wrongly: the device names an error that is not there");
        return self->holdings.ok;
    }
    const int64_t at = sum_index(self, row, column);
    const double width = ls_tensor_get(&self->greatest, at) - ls_tensor_get(&self->least, at);
    check->judge = repeat ? LS_JUDGE_REPLAY : check->judge;
    ls_blame_call(check, &self->call, problem);
    ls_failure_at_value(&check->failure, "output/0", &self->tensors[Y].type, row * n + column,
                        ls_tensor_get(&sides[0], column), ls_tensor_get(&sides[1], column),
                        repeat ? 0 : width / 2);
    const int n_inputs = self->call.n_inputs;
    ls_tensor inputs[LS_PRODUCT_TENSORS + 1];
    memcpy(inputs, self->data.tensors, (size_t)n_inputs * sizeof *inputs);
    memcpy(inputs + n_inputs, self->data.picks, sizeof self->data.picks);
    ls_save_call(check,
                 &(ls_op_call){self->call.def, self->call.attrs, n_inputs + 2, 1, inputs, sides},
                 &sides[1]);
    for (int64_t i = row, seen = 0; i <= last; i++) {
        if (self->wrong[i] == -1 || seen++ % (count / MAPPED_ROWS + 1) != 0)
            continue;
        read_row(self, i, repeat, sides);
        ls_map_tensors(&check->failure, i * n, &sides[0], &sides[1]);
    }
    return self->holdings.ok;
}

/* A wrong operand is not the matmul's fault. This spoils `wrong`. */
static void check_operands(product_test *self) {
    for (int i = 0; i < 2; i++) {
        const ls_tensor range[] = {self->lines[i], self->lines[i]};
        if (check_matrix(self, self->tensors[i], range, self->places[i]) < 0)
            continue;
        self->test->check.failure.failed = false;
        blame_op(self, "spread",
                 "had a wrong operand: it was spread wrongly, or changed in memory");
    }
}

static bool audit_one_of_each(product_test *self) {
    ls_op_check *check = &self->test->check;
    ls_holdings *holdings = &self->holdings;
    const ls_tensor *sums = &self->data.tensors[Y],
                    table = ls_hold(holdings, (ls_tensor){sums->type});
    const ls_tensor places[] = {ls_hold(holdings, self->data.firsts[0]),
                                ls_hold(holdings, self->data.firsts[1])};
    ls_spread(holdings, table, self->first_result, places);
    ls_read_held(holdings, sums->data, table, 0, ls_elements(&sums->type));
    if (!holdings->ok || !ls_audit(check, &self->data.small))
        return false;
    if (check->failure.failed) {
        const ls_failure small = check->failure;
        snprintf(check->failure.message, sizeof check->failure.message,
                 "%.1600s\nthese are the distinct sums of a product of %s and %s", small.message,
                 ls_type_text(&self->tensors[0].type).text,
                 ls_type_text(&self->tensors[1].type).text);
    }
    return true;
}

static bool run_once(product_test *self, int run) {
    ls_op_check *check = &self->test->check;
    ls_holdings *holdings = &self->holdings;
    const int64_t m = self->product->shape.m;
    if (run == 2)
        self->tensors[Y] = ls_hold(holdings, (ls_tensor){self->tensors[Y].type});
    ls_spread(holdings, self->tensors[Y], self->poison, self->picks);
    holdings->ok = holdings->ok && ls_run_call(check->device, &self->call, check->error);
    int64_t row = check_matrix(self, self->tensors[Y], self->range, self->picks);
    ls_read_held(holdings, run == 1 ? self->first_digests : self->digests, self->found[1], 0, m);
    if (!holdings->ok || row >= 0)
        return holdings->ok && reject(self, row, false, run);
    if (run == 1)
        return self->product->exact || audit_one_of_each(self);
    if (!ls_judge_is_on(self->test, LS_JUDGE_REPLAY) ||
        ls_is_unrepeatable(check->device, self->call.def))
        return true;
    ls_verdict_share(&self->test->verdict, LS_JUDGE_REPLAY, 0);
    for (int64_t i = m - 1; i >= 0; i--) {
        self->wrong[i] = self->digests[i] == self->first_digests[i] ? -1 : 0;
        row = self->wrong[i] == 0 ? i : row;
    }
    return row < 0 || reject(self, row, true, run);
}

static void plant_an_error(product_test *self) {
    const ls_gemm *shape = &self->product->shape;
    const int64_t at = (int64_t)(self->test->seed % (uint64_t)(shape->m * shape->n));
    const ls_dtype dtype = self->tensors[Y].type.dtype;
    const double edge =
        ls_tensor_get(&self->greatest, sum_index(self, at / shape->n, at % shape->n));
    uint64_t bits = 0;
    ls_encode(&bits, dtype, &(double){edge + fmax(ls_ulp(dtype, edge), ls_smallest_normal(dtype))},
              1);
    ls_write_held(&self->holdings, self->tensors[Y], at, 1, &bits);
    const int64_t row = check_matrix(self, self->tensors[Y], self->range, self->picks);
    if (self->holdings.ok && (row != at / shape->n || self->wrong[row] != at % shape->n))
        blame_op(self, "spread_check",
                 "was checked wrongly: the device misses an error that was planted");
}

static void describe(const product_test *self, int runs) {
    const ls_product *product = self->product;
    ls_verdict *verdict = &self->test->verdict;
    verdict->flops +=
        2.0 * runs * (double)product->shape.m * (double)product->shape.n * (double)product->shape.k;
    if (*verdict->ran) /* a probe has followed the product that was asked for */
        return;
    snprintf(verdict->ran, sizeof verdict->ran,
             "%s with m = %" PRId64 ", n = %" PRId64 ", k = %" PRId64
             "%s%s, on %s numbers up to 2^%d and 2^%d, %d time%s",
             self->call.def->name, product->shape.m, product->shape.n, product->shape.k,
             product->shape.transpose_a ? ", a transposed" : "",
             product->shape.transpose_b ? ", b transposed" : "",
             product->exact ? "exact" : ls_data_kind_name(product->kind), self->data.exponents[0],
             self->data.exponents[1], runs, runs == 1 ? "" : "s");
}

static bool try_numbers(ls_kernel_test *test, const ls_product *product, int repeats) {
    ls_op_check *check = &test->check;
    product_test self = {test, product, .holdings = {check, true}};
    self.call = ls_product_call(test->dtype, product->form, &product->shape, self.tensors);
    check->judge = product->exact ? LS_JUDGE_PROBE : LS_JUDGE_AUDIT;
    test->seed = ls_hash_word(test->seed, 1);
    for (int i = 0; i < LS_LENGTH(self.tensors); i++)
        if (!ls_check_type(&self.tensors[i].type, check->error))
            return false;
    if (!ls_require_judge(test, check->judge) || !has_room(&self, repeats))
        return false;
    bool ok =
        ls_make_product_data(check, test->dtype, product, test->seed, &self.data) && prepare(&self);
    int runs = 0;
    while (ok && runs < repeats && !ls_has_failed(test))
        ok = run_once(&self, ++runs);
    if (ok && ls_has_failed(test))
        check_operands(&self);
    else if (ok)
        plant_an_error(&self);
    if (ok)
        test->digest = ls_hash_bytes(test->digest, self.first_digests,
                                     (size_t)product->shape.m * sizeof(uint64_t));
    self.holdings.ok &= ok;
    describe(&self, runs);
    return ls_count_call(test, ls_release_held(&self.holdings));
}

bool ls_try_product(ls_kernel_test *test, const ls_product *product, int repeats) {
    ls_product exact = *product;
    exact.exact = true;
    ls_tensor types[LS_PRODUCT_TENSORS];
    const ls_op_call call = ls_product_call(test->dtype, product->form, &product->shape, types);
    if (!try_numbers(test, product, repeats))
        return false;
    const bool probes = test->check.n_inconclusive > 0 && !ls_has_failed(test) &&
                        ls_judge_is_on(test, LS_JUDGE_PROBE);
    return (!probes || try_numbers(test, &exact, 1)) && ls_end_audit(test, &call, probes);
}
