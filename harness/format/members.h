/* C structs to and from JSON objects, described once by a table of their members. */
#ifndef LS_FORMAT_MEMBERS_H
#define LS_FORMAT_MEMBERS_H

#include "harness/base/json.h"
#include "reference/graph/job.h"

typedef enum {
    LS_MEMBER_BOOL,
    LS_MEMBER_INT,
    LS_MEMBER_INT64,
    LS_MEMBER_DOUBLE,
    LS_MEMBER_TEXT,   /* const char *; NULL is written as "" */
    LS_MEMBER_CHOICE, /* an enum, written as one of `choices` */
    LS_MEMBER_NAMES,  /* ls_names */
    LS_MEMBER_TYPE,   /* ls_type, as {"dtype", "shape"} */
    LS_MEMBER_RECORD, /* a struct with its own `members` */
} ls_member_kind;

/* Tables end with a NULL key, and lists of choices with NULL. */
typedef struct ls_member {
    const char *key;
    ls_member_kind kind;
    size_t offset;
    const char *const *choices;
    const struct ls_member *members;
    /* A list is a pointer to items of that kind, and an int that counts them. */
    size_t item_size, count_offset;
    const void *blank; /* what an item holds before it is read; or zeros */
    bool may_be_null;  /* the count is a member too, and holds without the list */
} ls_member;

#define LS_MEMBER(record, name, member_kind, ...)                                                  \
    { #name, LS_MEMBER_##member_kind, offsetof(record, name), __VA_ARGS__ }
#define LS_LIST_MEMBER(record, name, count, item_kind, ...)                                        \
    LS_MEMBER(record, name, item_kind, .item_size = sizeof *((record *)0)->name,                   \
              .count_offset = offsetof(record, count), __VA_ARGS__)

/* These return NULL only when memory is exhausted. */
json_t *ls_record_json(const ls_member *members, const void *record);
json_t *ls_names_json(const ls_names *names);
json_t *ls_type_json(const ls_type *type);

/* A member whose key is absent keeps its value; other keys are ignored. Text goes into the arena.
 */
bool ls_record_from_json(const json_t *json, const ls_member *members, void *record,
                         ls_arena *arena, ls_error *error);
/* The same, but it refuses a key that has no member, at any depth. */
bool ls_record_from_json_strictly(const json_t *json, const ls_member *members, void *record,
                                  ls_arena *arena, ls_error *error);
bool ls_names_from_json(const json_t *json, ls_names *names, ls_arena *arena, ls_error *error);

/* Checks a document's "format" and "version". */
bool ls_check_format(const json_t *json, const char *format, int version, ls_error *error);

#endif
