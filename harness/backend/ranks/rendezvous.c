/* Launchers change, copy or cut what passes through stdin and stdout, but all of them pass on a
 * command line. So that holds an address, and each process calls back. The address starts with a
 * random key, new for each launch; a caller that does not give it is dropped, and changes nothing.
 *
 * On the program's machine the call goes to an abstract Unix socket that is named after the key,
 * and both sides check that the other is the same user. For other machines a TCP port is reserved,
 * but it listens only once a rank has said that it needs it: a run on one machine opens no port.
 * The program cannot know which of its addresses a rank can reach, so the rank tries them all. */
#include "harness/backend/ranks/rendezvous.h"

#include "harness/base/clock.h"
#include "reference/base/error.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    BACKLOG = 64,
    HELLO_SECONDS = 1,    /* for a caller to speak; a rank that misses it calls again */
    CONNECT_SECONDS = 2,  /* for one address */
    CALLING_SECONDS = 20, /* for the program to answer */
    PAUSE_MICROSECONDS = 100000,
};

static struct sockaddr_un near_name(const char *key) {
    struct sockaddr_un name = {AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "lockstep-%.*s", LS_KEY_DIGITS / 2, key);
    return name;
}

static bool is_same_user(int socket) {
    struct ucred peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
           peer.uid == geteuid();
}

static void limit_wait(int socket, int direction, int seconds) {
    setsockopt(socket, SOL_SOCKET, direction, &(struct timeval){seconds}, sizeof(struct timeval));
}

/* Small messages go at once, and a machine that is gone is noticed in the end. */
static void tune_tcp(int socket) {
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
}

static void add_to_address(ls_rendezvous *rendezvous, const char *field) {
    const size_t length = strlen(rendezvous->address);
    if (length + strlen(field) + 2 <= sizeof rendezvous->address)
        snprintf(rendezvous->address + length, sizeof rendezvous->address - length, ",%s", field);
}

static void add_own_hosts(ls_rendezvous *rendezvous) {
    struct ifaddrs *all = NULL;
    if (getifaddrs(&all) != 0)
        return;
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        const struct sockaddr_in *own = (const struct sockaddr_in *)one->ifa_addr;
        char host[INET_ADDRSTRLEN];
        if (own && own->sin_family == AF_INET && one->ifa_flags & IFF_UP &&
            ntohl(own->sin_addr.s_addr) >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET)
            add_to_address(rendezvous, inet_ntop(AF_INET, &own->sin_addr, host, sizeof host));
    }
    freeifaddrs(all);
}

static bool reserve_port(ls_rendezvous *rendezvous, const char *chosen, ls_error *error) {
    struct addrinfo *found = NULL;
    const int problem = getaddrinfo(chosen ? chosen : "0.0.0.0", "0",
                                    &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (problem)
        return ls_fail(error, LS_FAILED, "%s", gai_strerror(problem));
    char host[NI_MAXHOST], port[NI_MAXSERV];
    rendezvous->far = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    const bool ok =
        (rendezvous->far >= 0 && bind(rendezvous->far, found->ai_addr, found->ai_addrlen) == 0 &&
         getsockname(rendezvous->far, found->ai_addr, &found->ai_addrlen) == 0 &&
         getnameinfo(found->ai_addr, found->ai_addrlen, host, sizeof host, port, sizeof port,
                     NI_NUMERICHOST | NI_NUMERICSERV) == 0) ||
        ls_fail(error, LS_FAILED, "%s", strerror(errno));
    freeaddrinfo(found);
    if (!ok)
        return false;
    tune_tcp(rendezvous->far);
    add_to_address(rendezvous, port);
    if (strcmp(host, "0.0.0.0") == 0)
        add_own_hosts(rendezvous);
    else
        add_to_address(rendezvous, host);
    return true;
}

bool ls_open_rendezvous(ls_rendezvous *rendezvous, ls_error *error) {
    *rendezvous =
        (ls_rendezvous){socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), -1};
    unsigned long long key[2] = {0};
    const bool drawn = getrandom(key, sizeof key, 0) == sizeof key;
    snprintf(rendezvous->address, sizeof rendezvous->address, "%016llx%016llx", key[0], key[1]);
    const struct sockaddr_un name = near_name(rendezvous->address);
    if (!drawn || bind(rendezvous->near, (const struct sockaddr *)&name, sizeof name) != 0 ||
        listen(rendezvous->near, BACKLOG) != 0)
        return ls_fail(error, LS_FAILED, "cannot listen for the ranks: %s", strerror(errno));
    const char *chosen = getenv("LOCKSTEP_ADDRESS");
    chosen = chosen && *chosen ? chosen : NULL;
    if (!reserve_port(rendezvous, chosen, error))
        return ls_fail_within(error, "cannot reserve a port for the ranks%s%s",
                              chosen ? " at LOCKSTEP_ADDRESS=" : "", chosen ? chosen : "");
    if (chosen)
        ls_admit_far_ranks(rendezvous);
    return true;
}

void ls_admit_far_ranks(ls_rendezvous *rendezvous) {
    /* A caller that says nothing, such as a port scanner, is not even shown. */
    setsockopt(rendezvous->far, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){CALLING_SECONDS},
               sizeof(int));
    rendezvous->admits_far = listen(rendezvous->far, BACKLOG) == 0;
}

int ls_accept_caller(const ls_rendezvous *rendezvous, int listener, ls_hello *hello) {
    const int caller = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (caller < 0)
        return -1;
    limit_wait(caller, SO_RCVTIMEO, HELLO_SECONDS);
    if ((listener == rendezvous->far || is_same_user(caller)) &&
        recv(caller, hello, sizeof *hello, MSG_WAITALL) == sizeof *hello &&
        memcmp(hello->key, rendezvous->address, LS_KEY_DIGITS) == 0 &&
        fcntl(caller, F_SETFL, O_NONBLOCK) == 0)
        return caller;
    close(caller);
    return -1;
}

static int call(const void *address, socklen_t length, ls_hello *hello) {
    const int family = ((const struct sockaddr *)address)->sa_family;
    const int line = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (line < 0)
        return -1;
    tune_tcp(line);
    limit_wait(line, SO_SNDTIMEO, CONNECT_SECONDS);
    limit_wait(line, SO_RCVTIMEO, CALLING_SECONDS);
    ls_hello reply;
    if (connect(line, address, length) != 0 || (family == AF_UNIX && !is_same_user(line)) ||
        send(line, hello, sizeof *hello, MSG_NOSIGNAL) != sizeof *hello ||
        recv(line, &reply, sizeof reply, MSG_WAITALL) != sizeof reply ||
        memcmp(reply.key, hello->key, LS_KEY_DIGITS) != 0 || reply.seat < 0) {
        close(line);
        return -1;
    }
    limit_wait(line, SO_SNDTIMEO, 0);
    limit_wait(line, SO_RCVTIMEO, 0);
    *hello = reply;
    return line;
}

/* `places` is "PORT,HOST,HOST...". */
static int call_each_host(const char *places, ls_hello *hello) {
    const struct addrinfo hints = {AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    char fields[sizeof(ls_rendezvous)], *rest = fields;
    snprintf(fields, sizeof fields, "%s", places);
    const char *port = strsep(&rest, ",");
    int line = -1;
    while (line < 0 && rest) {
        struct addrinfo *found = NULL;
        if (getaddrinfo(strsep(&rest, ","), port, &hints, &found) != 0)
            continue;
        line = call(found->ai_addr, found->ai_addrlen, hello);
        freeaddrinfo(found);
    }
    return line;
}

int ls_call_program(const char *address, bool far, ls_hello *hello, ls_error *error) {
    if (strcspn(address, ",") != LS_KEY_DIGITS || !address[LS_KEY_DIGITS]) {
        ls_error_set(error, LS_INVALID, "only lockstep starts this command, through --launcher");
        return -1;
    }
    memcpy(hello->key, address, LS_KEY_DIGITS);
    const struct sockaddr_un name = near_name(address);
    int line = far ? -1 : call(&name, sizeof name, hello);
    if (line >= 0)
        return line;
    const char *places = address + LS_KEY_DIGITS + 1, *hosts = strchr(places, ',');
    const double deadline = ls_clock_seconds() + CALLING_SECONDS;
    while (hosts && line < 0 && ls_clock_seconds() < deadline) {
        fputs(LS_FAR_NOTICE "\n", stderr); /* each time, since other output may bury it */
        usleep(PAUSE_MICROSECONDS);
        line = call_each_host(places, hello);
    }
    if (line < 0)
        ls_error_set(error, LS_UNAVAILABLE,
                     "cannot reach lockstep on TCP port %.*s of %s: set LOCKSTEP_ADDRESS to an "
                     "address of its machine that the others can reach",
                     (int)strcspn(places, ","), places, hosts ? hosts + 1 : "any address");
    return line;
}

int ls_call_program_again(int first, ls_hello *hello, ls_error *error) {
    struct sockaddr_storage peer = {0};
    socklen_t length = sizeof peer;
    const bool known = getpeername(first, (struct sockaddr *)&peer, &length) == 0;
    const int line = known ? call(&peer, length, hello) : -1;
    if (line < 0)
        ls_error_set(error, LS_FAILED, "lockstep did not take this rank's call");
    return line;
}
