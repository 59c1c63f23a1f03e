/* Usage: time_matmul [DATA...]
 * Times the reference's whole matmul op, from stored operands to the stored result, in turns with
 * cblas_dgemm on the same values. Prints JSON: the best times for each kind of data, dtype and
 * pair of transposes, and which BLAS that was. */
#include "harness/base/clock.h"
#include "reference/number/random.h"
#include "reference/number/round.h"
#include "reference/ops/evaluate.h"
#include "reference/run/host_memory.h"

#include <cblas.h>
#include <jansson.h>
#include <math.h>
#include <string.h>

enum { SIDE = 1024, ELEMENTS = SIDE * SIDE, MOST_TURNS = 15 };
static const double enough_seconds = 1.5;

/* In the matrix a[line, k] for operand 0, and b[k, line] for operand 1. */
typedef double element_rule(int operand, int line, int k);

static uint64_t bits_at(int operand, int line, int k) {
    return ls_hash_word(ls_hash_word((uint64_t)operand, (uint64_t)line), (uint64_t)k);
}

/* Normal, by Box and Muller's method. */
static double random_data(int operand, int line, int k) {
    const uint64_t bits = bits_at(operand, line, k);
    return sqrt(-2 * log(1 - ls_random_unit((uint32_t)bits))) *
           cos(2 * M_PI * ls_random_unit((uint32_t)(bits >> 32)));
}

static double relu_data(int operand, int line, int k) {
    return fmax(random_data(operand, line, k), 0);
}

static double one_hot_data(int operand, int line, int k) {
    return operand == 0 ? bits_at(0, line, 0) % SIDE == (uint64_t)k : random_data(1, line, k);
}

static double integer_data(int operand, int line, int k) {
    return (double)(bits_at(operand, line, k) % 7) - 3;
}

/* The second half of every sum's terms undoes the first. */
static double cancelling_data(int operand, int line, int k) {
    const double x = random_data(operand, line, k % (SIDE / 2));
    return operand == 1 && k >= SIDE / 2 ? -x : x;
}

static const struct {
    const char *name;
    element_rule *rule;
} kinds[] = {{"random", random_data},
             {"relu", relu_data},
             {"one-hot", one_hot_data},
             {"integers", integer_data},
             {"cancelling", cancelling_data}};

typedef struct {
    double *wide[3];
    ls_tensor stored[3];
} matrices;

static void fill(matrices *m, element_rule *rule, ls_dtype dtype, const int64_t *transposes) {
    for (int i = 0; i < 3; i++)
        m->stored[i].type = (ls_type){dtype, 2, {SIDE, SIDE}};
    for (int operand = 0; operand < 2; operand++) {
        const bool by_lines = transposes[operand] == operand;
        double *x = m->wide[operand];
#pragma omp parallel for
        for (int i = 0; i < ELEMENTS; i++)
            x[i] = by_lines ? rule(operand, i / SIDE, i % SIDE) : rule(operand, i % SIDE, i / SIDE);
        ls_encode(m->stored[operand].data, dtype, x, ELEMENTS);
        ls_decode(x, m->stored[operand].data, dtype, ELEMENTS);
    }
}

static json_t *time_both(const matrices *m, const ls_attrs *attrs, ls_error *error) {
    const ls_call call = {"matmul", 2, 1, m->stored, m->stored + 2, *attrs};
    const double start = ls_clock_seconds();
    double dgemm = INFINITY, exact = INFINITY, now = start;
    for (int turn = 0; turn < MOST_TURNS && now - start < enough_seconds; turn++) {
        const double began = now;
        cblas_dgemm(CblasRowMajor, attrs->ints[0] ? CblasTrans : CblasNoTrans,
                    attrs->ints[1] ? CblasTrans : CblasNoTrans, SIDE, SIDE, SIDE, 1, m->wide[0],
                    SIDE, m->wide[1], SIDE, 0, m->wide[2], SIDE);
        const double between = ls_clock_seconds();
        if (!ls_evaluate(&call, &(ls_evaluation){LS_NEAREST}, error))
            return NULL;
        now = ls_clock_seconds();
        dgemm = fmin(dgemm, between - began);
        exact = fmin(exact, now - between);
    }
    return json_pack("{s:s, s:[I, I], s:f, s:f}", "dtype", ls_dtype_name(m->stored[0].type.dtype),
                     "transposes", (json_int_t)attrs->ints[0], (json_int_t)attrs->ints[1], "dgemm",
                     dgemm, "exact", exact);
}

/* Only random data is tried with every transpose. */
static bool time_kind(json_t *times, matrices *m, element_rule *rule, ls_error *error) {
    static const ls_dtype dtypes[] = {LS_F16, LS_BF16, LS_F32};
    for (int i = 0; i < LS_LENGTH(dtypes); i++) {
        for (int transposes = 0; transposes < (rule == random_data ? 4 : 1); transposes++) {
            const ls_attrs attrs = {.ints = {transposes & 1, transposes >> 1}};
            fill(m, rule, dtypes[i], attrs.ints);
            if (json_array_append_new(times, time_both(m, &attrs, error)) != 0)
                return false;
        }
    }
    return true;
}

int main(int argc, char **argv) {
    ls_arena arena = {0};
    ls_error error = {.message = "out of memory"};
    ls_use_host_memory(&(ls_device){0}); /* so that malloc behaves as it does in a run */
    matrices m;
    json_t *report = json_pack("{s:s}", "blas", openblas_get_config());
    bool ok = report;
    for (int i = 0; i < 3; i++) {
        m.wide[i] = LS_NEW(&arena, double, ELEMENTS);
        m.stored[i].data = LS_NEW(&arena, float, ELEMENTS);
        ok = ok && m.wide[i] && m.stored[i].data;
    }
    for (int argument = 1; ok && argument < argc; argument++) {
        int kind = 0;
        while (kind < LS_LENGTH(kinds) && strcmp(kinds[kind].name, argv[argument]) != 0)
            kind++;
        json_t *times = json_array();
        ok = json_object_set_new(report, argv[argument], times) == 0 &&
             (kind < LS_LENGTH(kinds)
                  ? time_kind(times, &m, kinds[kind].rule, &error)
                  : ls_fail(&error, LS_INVALID, "there is no data '%s'", argv[argument]));
    }
    if (ok)
        json_dumpf(report, stdout, 0);
    else
        fprintf(stderr, "time_matmul: %s\n", error.message);
    json_decref(report);
    ls_arena_free(&arena);
    return ok ? 0 : 1;
}
