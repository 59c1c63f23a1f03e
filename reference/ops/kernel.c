/* Loops and loads for kernels. Each item of a loop writes its own elements, and tallies merge by
 * maximum, by count and by lowest index, so no result depends on how threads share the items. */
#include "reference/ops/kernel.h"

#include "reference/ops/rules.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>

enum {
    THREADED_COST = 1 << 15, /* elements, below which starting threads costs more than it saves */
    STACK_SCRATCH = 2048,
};

static bool comes_before(const ls_element *a, const ls_element *b) {
    if (a->member != b->member)
        return a->member < b->member;
    return a->output != b->output ? a->output < b->output : a->index < b->index;
}

void ls_merge_tally(ls_evaluation *into, const ls_evaluation *from) {
    if (from->n_wrong > 0 && (into->n_wrong == 0 || comes_before(&from->first, &into->first)))
        into->first = from->first;
    into->n_wrong += from->n_wrong;
    into->n_inconclusive += from->n_inconclusive;
    into->may_overflow |= from->may_overflow;
    into->slope_share = fmax(into->slope_share, from->slope_share);
    into->peak = from->peak > into->peak ? from->peak : into->peak;
    into->share = from->share > into->share ? from->share : into->share;
}

static bool run_items(ls_task *task, const ls_loop *loop, int64_t from, int64_t to) {
    double small[STACK_SCRATCH];
    double *large = NULL;
    if (loop->scratch > STACK_SCRATCH && from < to) {
        large = malloc((size_t)loop->scratch * sizeof *large);
        if (!large)
            return ls_out_of_memory(task->error);
    }
    task->scratch = large ? large : small;
    for (int64_t item = from; item < to && !task->failed; item++)
        loop->body(task, item);
    task->scratch = NULL;
    free(large);
    return !task->failed;
}

static bool run_threaded(ls_kernel *kernel, const ls_loop *loop, ls_error *error) {
    bool ok = true;
#pragma omp parallel
    {
        int64_t thread = omp_get_thread_num(), threads = omp_get_num_threads();
        ls_error own_error;
        ls_task task = {.kernel = kernel, .context = loop->context, .error = &own_error};
        bool own_ok = run_items(&task, loop, loop->items * thread / threads,
                                loop->items * (thread + 1) / threads);
#pragma omp critical(ls_tally)
        {
            ls_merge_tally(&kernel->tally, &task.tally);
            if (!own_ok) {
                ok = false;
                *error = own_error;
            }
        }
    }
    return ok;
}

bool ls_run_loop(ls_kernel *kernel, const ls_loop *loop, ls_error *error) {
    if (loop->items > 1 && (double)loop->items * (double)loop->cost >= THREADED_COST &&
        omp_get_max_threads() > 1)
        return run_threaded(kernel, loop, error);
    ls_task task = {.kernel = kernel, .context = loop->context, .error = error};
    bool ok = run_items(&task, loop, 0, loop->items);
    ls_merge_tally(&kernel->tally, &task.tally);
    return ok;
}

bool ls_run_tiles(ls_kernel *kernel, void (*body)(ls_task *task, int64_t tile), int64_t count,
                  void *context, ls_error *error) {
    ls_loop loop = {body, ls_blocks(count, LS_TILE), LS_TILE, .context = context};
    return ls_run_loop(kernel, &loop, error);
}

static void decode_input(const ls_kernel *kernel, ls_dtype dtype, const void *from, int64_t count,
                         double *to) {
    ls_decode(to, from, dtype, count);
    if (kernel->flush == LS_FLUSH_NONE || !ls_is_float(dtype) ||
        (kernel->flush == LS_FLUSH_ALL_BUT_F16 && dtype == LS_F16))
        return;
    double smallest = ls_smallest_normal(dtype);
    for (int64_t i = 0; i < count; i++)
        if (fabs(to[i]) < smallest)
            to[i] = copysign(0, to[i]);
}

void ls_load(const ls_kernel *kernel, int input, int64_t first, int64_t count, double *to) {
    const ls_tensor *tensor = &kernel->inputs[input];
    if (count > 0)
        decode_input(kernel, tensor->type.dtype, ls_address(tensor, first), count, to);
}

void ls_load_strided(const ls_kernel *kernel, int input, int64_t first, int64_t stride,
                     int64_t count, double *to) {
    if (stride == 1) {
        ls_load(kernel, input, first, count, to);
        return;
    }
    const ls_tensor *tensor = &kernel->inputs[input];
    const int64_t size = (int64_t)ls_dtype_size(tensor->type.dtype);
    for (int64_t done = 0; done < count; done += LS_TILE) {
        const int64_t length = ls_block_length(count, done, LS_TILE);
        const char *from = ls_address(tensor, first + done * stride);
        double gathered[LS_TILE];
        for (int64_t i = 0; i < length; i++)
            memcpy((char *)gathered + i * size, from + i * stride * size, (size_t)size);
        decode_input(kernel, tensor->type.dtype, gathered, length, to + done);
    }
}

double ls_load_one(const ls_kernel *kernel, int input, int64_t index) {
    double value;
    ls_load(kernel, input, index, 1, &value);
    return value;
}

int64_t ls_load_integer(const ls_kernel *kernel, int input, int64_t index) {
    int64_t value;
    memcpy(&value, ls_address(&kernel->inputs[input], index), sizeof value);
    return value;
}

int64_t ls_load_index(const ls_kernel *kernel, int input, int64_t index, int64_t first,
                      int64_t count) {
    int64_t value = ls_load_integer(kernel, input, index);
    uint64_t offset = (uint64_t)value - (uint64_t)first;
    return value >= first && offset < (uint64_t)count ? (int64_t)offset : -1;
}

double ls_real_attr(const ls_kernel *kernel, int index) {
    return ls_round(kernel->compute, kernel->attrs->reals[index]);
}

void ls_scale(const ls_kernel *kernel, double *to, const double *x, double factor, int64_t count) {
    bool is_wide = kernel->compute == LS_F64;
    for (int64_t i = 0; i < count; i++) {
        double product = x[i] * factor, rounded = is_wide ? product : (float)product;
        to[i] = isinf(rounded) ? product : rounded; /* so that the peak sees an overflow */
    }
}

LS_VECTORISED static void repeat_first(double *x, int64_t count) {
    double first = x[0];
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        x[i] = first;
}

/* Loads the elements of an input that broadcast to [first, first + count) of the first output.
 * Works in runs: the longest tail of axes along which the input is either dense or constant. */
static void load_broadcast(const ls_kernel *kernel, int input, int64_t first, int64_t count,
                           double *to) {
    const ls_type *from = &kernel->inputs[input].type, *shape = &kernel->outputs[0].type;
    int64_t run = 1, own_run = 1;
    for (int axis = shape->ndim - 1, own = from->ndim - 1; axis >= 0; axis--, own--) {
        int64_t length = shape->shape[axis], own_length = own >= 0 ? from->shape[own] : 1;
        if (own_run * own_length != 1 && own_run * own_length != run * length)
            break;
        run *= length;
        own_run *= own_length;
    }
    for (int64_t done = 0; done < count;) {
        int64_t at = first + done, source = ls_broadcast_index(from, shape, at);
        int64_t length = ls_block_length(count, done, run - at % run);
        ls_load(kernel, input, source, own_run == 1 ? 1 : length, to + done);
        if (own_run == 1)
            repeat_first(to + done, length);
        done += length;
    }
}

typedef struct {
    ls_formula *values, *slack;
    int64_t count;
} mapping;

static void map_tile(ls_task *task, int64_t index) {
    const ls_kernel *kernel = task->kernel;
    const mapping *map = task->context;
    int64_t first = index * LS_TILE;
    ls_tile tile;
    tile.count = ls_block_length(map->count, first, LS_TILE);
    for (int input = 0; input < kernel->n_inputs; input++) {
        if (ls_elements(&kernel->inputs[input].type) == map->count)
            ls_load(kernel, input, first, tile.count, tile.x[input]);
        else
            load_broadcast(kernel, input, first, tile.count, tile.x[input]);
    }
    map->values(kernel, &tile);
    if (map->slack && kernel->wants_slack)
        map->slack(kernel, &tile);
    ls_store(task, 0, first, tile.count, tile.y, map->slack ? tile.slack : NULL);
}

bool ls_map(ls_kernel *kernel, ls_formula *values, ls_formula *slack, ls_error *error) {
    mapping map = {values, slack, ls_elements(&kernel->outputs[0].type)};
    return ls_run_tiles(kernel, map_tile, map.count, &map, error);
}
