/* report.json: one line for each key and for each case, which suits grep and version control. */
#include "harness/report/formats.h"

static bool print_value(FILE *out, const json_t *value) {
    return json_dumpf(value, out, JSON_ENCODE_ANY) == 0;
}

static bool print_member(FILE *out, const char *key, const json_t *value) {
    json_auto_t *name = json_string(key);
    bool ok = name && print_value(out, name);
    fputs(": ", out);
    if (!json_is_object(json_array_get(value, 0)))
        return ok && print_value(out, value);
    for (size_t i = 0; ok && i < json_array_size(value); i++) {
        fputs(i ? ",\n    " : "[\n    ", out);
        ok = print_value(out, json_array_get(value, i));
    }
    fputs("\n  ]", out);
    return ok;
}

bool ls_format_json(FILE *out, const json_t *record, const json_t *overview) {
    (void)overview;
    const char *separator = "\n  ";
    fputc('{', out);
    LS_EACH_MEMBER(key, value, record) {
        fputs(separator, out);
        if (!print_member(out, key, value))
            return false;
        separator = ",\n  ";
    }
    fputs("\n}\n", out);
    return true;
}
