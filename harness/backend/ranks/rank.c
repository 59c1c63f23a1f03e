/* A rank process: it joins the others, and carries out orders until its connection ends. */
#include "harness/backend/crash.h"
#include "harness/backend/ranks/message.h"
#include "harness/backend/ranks/protocol.h"
#include "harness/backend/ranks/rank_device.h"
#include "harness/backend/ranks/ranks.h"
#include "harness/backend/ranks/remote_call.h"
#include "harness/backend/ranks/rendezvous.h"
#include "harness/base/json.h"
#include "harness/format/job_file.h"
#include "harness/format/trace_file.h"

#include <string.h>
#include <unistd.h>

typedef struct {
    ls_fabric *fabric;
    ls_progress *progress;
    int socket;
    ls_arena settings; /* holds what the device was opened with */
    ls_rank_device device;
    ls_backend *backend; /* NULL until it has been opened */
} rank_process;

static bool open_device(rank_process *self, const ls_rank_order *order, ls_buffer body,
                        ls_error *error) {
    char *text = LS_NEW(&self->settings, char, body.size + 2);
    ls_property *options = LS_NEW(&self->settings, ls_property, body.size / 2);
    if (!text || !options)
        return ls_out_of_memory(error);
    memcpy(text, body.data, body.size);
    ls_backend_config config = {text, options, .timeout_seconds = order->timeout_seconds,
                                .borrows = order->borrows};
    for (const char *key = strchr(text, '\0') + 1; key < text + body.size;) {
        const char *value = strchr(key, '\0') + 1;
        options[config.n_options++] = (ls_property){key, value};
        key = strchr(value, '\0') + 1;
    }
    self->backend =
        ls_open_rank_device(&self->device, self->fabric, self->progress, &config, error);
    if (self->backend)
        ls_follow_calls(self->backend);
    return self->backend;
}

static bool run_job(ls_backend *backend, const ls_rank_order *order, ls_buffer body,
                    ls_rank_answer *answer, ls_buffer *result, ls_arena *arena) {
    ls_error *error = &answer->error;
    ls_job job;
    if (!ls_job_decode(body, &job, arena, error))
        return false;
    ls_verdict verdict = {0};
    ls_inspection inspection = order->inspection;
    inspection.evidence = *order->evidence ? order->evidence : NULL;
    ls_trace *trace = order->kind == LS_ORDER_RUN
                          ? backend->run(backend, &job, error)
                          : backend->inspect(backend, &job, &inspection, &verdict, error);
    answer->failure = verdict.failure;
    memcpy(answer->judges, verdict.judges, sizeof answer->judges);
    if (!trace)
        return false;
    const bool ok = ls_trace_encode(trace, result, arena, error);
    ls_trace_free(trace);
    return ok;
}

static bool obey(rank_process *self, const ls_inbox *message, ls_rank_answer *answer,
                 ls_buffer *result, ls_arena *arena) {
    const ls_rank_order *order = (const ls_rank_order *)message->bytes;
    const ls_buffer body = {message->bytes + sizeof *order, message->length - sizeof *order};
    *self->progress = (ls_progress){order->number, self->progress->events + 1};
    ls_set_crash_folder(order->crash_folder);
    if (order->kind == LS_ORDER_OPEN)
        return open_device(self, order, body, &answer->error);
    self->backend->begin_case(self->backend); /* the program adds up the orders of a case */
    if (order->kind == LS_ORDER_CALL)
        return ls_make_remote_call(self->backend->device, self->fabric->rank, body, result, arena,
                                   &answer->error);
    return run_job(self->backend, order, body, answer, result, arena);
}

/* The caller frees the text. */
static char *describe(const rank_process *self) {
    static const char *const sums[] = {
        [LS_SUMS_BY_DEVICE] = "the device's own, between processes",
        [LS_SUMS_BY_FABRIC] = "MPI",
        [LS_SUMS_BY_COPYING] = "the device's own, on inputs copied between processes",
    };
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    json_auto_t *json = self->backend->describe(self->backend);
    json_object_set_new(json, "host", ls_json_text(host));
    json_object_set_new(json, "launcher_collectives", json_string(sums[self->device.summing]));
    if (self->fabric->library)
        json_object_set_new(json, "mpi", ls_json_text(self->fabric->library));
    return json_dumps(json, JSON_COMPACT);
}

/* False if the program has gone. */
static bool answer_order(rank_process *self, const ls_inbox *message) {
    ls_auto_arena arena = {0};
    ls_rank_answer answer = {self->fabric->rank};
    ls_buffer result = {0};
    if (obey(self, message, &answer, &result, &arena))
        answer.error = (ls_error){LS_OK};
    else if (answer.error.status == LS_OK)
        ls_error_set(&answer.error, LS_FAILED, "the device failed, and did not say why");
    self->progress->failure = answer.error;
    self->progress->done = true;
    self->progress->events++;

    ls_auto_free char *description = self->backend ? describe(self) : NULL;
    if (self->backend)
        answer.liberties = self->backend->liberties;
    answer.liberties.unrepeatable = NULL;
    answer.description_bytes = description ? strlen(description) : 0;
    ls_outbox outbox = {0};
    ls_outbox_add(&outbox, &answer, sizeof answer);
    ls_outbox_add(&outbox, description, answer.description_bytes);
    ls_outbox_add(&outbox, result.data, answer.error.status == LS_OK ? result.size : 0);
    return ls_outbox_send_all(&outbox, self->socket);
}

static bool serve(rank_process *self, ls_error *error) {
    ls_inbox message = {0};
    while (!message.ended) {
        /* After a failure the others are not coming, and closing would wait for them. */
        if (!ls_inbox_receive(&message, self->socket, error))
            return false;
        if (!message.whole)
            continue;
        const bool sent = answer_order(self, &message);
        ls_inbox_clear(&message);
        message.ended = !sent;
    }
    ls_inbox_clear(&message);
    if (self->backend)
        self->backend->close(self->backend);
    self->fabric->close(self->fabric);
    ls_arena_free(&self->settings);
    return true;
}

bool ls_serve_as_rank(const char *address, int local_count, bool far, ls_error *error) {
    rank_process self = {0};
    if (local_count && !(self.fabric = ls_fork_local_ranks(local_count, error)))
        return error->status == LS_OK;
    ls_hello hello = {.layout = LS_PROTOCOL_LAYOUT, .seat = -1};
    const int keepers_socket = ls_call_program(address, far, &hello, error);
    if (keepers_socket < 0 || !(self.progress = ls_fork_kept_rank(keepers_socket, error)) ||
        !ls_catch_crashes(error) || (!local_count && !(self.fabric = ls_join_mpi(error))))
        return false;
    hello.rank = self.fabric->rank;
    hello.size = self.fabric->size;
    hello.launched = self.fabric->launched;
    self.socket = ls_call_program_again(keepers_socket, &hello, error);
    close(keepers_socket);
    return self.socket >= 0 && serve(&self, error);
}
