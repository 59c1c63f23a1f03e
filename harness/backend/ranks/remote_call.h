/* The body of an LS_ORDER_CALL: a header, and then the bytes to write into those of its blocks that
 * are that rank's own. The rank answers with the address of every block, and then the bytes that it
 * has read from its own. */
#ifndef LS_RANKS_REMOTE_CALL_H
#define LS_RANKS_REMOTE_CALL_H

#include "harness/format/safetensors.h"

enum { LS_MOST_REMOTE_TENSORS = 64 };

/* What happens to one allocation. Bytes are written before the op and read after it. */
typedef struct {
    int rank;
    size_t size;
    char *address; /* on the rank's device; NULL to allocate it */
    size_t offset, n_written, n_read;
    bool stays; /* allocated, after a call that succeeds */
} ls_block_use;

typedef struct {
    char op[64]; /* "" when only memory is moved */
    ls_attrs attrs;
    int rank;                      /* that runs the op; -1 for a collective */
    int size, ranks[LS_MAX_RANKS]; /* of a collective */
    int n_inputs, n_tensors, n_blocks;
    struct {
        ls_type type;
        int block;
        size_t offset;
    } tensors[LS_MOST_REMOTE_TENSORS];
    ls_block_use blocks[LS_MOST_REMOTE_TENSORS];
} ls_call_header;

/* A rank's side. The result lies in the arena. */
bool ls_make_remote_call(ls_device *device, int rank, ls_buffer body, ls_buffer *result,
                         ls_arena *arena, ls_error *error);

#endif
