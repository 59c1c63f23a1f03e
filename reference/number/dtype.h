/* Facts about the element types. All come from the table LS_DTYPE_ROWS, in device.h. */
#ifndef LS_NUMBER_DTYPE_H
#define LS_NUMBER_DTYPE_H

#include <lockstep/device.h>

#define LS_COUNT_ROW(...) +1
enum { LS_DTYPES = 0 LS_DTYPE_ROWS(LS_COUNT_ROW) };

typedef struct {
    int fraction_bits; /* 0 for an integer */
    /* Without infinities, the top exponent holds numbers too, and only all ones is NaN. */
    bool has_infinity;
    const char *in_safetensors;
    const char *spellings[4]; /* the first is lockstep's own */
} ls_dtype_traits;

extern const ls_dtype_traits ls_dtypes[LS_DTYPES];
extern const char *const ls_dtype_names[]; /* by ls_dtype, then NULL */

const char *ls_dtype_name(ls_dtype dtype);
/* Also takes the frameworks' spellings in any case: float16, FP16, half, bfloat16, int64... */
bool ls_dtype_parse(const char *name, ls_dtype *dtype);

static inline bool ls_is_float(ls_dtype dtype) {
    return ls_dtypes[dtype].fraction_bits > 0;
}

static inline bool ls_is_half(ls_dtype dtype) {
    return ls_is_float(dtype) && ls_dtype_size(dtype) == 2;
}

/* These only store numbers: no op but scaled_matmul computes on them. */
static inline bool ls_is_fp8(ls_dtype dtype) {
    return ls_is_float(dtype) && ls_dtype_size(dtype) == 1;
}

/* The type in which devices do the arithmetic for `dtype`. */
static inline ls_dtype ls_compute_dtype(ls_dtype dtype) {
    return dtype == LS_F64 ? LS_F64 : LS_F32;
}

/* The narrowest floating type that holds both. */
static inline ls_dtype ls_promote(ls_dtype a, ls_dtype b) {
    return a == b ? a : a == LS_F64 || b == LS_F64 ? LS_F64 : LS_F32;
}

/* These take floating types. */
int ls_precision(ls_dtype dtype);        /* significand bits: 53, 24, 11, 8, 4, 3 */
double ls_unit_roundoff(ls_dtype dtype); /* 2^-precision */
double ls_largest(ls_dtype dtype);
double ls_smallest_normal(ls_dtype dtype);
/* The spacing of the type's numbers at x; at 0, its smallest subnormal; past its largest number
 * and at NaN, the spacing at the largest. */
double ls_ulp(ls_dtype dtype, double x);

#endif
