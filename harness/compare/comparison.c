#include "harness/compare/comparison.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

ls_run_name ls_name_run(const ls_side *side, ls_run_kind kind, int number) {
    static const char *const kinds[] = {"wide", "own", "eager", "noisy"};
    ls_run_name name;
    if (kind == LS_NOISY_RUN)
        snprintf(name.text, sizeof name.text, "%c-noisy-%d", side->letter, number);
    else
        snprintf(name.text, sizeof name.text, "%c-%s", side->letter, kinds[kind]);
    return name;
}

bool ls_read_run(const ls_comparison_state *state, const ls_side *side, ls_run_kind kind,
                 int number, int step, ls_recorded_step *recorded, ls_error *error) {
    return ls_read_step(state->folder, ls_name_run(side, kind, number).text, step, recorded, error);
}

#define PRINT_ARGUMENTS(to, size, format)                                                          \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        vsnprintf(to, size, format, arguments);                                                    \
        va_end(arguments);                                                                         \
    } while (0)

void ls_set_finding(ls_comparison_state *state, ls_compare_finding finding, const char *judge,
                    int step, const char *format, ...) {
    static const char *const words[] = {
        [LS_FOUND_ROUNDING] = "rounding: ",
        [LS_FOUND_BUG] = "bug: ",
        [LS_FOUND_UNLIKE] = "the commands cannot be compared: ",
        [LS_FOUND_INCONCLUSIVE] = "inconclusive: ",
        [LS_FOUND_NOTHING] = "nothing was judged: ",
        [LS_FOUND_ERROR] = "",
    };
    ls_failure *failure = &state->failure;
    state->finding = finding;
    *failure = ls_new_failure(judge, step, "%s", words[finding]);
    failure->inconclusive = finding == LS_FOUND_INCONCLUSIVE;
    const size_t used = strlen(failure->message);
    PRINT_ARGUMENTS(failure->message + used, sizeof failure->message - used, format);
}

void ls_explain(ls_failure *failure, const char *format, ...) {
    const size_t used = strlen(failure->message) + 1;
    if (used >= sizeof failure->message)
        return;
    failure->message[used - 1] = ' ';
    PRINT_ARGUMENTS(failure->message + used, sizeof failure->message - used, format);
}

void ls_hint(ls_failure *failure, const char *format, ...) {
    PRINT_ARGUMENTS(failure->hint, sizeof failure->hint, format);
}

void ls_add_note(ls_comparison_state *state, const char *format, ...) {
    char sentence[1024];
    PRINT_ARGUMENTS(sentence, sizeof sentence, format);
    json_auto_t *note = ls_json_text(sentence);
    if (!note || !ls_array_holds(state->notes, note))
        state->out_of_memory |= json_array_append(state->notes, note) != 0;
}

void ls_keep_figures(ls_comparison_state *state, const char *key, const ls_gaps *gradients) {
    const double all = ls_pool(gradients).want_norm;
    LS_EACH_GAP(gap, gradients) {
        if (!json_object_get(state->layers, gap->name))
            json_object_set_new(state->layers, gap->name, json_pack("{ss}", "name", gap->name));
        json_t *layer = json_object_get(state->layers, gap->name);
        const json_t *kept = json_object_get(layer, key);
        if (kept && ls_ratio(ls_real_at(kept, "gap"), ls_real_at(kept, "allowed")) >=
                        ls_ratio(gap->gap, gap->allowed))
            continue;
        /* A gradient that is zero in theory is shown beside all of them. */
        const double size = gap->want_norm > 0x1p-40 * all ? gap->want_norm : all;
        json_t *figures = json_pack("{so so}", "gap", ls_json_number(ls_ratio(gap->gap, size)),
                                    "allowed", ls_json_number(ls_ratio(gap->allowed, size)));
        state->out_of_memory |= json_object_set_new(layer, key, figures) != 0;
    }
}
