/* A run is cut down to a letter for each case, the causes of its failures, and the share that each
 * judge used of its bound. That is a hundredth of a report, so a site can hold all its runs and
 * needs neither their reports nor their evidence again. */
#include "harness/fleet/runs.h"

#include "harness/report/causes.h"
#include "reference/base/glob.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Worst first. */
static const struct {
    const char *status;
    char letter;
} letters[] = {{"fail", 'f'},  {"error", 'e'}, {"timeout", 't'}, {"inconclusive", 'i'},
               {"xfail", 'x'}, {"xpass", 'X'}, {"pass", 'p'},    {"unsupported", 'u'}};

static int rank_of(char letter) {
    int rank = 0;
    while (rank < LS_LENGTH(letters) && letters[rank].letter != letter)
        rank++;
    return rank;
}

static char letter_of(const json_t *result) {
    for (int i = 0; i < LS_LENGTH(letters); i++)
        if (ls_status_is(result, letters[i].status))
            return letters[i].letter;
    return '.';
}

bool ls_letter_is_bad(char letter) {
    return rank_of(letter) <= rank_of('i');
}

bool ls_letter_is_good(char letter) {
    return letter == 'p' || letter == 'X';
}

char ls_letter_at(const json_t *run, size_t number) {
    const json_t *text = json_object_get(run, "statuses");
    return (char)(number < json_string_length(text) ? json_string_value(text)[number] : '.');
}

double ls_next_share(const char **list) {
    char *end = NULL;
    const double share = strtod(*list, &end);
    const bool known = end > *list;
    *list = end + strcspn(end, ",");
    *list += **list != '\0';
    return known ? share : NAN;
}

/* A run, while its results come in any order. */
typedef struct {
    ls_arena arena;
    size_t count;
    char *statuses;
    const char **causes;
    json_t *judges; /* each name's place in `shares` */
    double **shares;
} row;

static bool number_case(const ls_run_log *log, const char *id) {
    return json_object_get(log->numbers, id) ||
           (json_object_set_new(log->numbers, id,
                                json_integer((json_int_t)json_array_size(log->cases))) == 0 &&
            json_array_append_new(log->cases, json_string(id)) == 0);
}

/* Once all its cases have their numbers. */
static bool start_row(row *in, const ls_run_log *log) {
    in->count = json_array_size(log->cases);
    in->statuses = LS_NEW(&in->arena, char, in->count + 1);
    in->causes = LS_NEW(&in->arena, const char *, in->count);
    in->judges = json_object();
    if (in->statuses)
        memset(in->statuses, '.', in->count);
    return in->statuses && in->causes && in->judges;
}

static bool enter_share(row *in, const char *judge, size_t number, double share) {
    const int known = (int)json_object_size(in->judges);
    if (!(share >= 0))
        return true;
    if (!json_object_get(in->judges, judge)) {
        in->shares =
            (double **)ls_arena_grow(&in->arena, (void *)in->shares, known, sizeof(double *));
        double *fresh = LS_NEW(&in->arena, double, in->count);
        if (!in->shares || !fresh || json_object_set_new(in->judges, judge, json_integer(known)))
            return false;
        for (size_t i = 0; i < in->count; i++)
            fresh[i] = NAN;
        in->shares[known] = fresh;
    }
    double *cell = &in->shares[ls_integer_at(in->judges, judge)][number];
    *cell = fmax(*cell, fmin(share, 1e9));
    return true;
}

/* Some judges only compare bits, and use no share of anything. Their lists are left out. */
static json_t *add_shares(json_t *shares, row *in, const char *judge, const double *values) {
    char *text = LS_NEW(&in->arena, char, 16 * in->count + 1), *end = text;
    bool used = false;
    for (size_t i = 0; text && i < in->count; i++) {
        end += isnan(values[i]) ? 0 : snprintf(end, 15, "%.3g", values[i]);
        *end++ = ',';
        used = used || values[i] > 0;
    }
    return used || !text ? ls_json_with(shares, judge, json_string(text)) : shares;
}

/* Takes over `run`, and frees the row. */
static bool end_row(row *in, const ls_run_log *log, json_t *run, bool ok) {
    json_t *shares = json_object(), *causes = json_object();
    while (ok && in->count > 0 && in->statuses[in->count - 1] == '.')
        in->statuses[--in->count] = '\0';
    LS_EACH_MEMBER(judge, place, ok ? in->judges : NULL)
        shares = add_shares(shares, in, judge, in->shares[json_integer_value(place)]);
    for (size_t i = 0; ok && i < in->count; i++) {
        const char *cause = in->causes[i];
        if (cause && !json_object_get(causes, cause))
            causes = ls_json_with(causes, cause, json_array());
        ok = !cause || json_array_append_new(json_object_get(causes, cause),
                                             json_integer((json_int_t)i)) == 0;
    }
    run = ls_json_with(run, "statuses", json_string(in->statuses));
    run = ls_json_with(ls_json_with(run, "causes", causes), "shares", shares);
    json_decref(in->judges);
    ls_arena_free(&in->arena);
    return json_array_append_new(log->runs, run) == 0 && ok;
}

static bool enter_result(row *in, const ls_run_log *log, const json_t *result) {
    const size_t number = (size_t)ls_integer_at(log->numbers, ls_text_at(result, "id"));
    const char letter = letter_of(result);
    bool ok = true;
    if (rank_of(letter) < rank_of(in->statuses[number])) {
        in->statuses[number] = letter;
        if (ls_letter_is_bad(letter)) {
            json_auto_t *cause = ls_cause_of(result);
            in->causes[number] =
                cause ? ls_arena_format(&in->arena, "%s", json_string_value(cause)) : NULL;
            ok = in->causes[number];
        }
    }
    const json_t *first = json_array_get(json_object_get(result, "runs"), 0);
    LS_EACH_MEMBER(judge, entry, json_object_get(first, "judges"))
        ok = ok && enter_share(in, judge, number, ls_largest_share(result, judge));
    return ok;
}

/* Versions are left out: to see what they change is the point of a history. */
static json_t *name_track(const json_t *setup) {
    const char *model = ls_text_at(setup, "model");
    json_t *name =
        json_sprintf("%s%s%s", ls_text_at(setup, "backend.name"), *model ? " on " : "", model);
    json_auto_t *options = json_array();
    LS_EACH_MEMBER(key, value, setup) {
        const char *option = ls_after_prefix(key, "request.option.");
        size_t at = 0;
        while (option && at < json_array_size(options) &&
               strcmp(json_string_value(json_array_get(options, at)), option) < 0)
            at++;
        if (option && json_array_insert_new(options, at, json_string(option)) != 0) {
            json_decref(name);
            return NULL;
        }
    }
    LS_EACH_ITEM(option, name ? options : NULL) {
        json_auto_t *start = name;
        name = json_sprintf("%s, %s", json_string_value(start), json_string_value(option));
    }
    return name;
}

static json_t *describe_run(const json_t *shards) {
    const json_t *first = json_array_get(shards, 0), *part = json_object_get(first, "part");
    json_auto_t *cards = ls_cards_used(part, "");
    json_auto_t *setup = cards ? ls_setup_of(part, json_object_get(first, "cases"), cards) : NULL;
    json_t *fingerprints = json_array();
    bool complete = true;
    LS_EACH_ITEM(own, shards) {
        fingerprints = ls_json_plus(fingerprints, json_incref(json_object_get(own, "fingerprint")));
        complete = complete && ls_flag_at(json_object_get(own, "part"), "complete");
    }
    const json_int_t count = ls_integer_at(json_object_get(part, "shard"), "count");
    return json_pack(
        "{so ss ss ss ss ss sb sb sb so sO}", "track", name_track(setup), "started",
        ls_text_at(part, "started"), "commit", ls_text_at(part, "commit"), "label",
        ls_given_label(part), "host", ls_text_at(json_object_get(part, "host"), "name"),
        "planted_fault", ls_text_at(json_object_get(part, "backend"), "planted_fault"), "gpu",
        ls_ran_on_gpu(part), "complete", complete, "all_shards",
        (json_int_t)json_array_size(shards) >= count, "fingerprints", fingerprints, "setup", setup);
}

static bool log_run(const ls_run_log *log, const json_t *shards) {
    row in = {0};
    bool ok = true;
    LS_EACH_ITEM(own, shards) {
        LS_EACH_AT(result, own, "cases")
            ok = ok && number_case(log, ls_text_at(result, "id"));
    }
    ok = ok && start_row(&in, log);
    LS_EACH_ITEM(own, shards) {
        LS_EACH_AT(result, own, "cases")
            ok = ok && enter_result(&in, log, result);
    }
    return end_row(&in, log, describe_run(shards), ok);
}

bool ls_log_parts(void *log, const char *path, const json_t *parts) {
    (void)path;
    json_auto_t *runs = json_object();
    bool ok = runs;
    LS_EACH_ITEM(own, parts) {
        const char *label = ls_part_label(json_object_get(own, "part"));
        ok =
            ok &&
            (json_object_get(runs, label) || json_object_set_new(runs, label, json_array()) == 0) &&
            json_array_append(json_object_get(runs, label), own) == 0;
    }
    LS_EACH_MEMBER(label, shards, runs)
        ok = ok && log_run(log, shards);
    return ok;
}

/* `numbers` gives each of the stored run's cases its number in the log. */
static bool log_stored_run(const ls_run_log *log, const json_t *run, const size_t *numbers,
                           size_t count) {
    row in = {0};
    bool ok = start_row(&in, log);
    for (size_t i = 0; ok && i < count; i++)
        in.statuses[numbers[i]] = ls_letter_at(run, i);
    LS_EACH_MEMBER(cause, places, json_object_get(run, "causes")) {
        LS_EACH_ITEM(place, ok ? places : NULL)
            in.causes[numbers[json_integer_value(place)]] = cause;
    }
    LS_EACH_MEMBER(judge, text, json_object_get(run, "shares")) {
        const char *list = json_string_value(text);
        for (size_t i = 0; ok && i < count; i++)
            ok = enter_share(&in, judge, numbers[i], ls_next_share(&list));
    }
    return end_row(&in, log, ls_copy_object(run), ok);
}

/* What the schema cannot say. */
static bool fits(const json_t *run, size_t count) {
    const char *statuses = ls_text_at(run, "statuses");
    bool ok = strlen(statuses) <= count;
    for (const char *at = statuses; *at; at++)
        ok = ok && (*at == '.' || rank_of(*at) < LS_LENGTH(letters));
    LS_EACH_MEMBER(cause, places, json_object_get(run, "causes")) {
        LS_EACH_ITEM(place, places)
            ok = ok && (size_t)json_integer_value(place) < count;
    }
    return ok;
}

bool ls_log_history(void *context, const char *path, const json_t *history) {
    const ls_run_log *log = context;
    const size_t count = json_array_size(json_object_get(history, "cases"));
    LS_EACH_AT(run, history, "runs")
        if (!fits(run, count))
            return ls_add_finding(log->reader.document, "damaged", ls_json_text(path),
                                  json_sprintf("runs[%zu] does not fit its list of cases", run_at));
    ls_auto_free size_t *numbers = calloc(count + 1, sizeof *numbers);
    bool ok = numbers;
    LS_EACH_AT(id, history, "cases") {
        ok = ok && number_case(log, json_string_value(id));
        if (ok)
            numbers[id_at] = (size_t)ls_integer_at(log->numbers, json_string_value(id));
    }
    LS_EACH_AT(run, history, "runs") {
        bool fresh = false, repeated = false;
        LS_EACH_AT(fingerprint, run, "fingerprints") {
            ok = ok &&
                 ls_check_repeat(&log->reader, json_string_value(fingerprint), path, &repeated);
            fresh = fresh || !repeated;
        }
        ok = ok && (!fresh || log_stored_run(log, run, numbers, count));
    }
    return ok;
}
