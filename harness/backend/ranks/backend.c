/* The backend that hands each job to rank processes and joins their traces and verdicts. */
#include "harness/backend/ranks/ranks.h"
#include "harness/backend/ranks/remote_device.h"
#include "harness/base/clock.h"
#include "harness/base/json.h"
#include "harness/format/job_file.h"
#include "harness/format/trace_file.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    ls_backend backend;
    ls_team team;
    ls_remote_device remote;
    ls_extension extension;
    ls_arena arena; /* holds what the device, its extension and its liberties point to */
} launched_backend;

typedef struct {
    ls_collector collector;
    ls_trace *trace;     /* rank 0's, to which the others' pieces are added */
    ls_verdict *verdict; /* or NULL */
} job_collector;

static bool add_pieces(ls_trace *whole, const ls_trace *part, int rank, ls_error *error) {
    if (part->n_steps != whole->n_steps || rank >= whole->n_ranks)
        return ls_fail(error, LS_FAILED, "rank %d's trace does not fit rank 0's", rank);
    whole->peak_bytes[rank] = part->peak_bytes[rank];
    for (int step = 0; step <= part->n_steps; step++) {
        for (int index = 0; index < part->steps[step].n_pieces; index++) {
            ls_piece piece = part->steps[step].pieces[index];
            piece.rank = rank;
            if (!ls_trace_put(whole, step, &piece, error))
                return false;
        }
    }
    return true;
}

static void add_findings(ls_verdict *verdict, const ls_rank_answer *answer) {
    ls_verdict_fail(verdict, &answer->failure);
    for (int judge = 0; judge < LS_JUDGES; judge++) {
        const ls_judge_record *record = &answer->judges[judge];
        if (record->ran)
            ls_verdict_share(verdict, (ls_judge)judge, record->share);
        if (*record->note && !strstr(verdict->judges[judge].note, record->note))
            ls_verdict_note(verdict, (ls_judge)judge, "%s", record->note);
    }
}

static bool take_trace(ls_collector *collector, const ls_rank_answer *answer, ls_buffer body,
                       ls_error *error) {
    job_collector *self = (job_collector *)collector;
    if (self->verdict)
        add_findings(self->verdict, answer);
    ls_trace *part = ls_trace_decode(body, error);
    if (!part) {
        error->status = LS_FAILED; /* it is no mistake of the case's */
        return ls_fail_within(error, "rank %d's trace", answer->rank);
    }
    if (!self->trace) {
        self->trace = part;
        return true;
    }
    const bool ok = add_pieces(self->trace, part, answer->rank, error);
    ls_trace_free(part);
    return ok;
}

static ls_trace *order_job(ls_backend *backend, ls_rank_order *order, const ls_job *job,
                           ls_verdict *verdict, ls_error *error) {
    job_collector collector = {{take_trace}, NULL, verdict};
    ls_auto_arena arena = {0};
    ls_buffer body;
    bool ok = ls_check_job(job, error) && ls_job_encode(job, &body, &arena, error);
    if (ok) {
        order->n_ranks = ls_job_ranks(job);
        ok = ls_team_order(&((launched_backend *)backend)->team, order, body, &collector.collector,
                           error);
    }
    if (!ok)
        ls_trace_free(collector.trace);
    return ok ? collector.trace : NULL;
}

static ls_trace *run(ls_backend *backend, const ls_job *job, ls_error *error) {
    return order_job(backend, &(ls_rank_order){.kind = LS_ORDER_RUN}, job, NULL, error);
}

static ls_trace *inspect(ls_backend *backend, const ls_job *job, const ls_inspection *inspection,
                         ls_verdict *verdict, ls_error *error) {
    ls_rank_order order = {.kind = LS_ORDER_INSPECT, .inspection = *inspection};
    if (inspection->evidence)
        snprintf(order.evidence, sizeof order.evidence, "%s", inspection->evidence);
    return order_job(backend, &order, job, verdict, error);
}

static void begin_case(ls_backend *backend) {
    ls_team *team = &((launched_backend *)backend)->team;
    team->case_deadline = ls_clock_seconds() + team->config.timeout_seconds;
    json_object_clear(team->places);
}

/* Rank 0's description, and as rankN.KEY whatever another rank says differently. */
static json_t *describe(ls_backend *backend) {
    const ls_team *team = &((const launched_backend *)backend)->team;
    json_t *json = json_deep_copy(team->descriptions[0]);
    json_object_set_new(json, "launcher", ls_json_text(team->config.launcher));
    json_object_del(json, "ops");
    if (json_object_size(team->places) > 0)
        json_object_set_new(json, "ops", json_deep_copy(team->places));
    for (int rank = 1; rank < LS_MAX_RANKS; rank++) {
        LS_EACH_MEMBER(key, value, team->descriptions[rank]) {
            char name[LS_FIELD];
            snprintf(name, sizeof name, "rank%d.%s", rank, key);
            if (json_is_string(value) && !json_equal(value, json_object_get(json, key)))
                json_object_set(json, name, value);
        }
    }
    return json;
}

static void close_backend(ls_backend *backend) {
    launched_backend *self = (launched_backend *)backend;
    self->remote.device.close(&self->remote.device);
    ls_team_dismiss(&self->team);
    ls_arena_free(&self->arena);
    free(self);
}

/* A NULL-terminated copy of a list of texts; NULL when memory is exhausted. */
static const char *const *copy_names(const json_t *list, ls_arena *arena) {
    const char **names = LS_NEW(arena, const char *, json_array_size(list) + 1);
    for (size_t i = 0; names && i < json_array_size(list); i++)
        if (!(names[i] = ls_arena_format(arena, "%s", json_string_value(json_array_get(list, i)))))
            return NULL;
    return names;
}

static const ls_card *copy_cards(const json_t *list, ls_arena *arena) {
    ls_card *cards = LS_NEW(arena, ls_card, json_array_size(list));
    for (size_t i = 0; cards && i < json_array_size(list); i++) {
        const char *name = "", *uuid = "";
        json_int_t bytes = 0;
        json_unpack(json_array_get(list, i), "{s:s, s:s, s:I}", "name", &name, "uuid", &uuid,
                    "memory_bytes", &bytes);
        snprintf(cards[i].name, sizeof cards[i].name, "%s", name);
        snprintf(cards[i].uuid, sizeof cards[i].uuid, "%s", uuid);
        cards[i].memory_bytes = (uint64_t)bytes;
    }
    return cards;
}

/* Makes the backend and its device declare what rank 0's device does. */
static bool adopt_description(launched_backend *self, ls_error *error) {
    const json_t *json = self->team.descriptions[0], *cards = json_object_get(json, "cards");
    const json_t *unrepeatable =
        json_object_get(json_object_get(json, "liberties"), "unrepeatable");
    const char *name = json_string_value(json_object_get(json, "name"));
    ls_extension *extension = &self->extension;
    *extension = (ls_extension){sizeof *extension, copy_cards(cards, &self->arena),
                                (int)json_array_size(cards),
                                copy_names(json_object_get(json, "features"), &self->arena)};
    ls_device *device = &self->remote.device;
    device->name = name ? ls_arena_format(&self->arena, "%s", name) : NULL;
    device->gpu = json_is_true(json_object_get(json, "gpu"));
    device->simulated = json_is_true(json_object_get(json, "simulated"));
    device->extension = extension;
    device->liberties = self->team.liberties;
    device->liberties.unrepeatable = copy_names(unrepeatable, &self->arena);
    self->backend.liberties = device->liberties;
    return (device->name && device->liberties.unrepeatable && extension->cards &&
            extension->features) ||
           ls_out_of_memory(error);
}

ls_backend *ls_open_launched_backend(const ls_backend_config *config, ls_error *error) {
    launched_backend *self = calloc(1, sizeof *self);
    if (!self)
        return ls_no_memory(error);
    self->team.config = *config;
    ls_init_remote_device(&self->remote, &self->team);
    self->backend = (ls_backend){.device = &self->remote.device,
                                 .describe = describe,
                                 .begin_case = begin_case,
                                 .run = run,
                                 .inspect = inspect,
                                 .close = close_backend};
    if (ls_team_gather(&self->team, 1, error) && adopt_description(self, error))
        return &self->backend;
    if (error->status == LS_FAILED)
        ls_error_set(error, LS_UNAVAILABLE, "--launcher '%s': %s", config->launcher,
                     error->message);
    close_backend(&self->backend);
    return NULL;
}
