#include "harness/watch/pattern.h"

#include "reference/number/round.h"

#define HINT(failure, ...) snprintf((failure)->hint, sizeof(failure)->hint, __VA_ARGS__)

/* So many numbers do not fit a pattern by chance. */
enum { TELLING = 8 };

/* Of the elements whose error is at least an eighth of the named one's, or is not finite. */
typedef struct {
    int64_t count, zeros, not_finite, swallowed;
    int64_t first, last, least_column, most_column;
} spread;

static spread find_spread(const ls_ruling *ruling) {
    const double *got = ruling->got.value, *want = ruling->want.value;
    const double named = fabs(got[ruling->index] - want[ruling->index]);
    const int64_t columns = ls_row_length(&ruling->got.shape);
    spread found = {.least_column = columns};
    for (int64_t i = 0; i < ruling->got.count; i++) {
        const double error = fabs(got[i] - want[i]);
        if (got[i] == want[i] || (isnan(got[i]) && isnan(want[i])) ||
            (isfinite(error) && !(error >= named / 8)))
            continue;
        found.first = found.count++ ? found.first : i;
        found.last = i;
        found.zeros += got[i] == 0;
        found.not_finite += !isfinite(got[i]) && isfinite(want[i]);
        found.swallowed += isfinite(got[i]) && !isfinite(want[i]);
        found.least_column = i % columns < found.least_column ? i % columns : found.least_column;
        found.most_column = i % columns > found.most_column ? i % columns : found.most_column;
    }
    return found;
}

/* Whether one factor explains nine tenths of the error of `count` elements from `first`. */
static bool fits_factor(const ls_ruling *ruling, int64_t first, int64_t count, double *factor) {
    const double *got = ruling->got.value + first, *want = ruling->want.value + first;
    double along = 0, squares = 0, errors = 0;
    for (int64_t i = 0; i < count; i++) {
        along += (got[i] - want[i]) * want[i];
        squares += want[i] * want[i];
        errors += (got[i] - want[i]) * (got[i] - want[i]);
    }
    *factor = 1 + along / squares;
    return count > 2 && along * along > 0.99 * squares * errors;
}

static bool holds_only(const ls_ball *ball, ls_dtype dtype) {
    int64_t telling = 0;
    for (int64_t i = 0; i < ball->count; i++) {
        if (ls_round(dtype, ball->value[i]) != ball->value[i])
            return false;
        telling += ball->value[i] != rint(ball->value[i]);
    }
    return telling >= TELLING;
}

static bool is_like_narrow_rounding(const ls_ruling *ruling) {
    double squares = 0, errors = 0;
    for (int64_t i = 0; i < ruling->got.count; i++) {
        squares += pow(ruling->want.value[i], 2);
        errors += pow(ruling->got.value[i] - ruling->want.value[i], 2);
    }
    return sqrt(errors) > 0x1p-14 * sqrt(squares) && sqrt(errors) < 0x1p-7 * sqrt(squares);
}

void ls_find_pattern(const ls_ruling *ruling, ls_dtype dtype, ls_failure *failure) {
    if (ruling->index < 0)
        return;
    const spread found = find_spread(ruling);
    const int64_t count = ruling->got.count, columns = ls_row_length(&ruling->got.shape);
    const int64_t row = ruling->index / columns;
    const bool wide = dtype == LS_F32 || dtype == LS_F64;
    double factor = 0;
    if (found.not_finite > 0)
        HINT(failure, "%lld of %lld elements are infinite or NaN where numbers are due",
             (long long)found.not_finite, (long long)count);
    else if (found.swallowed > 0)
        HINT(failure, "an infinity or a NaN was lost");
    else if (found.zeros == found.count)
        HINT(failure, "the wrong elements are 0: they were not written, or something overflowed");
    else if (fits_factor(ruling, 0, count, &factor))
        HINT(failure, "it is %.6g times what is due, throughout", factor);
    else if (wide && (holds_only(&ruling->got, LS_BF16) || holds_only(&ruling->got, LS_F16)))
        HINT(failure, "it has few bits: it was worked out in 16 bits, or large terms cancelled");
    else if (count > columns && found.last / columns == found.first / columns)
        HINT(failure, "the error lies in row %lld of %lld", (long long)row,
             (long long)(count / columns));
    else if (found.count > 1 && found.least_column >= columns - columns / 4)
        HINT(failure, "the error lies in the last %lld of %lld columns: a tail may be mishandled",
             (long long)(columns - found.least_column), (long long)columns);
    else if (found.count > 1 && found.first >= count - count / 4)
        HINT(failure, "the error lies in the last %lld of %lld elements: a tail may be mishandled",
             (long long)(count - found.first), (long long)count);
    else if (fits_factor(ruling, row * columns, columns, &factor) && columns >= TELLING)
        HINT(failure, "row %lld is %.6g times what is due: a scale or an epsilon may be wrong",
             (long long)row, factor);
    else if (wide && found.count > TELLING && is_like_narrow_rounding(ruling))
        HINT(failure, "the error is as large as TF32, 16 bits or an approximation would make");
}
