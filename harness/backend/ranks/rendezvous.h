/* How the processes that a launcher starts find the program, and connect to it. */
#ifndef LS_RANKS_RENDEZVOUS_H
#define LS_RANKS_RENDEZVOUS_H

#include <lockstep/device.h>

/* A process that finds the program on another machine prints this line, and calls by TCP. */
#define LS_FAR_NOTICE "lockstep rank: calling back from another machine"

enum { LS_KEY_DIGITS = 32 };

/* The first bytes on a connection. The program sends them back, with `seat` filled in. */
typedef struct {
    char key[LS_KEY_DIGITS];
    int layout; /* differs between programs whose messages do */
    int seat;   /* -1 from a keeper; from a rank, what its keeper was given */
    /* From a rank: its place in its world, and the number of processes by the launcher's word. */
    int rank, size, launched;
} ls_hello;

/* The program's side. */
typedef struct {
    int near, far; /* a Unix socket and a TCP socket */
    bool admits_far;
    char address[1024]; /* for ls_call_program: "KEY,PORT,HOST,HOST..." */
} ls_rendezvous;

bool ls_open_rendezvous(ls_rendezvous *rendezvous, ls_error *error);
/* Until this is called, or unless LOCKSTEP_ADDRESS is set, the TCP port refuses everyone. */
void ls_admit_far_ranks(ls_rendezvous *rendezvous);
/* Takes a caller from `near` or `far`. Returns its non-blocking socket, or -1 for a stranger. */
int ls_accept_caller(const ls_rendezvous *rendezvous, int listener, ls_hello *hello);

/* A rank's side. Both return a blocking socket, or -1. `far` acts as if on another machine. */
int ls_call_program(const char *address, bool far, ls_hello *hello, ls_error *error);
/* A second connection to where the first leads, with the hello that the first brought back. */
int ls_call_program_again(int first, ls_hello *hello, ls_error *error);

#endif
