/* Two ranks in a process each, joined by a socket pair for the broadcast. */
#include "kernels/cuda/tests/rig.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    int rank, socket;
    pid_t child;
    rig setup;
} pair;

static bool broadcast(void *context, const int *ranks, int size, void *data, size_t bytes,
                      ls_error *error) {
    const pair *self = context;
    ck_assert_int_eq(size, 2);
    const ssize_t moved = ranks[0] == self->rank ? send(self->socket, data, bytes, MSG_NOSIGNAL)
                                                 : recv(self->socket, data, bytes, MSG_WAITALL);
    return moved == (ssize_t)bytes || ls_fail(error, LS_FAILED, "the other rank has gone");
}

/* Returns in both processes. */
static void split(pair *self, const char *options, double timeout) {
    int sockets[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
    self->child = check_fork();
    ck_assert_int_ge(self->child, 0);
    self->rank = self->child == 0;
    self->socket = sockets[self->rank];
    close(sockets[!self->rank]);
    const ls_device_config config = {.only_rank = self->rank,
                                     .local_index = self->rank,
                                     .local_count = 2,
                                     .broadcast = broadcast,
                                     .context = self,
                                     .timeout_seconds = timeout};
    ls_error error;
    self->setup =
        (rig){rig_try_open(STAND_IN, options, &config, &error), .only_rank = self->rank + 1};
    ck_assert_ok(self->setup.device, error);
}

/* Returns only in rank 0. Rank 1 keeps its device open until then. */
static void join(pair *self) {
    char nothing;
    if (self->rank == 1)
        ck_assert_int_eq(recv(self->socket, &nothing, 1, 0), 0);
    close(self->socket);
    if (self->setup.device)
        self->setup.device->close(self->setup.device);
    if (self->rank == 1)
        exit(EXIT_SUCCESS);
    int status;
    ck_assert_int_eq(waitpid(self->child, &status, 0), self->child);
    ck_assert_int_eq(status, 0);
}

static bool check(const pair *self, const char *op, ls_error *error) {
    return rig_check_collective(&self->setup, op, 2, LS_TYPE(LS_F16, 2, 20001), error);
}

static const struct {
    const char *options, *report;
} machines[] = {
    {"gpus=2", "exercised"},
    {"gpus=1", "not exercised: ranks shared a GPU"},
    {"gpus=1 nccl=loopback", "exercised, between processes over loopback"},
};

START_TEST(collectives_cross_processes) {
    pair self;
    split(&self, machines[_i].options, 200);
    ls_error error;
    ck_assert_ok(check(&self, "all_reduce", &error), error);
    ck_assert_ok(check(&self, "all_gather", &error), error);
    ck_assert_ok(check(&self, "reduce_scatter", &error), error);
    ck_assert_ok(check(&self, "send", &error), error);
    ck_assert_ok(check(&self, "all_to_all", &error), error);
    rig_expect_property(self.setup.device, "stand_in_collectives", machines[_i].report);
    join(&self);
}
END_TEST

/* Rank 1 misses a collective: it stays silent, or it closes its device. */
START_TEST(a_missing_rank_fails_the_collective_but_not_the_device) {
    const bool silent = _i == 0;
    pair self;
    split(&self, "gpus=2", silent ? 5 : 200);
    ls_error error;
    ck_assert_ok(check(&self, "all_reduce", &error), error);
    ls_device *device = self.setup.device;
    if (self.rank == 0) {
        ck_assert(!check(&self, "all_reduce", &error));
        ck_assert_msg(strstr(error.message, silent ? "did not end within 5 s" : "remote process"),
                      "%s", error.message);
        const ls_sample sample = RIG_SAMPLE("exp", RIG_INTS(0), LS_TYPE(LS_F32, 5));
        ck_assert_ok(rig_check_op(&self.setup, "exp", &sample, &error), error);
    } else if (!silent) {
        device->close(device);
        self.setup.device = NULL;
    }
    join(&self);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, collectives_cross_processes, 0, LS_LENGTH(machines));
    tcase_add_loop_test(tests, a_missing_rank_fails_the_collective_but_not_the_device, 0, 2);
}
