/* Before each op its types, attributes and addresses are noted; no tensor is copied. A signal
 * handler may do next to nothing, and the crashed thread's stack or heap may be broken, so the
 * handler only wakes a spare thread and waits a while. That thread first writes what needs no
 * device, and then downloads the inputs. If the device hangs or crashes again, only those are lost.
 * A device may defer its work, so the note is kept until the next op, and the inputs count as
 * present until any memory is released. */
#include "harness/backend/crash.h"

#include "harness/audit/blame.h"
#include "harness/backend/device_backend.h"
#include "harness/base/folder.h"

#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

enum { MOST_INPUTS = 64, STACK_BYTES = 1 << 16, PATIENCE_SECONDS = 10, NAP_MILLISECONDS = 10 };

static const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP};

/* Global, because a handler can be given nothing. */
static struct {
    ls_device *device;
    ls_device own; /* its calls as they were */
    enum { OUTSIDE, IN_OP, AWAITING_OP } place;
    char op[64];
    ls_op_call call;
    ls_tensor inputs[MOST_INPUTS];
    bool has_inputs;
    char folder[PATH_MAX];

    sem_t crashed;
    atomic_int signal, written;
    struct sigaction before[LS_LENGTH(signals)];
    char stack[STACK_BYTES]; /* for the handler, after the main one has overflowed */
} witness;

static void note(const char *op, const ls_op_call *call) {
    strncpy(witness.op, op, sizeof witness.op - 1);
    witness.call = *call;
    witness.call.inputs = witness.inputs;
    witness.call.n_inputs = call->n_inputs < MOST_INPUTS ? call->n_inputs : MOST_INPUTS;
    witness.call.n_outputs = 0;
    for (int i = 0; i < witness.call.n_inputs; i++)
        witness.inputs[i] = call->inputs[i];
    witness.has_inputs = !call->absent && call->n_inputs <= MOST_INPUTS;
    witness.place = IN_OP;
}

static bool leave(bool ok) {
    witness.place = OUTSIDE;
    return ok;
}

static bool run(ls_device *device, int rank, const ls_call *call, ls_error *error) {
    const ls_op_call noted = ls_op_call_of(NULL, rank, call);
    note(call->op, &noted);
    return leave(witness.own.run(device, rank, call, error));
}

static bool run_collective(ls_device *device, const ls_collective *collective, ls_error *error) {
    const ls_op_call noted = ls_op_call_of_collective(NULL, collective);
    note(collective->op, &noted);
    return leave(witness.own.collective(device, collective, error));
}

static bool download(ls_device *device, int rank, void *to, const void *from, size_t bytes,
                     ls_error *error) {
    witness.place = AWAITING_OP;
    return leave(witness.own.download(device, rank, to, from, bytes, error));
}

static bool finish(ls_device *device, ls_error *error) {
    witness.place = AWAITING_OP;
    return leave(witness.own.finish(device, error));
}

static void release(ls_device *device, int rank, void *address) {
    witness.has_inputs = false;
    witness.own.release(device, rank, address);
}

void ls_follow_calls(const ls_backend *backend) {
    if (!ls_backend_target(backend))
        return;
    ls_device *device = witness.device = backend->device;
    witness.own = *device;
    device->run = run;
    device->collective = device->collective ? run_collective : NULL;
    device->download = download;
    device->finish = finish;
    device->release = release;
}

void ls_set_crash_folder(const char *folder) {
    snprintf(witness.folder, sizeof witness.folder, "%s", folder);
}

const char *ls_crash_folder(void) {
    return witness.folder;
}

static void blame(ls_op_check *check, const ls_op_call *call, const char *problem) {
    check->failure.failed = false;
    if (!ls_blame(check, call, &(ls_finding){"input"}, problem))
        return;
    check->failure.tensor[0] = '\0';
    const char *path = ls_arena_format(&check->arena, "%s/" LS_CRASH_FILE, witness.folder);
    json_auto_t *json = ls_failure_json(&check->failure);
    if (path && *witness.folder && ls_make_folder(witness.folder, check->error))
        json_dump_file(json, path, JSON_INDENT(1));
}

static void write_evidence(int number) {
    static const char *const problems[] = {
        [OUTSIDE] = "had returned, and was the device's last op before",
        [IN_OP] = "crashed with",
        [AWAITING_OP] = "was the last op given to the device, which then crashed with",
    };
    char problem[160];
    snprintf(problem, sizeof problem, "%s signal %d (%s)", problems[witness.place], number,
             strsignal(number));
    ls_error error;
    ls_op_check check = {witness.device, .assertion = "crash", .error = &error};
    ls_op_call call = witness.call;
    call.def = ls_find_op(witness.op);
    if (!call.def)
        return;
    blame(&check, &call, problem);
    dprintf(STDERR_FILENO, "%s\n", check.failure.message);
    if (!*witness.folder || !witness.has_inputs || witness.place == OUTSIDE)
        return;
    call.inputs = ls_tensors_like(witness.inputs, call.n_inputs, &check.arena, &error);
    check.evidence = witness.folder;
    if (call.inputs && ls_settle(witness.device,
                                 ls_download_tensors(witness.device, &call, call.inputs,
                                                     witness.inputs, call.n_inputs, &error),
                                 &error))
        blame(&check, &call, problem);
    if (*check.failure.saved)
        dprintf(STDERR_FILENO, "its inputs are in %s\n", check.failure.saved);
}

static void *await_crash(void *unused) {
    while (sem_wait(&witness.crashed) != 0)
        continue;
    write_evidence(witness.signal);
    witness.written = true;
    return unused;
}

/* A fault strikes again when the handler returns; a signal that was sent must be sent again. */
static void handle(int number, siginfo_t *info, void *context) {
    (void)context;
    if (atomic_compare_exchange_strong(&witness.signal, &(int){0}, number))
        sem_post(&witness.crashed);
    for (int naps = 0; !witness.written && naps < PATIENCE_SECONDS * 1000 / NAP_MILLISECONDS;
         naps++)
        poll(NULL, 0, NAP_MILLISECONDS);
    for (int i = 0; i < LS_LENGTH(signals); i++)
        sigaction(signals[i], &witness.before[i], NULL);
    if (info->si_code <= 0 || number == SIGTRAP)
        raise(number);
}

bool ls_catch_crashes(ls_error *error) {
    sem_init(&witness.crashed, 0, 0);
    pthread_t thread;
    const int cause = pthread_create(&thread, NULL, await_crash, NULL);
    if (cause)
        return ls_fail(error, LS_FAILED, "cannot start a thread: %s", strerror(cause));
    pthread_detach(thread);
    sigaltstack(&(stack_t){.ss_sp = witness.stack, .ss_size = sizeof witness.stack}, NULL);
    const struct sigaction action = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    for (int i = 0; i < LS_LENGTH(signals); i++)
        sigaction(signals[i], &action, &witness.before[i]);
    return true;
}
