/* The outcome of a vote, in words. */
#include "harness/base/exit_status.h"
#include "harness/fleet/ballots.h"
#include "harness/fleet/fleet.h"

static const ls_finding_kind kinds[] = {
    {"named", "Cards that disagree with their equals, or fail"},
    {"ties", "Disagreements that no majority settles"},
    {"idle", "Hosts that tested nothing"},
    LS_SOURCE_FINDINGS,
    {"common", "Failures that all cards share"},
    {"unrepeatable", "Cases that do not repeat, and were not voted on"},
    {"alone", "Cards that were compared with none"},
    {"left_out", "Cards that left cases out"},
    {"slow", "Slow cards"},
    {"hot", "Hot cards"},
    {"groups", "Groups of equals"},
};

static const char *plural(size_t count) {
    return count == 1 ? "" : "s";
}

static json_t *add_voter(json_t *document, const char *kind, const ls_voter *voter, json_t *text) {
    json_t *entry = ls_add_finding(document, kind, json_string(""), text);
    return json_object_update(entry, voter->identity) == 0 ? entry : NULL;
}

static json_t *word_charges(const ls_group *group, const ls_voter *voter) {
    size_t failed = 0;
    LS_EACH_ITEM(charge, voter->charges)
        failed += ls_flag_at(charge, "failed");
    const size_t differing = json_array_size(voter->charges) - failed;
    char differs[96] = "", fails[48] = "";
    if (differing)
        snprintf(differs, sizeof differs, "disagrees in %zu of %d results, among %d equals",
                 differing, voter->n_compared, group->n_voters);
    if (failed)
        snprintf(fails, sizeof fails, "%sfails %zu case%s", differing ? "; " : "", failed,
                 plural(failed));
    return json_sprintf("%s%s%s%s", differs, fails,
                        voter->ecc_uncorrected && (differing || failed) ? "; " : "",
                        voter->ecc_uncorrected ? "had uncorrected ECC errors" : "");
}

static bool add_first_op(json_t *entry, const ls_voter *voter) {
    const json_t *first = NULL;
    LS_EACH_ITEM(charge, voter->charges)
        first = !first && *ls_text_at(charge, "op") ? charge : first;
    const char *op = ls_text_at(first, "op");
    first = first ? first : json_array_get(voter->charges, 0);
    if (!first)
        return true;
    return json_object_set_new(entry, "op", *op ? json_string(op) : json_null()) == 0 &&
           ls_add_detail(
               entry,
               *op ? json_sprintf("first op that differs: %s, in %s", op, ls_text_at(first, "id"))
                   : json_string("no test of one op differs, so the op is not known")) &&
           (!*ls_text_at(first, "rerun") ||
            ls_add_detail(entry, json_sprintf("rerun: %s", ls_text_at(first, "rerun"))));
}

static bool name_voter(json_t *document, const ls_group *group, const ls_voter *voter) {
    const char *planted = ls_text_at(voter->identity, "planted_fault");
    json_t *entry = add_voter(document, "named", voter, word_charges(group, voter));
    bool ok = json_object_set(entry, "cases", voter->charges) == 0 && add_first_op(entry, voter) &&
              (!*planted || ls_add_detail(entry, json_sprintf("a fault was planted: %s", planted)));
    LS_EACH_AT(path, voter->identity, "reports")
        ok = ok && ls_add_detail(entry, json_sprintf("report: %s", json_string_value(path)));
    LS_EACH_ITEM(charge, voter->charges)
        ok = ok && ls_add_detail(entry, json_incref(json_object_get(charge, "text")));
    return ok;
}

static bool note_alone(json_t *document, const ls_group *group, const ls_group *largest,
                       const ls_voter *voter) {
    const char *text = group->n_voters > 1 ? "it shares no case that repeats with its equals"
                       : group == largest
                           ? "a group of one"
                           : "a group of one; beside the largest group, it differs in";
    json_t *entry = add_voter(document, "alone", voter, json_string(text));
    return entry &&
           (group->n_voters > 1 || ls_add_setup_changes(entry, largest->setup, group->setup));
}

static bool note_left_out(json_t *document, const ls_voter *voter) {
    const char *cut = "its run was cut short";
    json_t *entry =
        add_voter(document, "left_out", voter,
                  !voter->n_left_out
                      ? json_string(cut)
                      : json_sprintf("it lacks %d result%s that its equals have%s%s",
                                     voter->n_left_out, plural((size_t)voter->n_left_out),
                                     voter->cut_short ? "; " : "", voter->cut_short ? cut : ""));
    return json_array_extend(json_object_get(entry, "details"), voter->left_out) == 0;
}

static bool describe_group(json_t *document, const ls_group *group, const ls_group *largest) {
    const char *model = ls_text_at(group->setup, "model");
    json_t *entry = ls_add_finding(
        document, "groups",
        json_sprintf("%s%s%s", ls_text_at(group->setup, "backend.name"),
                     *model || *ls_text_at(group->setup, "host.cpu") ? " on " : "",
                     *model ? model : ls_text_at(group->setup, "host.cpu")),
        json_sprintf("%d equals, compared on %d result%s%s", group->n_voters, group->n_compared,
                     plural((size_t)group->n_compared),
                     group == largest ? "" : "; beside the largest group, they differ in"));
    json_t *members = json_array();
    for (int i = 0; i < group->n_voters; i++)
        members =
            ls_json_plus(members, json_incref(json_object_get(group->voters[i].identity, "name")));
    return json_object_set_new(entry, "members", members) == 0 &&
           json_object_set(entry, "setup", group->setup) == 0 &&
           ls_add_setup_changes(entry, largest->setup, group->setup);
}

static bool judge_group(json_t *document, ls_group *group, const ls_group *largest) {
    bool ok = ls_tally(document, group) && ls_compare_health(document, group) &&
              (group->n_voters == 1 || describe_group(document, group, largest));
    for (int i = 0; ok && i < group->n_voters; i++) {
        const ls_voter *voter = &group->voters[i];
        if (json_array_size(voter->charges) || voter->ecc_uncorrected)
            ok = name_voter(document, group, voter);
        if (!voter->n_compared)
            ok = ok && note_alone(document, group, largest, voter);
        if (voter->n_left_out || voter->cut_short)
            ok = ok && note_left_out(document, voter);
    }
    return ok;
}

typedef struct {
    const char *tone;
    json_t *title;
    int status;
} outcome;

static outcome decide(const json_t *document, size_t compared, bool gpu, bool strict) {
    static const char *const gaps[] = {"common", "unrepeatable", "alone", "left_out"};
    const size_t named = ls_count_findings(document, "named");
    const size_t idle = ls_count_findings(document, "idle");
    if (named)
        return (outcome){"fail",
                         json_sprintf("%zu card%s at fault", named, named == 1 ? " is" : "s are"),
                         LS_EXIT_FAILED};
    if (ls_count_findings(document, "ties"))
        return (outcome){"fail", json_string("Bits differ, and no majority says whose are right"),
                         LS_EXIT_FAILED};
    if (idle && compared)
        return (outcome){"fail", json_sprintf("%zu host%s tested nothing", idle, plural(idle)),
                         LS_EXIT_FAILED};
    if (ls_count_findings(document, "damaged"))
        return (outcome){"void",
                         json_string(compared ? "No card disagrees, but not every report was read"
                                              : "Nothing was compared"),
                         LS_EXIT_MISTAKE};
    if (!compared)
        return (outcome){"void", json_string("Nothing was compared"), LS_EXIT_UNAVAILABLE};
    for (int i = 0; i < LS_LENGTH(gaps); i++)
        if (ls_count_findings(document, gaps[i]))
            return (outcome){"partial",
                             json_string(i ? "No card disagrees, but not everything was compared"
                                           : "No card disagrees, but they all fail some cases"),
                             strict ? LS_EXIT_FAILED : LS_EXIT_PASSED};
    return gpu ? (outcome){"gpu", json_string("All cards agree")}
               : (outcome){"cpu", json_string("All agree, without a GPU")};
}

static bool conclude(const ls_poll *poll, bool strict) {
    size_t voters = 0, compared = 0;
    bool gpu = false;
    for (int i = 0; i < poll->n_groups; i++) {
        gpu = gpu || poll->groups[i].gpu;
        voters += (size_t)poll->groups[i].n_voters;
        for (int at = 0; at < poll->groups[i].n_voters; at++)
            compared += poll->groups[i].voters[at].n_compared > 0;
    }
    const outcome end = decide(poll->document, compared, gpu, strict);
    return ls_conclude(poll->document, end.tone, end.title,
                       json_sprintf("%zu of %zu %s%s compared, in %d group%s, from %d report%s",
                                    compared, voters, gpu ? "card" : "device", plural(voters),
                                    poll->n_groups, plural((size_t)poll->n_groups), poll->n_reports,
                                    plural((size_t)poll->n_reports))) &&
           json_object_set_new(poll->document, "status", json_integer(end.status)) == 0;
}

json_t *ls_vote(const ls_names *paths, const char *out, const ls_names *ignored, bool strict) {
    json_auto_t *document = ls_new_findings(kinds, LS_LENGTH(kinds)), *seen = json_object();
    ls_poll poll = {.document = document, .ignored = ignored};
    const ls_reader_of_reports reader = {document, seen, &poll, ls_cast_votes};
    bool ok = document && seen && ls_read_reports(&reader, paths, out);
    const ls_group *largest = poll.groups;
    for (int i = 0; i < poll.n_groups; i++)
        largest = poll.groups[i].n_voters > largest->n_voters ? &poll.groups[i] : largest;
    for (int i = 0; ok && i < poll.n_groups; i++)
        ok = judge_group(document, &poll.groups[i], largest);
    ok = ok && conclude(&poll, strict);
    ls_free_poll(&poll);
    return ok ? json_incref(document) : NULL;
}
