#include "reference/graph/tensor.h"

#include "reference/base/limits.h"
#include "reference/number/format.h"
#include "reference/number/random.h"
#include "reference/number/round.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* Elements converted at a time, on the stack. Hashes depend on it. */
enum { CHUNK = 2048 };
enum { THREAD_SHARE = 1 << 16 };

static int64_t chunk_length(int64_t left) {
    return left < CHUNK ? left : CHUNK;
}

/* Cuts the text short rather than overrun, which only lengths past every limit can cause. */
static ls_text list_text(const char *prefix, const int64_t *numbers, int count) {
    ls_text list;
    size_t used = (size_t)snprintf(list.text, sizeof list.text, "%s[", prefix);
    for (int i = 0; i < count && i < LS_MAX_DIMS && used < sizeof list.text; i++)
        used += (size_t)snprintf(list.text + used, sizeof list.text - used, "%s%" PRId64,
                                 i ? ", " : "", numbers[i]);
    if (used < sizeof list.text)
        snprintf(list.text + used, sizeof list.text - used, "]");
    return list;
}

ls_text ls_type_text(const ls_type *type) {
    return list_text(ls_dtype_name(type->dtype), type->shape, type->ndim);
}

static void find_position(int64_t *position, const ls_type *type, int64_t index) {
    for (int axis = type->ndim - 1; axis >= 0; axis--) {
        const int64_t length = type->shape[axis] > 0 ? type->shape[axis] : 1;
        position[axis] = index % length;
        index /= length;
    }
}

ls_text ls_index_text(const ls_type *type, int64_t index) {
    int64_t position[LS_MAX_DIMS] = {0};
    find_position(position, type, index);
    return list_text("", position, type->ndim);
}

bool ls_same_shape(const ls_type *a, const ls_type *b) {
    return a->ndim == b->ndim &&
           memcmp(a->shape, b->shape, (size_t)a->ndim * sizeof a->shape[0]) == 0;
}

bool ls_same_type(const ls_type *a, const ls_type *b) {
    return a->dtype == b->dtype && ls_same_shape(a, b);
}

bool ls_check_type(const ls_type *type, ls_error *error) {
    if ((unsigned)type->dtype >= LS_DTYPES)
        return ls_fail(error, LS_INVALID, "there is no dtype number %d", (int)type->dtype);
    if (type->ndim < 0 || type->ndim > LS_MAX_DIMS)
        return ls_fail(error, LS_INVALID, "a tensor has %d axes; the limit is %d", type->ndim,
                       LS_MAX_DIMS);
    /* An empty axis counts as 1, so that no span of an empty tensor's other axes can overflow. */
    int64_t elements = 1;
    for (int axis = 0; axis < type->ndim; axis++) {
        const int64_t length = type->shape[axis];
        if (length < 0)
            return ls_fail(error, LS_INVALID, "%s has a negative length", ls_type_text(type).text);
        if (length > LS_MAX_ELEMENTS / elements)
            return ls_fail(error, LS_INVALID, "%s has too many elements; the limit is %" PRId64,
                           ls_type_text(type).text, LS_MAX_ELEMENTS);
        elements *= length > 0 ? length : 1;
    }
    return true;
}

ls_region ls_whole_region(const ls_type *type) {
    ls_region region = {0};
    memcpy(region.shape, type->shape, (size_t)type->ndim * sizeof region.shape[0]);
    return region;
}

ls_type ls_global_type(const ls_type *part, const ls_region *region) {
    ls_type global = {.dtype = part->dtype, .ndim = part->ndim};
    memcpy(global.shape, region->shape, (size_t)part->ndim * sizeof global.shape[0]);
    return global;
}

int64_t ls_global_index(const ls_type *part, const ls_region *region, int64_t index) {
    int64_t position[LS_MAX_DIMS] = {0}, global = 0;
    find_position(position, part, index);
    for (int axis = 0; axis < part->ndim; axis++)
        global = global * region->shape[axis] + region->origin[axis] + position[axis];
    return global;
}

bool ls_tensor_new(ls_tensor *tensor, const ls_type *type, ls_arena *arena, ls_error *error) {
    if (!ls_check_type(type, error))
        return false;
    void *data = ls_arena_alloc(arena, (size_t)ls_elements(type), ls_dtype_size(type->dtype));
    *tensor = (ls_tensor){*type, data};
    return data || ls_out_of_memory(error);
}

double ls_tensor_get(const ls_tensor *tensor, int64_t index) {
    double value = 0;
    ls_decode(&value, ls_address(tensor, index), tensor->type.dtype, 1);
    return value;
}

void ls_tensor_set(const ls_tensor *tensor, int64_t index, double value) {
    ls_encode(ls_address(tensor, index), tensor->type.dtype, &value, 1);
}

void ls_tensor_read(const ls_tensor *tensor, int64_t first, int64_t count, double *to) {
    ls_decode(to, ls_address(tensor, first), tensor->type.dtype, count);
}

double *ls_tensor_doubles(const ls_tensor *tensor, ls_arena *arena, ls_error *error) {
    const int64_t count = ls_elements(&tensor->type);
    double *values = LS_NEW(arena, double, count);
    if (values)
        ls_decode(values, tensor->data, tensor->type.dtype, count);
    else
        (void)ls_out_of_memory(error);
    return values;
}

static void copy_run(const ls_tensor *to, int64_t to_index, const ls_tensor *from,
                     int64_t from_index, int64_t count) {
    if (to->type.dtype == from->type.dtype) {
        memmove(ls_address(to, to_index), ls_address(from, from_index),
                (size_t)count * ls_dtype_size(to->type.dtype));
        return;
    }
    double values[CHUNK];
    for (int64_t done = 0; done < count; done += CHUNK) {
        const int64_t length = chunk_length(count - done);
        ls_decode(values, ls_address(from, from_index + done), from->type.dtype, length);
        ls_encode(ls_address(to, to_index + done), to->type.dtype, values, length);
    }
}

/* How many consecutive elements of the part are also consecutive in the global tensor. */
static int64_t run_length(const ls_type *part, const ls_region *region) {
    int axis = part->ndim > 0 ? part->ndim - 1 : 0;
    while (axis > 0 && part->shape[axis] == region->shape[axis])
        axis--;
    return ls_span(part, axis, part->ndim);
}

void ls_read_region(void *to, const ls_type *part, int64_t first, int64_t count,
                    const ls_tensor *global, const ls_region *region) {
    const ls_tensor out = {*part, to};
    const int64_t run = run_length(part, region);
#pragma omp parallel for if (count > THREAD_SHARE)
    for (int64_t start = 0; start < count; start += THREAD_SHARE) {
        const int64_t end = count - start < THREAD_SHARE ? count : start + THREAD_SHARE;
        for (int64_t i = start, length = 0; i < end; i += length) {
            const int64_t rest = run - (first + i) % run;
            length = rest < end - i ? rest : end - i;
            copy_run(&out, i, global, ls_global_index(part, region, first + i), length);
        }
    }
}

void ls_copy_from_region(const ls_tensor *part, const ls_tensor *global, const ls_region *region) {
    ls_read_region(part->data, &part->type, 0, ls_elements(&part->type), global, region);
}

void ls_copy_to_region(const ls_tensor *global, const ls_tensor *part, const ls_region *region) {
    const int64_t count = ls_elements(&part->type), run = run_length(&part->type, region);
    for (int64_t i = 0; i < count; i += run)
        copy_run(global, ls_global_index(&part->type, region, i), part, i, run);
}

static int64_t first_difference_in_chunk(const ls_tensor *a, const ls_tensor *b, int64_t first,
                                         int64_t count) {
    const ls_dtype dtype = a->type.dtype;
    const void *a_data = ls_address(a, first), *b_data = ls_address(b, first);
    const bool same_dtype = dtype == b->type.dtype;
    if (same_dtype && memcmp(a_data, b_data, (size_t)count * ls_dtype_size(dtype)) == 0)
        return -1;
    if (same_dtype && dtype == LS_I64) { /* doubles would merge large integers */
        for (int64_t i = 0; i < count; i++)
            if (((const int64_t *)a_data)[i] != ((const int64_t *)b_data)[i])
                return first + i;
    }
    double x[CHUNK], y[CHUNK];
    ls_decode(x, a_data, dtype, count);
    ls_decode(y, b_data, b->type.dtype, count);
    for (int64_t i = 0; i < count; i++)
        if (ls_bits(x[i]) != ls_bits(y[i]) && !(isnan(x[i]) && isnan(y[i])))
            return first + i;
    return -1;
}

int64_t ls_first_difference(const ls_tensor *a, const ls_tensor *b) {
    const int64_t count = ls_elements(&a->type);
    if (a->data == b->data && a->type.dtype == b->type.dtype)
        return -1;
    int64_t index = -1;
    for (int64_t first = 0; first < count && index < 0; first += CHUNK)
        index = first_difference_in_chunk(a, b, first, chunk_length(count - first));
    return index;
}

/* A NaN is a size above infinity's. Adding the distance from infinity to the largest size carries
 * into the sign bit for NaNs alone, so each 64-bit word tests all the elements in it at once. */
LS_VECTORISED static bool words_hold_nan(const char *bytes, size_t words, ls_dtype dtype) {
    const int width = 8 * (int)ls_dtype_size(dtype);
    const uint64_t ones = UINT64_MAX / (UINT64_MAX >> (64 - width)), signs = ones << (width - 1);
    const uint64_t fractions = ones * ((UINT64_C(1) << (ls_precision(dtype) - 1)) - 1);
    uint64_t carries = 0;
#pragma omp simd reduction(| : carries)
    for (size_t i = 0; i < words; i++) {
        uint64_t word;
        memcpy(&word, bytes + i * sizeof word, sizeof word);
        carries |= (word & ~signs) + fractions;
    }
    return (carries & signs) != 0;
}

static uint64_t hash_chunk(uint64_t hash, const void *data, ls_dtype dtype, int64_t count) {
    const size_t bytes = (size_t)count * ls_dtype_size(dtype), word = sizeof(uint64_t);
    if (!ls_is_float(dtype) || (bytes % word == 0 && !words_hold_nan(data, bytes / word, dtype)))
        return ls_hash_bytes(hash, data, bytes);
    /* Encoding gives every NaN the same bits and changes nothing else. */
    double values[CHUNK], encoded[CHUNK];
    ls_decode(values, data, dtype, count);
    ls_encode(encoded, dtype, values, count);
    return ls_hash_bytes(hash, encoded, bytes);
}

uint64_t ls_hash_tensor(uint64_t hash, const ls_tensor *tensor) {
    const ls_type *type = &tensor->type;
    hash = ls_hash_word(hash, type->dtype);
    hash = ls_hash_bytes(hash, type->shape, (size_t)type->ndim * sizeof type->shape[0]);
    const int64_t count = ls_elements(type);
    for (int64_t first = 0; first < count; first += CHUNK)
        hash =
            hash_chunk(hash, ls_address(tensor, first), type->dtype, chunk_length(count - first));
    return hash;
}
