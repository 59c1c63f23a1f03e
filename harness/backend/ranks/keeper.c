/* Only a process's parent learns which signal ended it, and launchers differ in what they tell of
 * that, and in how they then end the other ranks. So the process that a launcher starts only forks
 * the rank and watches it. It outlives the rank until the program has heard its report. Until then
 * the launcher has no cause to end the others, and the first death is the only one. */
#include "harness/backend/ranks/keeper.h"

#include "harness/backend/ranks/message.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    int socket, signals, output;
    pid_t rank; /* 0 once it has been reaped */
    const ls_progress *progress;
    ls_rank_report report;
} keeper;

static bool send_report(keeper *self) {
    ls_tail_read(&self->report.output, &self->output);
    self->report.progress = *self->progress;
    ls_outbox outbox = {0};
    ls_outbox_add(&outbox, &self->report, sizeof self->report);
    return ls_outbox_send_all(&outbox, self->socket);
}

/* This and the next return whether to go on. */
static bool answer(keeper *self) {
    char question = 0;
    return recv(self->socket, &question, 1, 0) == 1 && send_report(self);
}

static bool take_signal(keeper *self) {
    struct signalfd_siginfo signal = {0};
    if (read(self->signals, &signal, sizeof signal) < 0 || signal.ssi_signo == SIGTERM) {
        self->report.fate = self->rank ? LS_RANK_CANCELLED : self->report.fate;
        send_report(self);
        return false;
    }
    int status = 0;
    if (!self->rank || waitpid(self->rank, &status, WNOHANG | WUNTRACED | WCONTINUED) <= 0)
        return true;
    if (WIFSTOPPED(status) || WIFCONTINUED(status)) {
        self->report.fate = WIFSTOPPED(status) ? LS_RANK_STOPPED : LS_RANK_RUNS;
        return true;
    }
    self->rank = 0;
    self->report.fate = WIFSIGNALED(status) ? LS_RANK_KILLED : LS_RANK_EXITED;
    self->report.code = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status);
    return send_report(self);
}

static _Noreturn void keep(keeper *self) {
    self->report.process = self->rank;
    gethostname(self->report.host, sizeof self->report.host - 1);
    for (bool going = send_report(self); going;) {
        struct pollfd sources[] = {
            {self->signals, POLLIN}, {self->socket, POLLIN}, {self->output, POLLIN}};
        poll(sources, LS_LENGTH(sources), -1);
        ls_tail_read(&self->report.output, &self->output);
        going = (!sources[0].revents || take_signal(self)) && (!sources[1].revents || answer(self));
    }
    if (self->rank && kill(self->rank, SIGKILL) == 0)
        waitpid(self->rank, NULL, 0);
    _exit(self->report.fate != LS_RANK_EXITED || self->report.code != 0);
}

ls_progress *ls_fork_kept_rank(int socket, ls_error *error) {
    sigset_t signals, before;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGTERM);
    signal(SIGCHLD, SIG_DFL); /* if it is inherited as ignored, a child leaves no status */
    sigprocmask(SIG_BLOCK, &signals, &before);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    ls_progress *progress =
        mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    keeper self = {socket, signalfd(-1, &signals, SFD_CLOEXEC), .progress = progress};
    int output[2];
    if (progress == MAP_FAILED || self.signals < 0 || pipe2(output, O_CLOEXEC) != 0 ||
        (self.rank = fork()) < 0)
        return ls_fail_null(error, LS_FAILED, "cannot start a rank: %s", strerror(errno));
    if (self.rank > 0) {
        close(output[1]);
        self.output = output[0];
        keep(&self);
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, &before, NULL);
    dup2(output[1], STDOUT_FILENO);
    dup2(output[1], STDERR_FILENO);
    setvbuf(stdout, NULL, _IOLBF, 0);
    close(output[0]);
    close(output[1]);
    close(self.signals);
    return progress;
}
