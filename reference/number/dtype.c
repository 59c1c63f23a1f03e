#include "reference/number/dtype.h"

#include "reference/base/error.h"
#include "reference/number/format.h"

#include <strings.h>

#define TRAITS(dtype, bytes, fraction_bits, has_infinity, in_safetensors, ...)                     \
    {fraction_bits, has_infinity, in_safetensors, {__VA_ARGS__}},
#define NAME(dtype, bytes, fraction_bits, has_infinity, in_safetensors, name, ...) name,

const ls_dtype_traits ls_dtypes[] = {LS_DTYPE_ROWS(TRAITS)};
const char *const ls_dtype_names[] = {LS_DTYPE_ROWS(NAME) NULL};

const char *ls_dtype_name(ls_dtype dtype) {
    return (unsigned)dtype < LS_DTYPES ? ls_dtype_names[dtype] : "?";
}

bool ls_dtype_parse(const char *name, ls_dtype *dtype) {
    for (int row = 0; row < LS_DTYPES; row++) {
        const char *const *spellings = ls_dtypes[row].spellings;
        for (int i = 0; i < LS_LENGTH(ls_dtypes[row].spellings) && spellings[i]; i++)
            if (strcasecmp(name, spellings[i]) == 0) {
                *dtype = (ls_dtype)row;
                return true;
            }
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
    return ls_from_bits(ls_largest_bits(ls_format_of(dtype)));
}

double ls_smallest_normal(ls_dtype dtype) {
    return ls_from_bits(ls_power_bits(ls_format_of(dtype).min_exponent));
}

double ls_ulp(ls_dtype dtype, double x) {
    return ls_from_bits(ls_binade_bits(ls_format_of(dtype), x)) * (2 * ls_unit_roundoff(dtype));
}
