#include "reference/number/dtype.h"

#include "reference/base/error.h"
#include "reference/number/format.h"

#include <strings.h>

/* The first spelling is lockstep's own. */
static const char *const spellings[][4] = {
    [LS_F64] = {"f64", "float64", "fp64", "double"},
    [LS_F32] = {"f32", "float32", "fp32", "float"},
    [LS_F16] = {"f16", "float16", "fp16", "half"},
    [LS_BF16] = {"bf16", "bfloat16"},
    [LS_I64] = {"i64", "int64", "long"},
    [LS_U8] = {"u8", "uint8", "bool"},
};

const char *ls_dtype_name(ls_dtype dtype) {
    return (unsigned)dtype < (unsigned)LS_LENGTH(spellings) ? spellings[dtype][0] : "?";
}

bool ls_dtype_parse(const char *name, ls_dtype *dtype) {
    for (int row = 0; row < LS_LENGTH(spellings); row++)
        for (int i = 0; i < LS_LENGTH(spellings[row]) && spellings[row][i]; i++)
            if (strcasecmp(name, spellings[row][i]) == 0) {
                *dtype = (ls_dtype)row;
                return true;
            }
    return false;
}

int ls_precision(ls_dtype dtype) {
    return ls_format_of(dtype).precision;
}

double ls_unit_roundoff(ls_dtype dtype) {
    return ls_from_bits(ls_power_bits(-ls_precision(dtype)));
}

double ls_largest(ls_dtype dtype) {
    const double top_binade = ls_from_bits(ls_power_bits(ls_format_of(dtype).max_exponent));
    return top_binade * (2 - 2 * ls_unit_roundoff(dtype));
}

double ls_smallest_normal(ls_dtype dtype) {
    return ls_from_bits(ls_power_bits(1 - ls_format_of(dtype).max_exponent));
}

double ls_ulp(ls_dtype dtype, double x) {
    return ls_from_bits(ls_binade_bits(ls_format_of(dtype), x)) * (2 * ls_unit_roundoff(dtype));
}
