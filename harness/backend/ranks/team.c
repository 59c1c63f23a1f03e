#include "harness/backend/ranks/team.h"

#include "harness/backend/borrower.h"
#include "harness/backend/crash.h"
#include "harness/base/clock.h"

#include <math.h>
#include <string.h>

/* A rank that is silent for a quarter of the timeout, within these limits, is lost. */
enum { LEAST_PATIENCE = 3, MOST_PATIENCE = 15, LEAST_START_SECONDS = 45 };

static bool read_answer(ls_team *team, int rank, const ls_inbox *message, ls_buffer *body,
                        ls_error *error) {
    const ls_rank_answer *answer = (const ls_rank_answer *)message->bytes;
    if (message->length < sizeof *answer || answer->rank != rank ||
        answer->description_bytes > message->length - sizeof *answer)
        return ls_fail(error, LS_FAILED, "rank %d's answer makes no sense", rank);
    const char *text = message->bytes + sizeof *answer;
    *body = (ls_buffer){text + answer->description_bytes,
                        message->length - sizeof *answer - answer->description_bytes};
    json_t *description = json_loadb(text, answer->description_bytes, 0, NULL);
    if (!description)
        return true; /* its device did not open */
    json_decref(team->descriptions[rank]);
    team->descriptions[rank] = description;
    team->liberties = rank == 0 ? answer->liberties : team->liberties;
    return ls_merge_places(&team->places, json_object_get(description, "ops"), error);
}

/* False when the launch can no longer be trusted. Otherwise *outcome is LS_OK, or a refusal that
 * every rank gave, which leaves nothing half done between them. */
static bool collect(ls_team *team, int n_ranks, double deadline, ls_collector *collector,
                    ls_error *outcome) {
    int n_refusals = 0, first = 0;
    ls_error refusal = {LS_OK};
    for (int rank = 0; rank < n_ranks; rank++) {
        ls_inbox message = {0};
        ls_buffer body;
        bool ok = ls_await_answer(&team->launch, rank, deadline, &message, outcome) &&
                  read_answer(team, rank, &message, &body, outcome);
        const ls_rank_answer *answer = (const ls_rank_answer *)message.bytes;
        if (ok && answer->error.status != LS_OK && n_refusals++ == 0) {
            refusal = answer->error;
            first = rank;
        }
        ok = ok && (n_refusals || !collector || collector->take(collector, answer, body, outcome));
        ls_inbox_clear(&message);
        if (!ok)
            return false;
    }
    *outcome = refusal;
    if (n_refusals == 0 || (n_refusals == n_ranks && refusal.status != LS_FAILED))
        return true;
    return ls_fail_within(outcome, "rank %d", first);
}

/* The wait for the ranks to go is left for later, after the case's verdict. */
static bool give_up(ls_team *team) {
    ls_abort_launch(&team->launch);
    team->size = 0;
    return false;
}

static bool exchange(ls_team *team, ls_rank_order *order, ls_buffer body, double deadline,
                     ls_collector *collector, ls_error *error) {
    order->number = ls_begin_order(&team->launch, order->n_ranks);
    snprintf(order->crash_folder, sizeof order->crash_folder, "%s", ls_crash_folder());
    for (int rank = 0; rank < order->n_ranks; rank++) {
        ls_outbox *outbox = ls_order_for(&team->launch, rank);
        ls_outbox_add(outbox, order, sizeof *order);
        ls_outbox_add(outbox, body.data, body.size);
        if (collector && collector->give)
            collector->give(collector, rank, outbox);
    }
    return collect(team, order->n_ranks, deadline, collector, error) ? error->status == LS_OK
                                                                     : give_up(team);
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
    team->launches++;
    const double patience = fmin(fmax(config->timeout_seconds / 4, LEAST_PATIENCE), MOST_PATIENCE);
    const double deadline =
        team->case_deadline ? team->case_deadline
                            : fmax(next_deadline(team), ls_clock_seconds() + LEAST_START_SECONDS);
    if (!ls_start_launch(&team->launch, config->launcher, n_ranks, patience, deadline, error))
        return give_up(team);
    ls_rank_order order = {LS_ORDER_OPEN, team->launch.roster.size,
                           .timeout_seconds = config->timeout_seconds, .borrows = config->borrows};
    ls_auto_arena arena = {0};
    ls_buffer body;
    const bool ok = pack_settings(config, &body, &arena, error) &&
                    exchange(team, &order, body, deadline, NULL, error);
    team->size = ok ? order.n_ranks : 0;
    return ok;
}

bool ls_team_gather(ls_team *team, int n_ranks, ls_error *error) {
    const bool grows = ls_launcher_takes_number(team->config.launcher);
    if (team->size < n_ranks && (grows || team->size == 0) && !launch_team(team, n_ranks, error))
        return false;
    return team->size >= n_ranks ||
           ls_fail(error, LS_UNSUPPORTED,
                   "it needs %d ranks, and the launcher starts %d: put {ranks} in the launcher",
                   n_ranks, team->size);
}

bool ls_team_order(ls_team *team, ls_rank_order *order, ls_buffer body, ls_collector *collector,
                   ls_error *error) {
    return ls_team_gather(team, order->n_ranks, error) &&
           exchange(team, order, body, next_deadline(team), collector, error);
}

void ls_team_dismiss(ls_team *team) {
    ls_end_launch(&team->launch);
    for (int rank = 0; rank < LS_MAX_RANKS; rank++)
        json_decref(team->descriptions[rank]);
    json_decref(team->places);
}
