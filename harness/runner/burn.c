/* Equal cards give equal bits, but finish different numbers of rounds. So rounds are hashed in
 * groups that double: the first, the next two, the next four. Two cards can be compared on the
 * groups that both finished, and the list grows only as the logarithm. A group's hash is a sum, so
 * its rounds may finish in any order. */
#include "harness/runner/burn.h"

#include "harness/report/record.h"
#include "reference/number/random.h"

#include <inttypes.h>
#include <math.h>

enum { GROUPS = 40 };

typedef struct {
    json_t *kept; /* NULL until there is a result */
    int64_t rounds, errors;
    double flops, seconds;
    uint64_t hashes[GROUPS];
    int64_t hashed[GROUPS];
} task_tally;

struct ls_burn {
    task_tally *tasks;
    int n_tasks;
    int *errors_kept; /* for each card */
    ls_burn_totals totals;
};

ls_burn *ls_new_burn(ls_arena *arena, int n_tasks, int n_cards) {
    ls_burn *burn = LS_NEW(arena, ls_burn, 1);
    if (burn)
        *burn = (ls_burn){LS_NEW(arena, task_tally, n_tasks), n_tasks, LS_NEW(arena, int, n_cards)};
    return burn && burn->tasks && burn->errors_kept ? burn : NULL;
}

void ls_free_burn(ls_burn *burn) {
    for (int i = 0; burn && i < burn->n_tasks; i++)
        json_decref(burn->tasks[i].kept);
}

static bool is_first_of_status(const task_tally *tally, const json_t *result) {
    for (size_t i = 0; i < json_array_size(tally->kept); i++)
        if (ls_status_is(json_array_get(tally->kept, i), ls_status_of(result)))
            return false;
    return true;
}

bool ls_count_round(ls_burn *burn, int task, int card, int64_t round, json_t *result, bool failed,
                    bool *kept) {
    task_tally *tally = &burn->tasks[task];
    const int group = (int)fmin(ilogb((double)round + 1), GROUPS - 1);
    const double flops = ls_checked_flops(result);
    tally->hashes[group] += ls_hash_text((uint64_t)round, ls_text_at(result, "digest"));
    tally->hashed[group]++;
    tally->rounds++;
    tally->errors += failed;
    tally->flops += flops;
    tally->seconds += ls_seconds_of(result);
    *kept = round == 0 || (failed && burn->errors_kept[card] < LS_ERRORS_KEPT) ||
            is_first_of_status(tally, result);
    burn->errors_kept[card] += failed && *kept;
    burn->totals.runs++;
    burn->totals.errors += failed;
    burn->totals.errors_kept += failed && *kept;
    burn->totals.flops += flops;
    if (!tally->kept)
        tally->kept = json_array();
    return !*kept ||
           json_array_insert(tally->kept, round ? json_array_size(tally->kept) : 0, result) == 0;
}

ls_burn_totals ls_sum_burn(const ls_burn *burn) {
    ls_burn_totals totals = burn->totals;
    for (int i = 0; i < burn->n_tasks; i++)
        if (i == 0 || burn->tasks[i].rounds < totals.rounds)
            totals.rounds = burn->tasks[i].rounds;
    return totals;
}

json_t *ls_burn_json(const ls_burn *burn, double seconds) {
    const ls_burn_totals totals = ls_sum_burn(burn);
    return json_pack("{s:f, s:f, s:I, s:I, s:I, s:I}", "seconds", seconds, "flops", totals.flops,
                     "rounds", (json_int_t)totals.rounds, "runs", (json_int_t)totals.runs, "errors",
                     (json_int_t)totals.errors, "errors_kept", (json_int_t)totals.errors_kept);
}

static json_t *tally_json(const task_tally *tally) {
    json_t *digests = json_array();
    for (int group = 0; group < GROUPS && tally->hashed[group] == INT64_C(1) << group; group++)
        digests = ls_json_plus(digests, json_sprintf("%016" PRIx64, tally->hashes[group]));
    return json_pack("{s:I, s:I, s:f, s:f, s:o}", "rounds", (json_int_t)tally->rounds, "errors",
                     (json_int_t)tally->errors, "flops", tally->flops, "seconds",
                     round(tally->seconds * 1e3) / 1e3, "digests", digests);
}

json_t *ls_add_kept_results(json_t *cases, const ls_burn *burn, int task) {
    const task_tally *tally = &burn->tasks[task];
    for (size_t i = 0; i < json_array_size(tally->kept); i++) {
        json_t *result = ls_copy_object(json_array_get(tally->kept, i));
        cases = ls_json_plus(cases, i ? result : ls_json_with(result, "burn", tally_json(tally)));
    }
    return cases;
}
