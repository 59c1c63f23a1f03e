/* The process in which Lua and the backend run, so that their crashes cost one case. */
#include "harness/backend/crash.h"
#include "harness/backend/device_backend.h"
#include "harness/base/file.h"
#include "harness/base/json.h"
#include "harness/fault/plant.h"
#include "harness/runner/discover.h"
#include "harness/runner/nvml.h"
#include "harness/runner/protocol.h"
#include "harness/runner/settings.h"
#include "harness/runner/signals.h"
#include "reference/number/random.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    char library[PATH_MAX];
    ls_backend *backend;
    ls_judging judging;
    void *nvml;
    /* The file that is loaded, if any. */
    char path[PATH_MAX];
    ls_case_file *file;
    json_t *cases;
} case_worker;

/* POLLHUP comes only once the runner's end is closed, not when it merely stops writing. */
static void *outlive_no_runner(void *unused) {
    struct pollfd runner = {.fd = LS_WORKER_SOCKET};
    while (poll(&runner, 1, -1) < 0 && errno == EINTR)
        continue;
    if (!(runner.revents & POLLHUP))
        return unused;
    ls_end_session(getpid());
    _exit(EXIT_FAILURE);
}

static bool prepare_process(ls_error *error) {
    if (getsid(0) != getpid() || fcntl(LS_WORKER_SOCKET, F_SETFD, FD_CLOEXEC) != 0)
        return ls_fail(error, LS_INVALID, "only lockstep itself starts this command");
    setvbuf(stdout, NULL, _IOLBF, 0);
    /* When memory runs out faster than the runner looks, the kernel is to pick a worker. */
    FILE *score = fopen("/proc/self/oom_score_adj", "we");
    if (score) {
        fputs("1000", score);
        fclose(score);
    }
    pthread_t watcher;
    const int cause = pthread_create(&watcher, NULL, outlive_no_runner, NULL);
    if (cause)
        return ls_fail(error, LS_FAILED, "cannot start a thread: %s", strerror(cause));
    pthread_detach(watcher);
    return ls_catch_crashes(error);
}

static json_t *error_reply(const ls_error *error) {
    return json_pack("{s:o, s:i}", "error", ls_json_text(error->message), "status", error->status);
}

/* Takes the reply. NULL means that memory ran out. */
static bool send_reply(json_t *reply) {
    ls_auto_free char *line = reply ? json_dumps(reply, JSON_COMPACT) : NULL;
    json_decref(reply);
    if (!line)
        fputs("out of memory\n", stderr);
    fflush(stdout);
    return line && ls_transfer(LS_WORKER_SOCKET, line, NULL, strlen(line)) &&
           ls_transfer(LS_WORKER_SOCKET, "\n", NULL, 1);
}

static void unload(case_worker *worker) {
    ls_close_case_file(worker->file);
    json_decref(worker->cases);
    worker->file = NULL;
    worker->cases = NULL;
}

static bool load(case_worker *worker, const ls_request *request, ls_error *error) {
    if (worker->cases && strcmp(worker->path, request->path) == 0)
        return true;
    unload(worker);
    worker->file = ls_load_case_file(request->path, request->label, worker->library, error);
    if (!worker->file)
        return false;
    memcpy(worker->path, request->path, sizeof worker->path);
    worker->cases = ls_list_cases(worker->file);
    return worker->cases || ls_out_of_memory(error);
}

/* A hash of a file's bytes, as far as they can be read. */
static json_t *content_of(const char *path) {
    uint64_t hash = 0;
    char bytes[1 << 14];
    FILE *file = fopen(path, "re");
    while (file && !feof(file) && !ferror(file))
        hash = ls_hash_bytes(hash, bytes, fread(bytes, 1, sizeof bytes, file));
    if (file)
        fclose(file);
    return json_integer((json_int_t)(hash >> 1));
}

static json_t *answer(case_worker *worker, const ls_request *request) {
    ls_error error;
    if (request->kind == LS_ASK_FAULT) {
        json_t *fault = ls_read_fault(request->path, worker->library, &error);
        return fault ? json_pack("{s:o}", "fault", fault) : error_reply(&error);
    }
    if (request->kind == LS_ASK_SENSORS) {
        json_t *cards = ls_read_sensors(&worker->nvml, request->label, &error);
        return cards ? json_pack("{s:o}", "cards", cards) : error_reply(&error);
    }
    if (!load(worker, request, &error))
        return error_reply(&error);
    if (request->kind == LS_ASK_LIST)
        return json_pack("{s:O, s:o}", "cases", worker->cases, "content",
                         content_of(request->path));

    json_t *id = json_object_get(json_array_get(worker->cases, (size_t)request->index), "id");
    if (!id)
        return json_object(); /* the file has changed, as the runner will see */
    json_auto_t *content = content_of(request->path);
    ls_case_context context = {worker->backend, request->seed, worker->judging};
    context.judging.evidence = *request->evidence ? request->evidence : NULL;
    ls_set_crash_folder(request->evidence);
    if (worker->backend->begin_case)
        worker->backend->begin_case(worker->backend);
    json_t *result = *request->fault
                         ? ls_run_case_with_fault(worker->file, request->index, &context,
                                                  request->fault, worker->library, &error)
                         : ls_run_case(worker->file, request->index, &context);
    if (!result && *request->fault)
        return error_reply(&error);
    return json_pack("{s:O, s:O, s:o, s:o}", "id", id, "content", content, "result", result,
                     "backend", worker->backend->describe(worker->backend));
}

static json_t *greeting(const case_worker *worker) {
    ls_backend *backend = worker->backend;
    if (!backend)
        return json_object();
    return json_pack("{s:o, s:b, s:b}", "backend", backend->describe(backend), "light",
                     backend->device && !backend->device->gpu, "plantable",
                     ls_backend_target(backend) != NULL);
}

static bool open_backend(case_worker *worker, ls_arena *arena, const ls_worker_settings *settings,
                         ls_error *error) {
    ls_backend_config config;
    if (!ls_apply_settings(arena, settings, &config, &worker->judging, error))
        return false;
    worker->backend = ls_open_backend(&config, error);
    if (worker->backend)
        ls_follow_calls(worker->backend);
    return worker->backend;
}

int ls_case_worker_command(ls_invocation *invocation) {
    ls_worker_settings settings = {0};
    bool list_only = false;
    const ls_flag_table shared = ls_worker_flags(&settings);
    const ls_flag flags[] = {
        {.more = shared.rows},
        {"list-only", NULL, "Open no backend", .on = &list_only},
        {0},
    };
    ls_error error;
    if (!ls_parse_flags(invocation, flags))
        return invocation->status;
    if (!prepare_process(&error))
        return ls_command_error(invocation, &error);

    case_worker worker = {0};
    const bool ready = ls_bundled_cases(worker.library, &error) &&
                       (list_only || open_backend(&worker, &invocation->arena, &settings, &error));
    bool sent = send_reply(ready ? greeting(&worker) : error_reply(&error));
    ls_request request;
    while (ready && sent && ls_transfer(LS_WORKER_SOCKET, NULL, (char *)&request, sizeof request))
        sent = send_reply(answer(&worker, &request));
    unload(&worker);
    if (worker.backend)
        worker.backend->close(worker.backend);
    return sent ? EXIT_SUCCESS : EXIT_FAILURE;
}
