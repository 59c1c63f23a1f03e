/* Types, and tensors in host memory. */
#ifndef LS_GRAPH_TENSOR_H
#define LS_GRAPH_TENSOR_H

#include "reference/base/arena.h"
#include "reference/number/dtype.h"

/* Where a rank's or micro-batch's part lies in the global tensor. */
typedef struct {
    int64_t shape[LS_MAX_DIMS];  /* of the global tensor */
    int64_t origin[LS_MAX_DIMS]; /* of the part's first element */
} ls_region;

/* Returned by value, so that `ls_type_text(&type).text` can stand in an argument list. */
typedef struct {
    char text[8 + 21 * LS_MAX_DIMS];
} ls_text;

ls_text ls_type_text(const ls_type *type);                 /* f16[8, 64] */
ls_text ls_index_text(const ls_type *type, int64_t index); /* a flat index as [3, 17] */
bool ls_same_shape(const ls_type *a, const ls_type *b);
bool ls_same_type(const ls_type *a, const ls_type *b);
/* Refuses a negative length, too many axes or too many elements. */
bool ls_check_type(const ls_type *type, ls_error *error);
/* The region that covers all of `type`. */
ls_region ls_whole_region(const ls_type *type);
/* The type of the global tensor of which `part` fills `region`. */
ls_type ls_global_type(const ls_type *part, const ls_region *region);
/* The flat global index of a part's element. */
int64_t ls_global_index(const ls_type *part, const ls_region *region, int64_t index);

/* Zero-filled. */
bool ls_tensor_new(ls_tensor *tensor, const ls_type *type, ls_arena *arena, ls_error *error);
static inline void *ls_address(const ls_tensor *tensor, int64_t index) {
    return (char *)tensor->data + (size_t)index * ls_dtype_size(tensor->type.dtype);
}

double ls_tensor_get(const ls_tensor *tensor, int64_t index);
void ls_tensor_set(const ls_tensor *tensor, int64_t index, double value);
/* Elements [first, first + count), as doubles. */
void ls_tensor_read(const ls_tensor *tensor, int64_t first, int64_t count, double *to);
/* Every element, as doubles that live in the arena. NULL on failure. */
double *ls_tensor_doubles(const ls_tensor *tensor, ls_arena *arena, ls_error *error);
/* Copy between a part and its place in the global tensor, rounding to the receiver's dtype. */
void ls_copy_from_region(const ls_tensor *part, const ls_tensor *global, const ls_region *region);
void ls_copy_to_region(const ls_tensor *global, const ls_tensor *part, const ls_region *region);
/* Copies only the part's elements [first, first + count), to the start of `to`. */
void ls_read_region(void *to, const ls_type *part, int64_t first, int64_t count,
                    const ls_tensor *global, const ls_region *region);

/* For tensors of one shape: the first element whose value differs, or -1. Zeros of opposite sign
 * differ; all NaNs are one value; dtypes may differ. */
int64_t ls_first_difference(const ls_tensor *a, const ls_tensor *b);
/* Folds the type and every element, by position, into `hash`. All NaNs are one value. */
uint64_t ls_hash_tensor(uint64_t hash, const ls_tensor *tensor);

#endif
