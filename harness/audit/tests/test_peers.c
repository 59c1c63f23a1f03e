/* Ranks that are inspected apart, as in processes of their own, still find the one at fault. */
#include "harness/audit/tests/broken_device.h"
#include "harness/backend/device_backend.h"
#include "reference/passes/tests/model.h"

#include <pthread.h>
#include <string.h>

enum { RANKS = 2, MOST_BYTES = 4096 };

typedef struct {
    pthread_barrier_t barrier;
    const void *offered[RANKS];
} meeting;

typedef struct {
    ls_peers peers;
    meeting *place;
    broken_device *device;
    ls_device linked; /* the device's cpu, with collectives that reach the other rank */
    ls_device *cpu;
    const ls_job *job;
    ls_verdict verdict;
    ls_error error;
    bool ran;
} worker;

static bool gather(ls_peers *peers, const int *ranks, int size, const void *mine, void *all,
                   size_t bytes, ls_error *error) {
    (void)error;
    meeting *place = ((worker *)peers)->place;
    place->offered[peers->rank] = mine;
    pthread_barrier_wait(&place->barrier);
    for (int member = 0; member < size; member++)
        memcpy((char *)all + (size_t)member * bytes, place->offered[ranks[member]], bytes);
    pthread_barrier_wait(&place->barrier);
    return true;
}

static worker *worker_of(ls_device *linked) {
    return (worker *)((char *)linked - offsetof(worker, linked));
}

static bool run_linked(ls_device *linked, int rank, const ls_call *call, ls_error *error) {
    ls_device *cpu = worker_of(linked)->cpu;
    return cpu->run(cpu, rank, call, error);
}

static bool sum_linked(ls_device *linked, const ls_collective *collective, ls_error *error) {
    worker *self = worker_of(linked);
    ls_collective whole = *collective;
    const size_t bytes = ls_bytes(&whole.inputs[0].type);
    double all[RANKS * MOST_BYTES / sizeof(double)];
    if (bytes > MOST_BYTES)
        return ls_fail(error, LS_FAILED, "the tensor is too large for this test");
    gather(&self->peers, whole.ranks, RANKS, whole.inputs[self->peers.rank].data, all, bytes,
           error);
    for (int member = 0; member < RANKS; member++)
        whole.inputs[member].data = (char *)all + (size_t)member * bytes;
    return self->cpu->collective(self->cpu, &whole, error);
}

static void close_linked(ls_device *linked) {
    ls_device *cpu = worker_of(linked)->cpu;
    cpu->close(cpu);
}

static void *inspect(void *argument) {
    worker *self = argument;
    ls_backend *backend = ls_new_device_backend(&self->device->device, &self->peers, &self->error);
    ls_trace *trace = backend->inspect(backend, self->job, &(ls_inspection){true, true, true},
                                       &self->verdict, &self->error);
    self->ran = trace != NULL;
    ls_trace_free(trace);
    backend->close(backend);
    return NULL;
}

/* The defect is rank 1's. */
static const struct {
    defect defect;
    const char *op;
    bool unrepeatable;
    const char *judge; /* NULL for a pass */
} scenes[] = {
    {SOUND, ""},
    {DISAGREEMENT, "all_reduce", false, "audit"},
    {UNWRITTEN, "matmul", false, "audit"},
    {FLIPS, "matmul", false, "replay"},
    {FLIPS, "matmul", true},
};

START_TEST(the_earliest_failure_names_the_rank) {
    static const char *const unrepeatable[] = {"matmul", NULL};
    test_model *model = model_mlp(1, LS_F32);
    model->job.parallel.dp = RANKS;
    meeting place;
    pthread_barrier_init(&place.barrier, NULL, RANKS);
    worker workers[RANKS];
    pthread_t threads[RANKS];
    for (int rank = 0; rank < RANKS; rank++) {
        broken_device *device = open_broken_device(rank ? scenes[_i].defect : SOUND, scenes[_i].op);
        workers[rank] = (worker){
            {rank, gather}, &place,
            device,         {.run = run_linked, .collective = sum_linked, .close = close_linked},
            device->cpu,    &model->job};
        device->cpu = &workers[rank].linked;
        device->strike = 1;
        device->device.liberties.unrepeatable = scenes[_i].unrepeatable ? unrepeatable : NULL;
        ck_assert_int_eq(pthread_create(&threads[rank], NULL, inspect, &workers[rank]), 0);
    }
    ls_verdict verdict = {0};
    for (int rank = 0; rank < RANKS; rank++) {
        pthread_join(threads[rank], NULL);
        ck_assert_ok(workers[rank].ran, workers[rank].error);
        ls_verdict_fail(&verdict, &workers[rank].verdict.failure);
    }
    const ls_failure *failure = &verdict.failure;
    ck_assert_msg(failure->failed == (scenes[_i].judge != NULL), "%s", failure->message);
    if (scenes[_i].judge) {
        ck_assert_str_eq(failure->judge, scenes[_i].judge);
        ck_assert_str_eq(failure->op, scenes[_i].op);
        ck_assert_int_eq(failure->rank, 1);
    }
    pthread_barrier_destroy(&place.barrier);
    model_free(model);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, the_earliest_failure_names_the_rank, 0, LS_LENGTH(scenes));
}
