#include "harness/runner/quote.h"

#include "harness/report/report.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* Closes a stream from open_memstream, and moves its text into the arena. */
static const char *take_text(ls_arena *arena, FILE *stream, char **buffer) {
    const bool written = !ferror(stream);
    const bool closed = fclose(stream) == 0;
    const char *text = written && closed && *buffer ? ls_arena_format(arena, "%s", *buffer) : NULL;
    free(*buffer);
    return text;
}

const char *ls_printed_text(ls_arena *arena, const char *text) {
    char *buffer = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&buffer, &size);
    if (!stream)
        return NULL;
    ls_print_text(stream, text);
    return take_text(arena, stream, &buffer);
}

static bool is_plain(char c) {
    return isalnum((unsigned char)c) || c == '/' || c == '.' || c == '_';
}

static bool needs_quotes(const char *word) {
    for (const char *c = word; *c; c++)
        if (!is_plain(*c) && !strchr("-+,:@", *c))
            return true;
    return !*word;
}

static void put_in_quotes(FILE *out, const char *word) {
    fputc('\'', out);
    for (const char *c = word; *c; c++) {
        if (*c == '\'')
            fputs("'\\''", out);
        else
            fputc(*c, out);
    }
    fputc('\'', out);
}

/* $'...' would be shorter, but dash lacks it. The shell strips final newlines from what a command
 * prints, so those follow in quotes. */
static void put_through_printf(FILE *out, const char *word) {
    const char *end = word + strlen(word);
    while (end > word && end[-1] == '\n')
        end--;
    fputs("\"$(printf '", out);
    for (const char *c = word; c < end; c++) {
        if (is_plain(*c))
            fputc(*c, out);
        else
            fprintf(out, "\\%03o", (unsigned char)*c);
    }
    fputs("')\"", out);
    if (*end)
        put_in_quotes(out, end);
}

const char *ls_shell_command(ls_arena *arena, const ls_names *words) {
    char *buffer = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&buffer, &size);
    if (!out)
        return NULL;
    for (int i = 0; i < words->count; i++) {
        const char *word = words->items[i], *printed = ls_printed_text(arena, word);
        fputs(i ? " " : "", out);
        if (!needs_quotes(word))
            fputs(word, out);
        else if (printed && strcmp(printed, word) == 0)
            put_in_quotes(out, word);
        else
            put_through_printf(out, word);
    }
    return take_text(arena, out, &buffer);
}
