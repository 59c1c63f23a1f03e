/* A program: one rank's training step, as a list of ops in execution order. Each value is written
 * once. Data enters through `feed` ops and leaves for the trace through `fetch` ops; state is
 * carried from one step's fetch to the next step's feed of the same name. */
#ifndef LS_GRAPH_PROGRAM_H
#define LS_GRAPH_PROGRAM_H

#include "reference/graph/mesh.h"
#include "reference/graph/quantity.h"
#include "reference/graph/tensor.h"

#include <stdio.h>

enum { LS_MAX_OUTPUTS = 6 };

typedef enum { LS_FORWARD, LS_RECOMPUTE, LS_BACKWARD, LS_UPDATE } ls_phase;
extern const char *const ls_phase_names[]; /* in that order, then NULL */

static inline const char *ls_phase_name(ls_phase phase) {
    return ls_phase_names[phase];
}

/* Where an op came from. Ops that a pass makes inherit the site of the op that they serve. */
typedef struct {
    const char *scope;  /* the enclosing blocks, joined by dots; "" at the top */
    const char *source; /* FILE:LINE in Lua */
    ls_phase phase;
    int node;   /* the position, from 1, of the op in the job's graph; 0 for none */
    int custom; /* the ls.custom call, from 1, that the op belongs to; 0 for none */
    int micro;  /* the micro-batch, from 0 */
    int stage;  /* of the pipeline, from 0; the passes set it */
} ls_site;

typedef struct ls_op ls_op;
typedef struct ls_op_def ls_op_def;
struct ls_outputs;

typedef struct {
    int id; /* below the program's n_values */
    ls_type type;
    ls_region region;
    unsigned split, partial; /* bits, by ls_mesh_axis: is a part of, or a summand of, the whole */
    ls_op *producer;
} ls_value;

/* What defines an op besides its inputs. */
typedef struct {
    ls_attrs attrs;
    ls_type result;   /* the output's shape or dtype, for ops whose inputs do not decide it */
    const char *name; /* of a feed or fetch; of the parameter, for an op of its update */
} ls_args;

struct ls_op {
    const ls_op_def *def;
    ls_args args;
    ls_site site;
    int n_inputs, n_outputs;
    ls_value **inputs;
    ls_value *outputs[LS_MAX_OUTPUTS];
    ls_op *previous, *next;
};

typedef struct {
    ls_arena *arena; /* holds the program and all that it points to, strings aside */
    ls_op *first, *last;
    int n_ops, n_values;
    /* In a job's graph an op's floating inputs may differ in dtype; the amp pass ends that. */
    bool untyped;
} ls_program;

#define LS_EACH_OP(op, program) for (ls_op *op = (program)->first; op; op = op->next)

/* Adds ops to a program. Errors are sticky: after the first, `error->status` is not LS_OK, nothing
 * more is added, and each call returns a harmless placeholder. So check once, at the end. */
typedef struct {
    ls_program *program;
    ls_op *before; /* new ops go before this one; NULL appends */
    ls_site site;  /* given to new ops; its strings must outlive the program */
    ls_error *error;
    ls_op placeholder_op;
    ls_value placeholder;
} ls_builder;

ls_program *ls_program_new(ls_arena *arena, ls_error *error);
/* The copy's values keep their ids. */
ls_program *ls_program_copy(const ls_program *program, ls_arena *arena, ls_error *error);
/* Moves the ops of `tail`, which must share the arena, to the end of `program`. */
void ls_program_append(ls_program *program, ls_program *tail);
/* Links `op` in before `before`, or at the end when that is NULL. */
void ls_program_insert(ls_program *program, ls_op *op, ls_op *before);
void ls_program_remove(ls_program *program, ls_op *op);
/* The first feed or fetch (`kind`) with this name, or NULL. */
ls_op *ls_program_find(const ls_program *program, const char *kind, const char *name);
bool ls_op_is(const ls_op *op, const char *name);
/* The output types that the op's present inputs and arguments imply. */
bool ls_infer_op(const ls_op *op, bool untyped, struct ls_outputs *outputs, ls_error *error);

/* Clears `error`. */
void ls_builder_start(ls_builder *builder, ls_program *program, ls_error *error);
bool ls_builder_ok(const ls_builder *builder);
/* Records the first error, with the site's source in front. */
void ls_builder_fail(ls_builder *builder, ls_status status, const char *format, ...)
    LS_PRINTF(3, 4);
/* Formats text in the program's arena. Never NULL. */
const char *ls_builder_text(ls_builder *builder, const char *format, ...) LS_PRINTF(2, 3);

/* Zeroed memory in the program's arena; NULL, with the error recorded, when there is none. */
void *ls_builder_alloc(ls_builder *builder, int count, size_t size);

/* Checks the inputs, infers the outputs and inserts the op. `args` may be NULL. Never NULL. */
ls_op *ls_emit_op(ls_builder *builder, const char *op, ls_value *const *inputs, int n_inputs,
                  const ls_args *args);
/* The same, returning the first output: LS_EMIT(builder, "add", NULL, x, y). */
#define LS_EMIT(builder, op, args, ...)                                                            \
    (ls_emit_op(builder, op, (ls_value *[]){__VA_ARGS__},                                          \
                (int)(sizeof((ls_value *[]){__VA_ARGS__}) / sizeof(ls_value *)), args)             \
         ->outputs[0])
/* Infers an op's output types again, after its inputs or arguments were changed. */
void ls_reinfer(ls_builder *builder, ls_op *op);

/* Gives x the region and the split and partial bits of `model`, and returns it. */
ls_value *ls_placed_like(ls_value *x, const ls_value *model);

/* Shorthands. Those that would change nothing return x. */
ls_value *ls_emit_feed(ls_builder *builder, const char *name, const ls_type *type);
void ls_emit_fetch(ls_builder *builder, const char *name, ls_value *x);
ls_value *ls_emit_scalar(ls_builder *builder, ls_dtype dtype, double value);
ls_value *ls_emit_cast(ls_builder *builder, ls_value *x, ls_dtype dtype);
ls_value *ls_emit_reshape(ls_builder *builder, ls_value *x, const ls_type *shape);
ls_value *ls_emit_slice(ls_builder *builder, ls_value *x, int axis, int64_t from, int64_t to);
/* Zeros of length `length` on `axis`, with x at `from`. */
ls_value *ls_emit_pad(ls_builder *builder, ls_value *x, int axis, int64_t from, int64_t length);

/* Each input is written before it is read, and each op's outputs are what its inputs imply. */
bool ls_verify(const ls_program *program, ls_error *error);
void ls_print_program(FILE *out, const ls_program *program);

#endif
