#include "reference/number/tests/oracle.h"

#include "reference/number/random.h"
#include "reference/number/vector.h"

#include <math.h>
#include <mpfr.h>

const ls_dtype narrow_dtypes[N_NARROW_DTYPES] = {LS_F32, LS_F16, LS_BF16};

/* Stated again here, so that a wrong entry in the library's own table shows. */
static const struct {
    int precision, lowest, highest; /* exponents of the smallest subnormal and the top binade */
} formats[] = {[LS_F32] = {24, -149, 127}, [LS_F16] = {11, -24, 15}, [LS_BF16] = {8, -133, 127}};

/* Products of f32 values span 2^-298 to 2^256. */
enum { EXACT_BITS = 640 };

/* MPFR's own emulation of an IEEE format. Its significands lie in [1/2, 1), hence the + 1. */
static double round_exact(ls_dtype dtype, mpfr_srcptr exact, mpfr_rnd_t mode) {
    const mpfr_exp_t old_min = mpfr_get_emin(), old_max = mpfr_get_emax();
    mpfr_t rounded;
    mpfr_init2(rounded, formats[dtype].precision);
    const int inexact = mpfr_set(rounded, exact, mode);
    mpfr_set_emin(formats[dtype].lowest + 1);
    mpfr_set_emax(formats[dtype].highest + 1);
    mpfr_subnormalize(rounded, mpfr_check_range(rounded, inexact, mode), mode);
    mpfr_set_emin(old_min);
    mpfr_set_emax(old_max);
    const double result = mpfr_get_d(rounded, MPFR_RNDN);
    mpfr_clear(rounded);
    return result;
}

double oracle_round(ls_dtype dtype, double x, direction toward) {
    static const mpfr_rnd_t modes[] = {
        [TO_NEAREST] = MPFR_RNDN, [DOWNWARD] = MPFR_RNDD, [UPWARD] = MPFR_RNDU};
    MPFR_DECL_INIT(exact, 53);
    mpfr_set_d(exact, x, MPFR_RNDN);
    return round_exact(dtype, exact, modes[toward]);
}

double oracle_dot(ls_dtype dtype, const double *a, int64_t a_stride, const double *b,
                  int64_t b_stride, int64_t count) {
    MPFR_DECL_INIT(sum, EXACT_BITS);
    MPFR_DECL_INIT(x, 53);
    MPFR_DECL_INIT(y, 53);
    mpfr_set_zero(sum, 1);
    for (int64_t i = 0; i < count; i++) {
        mpfr_set_d(x, a[i * a_stride], MPFR_RNDN);
        mpfr_set_d(y, b[i * b_stride], MPFR_RNDN);
        mpfr_fma(sum, x, y, sum, MPFR_RNDN);
    }
    return round_exact(dtype, sum, MPFR_RNDN);
}

bool same_value(double a, double b) {
    return ls_bits(a) == ls_bits(b) || (isnan(a) && isnan(b));
}

int64_t draw_below(uint64_t *state, int64_t limit) {
    return (int64_t)(ls_hash_word(0, (*state)++) % (uint64_t)limit);
}

/* A positive number of the type, in a binade from 2^least to 2^most. */
static double draw_size(ls_dtype dtype, int least, int most, uint64_t *state) {
    const double significand = 1 + (double)draw_below(state, 1 << 30) * 0x1p-30;
    const int exponent = least + (int)draw_below(state, most - least + 1);
    return oracle_round(dtype, ldexp(significand, exponent), DOWNWARD);
}

static double draw_size_of_kind(ls_dtype dtype, data_kind kind, uint64_t *state) {
    static const double specials[] = {INFINITY, INFINITY, INFINITY, NAN, 0, 0, 0, 0};
    const int precision = formats[dtype].precision;
    const int lowest = formats[dtype].lowest, highest = formats[dtype].highest;
    switch (kind) {
    case WIDE:
        return draw_size(dtype, lowest, highest, state);
    case SCATTERED:
        return draw_size(dtype, lowest / 2, highest / 2 - 2, state);
    case POWERS:
        return fmax(ldexp(1, -precision * (int)draw_below(state, 4)), ldexp(1, lowest));
    case INTEGERS:
        return (double)draw_below(state, 20);
    case SPARSE:
        return draw_below(state, 10) ? 0 : draw_size(dtype, lowest / 2, highest / 2 - 2, state);
    case UNDERFLOWS:
        return draw_size(dtype, lowest / 2 - 4, lowest / 2, state);
    case SUBNORMALS:
        return draw_size(dtype, lowest, lowest + precision, state);
    case HUGE_SIZES:
        return draw_size(dtype, highest - 2, highest, state);
    case SPECIALS:
        return draw_below(state, 16) ? 1 : specials[draw_below(state, 8)];
    default:
        return draw_size(dtype, -3, 1, state);
    }
}

void draw_values(double *x, int64_t count, ls_dtype dtype, data_kind kind, uint64_t *state) {
    for (int64_t i = 0; i < count; i++) {
        const double size = draw_size_of_kind(dtype, kind, state);
        x[i] = draw_below(state, 2) ? size : -size;
    }
}
