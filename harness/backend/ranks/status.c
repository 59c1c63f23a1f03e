#include "harness/backend/ranks/status.h"

#include "reference/base/error.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

void ls_announce(int rank, ls_news news, long number, const char *text) {
    char line[LS_STATUS_LINE];
    snprintf(line, sizeof line, LS_STATUS_MARKER "%d %c %ld %s", rank, news, number, text);
    const size_t length = strlen(line);
    for (char *newline = strchr(line, '\n'); newline; newline = strchr(newline, '\n'))
        *newline = ' ';
    line[length] = '\n';
    if (write(STDERR_FILENO, line, length + 1) < 0)
        return; /* nobody listens, and the launcher is about to end this process */
}

static sigset_t just_sigterm(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    return signals;
}

void ls_reserve_sigterm(void) {
    const sigset_t signals = just_sigterm();
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
}

static void announce_life(int rank) {
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    ls_announce(rank, LS_NEWS_ALIVE, getpid(), host);
}

/* When one rank dies, its launcher terminates the rest. Their farewells tell them from it. */
static void *beat(void *argument) {
    ls_heartbeat *heartbeat = argument;
    const sigset_t signals = just_sigterm();
    const struct timespec pause = {.tv_nsec = (long)(LS_BEAT_SECONDS * 1e9)};
    while (sigtimedwait(&signals, NULL, &pause) != SIGTERM)
        announce_life(heartbeat->rank);
    if (heartbeat->stopping)
        return NULL;
    ls_announce(heartbeat->rank, LS_NEWS_TERMINATED, 0, "");
    _exit(128 + SIGTERM);
}

bool ls_start_heartbeat(ls_heartbeat *heartbeat, int rank, ls_error *error) {
    heartbeat->rank = rank;
    atomic_init(&heartbeat->stopping, false);
    announce_life(rank); /* the rank may die before the thread has had a turn */
    const int cause = pthread_create(&heartbeat->thread, NULL, beat, heartbeat);
    return !cause || ls_fail(error, LS_FAILED, "cannot start a thread: %s", strerror(cause));
}

void ls_stop_heartbeat(ls_heartbeat *heartbeat) {
    heartbeat->stopping = true;
    // NOLINTNEXTLINE(bugprone-bad-signal-to-kill-thread): it waits for it
    pthread_kill(heartbeat->thread, SIGTERM);
    pthread_join(heartbeat->thread, NULL);
}
