/* A trace: the named tensors that a run left, by step and rank. graph/quantity.h lists the
 * names. Step 0 holds the initial state. Pieces with equal bits may share their data, so nothing
 * writes to a piece that is complete. */
#ifndef LS_RUN_TRACE_H
#define LS_RUN_TRACE_H

#include "reference/base/index.h"
#include "reference/graph/program.h"

/* One rank's part of a tensor. A rank has several parts of one name when micro-batches split it. */
typedef struct {
    const char *name;
    int rank;
    int namesake; /* the place of the step's next piece with this name; 0 when there is none */
    const ls_region *region;
    ls_tensor tensor;
} ls_piece;

/* One op that ran, as Paddle's op statistics would describe it. */
typedef struct {
    const char *op, *scope;
    ls_dtype dtype;
    ls_phase phase;
    bool multi_precision;
    bool half;     /* some input or output has 16 bits */
    int mesh_axis; /* of a collective; else -1 */
} ls_counted_op;

typedef struct {
    const ls_counted_op *entries; /* NULL when the backend cannot tell */
    int count;
    /* Only the graph's own ops are listed, as the forward and recompute phases ran them. */
    bool model_only;
} ls_op_counts;

typedef struct ls_step {
    ls_piece *pieces; /* each rank's in the order of their making */
    int n_pieces, capacity;
    ls_op_counts op_counts; /* of rank 0, and of its peers in a pipeline's other stages */
    ls_index firsts;        /* the place of each name's first piece */
    bool borrows_firsts;    /* from the step before, whose names begin with all of these */
} ls_step;

typedef struct {
    ls_arena arena; /* holds everything below */
    int n_steps, n_ranks;
    ls_step *steps;                   /* n_steps + 1 of them */
    int64_t peak_bytes[LS_MAX_RANKS]; /* of live tensors; -1 when the backend cannot tell */
} ls_trace;

ls_trace *ls_trace_new(int n_steps, int n_ranks, ls_error *error);
void ls_trace_free(ls_trace *trace);
/* Adds a copy of a piece, which shares the data of a recent one if their bits are equal. A NULL
 * region means the whole tensor. Refuses a region that does not contain the piece. */
bool ls_trace_put(ls_trace *trace, int step, const ls_piece *piece, ls_error *error);

/* Bytes that come a part at a time, in order, and at most LS_TRANSFER_BYTES at once. A part stays
 * valid until the next is read. NULL on failure. */
enum { LS_TRANSFER_BYTES = 4 << 20 };
typedef struct ls_reader ls_reader;
struct ls_reader {
    const void *(*read)(ls_reader *reader, size_t offset, size_t bytes, ls_error *error);
};
/* As ls_trace_put, with the reader's data in place of the piece's. */
bool ls_trace_put_from(ls_trace *trace, int number, const ls_piece *given, ls_reader *reader,
                       ls_error *error);
/* A hash of every piece's bits and place that does not depend on the order of the pieces. */
uint64_t ls_trace_digest(const ls_trace *trace);

/* Whether two pieces cover the same elements. */
bool ls_same_place(const ls_piece *a, const ls_piece *b);
/* The first piece with this name, or NULL. */
const ls_piece *ls_step_find(const ls_step *step, const char *name);
/* The next piece with the name of this one, or NULL. */
const ls_piece *ls_step_next(const ls_step *step, const ls_piece *piece);
#define LS_EACH_PIECE(piece, step, name)                                                           \
    for (const ls_piece *piece = ls_step_find(step, name); piece; piece = ls_step_next(step, piece))
/* Makes a step of the pieces whose names are wanted. It shares their names and data. */
bool ls_step_select(ls_step step, bool (*wanted)(const char *name), ls_step *part, ls_arena *arena,
                    ls_error *error);
/* The global tensor, put together from its pieces; where they overlap, the lowest rank's counts.
 * Its data is read-only, and lives in the trace or the arena. Fails if pieces are missing. */
bool ls_step_gather(const ls_step *step, const char *name, ls_tensor *tensor, ls_arena *arena,
                    ls_error *error);
/* The same for what one rank holds: its pieces, joined along the axis that splits them. */
bool ls_step_gather_rank(const ls_step *step, const char *name, int rank, ls_tensor *tensor,
                         ls_arena *arena, ls_error *error);
/* The lowest rank that holds the global tensor's element, or -1. */
int ls_step_owner(const ls_step *step, const char *name, int64_t index);

/* Every op but the markers. Its strings are copied into the arena. */
bool ls_count_ops(const ls_program *program, ls_op_counts *op_counts, ls_arena *arena,
                  ls_error *error);
/* The same for a plan's programs: that of the first rank of each stage. */
bool ls_count_plan_ops(const ls_job *job, ls_program *const *programs, ls_op_counts *op_counts,
                       ls_arena *arena, ls_error *error);

#endif
