#include "harness/runner/query.h"

#include "harness/base/json.h"
#include "harness/runner/quote.h"

#include <string.h>

typedef enum { FILTER, TAG, ID, KINDS } term_kind;

struct ls_term {
    term_kind kind;
    const char *text;
    bool matched, held_back; /* a case that may run, and one that must be asked for */
};

ls_flag_table ls_query_flags(ls_case_query *query) {
    return (ls_flag_table){{
        {"filter", "TEXT", "Only cases whose id contains the text; may be repeated",
         .words = &query->filters},
        {"tags", "LIST", "Only cases with one of these comma-separated tags", .list = &query->tags},
        {"skip-tags", "LIST", "No case with one of these tags", .list = &query->skipped_tags},
        {"id", "ID", "Only the case with exactly this id; may be repeated", .words = &query->ids},
        {"all", NULL, "Also the cases tagged slow or large; burn cases need --tags burn",
         .on = &query->all},
        {"shard", "I/N", "Only every Nth case, from the Ith; `lockstep merge` joins the reports",
         .text = &query->shard},
    }};
}

static bool has_tag(const json_t *listing, const ls_names *tags) {
    LS_EACH_AT(tag, listing, "tags")
        if (ls_names_contain(tags, json_string_value(tag)))
            return true;
    return false;
}

bool ls_is_tagged(const json_t *listing, const char *tag) {
    return has_tag(listing, &(ls_names){&tag, 1});
}

bool ls_is_heavy(const json_t *listing) {
    return ls_is_tagged(listing, "large") || ls_is_tagged(listing, "burn");
}

/* Ids are compared as they are printed, so that what a user copies from a log finds its case. */
bool ls_start_choosing(ls_chooser *chooser, ls_arena *arena, const ls_case_query *query,
                       ls_error *error) {
    const ls_names *lists[KINDS] = {&query->filters, &query->tags, &query->ids};
    *chooser =
        (ls_chooser){query, LS_NEW(arena, struct ls_term,
                                   query->filters.count + query->tags.count + query->ids.count)};
    bool ok = chooser->terms;
    for (int kind = 0; kind < KINDS; kind++) {
        for (int i = 0; ok && i < lists[kind]->count; i++) {
            const char *given = lists[kind]->items[i],
                       *text = kind == TAG ? given : ls_printed_text(arena, given);
            chooser->terms[chooser->n_terms++] = (struct ls_term){(term_kind)kind, text};
            ok = text;
        }
    }
    return ok || ls_out_of_memory(error);
}

static bool is_asked_by_tag(const ls_case_query *query, const json_t *listing, const char *tag) {
    return ls_is_tagged(listing, tag) && ls_names_contain(&query->tags, tag);
}

static ls_choice hold_back(const ls_case_query *query, const json_t *listing, bool heavy) {
    if (query->ids.count)
        return LS_CHOSEN;
    if (ls_is_heavy(listing) && !heavy && !is_asked_by_tag(query, listing, "burn") &&
        !is_asked_by_tag(query, listing, "large") &&
        !(ls_is_tagged(listing, "large") && (query->all || query->large)))
        return LS_TOO_HEAVY;
    const bool slow =
        ls_is_tagged(listing, "slow") && !query->all && !is_asked_by_tag(query, listing, "slow");
    return slow ? LS_TOO_SLOW : LS_CHOSEN;
}

bool ls_choose(ls_chooser *chooser, const json_t *listing, bool heavy, ls_choice *choice) {
    ls_auto_arena arena = {0};
    const char *id = ls_printed_text(&arena, ls_text_at(listing, "id"));
    bool given[KINDS] = {0}, met[KINDS] = {0};
    *choice = hold_back(chooser->query, listing, heavy);
    for (int i = 0; id && i < chooser->n_terms; i++) {
        struct ls_term *term = &chooser->terms[i];
        const bool matches = term->kind == TAG  ? ls_is_tagged(listing, term->text)
                             : term->kind == ID ? strcmp(id, term->text) == 0
                                                : strstr(id, term->text) != NULL;
        given[term->kind] = true;
        met[term->kind] |= matches;
        *(*choice == LS_CHOSEN ? &term->matched : &term->held_back) |= matches;
    }
    if (memcmp(given, met, sizeof met) != 0 || has_tag(listing, &chooser->query->skipped_tags))
        *choice = LS_NOT_WANTED;
    return id != NULL;
}

bool ls_check_terms(const ls_chooser *chooser, bool all, ls_error *error) {
    static const char *const words[KINDS] = {"an id that contains", "the tag", "the id"};
    for (int i = 0; i < chooser->n_terms; i++) {
        const struct ls_term *term = &chooser->terms[i];
        if (term->matched || !(all || term->kind == ID))
            continue;
        if (term->held_back)
            return ls_fail(error, LS_INVALID,
                           "only slow, large or burn cases have %s '%s'; see --all and --tags",
                           words[term->kind], term->text);
        return ls_fail(error, LS_INVALID, "no case has %s '%s'; see `lockstep list`",
                       words[term->kind], term->text);
    }
    return true;
}
