/* Foreign text on one printable line. The results are in the arena; NULL when that is full. */
#ifndef LS_RUNNER_QUOTE_H
#define LS_RUNNER_QUOTE_H

#include "harness/runner/names.h"

/* What ls_print_text would print. */
const char *ls_printed_text(ls_arena *arena, const char *text);

/* A command from which any POSIX shell gets exactly these words. It is printable UTF-8, unless a
 * word ends with a newline, which no portable escape can express. */
const char *ls_shell_command(ls_arena *arena, const ls_names *words);

#endif
