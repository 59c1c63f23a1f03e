/* A file is the length of a header, in 8 bytes; the header, a JSON object that gives each tensor's
 * dtype, shape and data_offsets; and the tensors' bytes, with neither gaps nor overlaps. */
#include "harness/format/safetensors.h"

#include "harness/base/json.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors are little-endian");

enum { PREFIX = 8, MAX_HEADER = 100 * 1000 * 1000 };
static const char metadata_key[] = "__metadata__";

typedef struct {
    const char *name;
    ls_dtype dtype;
    size_t size; /* of an element in the file */
} file_type;

#define OWN_TYPE(dtype, bytes, fraction_bits, has_infinity, name, ...) {name, dtype, bytes},

/* Other integers are read as i64. */
static const file_type file_types[] = {
    {"I32", LS_I64, 4}, {"I16", LS_I64, 2}, {"I8", LS_I64, 1}, {"U64", LS_I64, 8},
    {"U32", LS_I64, 4}, {"U16", LS_I64, 2}, {"U8", LS_I64, 1}, LS_DTYPE_ROWS(OWN_TYPE)};

bool ls_archive_add(ls_archive *archive, const char *name, const ls_tensor *tensor, ls_arena *arena,
                    ls_error *error) {
    ls_named_tensor *items = ls_arena_grow(arena, archive->items, archive->count, sizeof *items);
    if (!items || !name)
        return ls_out_of_memory(error);
    items[archive->count++] = (ls_named_tensor){name, *tensor};
    archive->items = items;
    return true;
}

const ls_tensor *ls_archive_find(const ls_archive *archive, const char *name) {
    for (int i = 0; i < archive->count; i++)
        if (strcmp(archive->items[i].name, name) == 0)
            return &archive->items[i].tensor;
    return NULL;
}

const char *ls_archive_metadata(const ls_archive *archive, const char *key) {
    for (int i = 0; i < archive->n_metadata; i++)
        if (strcmp(archive->metadata[i].key, key) == 0)
            return archive->metadata[i].value;
    return NULL;
}

typedef struct {
    FILE *file;
    size_t size;
    const char *only; /* the one tensor that is wanted, or NULL for all */
    ls_archive *archive;
    ls_arena *arena;
    ls_error *error;
    bool wraps; /* a U64 that does not fit i64 keeps its bits */
} reader;

typedef struct {
    const char *name;
    const json_t *json;
    json_int_t begin, end;
} entry;

static bool read_range(const reader *in, size_t offset, size_t size, void *to) {
    if (fseeko(in->file, (off_t)offset, SEEK_SET) == 0 && fread(to, 1, size, in->file) == size)
        return true;
    return ls_fail(in->error, LS_INVALID, "%s", feof(in->file) ? "it ends early" : strerror(errno));
}

static bool read_header(const reader *in, json_t **header, size_t *data_start) {
    uint64_t length = 0;
    if (in->size < PREFIX)
        return ls_fail(in->error, LS_INVALID, "%zu bytes are too few for safetensors", in->size);
    if (!read_range(in, 0, PREFIX, &length))
        return false;
    if (length > in->size - PREFIX)
        return ls_fail(in->error, LS_INVALID,
                       "not safetensors, or cut short: the header runs past the end");
    if (length > MAX_HEADER)
        return ls_fail(in->error, LS_INVALID, "the header is over the limit of %d bytes",
                       MAX_HEADER);
    ls_auto_free char *text = malloc(length + 1);
    if (!text)
        return ls_out_of_memory(in->error);
    json_error_t problem;
    bool ok = read_range(in, PREFIX, length, text);
    *header = ok ? json_loadb(text, length, JSON_REJECT_DUPLICATES, &problem) : NULL;
    *data_start = PREFIX + length;
    if (ok && !json_is_object(*header))
        ok = ls_fail(in->error, LS_INVALID, "the header is not a JSON object%s%s",
                     *header ? "" : ": ", *header ? "" : problem.text);
    return ok;
}

static bool read_metadata(const reader *in, json_t *json) {
    if (!json || json_is_null(json))
        return true;
    if (!json_is_object(json))
        return ls_fail(in->error, LS_INVALID, "%s is not an object", metadata_key);
    ls_property *next = LS_NEW(in->arena, ls_property, json_object_size(json));
    if (!next)
        return ls_out_of_memory(in->error);
    in->archive->metadata = next;
    LS_EACH_MEMBER(key, value, json) {
        if (!json_is_string(value))
            return ls_fail(in->error, LS_INVALID, "the metadata '%s' is not a string", key);
        next->key = ls_arena_format(in->arena, "%s", key);
        next->value = ls_arena_format(in->arena, "%s", json_string_value(value));
        if (!next->key || !next->value)
            return ls_out_of_memory(in->error);
        next++;
        in->archive->n_metadata++;
    }
    return true;
}

static int by_offset(const void *left, const void *right) {
    const entry *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return a->end != b->end ? (a->end < b->end ? -1 : 1) : strcmp(a->name, b->name);
}

/* Sorts the header's entries by offset. They must tile the data, so a small file cannot ask for
 * much memory. */
static bool list_entries(json_t *header, size_t data_size, entry *entries, ls_error *error) {
    size_t count = 0;
    LS_EACH_MEMBER(name, json, header) {
        entry *next = &entries[count++];
        *next = (entry){name, json};
        if (json_unpack(json, "{s:[II!]}", "data_offsets", &next->begin, &next->end) != 0 ||
            next->end < next->begin)
            return ls_fail(error, LS_INVALID, "'%s' has no valid data_offsets", name);
    }
    qsort(entries, count, sizeof *entries, by_offset);
    json_int_t end = 0;
    for (size_t i = 0; i < count; end = entries[i++].end)
        if (entries[i].begin != end)
            return ls_fail(error, LS_INVALID, "the data of '%s' overlaps or leaves a gap",
                           entries[i].name);
    if ((size_t)end != data_size)
        return ls_fail(error, LS_INVALID, "the header describes %lld bytes of data, not %zu", end,
                       data_size);
    return true;
}

/* Integers lie packed at the start of the tensor. Going backwards overwrites none that is unread.
 */
static bool widen_integers(const ls_tensor *tensor, const file_type *from, const reader *in) {
    const bool is_signed = from->name[0] == 'I';
    const uint64_t sign = UINT64_C(1) << (8 * from->size - 1);
    for (int64_t i = ls_elements(&tensor->type) - 1; i >= 0; i--) {
        uint64_t bits = 0;
        memcpy(&bits, (const char *)tensor->data + (size_t)i * from->size, from->size);
        if (!is_signed && bits > INT64_MAX && !in->wraps)
            return ls_fail(in->error, LS_INVALID, "element %lld does not fit i64", (long long)i);
        ((uint64_t *)tensor->data)[i] = is_signed ? (bits ^ sign) - sign : bits;
    }
    return true;
}

static bool read_tensor(const reader *in, const entry *from, size_t data_start, ls_tensor *tensor) {
    const char *dtype = json_string_value(json_object_get(from->json, "dtype"));
    const file_type *stored = NULL;
    for (int i = 0; dtype && i < LS_LENGTH(file_types); i++)
        if (strcmp(file_types[i].name, dtype) == 0)
            stored = &file_types[i];
    if (!stored)
        return ls_fail(in->error, LS_INVALID, "cannot read the dtype %s", dtype ? dtype : "(none)");
    ls_type type = {.dtype = stored->dtype};
    if (!ls_json_to_shape(json_object_get(from->json, "shape"), &type, in->error))
        return false;
    const size_t size = (size_t)ls_elements(&type) * stored->size;
    if ((size_t)(from->end - from->begin) != size)
        return ls_fail(in->error, LS_INVALID, "its shape needs %zu bytes, but it has %lld", size,
                       from->end - from->begin);
    if (!ls_tensor_new(tensor, &type, in->arena, in->error) ||
        !read_range(in, data_start + (size_t)from->begin, size, tensor->data))
        return false;
    for (size_t i = 0; type.dtype == LS_U8 && i < size; i++)
        ((uint8_t *)tensor->data)[i] = ((uint8_t *)tensor->data)[i] != 0;
    return type.dtype != LS_I64 || widen_integers(tensor, stored, in);
}

static bool read_tensors(const reader *in, json_t *header, size_t data_start) {
    const size_t count = json_object_size(header);
    ls_auto_free entry *entries = calloc(count + 1, sizeof *entries);
    if (!entries)
        return ls_out_of_memory(in->error);
    bool ok = list_entries(header, in->size - data_start, entries, in->error);
    for (size_t i = 0; ok && i < count; i++) {
        const char *name = entries[i].name;
        if (in->only && strcmp(name, in->only) != 0)
            continue;
        ls_tensor tensor;
        ok = read_tensor(in, &entries[i], data_start, &tensor)
                 ? ls_archive_add(in->archive, ls_arena_format(in->arena, "%s", name), &tensor,
                                  in->arena, in->error)
                 : ls_fail_within(in->error, "tensor '%s'", name);
    }
    if (ok && in->only && in->archive->count == 0)
        ok = count ? ls_fail(in->error, LS_INVALID, "no tensor '%s'; the first of its %zu is '%s'",
                             in->only, count, entries[0].name)
                   : ls_fail(in->error, LS_INVALID, "no tensor '%s'; it is empty", in->only);
    return ok;
}

/* Closes the file. */
static bool read_archive(const reader *in) {
    *in->archive = (ls_archive){0};
    if (!in->file)
        return ls_out_of_memory(in->error);
    json_auto_t *header = NULL;
    size_t data_start = 0;
    bool ok = read_header(in, &header, &data_start) &&
              read_metadata(in, json_object_get(header, metadata_key));
    json_object_del(header, metadata_key);
    ok = ok && read_tensors(in, header, data_start);
    fclose(in->file);
    return ok;
}

static bool read_file(const char *path, reader in) {
    ls_error *error = in.error;
    struct stat facts;
    /* Opening a named pipe would wait for ever. */
    const bool exists = stat(path, &facts) == 0;
    if (exists && !S_ISREG(facts.st_mode))
        return ls_fail(error, LS_INVALID, "%s: not a regular file", path);
    FILE *file = exists ? fopen(path, "rbe") : NULL;
    if (!file)
        return ls_fail(error, LS_INVALID, "cannot read %s: %s", path, strerror(errno));
    in.file = file;
    in.size = (size_t)facts.st_size;
    return read_archive(&in) || ls_fail_within(error, "%s", path);
}

bool ls_safetensors_decode(ls_buffer bytes, ls_archive *archive, ls_arena *arena, ls_error *error) {
    FILE *file = fmemopen((void *)bytes.data, bytes.size, "rb");
    return read_archive(&(reader){file, bytes.size, NULL, archive, arena, error});
}

bool ls_safetensors_read(const char *path, ls_archive *archive, ls_arena *arena, ls_error *error) {
    return read_file(path, (reader){.archive = archive, arena, error});
}

bool ls_safetensors_read_wrapping(const char *path, ls_archive *archive, ls_arena *arena,
                                  ls_error *error) {
    return read_file(path, (reader){.archive = archive, arena, error, true});
}

bool ls_safetensors_read_one(const char *path, const char *name, ls_tensor *tensor, ls_arena *arena,
                             ls_error *error) {
    ls_archive archive;
    if (!read_file(path, (reader){.only = name, &archive, arena, error}))
        return false;
    *tensor = archive.items[0].tensor;
    return true;
}

static bool describe_archive(const ls_archive *archive, json_t *header, size_t *data_size,
                             ls_error *error) {
    if (archive->n_metadata && json_object_set_new(header, metadata_key, json_object()) != 0)
        return ls_out_of_memory(error);
    for (int i = 0; i < archive->n_metadata; i++)
        if (json_object_set_new(json_object_get(header, metadata_key), archive->metadata[i].key,
                                ls_json_text(archive->metadata[i].value)) != 0)
            return ls_fail(error, LS_INVALID, "cannot store the metadata '%s'",
                           archive->metadata[i].key);
    json_int_t offset = 0;
    for (int i = 0; i < archive->count; i++) {
        const char *name = archive->items[i].name;
        const ls_type *type = &archive->items[i].tensor.type;
        if (json_object_get(header, name) || strcmp(name, metadata_key) == 0)
            return ls_fail(error, LS_INVALID, "the tensor name '%s' is taken", name);
        const json_int_t end = offset + (json_int_t)ls_bytes(type);
        json_t *json =
            json_pack("{s:s, s:o, s:[II]}", "dtype", ls_dtypes[type->dtype].in_safetensors, "shape",
                      ls_json_integers(type->shape, type->ndim), "data_offsets", offset, end);
        if (!json)
            return ls_out_of_memory(error);
        if (json_object_set_new(header, name, json) != 0)
            return ls_fail(error, LS_INVALID, "cannot store the tensor name '%s'", name);
        offset = end;
    }
    *data_size = (size_t)offset;
    return true;
}

/* Spaces after the header align the data, for those who map it. */
static size_t padded_length(const char *header) {
    return (strlen(header) + 7) / 8 * 8;
}

/* The header's text, which the caller frees, and the size of the whole file. */
static char *make_header(const ls_archive *archive, size_t *size, ls_error *error) {
    json_auto_t *header = json_object();
    const bool ok =
        header ? describe_archive(archive, header, size, error) : ls_out_of_memory(error);
    char *text = ok ? json_dumps(header, JSON_COMPACT) : NULL;
    if (ok && !text)
        (void)ls_out_of_memory(error);
    *size += text ? PREFIX + padded_length(text) : 0;
    return text;
}

/* Closes the file, which may be NULL. */
static bool write_archive(FILE *file, const char *header, const ls_archive *archive) {
    const uint64_t length = padded_length(header);
    bool ok = file && fwrite(&length, PREFIX, 1, file) == 1 &&
              fprintf(file, "%-*s", (int)length, header) >= 0;
    for (int i = 0; ok && i < archive->count; i++) {
        const ls_tensor *tensor = &archive->items[i].tensor;
        const size_t size = ls_bytes(&tensor->type);
        ok = size == 0 || fwrite(tensor->data, size, 1, file) == 1;
    }
    return file && fclose(file) == 0 && ok;
}

bool ls_safetensors_encode(const ls_archive *archive, ls_buffer *bytes, ls_arena *arena,
                           ls_error *error) {
    size_t size = 0;
    ls_auto_free char *header = make_header(archive, &size, error);
    if (!header)
        return false;
    char *data = LS_NEW(arena, char, size + 1); /* fmemopen ends what it writes with a NUL */
    const bool ok = data && write_archive(fmemopen(data, size + 1, "wb"), header, archive);
    *bytes = (ls_buffer){data, size};
    return ok || ls_out_of_memory(error);
}

bool ls_safetensors_write(const char *path, const ls_archive *archive, ls_error *error) {
    ls_auto_free char *header = make_header(archive, &(size_t){0}, error);
    if (!header)
        return false;
    FILE *file = fopen(path, "wbe");
    const bool opened = file,
               ok = write_archive(file, header, archive) ||
                    ls_fail(error, LS_FAILED, "cannot write %s: %s", path, strerror(errno));
    if (opened && !ok)
        unlink(path);
    return ok;
}
