/* A rank process. */
#include "harness/backend/ranks/frame.h"
#include "harness/backend/ranks/protocol.h"
#include "harness/backend/ranks/rank_device.h"
#include "harness/backend/ranks/ranks.h"
#include "harness/backend/ranks/remote_device.h"
#include "harness/backend/ranks/status.h"
#include "harness/base/json.h"
#include "harness/device/devices.h"
#include "harness/format/job_file.h"
#include "harness/format/trace_file.h"
#include "kernels/cpu/device.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

typedef struct {
    ls_fabric *fabric;
    int output; /* the real stdout, or the shortcut */
    bool keeps_to_stdout;
    ls_inbox inbox;
    ls_arena settings; /* holds what the device was opened with */
    ls_rank_device device;
    ls_backend *backend; /* NULL until it has been opened */
} rank_process;

/* Open MPI's plug-ins look for its symbols in the global scope. */
static bool load_mpi(const ls_mpi_module **module, ls_error *error) {
    char path[PATH_MAX];
    if (!ls_find_companion("liblockstep-mpi.so", "harness/backend/ranks", path))
        return ls_fail(error, LS_UNAVAILABLE,
                       "liblockstep-mpi.so was not found: this lockstep was built without MPI");
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    *module = library ? dlsym(library, "lockstep_mpi") : NULL;
    return *module || ls_fail(error, LS_UNAVAILABLE, "cannot load MPI: %s", dlerror());
}

static bool open_device(rank_process *self, const ls_rank_order *order, ls_buffer body,
                        ls_error *error) {
    char *text = LS_NEW(&self->settings, char, body.size + 2);
    ls_property *options = LS_NEW(&self->settings, ls_property, body.size / 2);
    if (!text || !options)
        return ls_out_of_memory(error);
    memcpy(text, body.data, body.size);
    ls_backend_config config = {text, options, .timeout_seconds = order->timeout_seconds};
    for (const char *key = strchr(text, '\0') + 1; key < text + body.size;) {
        const char *value = strchr(key, '\0') + 1;
        options[config.n_options++] = (ls_property){key, value};
        key = strchr(value, '\0') + 1;
    }
    const int shortcut =
        self->fabric->rank > 0 || self->keeps_to_stdout ? -1 : ls_take_shortcut(&order->shortcut);
    if (shortcut >= 0)
        self->output = shortcut; /* stdout stays open, since a launcher may watch it */
    self->backend = ls_open_rank_device(&self->device, self->fabric, &config, error);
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

static bool obey(rank_process *self, const ls_rank_order *order, ls_buffer body,
                 ls_rank_answer *answer, ls_buffer *result, ls_arena *arena) {
    if (order->kind == LS_ORDER_OPEN)
        return open_device(self, order, body, &answer->error);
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
    json_t *json = self->backend->describe(self->backend);
    json_object_set_new(json, "host", ls_json_text(host));
    json_object_set_new(json, "launcher_collectives", json_string(sums[self->device.summing]));
    if (self->fabric->library)
        json_object_set_new(json, "mpi", ls_json_text(self->fabric->library));
    char *text = json_dumps(json, JSON_COMPACT);
    json_decref(json);
    return text;
}

/* Carries out the order, and makes the frame that answers it. */
static bool answer_order(rank_process *self, const ls_rank_order *order, ls_buffer body,
                         ls_buffer *frame, ls_arena *arena, ls_error *error) {
    ls_rank_answer *answer = LS_NEW(arena, ls_rank_answer, 1);
    if (!answer)
        return ls_out_of_memory(error);
    answer->rank = self->fabric->rank;
    answer->world_size = self->fabric->size;
    self->device.collectives = 0;
    ls_announce(answer->rank, LS_NEWS_WORKING, 0, "");
    ls_buffer result = {0};
    if (obey(self, order, body, answer, &result, arena))
        answer->error = (ls_error){LS_OK};
    else if (answer->error.status == LS_OK)
        ls_error_set(&answer->error, LS_FAILED, "the device failed, and did not say why");
    ls_announce(answer->rank, LS_NEWS_DONE, answer->error.status, answer->error.message);

    char *description = self->backend ? describe(self) : NULL;
    if (self->backend) {
        answer->liberties = self->backend->liberties;
        answer->liberties.unrepeatable = NULL;
        answer->can_inspect = self->backend->inspect != NULL;
    }
    answer->description_bytes = description ? strlen(description) : 0;
    const ls_buffer parts[] = {
        {answer, sizeof *answer}, {description, answer->description_bytes}, result};
    const bool ok = ls_make_frame(parts, LS_LENGTH(parts), frame, arena, error);
    free(description);
    return ok;
}

static bool send_message(ls_fabric *fabric, int to, ls_buffer message, ls_error *error) {
    return fabric->send(fabric, LS_LANE_CONTROL, to, &message.size, sizeof message.size, error) &&
           fabric->send(fabric, LS_LANE_CONTROL, to, message.data, message.size, error);
}

static bool receive_message(ls_fabric *fabric, int from, ls_buffer *message, ls_arena *arena,
                            ls_error *error) {
    if (!fabric->receive(fabric, LS_LANE_CONTROL, from, &message->size, sizeof message->size,
                         error))
        return false;
    void *data = LS_NEW(arena, char, message->size);
    message->data = data;
    return data ? fabric->receive(fabric, LS_LANE_CONTROL, from, data, message->size, error)
                : ls_out_of_memory(error);
}

/* An empty message means that there will be no more. */
static bool await_order(rank_process *self, ls_buffer *message, ls_arena *arena, ls_error *error) {
    if (self->fabric->rank > 0)
        return receive_message(self->fabric, 0, message, arena, error);
    for (;;) {
        ls_buffer skipped;
        if (!ls_inbox_take(&self->inbox, message, &skipped, error))
            return false;
        if (message->data || self->inbox.ended)
            return true;
        if (!ls_inbox_read(&self->inbox, STDIN_FILENO, error))
            return false;
    }
}

static bool print_frame(const rank_process *self, ls_buffer frame, ls_error *error) {
    for (size_t done = 0; done < frame.size;) {
        const ssize_t more =
            write(self->output, (const char *)frame.data + done, frame.size - done);
        if (more < 0 && errno != EINTR)
            return ls_fail(error, LS_FAILED, "cannot write an answer: %s", strerror(errno));
        done += more > 0 ? (size_t)more : 0;
    }
    return true;
}

static bool return_answers(const rank_process *self, int n_ranks, ls_buffer frame, ls_arena *arena,
                           ls_error *error) {
    if (self->fabric->rank > 0)
        return send_message(self->fabric, 0, frame, error);
    bool ok = print_frame(self, frame, error);
    for (int rank = 1; ok && rank < n_ranks; rank++) {
        ls_arena_free(arena);
        ok = receive_message(self->fabric, rank, &frame, arena, error) &&
             print_frame(self, frame, error);
    }
    return ok;
}

static bool serve_one(rank_process *self, bool *dismissed, ls_arena *arena, ls_error *error) {
    ls_fabric *fabric = self->fabric;
    ls_buffer message, frame;
    if (!await_order(self, &message, arena, error))
        return false;
    ls_rank_order order = {0};
    *dismissed = message.size < sizeof order;
    if (!*dismissed)
        memcpy(&order, message.data, sizeof order);
    const int n_ranks = *dismissed || order.kind == LS_ORDER_OPEN ? fabric->size : order.n_ranks;
    for (int rank = 1; fabric->rank == 0 && rank < n_ranks; rank++)
        if (!send_message(fabric, rank, message, error))
            return false;
    if (*dismissed)
        return true;
    const ls_buffer body = {(const char *)message.data + sizeof order, message.size - sizeof order};
    return answer_order(self, &order, body, &frame, arena, error) &&
           return_answers(self, n_ranks, frame, arena, error);
}

static bool serve(rank_process *self, ls_error *error) {
    ls_heartbeat heartbeat;
    if (!ls_start_heartbeat(&heartbeat, self->fabric->rank, error))
        return false;
    bool ok = true;
    for (bool dismissed = false; ok && !dismissed;) {
        ls_arena arena = {0};
        ok = serve_one(self, &dismissed, &arena, error);
        ls_arena_free(&arena);
    }
    /* After a failure the others are not coming, and closing would wait for them. */
    if (ok && self->backend)
        self->backend->close(self->backend);
    if (ok)
        self->fabric->close(self->fabric);
    ls_stop_heartbeat(&heartbeat);
    ls_inbox_free(&self->inbox);
    ls_arena_free(&self->settings);
    return ok;
}

bool ls_serve_as_rank(int local_count, bool keep_to_stdout, ls_error *error) {
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* the local launcher does not outlive the program */
    rank_process self = {.keeps_to_stdout = keep_to_stdout};
    if (local_count && !(self.fabric = ls_fork_local_ranks(local_count, error)))
        return error->status == LS_OK;
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* nor does a rank its launcher, even if it is stopped */
    ls_reserve_sigterm();
    /* What libraries print must not land among the answers. */
    self.output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (self.output < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
        return ls_fail(error, LS_FAILED, "cannot set stdout aside: %s", strerror(errno));
    const ls_mpi_module *mpi = NULL;
    if (!local_count && load_mpi(&mpi, error))
        self.fabric = mpi->open(ls_cpu_add_into, error);
    return self.fabric && serve(&self, error);
}
