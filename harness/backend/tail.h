/* The end of what a process has printed. It is all that is kept, however much that was. */
#ifndef LS_BACKEND_TAIL_H
#define LS_BACKEND_TAIL_H

#include <lockstep/device.h>

enum { LS_TAIL_BYTES = 1100 };

/* Plain bytes. A zeroed tail is an empty one. */
typedef struct {
    char text[LS_TAIL_BYTES + 1];
    bool cut; /* more came before it */
} ls_tail;

/* Takes what a pipe holds now, without waiting. At the pipe's end, closes it and sets it to -1. */
void ls_tail_read(ls_tail *tail, int *pipe);
/* Appends a line with the heading, and the tail's whole lines; nothing if the tail is empty. */
void ls_quote_tail(const ls_tail *tail, const char *heading, ls_error *error);

#endif
