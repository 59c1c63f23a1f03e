/* Counting one ballot at a time.
 *
 * A failure needs no vote, since a judge has found it wrong: it is charged to its card, unless
 * every card failed, which points at the software. The other answers are compared, and a card that
 * gave two backs neither. Faults are rare and strike cards one by one, so a card is charged only
 * against a clear majority. Where nearly every card has an answer of its own, or the backend
 * declares that an op does not repeat, the case is at fault. Anything else is a tie, and nobody is
 * charged. */
#include "harness/fleet/ballots.h"

#include <string.h>

enum { ABSENT = -1, ABSTAINS = -2, WAVERS = -3 }; /* a choice that is no answer's number */
enum { IDS_KEPT = 50, SIDES_SHOWN = 4, NAMES_SHOWN = 3 };

typedef struct {
    json_t *document;
    json_t *entries; /* the findings that several ballots share, by kind and name */
    ls_group *group;
    const ls_ballot *ballot;
    bool all_failed;
    uint64_t sizes;          /* those of the answers that are compared */
    int voters, wavering;    /* whose answers are compared */
    int distinct, top, next; /* the answers: how many, the commonest, and another */
} tally;

static ls_voter *voter_of(const tally *in, const ls_cast_vote *vote) {
    return &in->group->voters[vote->voter];
}

#define EACH_VOTE(vote, ballot)                                                                    \
    for (const ls_cast_vote *vote = (ballot)->votes; vote < (ballot)->votes + (ballot)->n_votes;   \
         vote++)

/* The first run in which two answers differ. The runs before it were equal, and a kernel test
 * makes its own inputs, so its op is the one that differs. */
static ls_ballot_run first_difference(const ls_ballot *ballot, const ls_answer *a,
                                      const ls_answer *b) {
    for (int i = 0; i < a->n_runs && i < b->n_runs; i++)
        if (a->runs[i] != b->runs[i])
            return ballot->runs[i];
    return (ls_ballot_run){"", ""};
}

static json_t *describe(const ls_ballot *ballot, const char *how, const char *what) {
    const unsigned long long first = (unsigned long long)ballot->seed;
    const unsigned long long rounds = ballot->stage > 0 ? 1ULL << ballot->stage : 1;
    return rounds > 1 ? json_sprintf("%s (--seed %llu --repeat %llu)", ballot->id,
                                     first + rounds - 1, rounds)
                      : json_sprintf("%s (seed %lld)%s%s", ballot->id, ballot->seed,
                                     *what ? how : "", what);
}

static json_t *describe_difference(const ls_ballot *ballot, ls_ballot_run run) {
    return *run.op ? describe(ballot, " differs in ", run.op)
                   : describe(ballot, " differs in the job at ", run.source);
}

static bool charge(const tally *in, ls_voter *voter, const ls_answer *answer, const char *op,
                   json_t *text) {
    return json_array_append_new(voter->charges,
                                 json_pack("{ss sI so ss sb ss}", "id", in->ballot->id, "seed",
                                           (json_int_t)in->ballot->seed, "text", text, "op", op,
                                           "failed", answer->cause && !in->all_failed, "rerun",
                                           answer->rerun ? answer->rerun : "")) == 0;
}

/* Adds `detail` to the finding of that name, which is made if need be. Takes over both. */
static bool share_finding(const tally *in, const char *kind, json_t *name, const char *text,
                          json_t *detail, bool first) {
    json_auto_t *key = name ? json_sprintf("%s %s %s", kind, text, json_string_value(name)) : NULL;
    json_t *entry = json_object_get(in->entries, json_string_value(key));
    if (key && !entry) {
        entry = ls_add_finding(in->document, kind, json_incref(name), json_string(text));
        entry = json_object_set(in->entries, json_string_value(key), entry) == 0 ? entry : NULL;
    }
    json_decref(name);
    json_t *details = json_object_get(entry, "details");
    return json_array_insert_new(details, first ? 0 : json_array_size(details), detail) == 0;
}

static bool settle_failures(tally *in) {
    const ls_ballot *ballot = in->ballot;
    int present = 0;
    in->all_failed = true;
    EACH_VOTE(vote, ballot) {
        present += voter_of(in, vote)->choice == ABSENT;
        voter_of(in, vote)->choice = ABSTAINS;
        in->all_failed = in->all_failed && ballot->answers[vote->answer].cause;
    }
    in->all_failed = in->all_failed && present > 1 &&
                     (ballot->stage != LS_LATER_ROUND || present == in->group->n_voters);
    if (in->all_failed)
        return share_finding(in, "common", json_string(ballot->answers->cause),
                             "every card that ran these cases fails them", describe(ballot, "", ""),
                             false);
    bool ok = true;
    EACH_VOTE(vote, ballot) {
        const ls_answer *answer = &ballot->answers[vote->answer];
        if (answer->cause && !voter_of(in, vote)->failed++)
            ok = ok && charge(in, voter_of(in, vote), answer, answer->op,
                              describe(ballot, " fails: ", answer->cause));
    }
    return ok;
}

static bool may_vote(const tally *in, const ls_answer *answer) {
    return in->all_failed || !answer->cause;
}

static bool is_compared(const tally *in, const ls_answer *answer) {
    return may_vote(in, answer) && answer->sizes == in->sizes;
}

/* The commonest answer but `except`, among those that `counts` admits; or -1. */
static int commonest(const tally *in, bool (*counts)(const tally *, const ls_answer *),
                     int except) {
    const ls_answer *answers = in->ballot->answers;
    int best = -1;
    for (int i = 0; i < in->ballot->n_answers; i++)
        if (i != except && counts(in, &answers[i]) &&
            (best < 0 || answers[i].count > answers[best].count))
            best = i;
    return best;
}

static void count(tally *in) {
    const ls_ballot *ballot = in->ballot;
    EACH_VOTE(vote, ballot)
    ballot->answers[vote->answer].count++;
    const int usual = commonest(in, may_vote, -1);
    in->sizes = usual < 0 ? 0 : ballot->answers[usual].sizes;
    for (int i = 0; i < ballot->n_answers; i++) {
        ballot->answers[i].count = 0;
        in->distinct += is_compared(in, &ballot->answers[i]);
    }
    EACH_VOTE(vote, ballot) {
        int *choice = &voter_of(in, vote)->choice;
        if (is_compared(in, &ballot->answers[vote->answer]))
            *choice = *choice == ABSTAINS || *choice == vote->answer ? vote->answer : WAVERS;
    }
    for (int i = 0; i < in->group->n_voters; i++) {
        const int choice = in->group->voters[i].choice;
        in->voters += choice >= 0 || choice == WAVERS;
        in->wavering += choice == WAVERS;
        if (choice >= 0)
            ballot->answers[choice].count++;
    }
    in->top = commonest(in, is_compared, -1);
    in->next = commonest(in, is_compared, in->top);
}

/* More than half, and all but two cards or a quarter of them. */
static bool has_clear_majority(const tally *in) {
    const int others = in->voters - in->ballot->answers[in->top].count;
    return 2 * others < in->voters && (others <= 2 || 4 * others <= in->voters);
}

static bool may_use_unrepeatable_op(const tally *in) {
    LS_EACH_ITEM(op, in->group->unrepeatable) {
        for (int i = 0; i < in->ballot->n_runs; i++)
            if (!*in->ballot->runs[i].op || !json_is_string(op) ||
                strcmp(in->ballot->runs[i].op, json_string_value(op)) == 0)
                return true;
        if (in->ballot->n_runs == 0)
            return true;
    }
    return false;
}

static const char *why_it_varies(const tally *in) {
    if (may_use_unrepeatable_op(in))
        return "the backend declares that some ops do not repeat";
    if (in->voters > 1 && in->wavering == in->voters)
        return "every card gave other bits when it ran it again";
    if (in->voters > 2 && !has_clear_majority(in) && 4 * in->distinct > 3 * in->voters)
        return "hardly any two cards agree";
    return NULL;
}

static bool charge_minority(const tally *in) {
    const ls_ballot *ballot = in->ballot;
    bool ok = true;
    EACH_VOTE(vote, ballot) {
        const ls_answer *answer = &ballot->answers[vote->answer];
        if (vote->answer == in->top || !is_compared(in, answer) || voter_of(in, vote)->failed++)
            continue;
        const ls_ballot_run run = first_difference(ballot, answer, &ballot->answers[in->top]);
        ok = ok && charge(in, voter_of(in, vote), answer, run.op, describe_difference(ballot, run));
    }
    return ok;
}

/* Takes over `text`. */
static json_t *extend(json_t *text, const char *separator, const char *more) {
    json_auto_t *start = text;
    return start ? json_sprintf("%s%s%s", json_string_value(start),
                                json_string_length(start) ? separator : "", more)
                 : NULL;
}

/* "a, b against c, d". The sides of a card that disagrees with itself are its reports. */
static json_t *name_sides(const tally *in) {
    const ls_ballot *ballot = in->ballot;
    json_t *text = json_string("");
    for (int side = 0, shown = 0; side < ballot->n_answers && shown < SIDES_SHOWN; side++) {
        int named = 0;
        EACH_VOTE(vote, ballot) {
            if (vote->answer != side || !is_compared(in, &ballot->answers[side]))
                continue;
            if (named < (in->voters == 1 ? 1 : NAMES_SHOWN))
                text = extend(text, named ? "; " : " against ",
                              ls_text_at(voter_of(in, vote)->identity, "name"));
            named++;
        }
        char more[32];
        snprintf(more, sizeof more, "%d more", named - (in->voters == 1 ? 1 : NAMES_SHOWN));
        if (named && in->voters == 1)
            text = extend(text, " in ", ballot->answers[side].report);
        if (named > (in->voters == 1 ? 1 : NAMES_SHOWN))
            text = extend(text, " and ", more);
        shown += named > 0;
    }
    return in->distinct > SIDES_SHOWN ? extend(text, " against ", "others") : text;
}

static bool note_tie(const tally *in) {
    const ls_answer *answers = in->ballot->answers;
    const ls_ballot_run run = first_difference(in->ballot, &answers[in->top], &answers[in->next]);
    return share_finding(in, "ties", name_sides(in),
                         in->voters == 1 ? "these cases do not repeat on this card, and it has no "
                                           "equal to tell which bits are right"
                         : answers[in->top].count == answers[in->next].count
                             ? "a tie, so no card is named; add an equal card"
                             : "no clear majority, so no card is named",
                         describe_difference(in->ballot, run), *run.op);
}

/* A case is due from every card of a group once half of them have run it. */
static bool note_absence(const tally *in) {
    bool ok = true;
    if (in->ballot->stage != 0 || 2 * in->voters < in->group->n_voters)
        return true;
    for (int i = 0; i < in->group->n_voters; i++) {
        ls_voter *voter = &in->group->voters[i];
        const bool absent =
            voter->choice == ABSENT || (voter->choice == ABSTAINS && !voter->failed);
        if (absent && voter->n_left_out++ < IDS_KEPT)
            ok = ok && json_array_append_new(
                           voter->left_out,
                           describe(in->ballot, ": ",
                                    voter->choice == ABSENT ? "" : "it ran at other sizes")) == 0;
    }
    return ok;
}

/* A case that went wrong before its first run has none. */
static bool has_bits(const ls_answer *answer) {
    return !answer->cause || answer->n_runs > 0;
}

static bool settle(tally *in) {
    ls_group *group = in->group;
    for (int i = 0; i < group->n_voters; i++) {
        group->voters[i].choice = ABSENT;
        group->voters[i].failed = 0;
    }
    if (!settle_failures(in))
        return false;
    count(in);
    if (!note_absence(in))
        return false;
    const char *varies = in->distinct > 1 ? why_it_varies(in) : NULL;
    if (varies) {
        json_t *entry = ls_add_finding(in->document, "unrepeatable", describe(in->ballot, "", ""),
                                       json_string(varies));
        return ls_add_detail(entry, name_sides(in));
    }
    const bool compared = in->voters > 1 && has_bits(&in->ballot->answers[in->top]);
    group->n_compared += compared;
    for (int i = 0; compared && i < group->n_voters; i++)
        group->voters[i].n_compared += group->voters[i].choice != ABSENT;
    return in->distinct < 2 || (has_clear_majority(in) ? charge_minority(in) : note_tie(in));
}

bool ls_tally(json_t *document, ls_group *group) {
    json_auto_t *entries = json_object();
    bool ok = entries;
    for (int i = 0; ok && i < group->n_ballots; i++)
        ok = settle(&(tally){document, entries, group, &group->ballots[i]});
    return ok;
}
