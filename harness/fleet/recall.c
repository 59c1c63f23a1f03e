/* Three quarters of a report are the `runs` of its cases, and equal cards write those alike, byte
 * for byte. So a text that an accepted report had in that place is not parsed and checked again: it
 * is cut out before the parser sees it, and its value is shared afterwards.
 *
 * Nothing damaged can hide in a cut, since only text that is known to be sound is cut. All else
 * goes to the parser, so the search for the cuts needs to be right only about valid JSON. */
#include "harness/fleet/recall.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Within so many brackets are a record's keys, its cases, and their keys. */
enum { IN_RECORD = 1, IN_CASES = 2, IN_CASE = 3 };
enum { REPORTS_KNOWN = 2 }; /* past about so many reports' worth, all is forgotten */

typedef struct {
    ls_recall *recall;
    char *kept;         /* the end of the text that stays, which is moved up in place */
    const char *unread; /* the start of what is neither moved nor cut yet */
} cutter;

static void keep_up_to(cutter *in, const char *end) {
    memmove(in->kept, in->unread, (size_t)(end - in->unread));
    in->kept += end - in->unread;
    in->unread = end;
}

/* Line ends stay, so that the parser's messages name the file's own lines. */
static bool note_runs(cutter *in, const char *text, size_t length, json_int_t number) {
    json_t *known = json_object_getn(in->recall->known, text, length);
    json_t *runs = known ? json_incref(known) : json_stringn_nocheck(text, length);
    if (known) {
        const char *close = text + length - 1;
        keep_up_to(in, text + 1);
        for (const char *at = text + 1; (at = memchr(at, '\n', (size_t)(close - at))); at++)
            *in->kept++ = '\n';
        in->unread = close;
    }
    json_t *place = ls_json_plus(ls_json_plus(json_array(), json_integer(number)), runs);
    return json_array_append_new(in->recall->places, place) == 0;
}

/* The quote that closes the string which `at` opens, or the last byte of the text. */
static const char *end_of_string(const char *at) {
    for (at++; *at != '"'; at++) {
        at += *at == '\\';
        if (!*at)
            return at - 1;
    }
    return at;
}

static bool is_key(const char *string, const char *quoted) {
    return strncmp(string, quoted, strlen(quoted)) == 0;
}

static bool cut_known(cutter *in) {
    const char *string = "", *runs = NULL; /* the last string before a bracket is its key */
    bool in_cases = false, ok = true;
    json_int_t depth = 0, number = -1;
    for (const char *at = in->unread; ok && *at; at++) {
        if (*at == '"') {
            string = at;
            at = end_of_string(at);
        } else if (*at == '{' || *at == '[') {
            if (depth == IN_RECORD)
                in_cases = is_key(string, "\"cases\"");
            number += in_cases && depth == IN_CASES;
            if (in_cases && depth == IN_CASE && is_key(string, "\"runs\""))
                runs = at;
            depth++;
        } else if ((*at == '}' || *at == ']') && --depth == IN_CASE && runs) {
            ok = note_runs(in, runs, (size_t)(at + 1 - runs), number);
            runs = NULL;
            string = "";
        }
    }
    return ok;
}

/* The file's bytes and a NUL; or NULL, with the reason in errno. */
static char *read_bytes(const char *path, size_t *length) {
    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;
    char *text = NULL;
    size_t room = 0;
    /* This stops after a NUL, at which the parser stops too. */
    const ssize_t count = getdelim(&text, &room, '\0', file);
    const int reason = errno;
    if (count < 0) {
        free(text);
        text = feof(file) ? calloc(1, 1) : NULL;
    }
    *length = count < 0 ? 0 : (size_t)count;
    fclose(file);
    errno = reason;
    return text;
}

json_t *ls_read_unknown(ls_recall *recall, const char *path, ls_error *error) {
    size_t length = 0;
    ls_auto_free char *text = read_bytes(path, &length);
    if (!text)
        return errno == ENOMEM
                   ? ls_no_memory(error)
                   : ls_fail_null(error, LS_INVALID, "cannot read %s: %s", path, strerror(errno));
    json_decref(recall->places);
    recall->places = json_array();
    cutter in = {recall, text, text};
    if (!recall->places || !cut_known(&in))
        return ls_no_memory(error);
    keep_up_to(&in, text + length);
    json_error_t problem;
    json_t *json = json_loadb(text, (size_t)(in.kept - text), JSON_REJECT_DUPLICATES, &problem);
    return json ? json
                : ls_fail_null(error, LS_INVALID, "%s:%d: not valid JSON: %s", path, problem.line,
                               problem.text);
}

bool ls_fill_in_known(ls_recall *recall, json_t *record) {
    const json_t *cases = json_object_get(record, "cases");
    if (!recall->known ||
        json_object_size(recall->known) > REPORTS_KNOWN * json_array_size(cases)) {
        json_decref(recall->known);
        recall->known = json_object();
    }
    bool ok = recall->known;
    LS_EACH_ITEM(place, recall->places) {
        json_t *result =
            json_array_get(cases, (size_t)json_integer_value(json_array_get(place, 0)));
        json_t *runs = json_array_get(place, 1);
        const int status = json_is_string(runs)
                               ? json_object_setn_nocheck(recall->known, json_string_value(runs),
                                                          json_string_length(runs),
                                                          json_object_get(result, "runs"))
                               : json_object_set(result, "runs", runs);
        ok = ok && status == 0;
    }
    return ok;
}

void ls_free_recall(ls_recall *recall) {
    json_decref(recall->known);
    json_decref(recall->places);
}
