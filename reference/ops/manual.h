/* The manual of the ops, which is docs/reference/ops.md. */
#ifndef LS_OPS_MANUAL_H
#define LS_OPS_MANUAL_H

#include <stdio.h>

/* As Markdown, from the op table. */
void ls_print_op_manual(FILE *out);

#endif
