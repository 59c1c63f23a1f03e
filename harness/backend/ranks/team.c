#include "harness/backend/ranks/team.h"

#include "harness/base/clock.h"

#include <math.h>
#include <string.h>

/* A rank that misses its heartbeat for a quarter of the timeout, within these limits, is lost. */
enum { LEAST_PATIENCE = 3, MOST_PATIENCE = 15, LEAST_START_SECONDS = 45 };

static bool read_answer(ls_team *team, int rank, ls_buffer message, ls_rank_answer *answer,
                        ls_buffer *body, ls_error *error) {
    if (message.size >= sizeof *answer)
        memcpy(answer, message.data, sizeof *answer);
    if (message.size < sizeof *answer || answer->rank != rank ||
        answer->description_bytes > message.size - sizeof *answer)
        return ls_fail(error, LS_FAILED,
                       "rank %d's answer makes no sense: do all machines have the same lockstep?",
                       rank);
    const char *text = (const char *)message.data + sizeof *answer;
    *body = (ls_buffer){text + answer->description_bytes,
                        message.size - sizeof *answer - answer->description_bytes};
    json_t *description = json_loadb(text, answer->description_bytes, 0, NULL);
    if (description) {
        json_decref(team->descriptions[rank]);
        team->descriptions[rank] = description;
    }
    return true;
}

/* Takes the size of the launch from rank 0's first answer. */
static bool accept_launch(ls_team *team, const ls_rank_answer *answer, int wanted,
                          ls_error *error) {
    if (answer->world_size > LS_MAX_RANKS)
        return ls_fail(
            error, LS_INVALID,
            "the launcher started %d ranks, and at most %d can be used: put {ranks} in it",
            answer->world_size, LS_MAX_RANKS);
    if (answer->world_size < wanted && strstr(team->config.launcher, "{ranks}"))
        return ls_fail(
            error, LS_FAILED,
            "the launcher was asked for %d ranks, but MPI joined only %d: does it belong "
            "to the MPI that lockstep was built with?",
            wanted, answer->world_size);
    team->size = team->launch.roster.n_working = answer->world_size;
    team->liberties = answer->liberties;
    team->can_inspect = answer->can_inspect;
    return true;
}

/* False when the launch can no longer be trusted. Otherwise *outcome is LS_OK, or a refusal that
 * every rank gave, which leaves nothing half done between them. */
static bool collect(ls_team *team, const ls_rank_order *order, double deadline,
                    ls_collector *collector, ls_error *outcome) {
    const bool opening = order->kind == LS_ORDER_OPEN;
    int n_ranks = order->n_ranks, n_refusals = 0, first = 0;
    ls_error refusal = {LS_OK};
    for (int rank = 0; rank < n_ranks; rank++) {
        ls_buffer message, body;
        ls_rank_answer answer;
        if (!ls_await_answer(&team->launch, deadline, &message, outcome) ||
            !read_answer(team, rank, message, &answer, &body, outcome) ||
            (opening && rank == 0 && !accept_launch(team, &answer, n_ranks, outcome)))
            return false;
        n_ranks = opening ? team->size : n_ranks;
        if (answer.error.status != LS_OK && n_refusals++ == 0) {
            refusal = answer.error;
            first = rank;
        }
        if (n_refusals == 0 && collector && !collector->take(collector, &answer, body, outcome))
            return false;
    }
    *outcome = refusal;
    if (n_refusals == 0 || (n_refusals == n_ranks && refusal.status != LS_FAILED))
        return true;
    return ls_fail_within(outcome, "rank %d", first);
}

static bool exchange(ls_team *team, const ls_rank_order *order, ls_buffer body, double deadline,
                     ls_collector *collector, ls_error *error) {
    ls_arena arena = {0};
    ls_buffer frame;
    const ls_buffer parts[] = {{order, sizeof *order}, body};
    if (!ls_make_frame(parts, LS_LENGTH(parts), &frame, &arena, error))
        return false;
    ls_post_order(&team->launch, frame, order->n_ranks);
    if (!collect(team, order, deadline, collector, error)) {
        ls_abort_launch(
            &team->launch); /* the waiting is left for later, after the case's verdict */
        team->size = 0;
    }
    ls_arena_free(&arena);
    return error->status == LS_OK;
}

static double next_deadline(const ls_team *team) {
    return team->case_deadline ? team->case_deadline
                               : ls_clock_seconds() + team->config.timeout_seconds;
}

static bool pack_settings(const ls_backend_config *config, ls_buffer *body, ls_arena *arena,
                          ls_error *error) {
    size_t size = strlen(config->name) + 1;
    for (int index = 0; index < config->n_options; index++)
        size += strlen(config->options[index].key) + strlen(config->options[index].value) + 2;
    char *text = LS_NEW(arena, char, size);
    if (!text)
        return ls_out_of_memory(error);
    *body = (ls_buffer){text, size};
    text = stpcpy(text, config->name) + 1;
    for (int index = 0; index < config->n_options; index++)
        text =
            stpcpy(stpcpy(text, config->options[index].key) + 1, config->options[index].value) + 1;
    return true;
}

static bool launch_team(ls_team *team, int n_ranks, ls_error *error) {
    const ls_backend_config *config = &team->config;
    ls_end_launch(&team->launch);
    team->size = 0;
    const double patience = fmin(fmax(config->timeout_seconds / 4, LEAST_PATIENCE), MOST_PATIENCE);
    const double deadline =
        team->case_deadline ? team->case_deadline
                            : fmax(next_deadline(team), ls_clock_seconds() + LEAST_START_SECONDS);
    if (!ls_start_launch(&team->launch, config->launcher, n_ranks, patience, error))
        return false;
    const ls_rank_order order = {LS_ORDER_OPEN, n_ranks, config->timeout_seconds,
                                 ls_offer_shortcut(team->launch.shortcut[1])};
    ls_arena arena = {0};
    ls_buffer body;
    const bool ok = pack_settings(config, &body, &arena, error) &&
                    exchange(team, &order, body, deadline, NULL, error);
    ls_arena_free(&arena);
    team->size = ok ? team->size : 0;
    return ok;
}

bool ls_team_gather(ls_team *team, int n_ranks, ls_error *error) {
    const char *launcher = team->config.launcher;
    const bool grows = strcmp(launcher, "local") == 0 || strstr(launcher, "{ranks}");
    if (team->size < n_ranks && (grows || team->size == 0) && !launch_team(team, n_ranks, error))
        return false;
    return team->size >= n_ranks ||
           ls_fail(error, LS_UNSUPPORTED,
                   "it needs %d ranks, and the launcher starts %d: put {ranks} in the launcher",
                   n_ranks, team->size);
}

bool ls_team_order(ls_team *team, const ls_rank_order *order, ls_buffer body,
                   ls_collector *collector, ls_error *error) {
    return ls_team_gather(team, order->n_ranks, error) &&
           exchange(team, order, body, next_deadline(team), collector, error);
}

void ls_team_dismiss(ls_team *team) {
    ls_end_launch(&team->launch);
    team->size = 0;
    for (int rank = 0; rank < LS_MAX_RANKS; rank++) {
        json_decref(team->descriptions[rank]);
        team->descriptions[rank] = NULL;
    }
}
