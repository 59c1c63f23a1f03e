#include "harness/report/text.h"

#include "harness/base/json.h"
#include "harness/report/record.h"

#include <string.h>

/* Controls, line and paragraph separators, direction overrides, and what XML forbids. */
static bool is_unsafe(unsigned long point) {
    return point < 0x20 || (point >= 0x7f && point < 0xa0) ||
           (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069) ||
           point == 0xfffe || point == 0xffff;
}

void ls_print_span(FILE *out, const char *text, size_t length, ls_syntax syntax) {
    for (size_t at = 0; at < length;) {
        unsigned long point = 0;
        const size_t valid = ls_utf8_decode(text + at, length - at, &point);
        if (!valid)
            fprintf(out, "\\x%02x", (unsigned char)text[at]);
        else if (is_unsafe(point))
            fprintf(out, point < 0x80 ? "\\x%02lx" : "\\u%04lx", point);
        else if (syntax == LS_MARKUP && valid == 1 && strchr("<>&\"'", text[at]))
            fprintf(out, "&#%lu;", point);
        else
            fwrite(text + at, 1, valid, out);
        at += valid ? valid : 1;
    }
}

void ls_print_text(FILE *out, const char *text) {
    ls_print_span(out, text, strlen(text), LS_PLAIN);
}

void ls_say(const char *before, const char *text, const char *after) {
    fputs(before, stdout);
    ls_print_text(stdout, text);
    fputs(after, stdout);
}

void ls_print_output(FILE *out, const char *output) {
    for (bool fresh = true; *output;) {
        const size_t length = strcspn(output, "\t\n"); /* Lua's print puts tabs between values */
        fputs(fresh ? "  | " : "", out);
        ls_print_span(out, output, length, LS_PLAIN);
        output += length;
        fresh = *output != '\t' || !output[1];
        fputc(fresh ? '\n' : ' ', out);
        output += *output != '\0';
    }
}

void ls_print_markup(FILE *out, const char *text) {
    ls_print_span(out, text, strlen(text), LS_MARKUP);
}

void ls_print_lines(FILE *out, const char *text, const char *indent, ls_syntax syntax) {
    for (;;) {
        for (; *text == '\t'; text++) /* as in Lua's tracebacks */
            fputs("  ", out);
        const size_t length = strcspn(text, "\n");
        ls_print_span(out, text, length, syntax);
        text += length;
        if (!text[0] || !text[1])
            return;
        fprintf(out, "\n%s", indent);
        text++;
    }
}

enum { LONGEST_FENCE = 32 }; /* parsers give up on much longer ones */

void ls_print_code(FILE *out, const char *text) {
    const size_t limit = ls_clipped_length(text, LS_SPAN_BYTES);
    size_t length = 0;
    int fence = 1;
    for (int run = 0; length < limit && fence < LONGEST_FENCE; length++) {
        run = text[length] == '`' ? run + 1 : 0;
        fence = run < fence ? fence : run + 1;
    }
    char ticks[LONGEST_FENCE];
    memset(ticks, '`', sizeof ticks);
    const char *padding = fence > 1 || length == 0 || *text == ' ' ? " " : "";
    fprintf(out, "%.*s%s", fence, ticks, padding);
    ls_print_span(out, text, length, LS_PLAIN);
    fprintf(out, "%s%s%.*s", text[length] ? "…" : "", padding, fence, ticks);
}

const char *ls_mark_of(const char *tone) {
    return strcmp(tone, "gpu") == 0    ? "✅"
           : strcmp(tone, "cpu") == 0  ? "🔵"
           : strcmp(tone, "fail") == 0 ? "❌"
                                       : "⚠️";
}

size_t ls_clipped_length(const char *text, size_t limit) {
    size_t length = strnlen(text, limit);
    while (length > 0 && ((unsigned char)text[length] & 0xc0) == 0x80)
        length--;
    return length;
}

json_t *ls_result_name(const json_t *result, bool with_seed) {
    const char *device = ls_text_at(result, "device");
    char seed[32] = "";
    if (with_seed)
        snprintf(seed, sizeof seed, " (seed %lld)", (long long)ls_integer_at(result, "seed"));
    return json_sprintf("%s%s%s%s", ls_text_at(result, "id"), *device ? " on " : "", device, seed);
}
