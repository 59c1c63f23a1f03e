/* A wide run records, for each module, two sums over its input, its output and their gradients.
 * The forward pass departs in the first module to finish with other sums; if that one's input had
 * departed already, in the code of the module around it. If the forward pass agrees throughout, the
 * cause lies in the last module whose parameters' gradients depart, or which turns a gradient that
 * agrees into one that does not. Gradients are taken relative to that of the model's output, since
 * commands may scale their losses differently and still be right. */
#include "harness/compare/locate.h"

#include <math.h>
#include <string.h>

enum { TICKS_A_RANK = 1 << 24 };

typedef struct {
    double count, length, squares, weighted;
} sums;

typedef struct {
    const ls_recorded_step *a, *b;
    double allowed;
    double scale; /* of B's gradients over A's, at the model's output */
} tracer;

typedef enum { UNKNOWN, AGREES, DEPARTS } agreement;

#define EACH_MODULE(name, step)                                                                    \
    LS_EACH_ITEM(name##_facts, (step)->ranks)                                                      \
        LS_EACH_MEMBER(name, name##_sums, json_object_get(name##_facts, "layers"))

static const json_t *layer_of(const json_t *facts, const char *name, size_t length) {
    return json_object_getn(json_object_get(facts, "layers"), name, length);
}

/* When the module first started or ended, or -1. The stages of a pipeline follow one another. */
static double time_of(const ls_recorded_step *step, const char *name, size_t length,
                      const char *key) {
    LS_EACH_ITEM(facts, step->ranks)
        if (layer_of(facts, name, length))
            return (double)facts_at * TICKS_A_RANK + ls_real_at(layer_of(facts, name, length), key);
    return -1;
}

static sums add_ranks(const ls_recorded_step *step, const char *name, size_t length,
                      const char *key) {
    sums all = {0};
    LS_EACH_ITEM(facts, step->ranks) {
        const json_t *list = json_object_get(layer_of(facts, name, length), key);
        double own[4] = {0};
        for (int i = 0; i < LS_LENGTH(own); i++)
            ls_json_to_number(json_array_get(list, (size_t)i), &own[i]);
        all = (sums){all.count + own[0], fmax(all.length, own[1]), all.squares + own[2],
                     all.weighted + own[3]};
    }
    return all;
}

/* Ranks that repeat each other's work count each element several times. */
static bool read_both(const tracer *trace, const char *name, size_t length, const char *key,
                      sums *a, sums *b) {
    *a = add_ranks(trace->a, name, length, key);
    *b = add_ranks(trace->b, name, length, key);
    if (!a->count || !b->count || a->length != b->length ||
        fmod(fmax(a->count, b->count), fmin(a->count, b->count)) != 0)
        return false;
    b->squares *= a->count / b->count;
    b->weighted *= a->count / b->count;
    return true;
}

static agreement agree(const tracer *trace, const char *name, size_t length, const char *key) {
    sums a, b;
    if (!read_both(trace, name, length, key, &a, &b) ||
        !(isfinite(a.squares) || isfinite(b.squares)))
        return UNKNOWN;
    const double scale = strstr(key, "grad") ? trace->scale : 1, norm = sqrt(a.squares);
    const double gap =
        fmax(fabs(sqrt(b.squares) / scale - norm), fabs(b.weighted / scale - a.weighted));
    return isfinite(norm) && gap <= trace->allowed * fmax(norm, fabs(a.weighted)) ? AGREES
                                                                                  : DEPARTS;
}

static size_t parent_length(const char *name, size_t length) {
    const char *dot = memrchr(name, '.', length);
    return dot ? (size_t)(dot - name) : 0;
}

/* The nearest module that ran, of those that the first `length` bytes of a name lie in. */
static const char *enclosing(const ls_recorded_step *step, const char *name, size_t length) {
    for (;; length = parent_length(name, length)) {
        EACH_MODULE(module, step)
            if (strlen(module) == length && strncmp(module, name, length) == 0)
                return module;
        if (length == 0)
            return "";
    }
}

static double start_of_owner(const ls_recorded_step *step, const char *parameter) {
    const char *owner = enclosing(step, parameter, parent_length(parameter, strlen(parameter)));
    return time_of(step, owner, strlen(owner), "start");
}

static bool are_siblings(const char *a, const char *b) {
    const size_t length = parent_length(a, strlen(a));
    return length == parent_length(b, strlen(b)) && strncmp(a, b, length) == 0;
}

const ls_gap *ls_first_in_backward(const ls_recorded_step *step, const ls_gaps *gradients) {
    const ls_gap *found = NULL;
    double latest = -INFINITY;
    LS_EACH_GAP(gap, gradients) {
        if (!ls_departs(gap) || (found && are_siblings(found->name, gap->name)))
            continue;
        const double start = start_of_owner(step, gap->name);
        if (start >= latest) {
            latest = start;
            found = gap;
        }
    }
    return found;
}

static const ls_gap *worst_inside(const ls_gaps *gradients, const char *module) {
    const size_t length = strlen(module);
    const ls_gap *found = NULL;
    LS_EACH_GAP(gap, gradients)
        if (ls_departs(gap) && strncmp(gap->name, module, length) == 0 &&
            (length == 0 || gap->name[length] == '.') &&
            (!found || gap->gap / gap->allowed > found->gap / found->allowed))
            found = gap;
    return found;
}

static bool locate_forward(const tracer *trace, const ls_gaps *gradients, ls_location *found) {
    const char *first = NULL;
    double earliest = INFINITY;
    EACH_MODULE(name, trace->a) {
        const double end = time_of(trace->a, name, strlen(name), "end");
        if (end < earliest && agree(trace, name, strlen(name), "out") == DEPARTS) {
            earliest = end;
            first = name;
        }
    }
    if (!first)
        return false;
    const char *module = first;
    while (*module && agree(trace, module, strlen(module), "in") == DEPARTS) {
        found->before = module;
        module = enclosing(trace->a, module, parent_length(module, strlen(module)));
    }
    found->where = LS_BEGINS_FORWARD;
    found->module = module;
    found->gradient = NULL;
    for (const char *around = *module ? module : first; !found->gradient;
         around = enclosing(trace->a, around, parent_length(around, strlen(around))))
        found->gradient = worst_inside(gradients, around);
    return true;
}

/* The last module to finish whose output has a gradient in both runs; it sets the scale. */
static const char *find_output(tracer *trace) {
    const char *last = NULL;
    double latest = -1;
    EACH_MODULE(name, trace->a) {
        sums a, b;
        const double end = time_of(trace->a, name, strlen(name), "end");
        if (end > latest && read_both(trace, name, strlen(name), "out_grad", &a, &b) &&
            a.squares > 0 && b.squares > 0) {
            latest = end;
            last = name;
            trace->scale = sqrt(b.squares / a.squares);
        }
    }
    return last;
}

ls_location ls_locate(const ls_recorded_step *a, const ls_recorded_step *b,
                      const ls_gaps *gradients, double allowed) {
    tracer trace = {a, b, allowed, 1};
    ls_location found = {LS_BEGINS_UNSEEN, .gradient = ls_first_in_backward(a, gradients)};
    const char *output = find_output(&trace);
    if (locate_forward(&trace, gradients, &found) || !output)
        return found;
    found.where = LS_BEGINS_IN_LOSS;
    if (agree(&trace, output, strlen(output), "out_grad") == DEPARTS)
        return found;
    found.where = LS_BEGINS_AFTER;
    double latest = -1;
    EACH_MODULE(name, a) {
        const size_t length = strlen(name);
        const double start = time_of(a, name, length, "start");
        if (start > latest && agree(&trace, name, length, "out_grad") == AGREES &&
            agree(&trace, name, length, "in_grad") == DEPARTS) {
            latest = start;
            found.where = LS_BEGINS_BACKWARD;
            found.module = name;
        }
    }
    return found;
}
