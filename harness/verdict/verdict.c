#include "harness/verdict/verdict.h"

#include "harness/base/json.h"
#include "reference/number/round.h"

#include <float.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

#define SET_TEXT(field, text) snprintf(field, sizeof(field), "%s", (text) ? (text) : "")

#define JUDGE_ROW(judge, name, traits) {#name, traits},
static const struct {
    const char *name;
    unsigned traits;
} table[LS_JUDGES] = {LS_JUDGE_ROWS(JUDGE_ROW, JUDGE_ROW)};

const char *ls_judge_name(ls_judge judge) {
    return table[judge].name;
}

bool ls_judge_is_costly(ls_judge judge) {
    return table[judge].traits & LS_COSTLY;
}

bool ls_judge_is_tight(ls_judge judge) {
    return table[judge].traits & LS_TIGHT;
}

ls_failure ls_new_failure(const char *judge, int step, const char *format, ...) {
    ls_failure failure = {.failed = true, .step = step, .rank = -1, .position = -1, .index = -1};
    SET_TEXT(failure.judge, judge);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure.message, sizeof failure.message, format, arguments);
    va_end(arguments);
    return failure;
}

/* Zero only where the two agree, so that no difference is lost in the narrowing. A NaN on one side
 * is an infinite error. */
static float cell_error(double got, double want) {
    if (got == want || (isnan(got) && isnan(want)))
        return 0;
    const double error = fabs(got - want);
    return error <= FLT_MAX ? fmaxf((float)error, FLT_MIN) : INFINITY;
}

/* At most 1, which is also that of a value that is not finite. */
static double relative_error(double got, double want) {
    return cell_error(got, want) > 0 ? fmin(fabs(got - want) / fabs(want), 1) : 0;
}

void ls_failure_at_value(ls_failure *failure, const char *tensor, const ls_type *type,
                         int64_t index, double got, double want, double bound) {
    SET_TEXT(failure->tensor, tensor);
    failure->type = *type;
    failure->has_values = index >= 0 && index < ls_elements(type);
    failure->index = failure->has_values ? index : -1;
    failure->got = got;
    failure->want = want;
    failure->bound = bound;
    failure->map = (ls_error_map){0};
}

void ls_map_tensors(ls_failure *failure, int64_t first, const ls_tensor *got,
                    const ls_tensor *want) {
    enum { TILE = 512 };
    const ls_type *type = &failure->type;
    const int64_t elements = ls_elements(&got->type);
    if (elements == 0)
        return;
    const int64_t columns = type->ndim > 0 ? type->shape[type->ndim - 1] : 1;
    const int64_t rows = ls_elements(type) / columns;
    ls_error_map *map = &failure->map;
    map->rows = rows < LS_MAP_SIDE ? (int)rows : LS_MAP_SIDE;
    map->columns = columns < LS_MAP_SIDE ? (int)columns : LS_MAP_SIDE;
    const double named = relative_error(failure->got, failure->want);
    for (int64_t done = 0; done < elements; done += TILE) {
        const int64_t count = elements - done < TILE ? elements - done : TILE;
        double x[TILE], y[TILE];
        ls_tensor_read(got, done, count, x);
        ls_tensor_read(want, done, count, y);
        for (int64_t i = 0; i < count; i++) {
            if (x[i] == y[i])
                continue;
            const int64_t row = (first + done + i) / columns, column = (first + done + i) % columns;
            float *cell = &map->cells[row * map->rows / rows * map->columns +
                                      column * map->columns / columns];
            *cell = fmaxf(*cell, cell_error(x[i], y[i]));
            map->alike[cell - map->cells] += named > 0 && relative_error(x[i], y[i]) >= named / 2;
        }
    }
}

void ls_failure_in_tensor(ls_failure *failure, const char *tensor, const ls_tensor *got,
                          const ls_tensor *want, int64_t index, double bound) {
    const bool inside = index >= 0 && index < ls_elements(&got->type);
    ls_failure_at_value(failure, tensor, &got->type, index, inside ? ls_tensor_get(got, index) : 0,
                        inside ? ls_tensor_get(want, index) : 0, bound);
    ls_map_tensors(failure, 0, got, want);
}

/* Assertions come after all judges. */
static int judge_order(const char *name) {
    int judge = 0;
    while (judge < LS_JUDGES && strcmp(name, ls_judge_name((ls_judge)judge)) != 0)
        judge++;
    return judge;
}

static int unknown_last(int x) {
    return x < 0 ? INT_MAX : x;
}

static bool is_earlier(const ls_failure *a, const ls_failure *b) {
    if (a->inconclusive != b->inconclusive)
        return b->inconclusive;
    if (unknown_last(a->step) != unknown_last(b->step))
        return unknown_last(a->step) < unknown_last(b->step);
    if (judge_order(a->judge) != judge_order(b->judge))
        return judge_order(a->judge) < judge_order(b->judge);
    return unknown_last(a->position) < unknown_last(b->position);
}

void ls_verdict_fail(ls_verdict *verdict, const ls_failure *failure) {
    if (failure->failed && (!verdict->failure.failed || is_earlier(failure, &verdict->failure)))
        verdict->failure = *failure;
}

void ls_verdict_share(ls_verdict *verdict, ls_judge judge, double share) {
    ls_judge_record *record = &verdict->judges[judge];
    record->ran = true;
    if (isnan(share) || share > record->share) /* a NaN stays: no later share may hide it */
        record->share = share;
}

void ls_verdict_note(ls_verdict *verdict, ls_judge judge, const char *format, ...) {
    ls_judge_record *record = &verdict->judges[judge];
    char note[sizeof record->note];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note, sizeof note, format, arguments);
    va_end(arguments);
    if (strstr(record->note, note))
        return;
    const size_t used = strlen(record->note);
    if (snprintf(record->note + used, sizeof note - used, "%s%s", used ? "; " : "", note) >=
        (int)(sizeof note - used))
        memcpy(record->note + sizeof note - sizeof "...", "...", sizeof "...");
}

static json_t *text_or_null(const char *text) {
    return *text ? ls_json_text(text) : json_null();
}

static json_t *count_or_null(int64_t count) {
    return count >= 0 ? json_integer(count) : json_null();
}

static json_t *value_or_null(const ls_failure *failure, double value) {
    return failure->has_values ? ls_json_number(value) : json_null();
}

static json_t *element_json(const ls_type *type, int64_t index) {
    int64_t element[LS_MAX_DIMS];
    for (int axis = 0; axis < type->ndim; axis++)
        element[axis] = index / ls_span(type, axis + 1, type->ndim) % type->shape[axis];
    return json_pack("{so ss so}", "shape", ls_json_integers(type->shape, type->ndim), "dtype",
                     ls_dtype_name(type->dtype), "element", ls_json_integers(element, type->ndim));
}

static json_t *map_json(const ls_error_map *map) {
    json_t *cells = json_array(), *alike = json_array();
    for (int i = 0; i < map->rows * map->columns; i++) {
        cells = ls_json_plus(cells, ls_json_number(map->cells[i]));
        alike = ls_json_plus(alike, json_integer(map->alike[i]));
    }
    return json_pack("{si si so so}", "rows", map->rows, "columns", map->columns, "cells", cells,
                     "alike", alike);
}

/* The bits in which the two values differ, in the tensor's own type, as "0x0040". */
static json_t *flipped_bits_json(const ls_failure *failure) {
    uint64_t got = 0, want = 0;
    ls_encode(&got, failure->type.dtype, &failure->got, 1);
    ls_encode(&want, failure->type.dtype, &failure->want, 1);
    return json_sprintf("0x%0*" PRIx64, 2 * (int)ls_dtype_size(failure->type.dtype), got ^ want);
}

json_t *ls_failure_json(const ls_failure *failure) {
    const struct {
        const char *key;
        json_t *value;
    } fields[] = {
        {"message", ls_json_text(failure->message)},
        {"judge", text_or_null(failure->judge)},
        {"step", count_or_null(failure->step)},
        {"rank", count_or_null(failure->rank)},
        {"op", text_or_null(failure->op)},
        {"phase", text_or_null(failure->phase)},
        {"scope", text_or_null(failure->scope)},
        {"tensor", text_or_null(failure->tensor)},
        {"index", count_or_null(failure->index)},
        {"got", value_or_null(failure, failure->got)},
        {"want", value_or_null(failure, failure->want)},
        {"bound", value_or_null(failure, failure->bound)},
        {"source", text_or_null(failure->source)},
        {"hint", text_or_null(failure->hint)},
        {"saved", text_or_null(failure->saved)},
        {"rerun", json_null()},
    };
    json_t *json = json_object();
    for (int i = 0; i < LS_LENGTH(fields); i++)
        json = ls_json_with(json, fields[i].key, fields[i].value);
    if (failure->index >= 0 && failure->index < ls_elements(&failure->type))
        json = ls_json_merged(json, element_json(&failure->type, failure->index));
    if (failure->has_values)
        json = ls_json_with(json, "flipped_bits", flipped_bits_json(failure));
    if (failure->inconclusive)
        json = ls_json_with(json, "inconclusive", json_true());
    return failure->map.rows > 0 ? ls_json_with(json, "map", map_json(&failure->map)) : json;
}

static json_t *judge_json(const ls_judge_record *record) {
    json_t *json = json_pack("{sb so}", "ran", record->ran, "share", ls_json_number(record->share));
    return *record->note ? ls_json_with(json, "note", ls_json_text(record->note)) : json;
}

static json_t *step_json(int step, const ls_step_record *record) {
    return json_pack("{si so so so sb sb}", "step", step, "loss", ls_json_number(record->loss),
                     "share", ls_json_number(record->share), "ratio", ls_json_number(record->ratio),
                     "conclusive", record->conclusive, "skipped", record->skipped);
}

json_t *ls_verdict_json(const ls_verdict *verdict) {
    json_t *judges = json_object(), *steps = json_array();
    for (int judge = 0; judge < LS_JUDGES; judge++)
        judges = ls_json_with(judges, ls_judge_name((ls_judge)judge),
                              judge_json(&verdict->judges[judge]));
    for (int step = 1; verdict->steps && step <= verdict->n_steps; step++)
        steps = ls_json_plus(steps, step_json(step, &verdict->steps[step]));
    json_t *json = json_pack("{sb so so}", "rejected", verdict->failure.failed, "judges", judges,
                             "steps", steps);
    if (verdict->flops > 0)
        json = ls_json_with(json, "flops", json_real(verdict->flops));
    return *verdict->ran ? ls_json_with(json, "ran", ls_json_text(verdict->ran)) : json;
}
