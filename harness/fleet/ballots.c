/* Of a report, only a pair of numbers for each result outlives its reading. Texts and the digests
 * of runs are kept once for each different answer, and a sound fleet gives one. */
#include "harness/fleet/ballots.h"

#include "harness/report/causes.h"
#include "reference/base/glob.h"
#include "reference/number/random.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* One voter's share of a part. */
typedef struct {
    ls_poll *poll;
    const char *path;
    const json_t *part;
    ls_group *group;
    int voter;
} sheet;

static const char *keep(ls_poll *poll, const char *text) {
    return text ? ls_arena_format(&poll->arena, "%s", text) : NULL;
}

/* The number of the item with that key, which is *count if it is new. -1 when out of memory. */
static int find(ls_poll *poll, ls_index *index, const char *key, int count) {
    const int known = key ? ls_index_find(index, key) : -1;
    const char *kept = known < 0 ? keep(poll, key) : NULL;
    return kept && ls_index_add(index, kept, count, &poll->arena) ? count : known;
}

static bool find_group(sheet *in, json_t *setup) {
    ls_poll *poll = in->poll;
    json_auto_t *kept = json_object();
    LS_EACH_MEMBER(key, value, setup) {
        bool ignored = false;
        for (int i = 0; i < poll->ignored->count; i++)
            ignored = ignored || ls_glob_matches(poll->ignored->items[i], key);
        if (!ignored)
            kept = ls_json_with(kept, key, json_incref(value));
    }
    ls_auto_free char *key = json_dumps(kept, JSON_COMPACT | JSON_SORT_KEYS);
    const int at = find(poll, &poll->group_index, key, poll->n_groups);
    if (at == poll->n_groups) {
        ls_group *grown = ls_arena_grow(&poll->arena, poll->groups, at, sizeof *grown);
        if (!grown)
            return false;
        const json_t *liberties =
            json_object_get(json_object_get(in->part, "backend"), "liberties");
        poll->groups = grown;
        poll->groups[poll->n_groups++] =
            (ls_group){json_incref(kept), json_incref(json_object_get(liberties, "unrepeatable")),
                       ls_ran_on_gpu(in->part)};
    }
    in->group = at < 0 ? NULL : &poll->groups[at];
    return in->group;
}

static json_t *name_voter(const json_t *part, const char *device, const json_t *uuids) {
    const char *host = ls_text_at(json_object_get(part, "host"), "name");
    const char *label = ls_given_label(part);
    const bool labelled = *label && strcmp(label, host) != 0, one = json_array_size(uuids) == 1;
    return json_sprintf("%s%s%s%s%s%s%s%s", *host ? host : "an unnamed host", labelled ? " (" : "",
                        labelled ? label : "", labelled ? ")" : "", *device ? ", card " : "",
                        device, one ? ", " : "",
                        one ? json_string_value(json_array_get(uuids, 0)) : "");
}

static json_t *identify(const json_t *part, const char *device, const json_t *cards,
                        const json_t *result) {
    json_auto_t *uuids = json_array();
    LS_EACH_ITEM(card, cards)
        if (*ls_text_at(card, "uuid"))
            uuids = ls_json_plus(uuids, json_incref(json_object_get(card, "uuid")));
    if (*device && !json_array_size(uuids) && *ls_text_at(result, "card"))
        uuids = ls_json_plus(uuids, json_incref(json_object_get(result, "card")));
    return json_pack("{so ss ss ss sO s[]}", "name", name_voter(part, device, uuids), "host",
                     ls_text_at(json_object_get(part, "host"), "name"), "label",
                     ls_given_label(part), "device", device, "uuids", uuids, "reports");
}

/* A card is known by its UUID, under whatever name its host or container went. */
static bool find_voter(sheet *in, json_t *identity) {
    ls_group *group = in->group;
    const json_t *uuids = json_object_get(identity, "uuids");
    ls_auto_free char *key = json_dumps(json_array_size(uuids) ? uuids : identity, JSON_COMPACT);
    in->voter = find(in->poll, &group->voter_index, key, group->n_voters);
    if (in->voter < group->n_voters)
        return in->voter >= 0;
    ls_voter *grown = ls_arena_grow(&in->poll->arena, group->voters, in->voter, sizeof *grown);
    if (!grown)
        return false;
    group->voters = grown;
    ls_voter *voter = &group->voters[group->n_voters++];
    *voter =
        (ls_voter){json_incref(identity), json_array(), json_array(), .throttle = json_array()};
    return voter->charges && voter->left_out && voter->throttle;
}

static bool note_readings(const sheet *in, const json_t *cards) {
    ls_voter *voter = &in->group->voters[in->voter];
    json_t *planted = json_object_get(json_object_get(in->part, "backend"), "planted_fault");
    const bool burn = json_object_get(in->part, "burn");
    bool ok = json_array_append_new(json_object_get(voter->identity, "reports"),
                                    json_string(in->path)) == 0 &&
              (!planted || json_object_set(voter->identity, "planted_fault", planted) == 0);
    voter->cut_short |= !ls_flag_at(in->part, "complete");
    voter->burn_seconds += burn ? ls_seconds_of(json_object_get(in->part, "timeline")) : 0;
    LS_EACH_ITEM(card, cards) {
        const json_int_t celsius = ls_integer_at(card, "celsius");
        const json_int_t ecc = ls_integer_at(card, "ecc_uncorrected");
        voter->flops += burn ? json_number_value(json_object_get(card, "flops")) : 0;
        voter->celsius = celsius > voter->celsius ? celsius : voter->celsius;
        voter->ecc_uncorrected = ecc > voter->ecc_uncorrected ? ecc : voter->ecc_uncorrected;
        LS_EACH_AT(reason, card, "throttle")
            if (json_is_string(reason) && strcmp(json_string_value(reason), "power cap") != 0 &&
                !ls_array_holds(voter->throttle, reason))
                ok = ok && json_array_append(voter->throttle, reason) == 0;
    }
    return ok;
}

static ls_ballot *find_ballot(const sheet *in, const json_t *result, int stage) {
    ls_group *group = in->group;
    const char *id = ls_text_at(result, "id");
    const long long seed = ls_integer_at(result, "seed");
    json_auto_t *key = json_sprintf("%d %lld %s", stage, seed, id);
    const int at = find(in->poll, &group->ballot_index, json_string_value(key), group->n_ballots);
    if (at < group->n_ballots)
        return at < 0 ? NULL : &group->ballots[at];
    ls_ballot *grown = ls_arena_grow(&in->poll->arena, group->ballots, at, sizeof *grown);
    if (!grown)
        return NULL;
    group->ballots = grown;
    group->ballots[group->n_ballots++] = (ls_ballot){keep(in->poll, id), seed, stage};
    return group->ballots[at].id ? &group->ballots[at] : NULL;
}

/* Older reports name a kernel test's op only in the name of its case. */
static const char *op_of(const json_t *result, const json_t *run) {
    const bool listed = ls_after_prefix(ls_text_at(result, "id"), "kernels/ops.lua::");
    return *ls_text_at(run, "op") || !listed ? ls_text_at(run, "op") : ls_text_at(result, "name");
}

static bool learn_runs(ls_poll *poll, ls_ballot *ballot, ls_answer *answer, const json_t *result) {
    const json_t *runs = json_object_get(result, "runs");
    answer->n_runs = (int)json_array_size(runs);
    answer->runs = LS_NEW(&poll->arena, uint64_t, answer->n_runs);
    if (!answer->runs)
        return false;
    LS_EACH_ITEM(run, runs) {
        answer->runs[run_at] = ls_hash_text(0, ls_text_at(run, "digest"));
        if ((int)run_at < ballot->n_runs)
            continue;
        const ls_ballot_run known = {keep(poll, ls_text_at(run, "source")),
                                     keep(poll, op_of(result, run))};
        ballot->runs = ls_arena_grow(&poll->arena, ballot->runs, ballot->n_runs, sizeof known);
        if (!ballot->runs || !known.source || !known.op)
            return false;
        ballot->runs[ballot->n_runs++] = known;
    }
    return true;
}

static bool is_wrong(const json_t *result) {
    return ls_result_failed(result, false) && !ls_status_is(result, "inconclusive");
}

static bool describe_answer(const sheet *in, ls_ballot *ballot, ls_answer *answer,
                            const json_t *result) {
    ls_poll *poll = in->poll;
    if (ballot->stage > 0)
        return true;
    if (is_wrong(result)) {
        json_auto_t *cause = ls_cause_of(result);
        answer->cause = keep(poll, json_string_value(cause));
        answer->op = keep(poll, ls_text_at(json_object_get(result, "failure"), "op"));
        if (!answer->cause || !answer->op)
            return false;
    }
    answer->rerun = keep(poll, ls_text_at(result, "rerun"));
    return answer->rerun && learn_runs(poll, ballot, answer, result);
}

static bool cast(const sheet *in, const json_t *result, int stage, const char *digest) {
    ls_arena *arena = &in->poll->arena;
    ls_ballot *ballot = find_ballot(in, result, stage);
    uint64_t sizes = 0;
    LS_EACH_AT(run, result, "runs")
        sizes = *ls_text_at(run, "ran") ? ls_hash_text(sizes, ls_text_at(run, "ran")) : sizes;
    char key[40];
    snprintf(key, sizeof key, "%" PRIx64 "%s", ls_hash_text(sizes, digest),
             stage <= 0 && is_wrong(result) ? "!" : "");
    const int at = ballot ? find(in->poll, &ballot->answer_index, key, ballot->n_answers) : -1;
    if (at < 0)
        return false;
    if (at == ballot->n_answers) {
        ballot->answers = ls_arena_grow(arena, ballot->answers, at, sizeof(ls_answer));
        if (!ballot->answers)
            return false;
        ballot->answers[ballot->n_answers++] = (ls_answer){in->path, .sizes = sizes};
        if (!describe_answer(in, ballot, &ballot->answers[at], result))
            return false;
    }
    ballot->votes = ls_arena_grow(arena, ballot->votes, ballot->n_votes, sizeof(ls_cast_vote));
    if (ballot->votes)
        ballot->votes[ballot->n_votes++] = (ls_cast_vote){in->voter, at};
    return ballot->votes;
}

static bool gives_answer(const json_t *result) {
    return is_wrong(result) ||
           (*ls_text_at(result, "digest") && !ls_status_is(result, "unsupported"));
}

static bool cast_result(const sheet *in, const json_t *result) {
    const json_t *burn = json_object_get(result, "burn");
    const bool later = !burn && json_object_get(in->part, "burn");
    ls_voter *voter = &in->group->voters[in->voter];
    if (!gives_answer(result) || (later && !is_wrong(result)))
        return true;
    if (!burn && ls_result_passed(result)) {
        voter->seconds += ls_seconds_of(result);
        voter->passes++;
    }
    bool ok = cast(in, result, later ? LS_LATER_ROUND : 0, ls_text_at(result, "digest"));
    /* Rounds that failed are in these digests, and a failure must not outvote a pass. */
    LS_EACH_AT(digest, ls_integer_at(burn, "errors") ? NULL : burn, "digests")
        if (digest_at > 0 && digest_at < 62)
            ok = ok && cast(in, result, (int)digest_at, json_string_value(digest));
    return ok;
}

static bool cast_for_device(sheet *in, const char *device, const json_t *all, const json_t *own) {
    json_auto_t *cards = ls_cards_used(in->part, device);
    json_auto_t *setup = cards ? ls_setup_of(in->part, all, cards) : NULL;
    json_auto_t *identity = identify(in->part, device, cards, json_array_get(own, 0));
    bool ok = setup && identity && find_group(in, setup) && find_voter(in, identity) &&
              note_readings(in, cards);
    LS_EACH_ITEM(result, own)
        ok = ok && cast_result(in, result);
    return ok;
}

/* A host whose backend did not open has no setup, and so no equals to be missed among. */
static bool note_idle(const sheet *in) {
    const char *note = ls_text_at(json_object_get(in->part, "backend"), "note");
    json_t *entry = ls_add_finding(in->poll->document, "idle", name_voter(in->part, "", NULL),
                                   json_string("no case gave any bits"));
    return ls_add_detail(entry, json_sprintf("report: %s", in->path)) &&
           (!*note || ls_add_detail(entry, json_string(note)));
}

static bool add_device(json_t *devices, const char *device) {
    return json_object_get(devices, device) ||
           json_object_set_new(devices, device, json_array()) == 0;
}

static bool cast_part(sheet *in, const json_t *cases) {
    json_auto_t *devices = json_object();
    bool ok = devices, answered = false;
    LS_EACH_ITEM(result, cases) {
        const char *device = ls_text_at(result, "device");
        answered = answered || gives_answer(result);
        ok = ok && add_device(devices, device) &&
             json_array_append(json_object_get(devices, device), result) == 0;
    }
    LS_EACH_AT(task, in->part, "unfinished") /* a card that hung in its first case */
        ok = ok && add_device(devices, ls_text_at(task, "device"));
    if (!answered)
        return ok && note_idle(in);
    LS_EACH_MEMBER(device, own, devices)
        ok = ok && cast_for_device(in, device, cases, own);
    return ok;
}

bool ls_cast_votes(void *poll, const char *path, const json_t *parts) {
    json_auto_t *name = ls_json_text(path);
    sheet in = {poll, keep(poll, json_string_value(name))};
    bool ok = in.path;
    LS_EACH_ITEM(own, parts) {
        in.part = json_object_get(own, "part");
        in.poll->n_reports++;
        ok = ok && cast_part(&in, json_object_get(own, "cases"));
    }
    return ok;
}

void ls_free_poll(ls_poll *poll) {
    for (int i = 0; i < poll->n_groups; i++) {
        const ls_group *group = &poll->groups[i];
        for (int at = 0; at < group->n_voters; at++) {
            json_decref(group->voters[at].identity);
            json_decref(group->voters[at].charges);
            json_decref(group->voters[at].left_out);
            json_decref(group->voters[at].throttle);
        }
        json_decref(group->setup);
        json_decref(group->unrepeatable);
    }
    ls_arena_free(&poll->arena);
}
