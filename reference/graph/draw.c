/* The values of a job's inputs, parameters and constants. Element i of a leaf comes from words of
 * the Philox stream numbered by the step, under a key made of the seed and the leaf's name. */
#include "reference/graph/draw.h"

#include "reference/number/functions.h"
#include "reference/number/random.h"
#include "reference/number/round.h"

#include <math.h>

enum { TILE = 512, THREADED_COUNT = 1 << 15 };

/* Box and Muller's method: elements 2j and 2j + 1 share words 2j and 2j + 1. */
static void draw_normal(double *x, const uint32_t *words, int64_t count, double mean, double std) {
    const int64_t pairs = (count + 1) / 2;
    double logs[TILE / 2], sines[TILE / 2], cosines[TILE / 2];
    for (int64_t j = 0; j < pairs; j++) {
        logs[j] = (words[2 * j] + 0.5) * 0x1p-32;
        sines[j] = words[2 * j + 1] * 0x1p-31 * M_PI;
    }
    ls_log(logs, logs, pairs);
    ls_cos(cosines, sines, pairs);
    ls_sin(sines, sines, pairs);
    for (int64_t j = 0; j < pairs; j++) {
        const double radius = sqrt(-2 * logs[j]);
        x[2 * j] = (float)(mean + std * radius * sines[j]);
        x[2 * j + 1] = (float)(mean + std * radius * cosines[j]);
    }
}

static void draw_uniform(double *x, const uint32_t *words, int64_t count, double low, double high) {
    for (int64_t i = 0; i < count; i++)
        x[i] = (float)(low + (high - low) * ls_random_unit(words[i]));
}

/* The last two axes are [in, out]; a vector counts as both. */
static double xavier_limit(const ls_type *type) {
    const int64_t out = type->ndim > 0 ? type->shape[type->ndim - 1] : 1;
    const int64_t in = type->ndim > 1 ? type->shape[type->ndim - 2] : out;
    return sqrt(6 / (double)(in + out));
}

static void draw_tile(double *x, const ls_leaf *leaf, uint64_t key, int stream, int64_t first,
                      int64_t count) {
    const ls_source *source = &leaf->source;
    uint32_t words[TILE];
    ls_random_words(words, key, (uint64_t)stream, first, count + count % 2);
    if (source->kind == LS_NORMAL) {
        draw_normal(x, words, count, source->a, source->b);
    } else if (source->kind == LS_UNIFORM) {
        draw_uniform(x, words, count, source->a, source->b);
    } else if (source->kind == LS_XAVIER) {
        const double limit = xavier_limit(&leaf->type);
        draw_uniform(x, words, count, -limit, limit);
    } else if (source->kind == LS_INTEGERS) {
        const uint64_t width = (uint64_t)(source->b - source->a);
        for (int64_t i = 0; i < count; i++)
            x[i] = source->a + (double)(words[i] * width >> 32);
    } else {
        for (int64_t i = 0; i < count; i++)
            x[i] = source->a;
    }
}

void ls_draw_range(const ls_job *job, const ls_leaf *leaf, int step, ls_dtype dtype, int64_t first,
                   int64_t count, void *to) {
    if (leaf->source.kind == LS_LIST && count > 0) {
        ls_encode(to, dtype, leaf->source.values + first, count);
        ls_copy_nans(to, dtype, leaf->source.values + first, LS_F64, count);
        return;
    }
    const uint64_t key = ls_hash_text(job->seed, leaf->name);
    const int stream = leaf->role == LS_INPUT && !leaf->fixed ? step : 1;
#pragma omp parallel for if (count > THREADED_COUNT)
    for (int64_t done = 0; done < count; done += TILE) {
        const int64_t length = count - done < TILE ? count - done : TILE;
        double x[TILE];
        draw_tile(x, leaf, key, stream, first + done, length);
        ls_encode((char *)to + (size_t)done * ls_dtype_size(dtype), dtype, x, length);
    }
}

bool ls_draw(const ls_job *job, const ls_leaf *leaf, int step, ls_dtype dtype, ls_tensor *tensor,
             ls_arena *arena, ls_error *error) {
    ls_type type = leaf->type;
    type.dtype = dtype;
    if (!ls_tensor_new(tensor, &type, arena, error))
        return false;
    ls_draw_range(job, leaf, step, dtype, 0, ls_elements(&type), tensor->data);
    return true;
}
