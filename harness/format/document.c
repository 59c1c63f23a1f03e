#include "harness/format/document.h"

static const char key[] = "lockstep";

bool ls_attach_document(ls_archive *archive, json_t *json, ls_arena *arena, ls_error *error) {
    const size_t length = json_dumpb(json, NULL, 0, JSON_COMPACT);
    char *text = LS_NEW(arena, char, length + 1);
    ls_property *property = LS_NEW(arena, ls_property, 1);
    const bool ok =
        length && text && property && json_dumpb(json, text, length, JSON_COMPACT) == length;
    json_decref(json);
    if (!ok)
        return ls_out_of_memory(error);
    *property = (ls_property){key, text};
    archive->metadata = property;
    archive->n_metadata = 1;
    return true;
}

json_t *ls_parse_document(const ls_archive *archive, ls_error *error) {
    const char *text = ls_archive_metadata(archive, key);
    json_error_t problem;
    json_t *json = text ? json_loads(text, JSON_REJECT_DUPLICATES, &problem) : NULL;
    if (!text)
        ls_error_set(error, LS_INVALID, "the metadata has no key \"%s\"", key);
    else if (!json)
        ls_error_set(error, LS_INVALID, "the metadata \"%s\" is not JSON: %s", key, problem.text);
    return json;
}
