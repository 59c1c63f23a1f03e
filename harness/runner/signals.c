#include "harness/runner/signals.h"

#include "harness/base/clock.h"
#include "harness/base/file.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { GRACE_SECONDS = 2, PAUSE_MICROSECONDS = 2000 };

/* Global, because a handler can be given nothing. */
static volatile sig_atomic_t noted_signal;

static void note(int number) {
    noted_signal = number;
}

void ls_defer_interrupts(void) {
    /* Without SA_RESTART, so that a write to a stalled pipe gives way. */
    const struct sigaction action = {.sa_handler = note};
    struct sigaction hangup;
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGPIPE, &action, NULL);
    signal(SIGXFSZ, SIG_IGN); /* a file size limit is then an error like a full disk */
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* nohup */
        sigaction(SIGHUP, &action, NULL);
}

int ls_interrupted(void) {
    return noted_signal;
}

void ls_deliver_interrupt(void) {
    const int number = noted_signal;
    if (number) {
        signal(number, SIG_DFL);
        raise(number);
    }
}

static bool is_running(pid_t process) {
    char folder[32], state[PATH_MAX];
    snprintf(folder, sizeof folder, "/proc/%d", (int)process);
    return ls_read_line(folder, "status", "State:\t", state) && *state != 'Z' && *state != 'X';
}

/* Returns whether any member was still running. Signal 0 only looks. */
static bool signal_session(pid_t leader, int number) {
    DIR *processes = opendir("/proc");
    if (!processes)
        return false;
    bool found = false;
    for (const struct dirent *entry = readdir(processes); entry; entry = readdir(processes)) {
        const pid_t process = (pid_t)strtol(entry->d_name, NULL, 10);
        if (process > 0 && process != getpid() && getsid(process) == leader &&
            kill(process, number) == 0 && is_running(process))
            found = true;
    }
    closedir(processes);
    return found;
}

/* Repeats a signal until the session is empty or the grace is over. */
static void drain_session(pid_t leader, int number) {
    const double deadline = ls_clock_seconds() + GRACE_SECONDS;
    while (signal_session(leader, number) && ls_clock_seconds() < deadline)
        usleep(PAUSE_MICROSECONDS);
}

void ls_end_session(pid_t leader) {
    if (!signal_session(leader, SIGTERM))
        return;
    drain_session(leader, 0);
    drain_session(leader, SIGKILL);
}
