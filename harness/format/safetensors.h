/* Named tensors in the safetensors format, in files and in memory. */
#ifndef LS_FORMAT_SAFETENSORS_H
#define LS_FORMAT_SAFETENSORS_H

#include "reference/graph/tensor.h"

typedef struct {
    const void *data;
    size_t size;
} ls_buffer;

typedef struct {
    const char *name;
    ls_tensor tensor;
} ls_named_tensor;

/* A zeroed archive is an empty one. */
typedef struct {
    ls_named_tensor *items;
    int count;
    const ls_property *metadata;
    int n_metadata;
} ls_archive;

/* Appends a tensor. Neither its data nor its name is copied. */
bool ls_archive_add(ls_archive *archive, const char *name, const ls_tensor *tensor, ls_arena *arena,
                    ls_error *error);
/* NULL when absent. */
const ls_tensor *ls_archive_find(const ls_archive *archive, const char *name);
const char *ls_archive_metadata(const ls_archive *archive, const char *key);

/* Readers copy all that they return into the arena, in the order of the file's data, and refuse a
 * malformed file as LS_INVALID. Every integer type is widened to i64, and BOOL is read as u8. */
bool ls_safetensors_decode(ls_buffer bytes, ls_archive *archive, ls_arena *arena, ls_error *error);
bool ls_safetensors_read(const char *path, ls_archive *archive, ls_arena *arena, ls_error *error);
/* The same, but a U64 past i64's range, such as a generator's seed, keeps its bits. */
bool ls_safetensors_read_wrapping(const char *path, ls_archive *archive, ls_arena *arena,
                                  ls_error *error);
/* Loads one tensor and leaves the others, whatever their types and sizes, unread. */
bool ls_safetensors_read_one(const char *path, const char *name, ls_tensor *tensor, ls_arena *arena,
                             ls_error *error);

/* Names must be distinct and valid UTF-8. In metadata, other bytes are escaped. */
bool ls_safetensors_encode(const ls_archive *archive, ls_buffer *bytes, ls_arena *arena,
                           ls_error *error);
/* A write that fails leaves no file behind. */
bool ls_safetensors_write(const char *path, const ls_archive *archive, ls_error *error);

#endif
