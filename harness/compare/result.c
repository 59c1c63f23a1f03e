#include "harness/compare/result.h"

#include <math.h>
#include <string.h>

static void conclude_rounding(ls_comparison_state *state) {
    const ls_side *a = &state->sides[0], *b = &state->sides[1];
    ls_set_finding(
        state, LS_FOUND_ROUNDING, "", -1,
        "over %d step%s in f64, A and B differ by at most %.2g of any tensor's norm. Against "
        "f64, A's gradients in %s are off by %.2g, and B's in %s by %.2g. No tensor uses "
        "more than %.0f%% of what rounding explains.",
        state->steps, state->steps == 1 ? "" : "s", state->gap, a->precision, a->error,
        b->precision, b->error,
        ceil(100 * fmax(a->verdict.judges[LS_JUDGE_ENVELOPE].share,
                        b->verdict.judges[LS_JUDGE_ENVELOPE].share)));
    state->failure.failed = false;
}

static json_t *run_json(const ls_side *side) {
    ls_auto_arena arena = {0};
    const char *plan =
        ls_arena_format(&arena, "command %c: %d rank%s, %d backward pass%s a step%s", side->letter,
                        side->ranks, side->ranks == 1 ? "" : "s", side->passes,
                        side->passes == 1 ? "" : "es", side->compiled ? ", compiled" : "");
    json_t *run = ls_json_merged(json_pack("{ss ss}", "precision", side->precision, "plan", plan),
                                 ls_verdict_json(&side->verdict));
    json_t *judges = json_object_get(run, "judges");
    for (int judge = 0; judge < LS_JUDGES; judge++)
        if (!side->verdict.judges[judge].ran)
            json_object_del(judges, ls_judge_name((ls_judge)judge));
    return run;
}

static json_t *comparison_json(const ls_comparison_state *state) {
    static const char *const verdicts[] = {
        [LS_FOUND_ROUNDING] = "rounding",   [LS_FOUND_BUG] = "bug",
        [LS_FOUND_UNLIKE] = "incomparable", [LS_FOUND_INCONCLUSIVE] = "inconclusive",
        [LS_FOUND_NOTHING] = "unjudged",    [LS_FOUND_ERROR] = "error",
    };
    json_t *layers = json_array();
    LS_EACH_MEMBER(name, layer, state->layers)
        layers = ls_json_plus(layers, json_incref(layer));
    return json_pack("{ss si so sb sO so}", "verdict", verdicts[state->finding], "steps",
                     state->steps, "gap", ls_json_number(state->gap), "dropout_off",
                     state->dropout_off, "notes", state->notes, "layers", layers);
}

static json_t *backend_json(const ls_comparison_state *state) {
    ls_auto_arena arena = {0};
    const char *note = "", *device = ls_text_at(state->facts, "device");
    LS_EACH_ITEM(sentence, state->notes)
        note = note ? ls_arena_format(&arena, "%s%s%s", note, *note ? " " : "",
                                      json_string_value(sentence))
                    : NULL;
    json_t *backend = json_pack("{ss sb sb ss ss}", "name", "torch", "gpu",
                                *device && strcmp(device, "cpu") != 0, "simulated", false,
                                "version", ls_text_at(state->facts, "version"), "device", device);
    return note && !*note ? backend
                          : ls_json_with(backend, "note", note ? json_string(note) : NULL);
}

bool ls_make_compare_result(ls_comparison_state *state, ls_compare_result *result,
                            ls_error *error) {
    if (state->finding == LS_FOUND_ROUNDING)
        conclude_rounding(state);
    if (state->finding == LS_FOUND_BUG && !state->sides[0].verdict.failure.failed)
        state->sides[1].verdict.failure.failed = true;
    json_auto_t *backend = backend_json(state), *runs = json_array();
    if (state->steps) {
        runs = ls_json_plus(runs, run_json(&state->sides[0]));
        runs = ls_json_plus(
            runs, ls_json_with(run_json(&state->sides[1]), "comparison", comparison_json(state)));
    }
    if (!backend || !runs || state->out_of_memory)
        return ls_out_of_memory(error);
    *result = (ls_compare_result){state->finding, state->failure, json_incref(runs),
                                  json_incref(backend)};
    return true;
}
