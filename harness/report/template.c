#include "harness/report/template.h"

#include <string.h>

/* In JSON, < occurs only in strings. Without it nothing can end the script element early. */
static int print_without_tags(const char *bytes, size_t length, void *out) {
    for (const char *tag = NULL; (tag = memchr(bytes, '<', length));) {
        const size_t before = (size_t)(tag - bytes);
        fwrite(bytes, 1, before, out);
        fputs("\\u003c", out);
        bytes += before + 1;
        length -= before + 1;
    }
    fwrite(bytes, 1, length, out);
    return 0;
}

bool ls_print_embedded_json(FILE *out, const json_t *json) {
    return json_dump_callback(json, print_without_tags, out, JSON_COMPACT) == 0;
}

bool ls_fill_template(FILE *out, const char *markup, ls_slot_filler *fill, const json_t *record,
                      const json_t *overview) {
    for (const char *open = NULL; (open = strstr(markup, "{{"));) {
        const int length = (int)strcspn(open + 2, "}");
        char slot[16];
        snprintf(slot, sizeof slot, "%.*s", length, open + 2);
        fwrite(markup, 1, (size_t)(open - markup), out);
        if (!fill(out, slot, record, overview))
            return false;
        markup = open + length + 4;
    }
    fputs(markup, out);
    return true;
}
