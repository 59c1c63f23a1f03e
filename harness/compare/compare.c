/* The order of the runs. Both commands run in f64 first: that finds a bug in the loop, and A's run
 * leaves the weights from which every later run starts its steps. Then each runs as it is, and
 * further runs are made only to settle a doubt. If dropout's masks keep two runs from being
 * compared, all of it is done again with dropout off. */
#include "harness/compare/compare.h"

#include "harness/base/folder.h"
#include "harness/compare/narrow.h"
#include "harness/compare/result.h"
#include "harness/compare/runs.h"
#include "harness/compare/wide.h"
#include "harness/script/launch.h"

#include <string.h>

static bool goes_on(const ls_comparison_state *state) {
    return state->finding == LS_FOUND_ROUNDING;
}

static void use_if_coarser(ls_side *side, const char *type) {
    if (ls_unit_of(type) > side->unit) {
        side->unit = ls_unit_of(type);
        snprintf(side->precision, sizeof side->precision, "%s",
                 ls_unit_of(type) > ls_unit_of("f32") ? type : "f32");
    }
}

/* A wide run knows the types that the script asked for; its own run, those of its weights. */
static bool describe(ls_comparison_state *state, ls_side *side, ls_run_kind kind, int number,
                     ls_error *error) {
    ls_auto_step step = {0};
    if (!ls_read_run(state, side, kind, 0, number, &step, error))
        return false;
    LS_EACH_ITEM(facts, step.ranks) {
        use_if_coarser(side, ls_text_at(facts, "products"));
        LS_EACH_AT(type, facts, "types")
            use_if_coarser(side, json_string_value(type));
    }
    for (int i = 0; i < step.count; i++)
        if (step.summaries[i].trained)
            use_if_coarser(side, step.summaries[i].held_in);
    if (kind == LS_WIDE_RUN && number == 1) {
        side->ranks = (int)json_array_size(step.ranks);
        side->passes = (int)ls_integer_at(ls_facts(&step), "passes");
        if (!state->facts)
            state->facts = json_incref((json_t *)ls_facts(&step));
    }
    return true;
}

static bool record_both(ls_comparison_state *state, ls_run_kind kind, ls_error *error) {
    for (ls_side *side = state->sides; side < state->sides + 2 && goes_on(state); side++)
        if (!ls_run_side(state, side, kind, error) || !describe(state, side, kind, 1, error) ||
            !describe(state, side, LS_WIDE_RUN, state->steps, error))
            return false;
    return true;
}

static bool is_earlier(const ls_narrow_finding *a, const ls_narrow_finding *b) {
    if (a->finding == LS_FOUND_ROUNDING || b->finding == LS_FOUND_ROUNDING)
        return a->finding != LS_FOUND_ROUNDING;
    return a->finding != b->finding ? a->finding == LS_FOUND_BUG
                                    : a->failure.step < b->failure.step;
}

static bool judge_own_runs(ls_comparison_state *state, ls_error *error) {
    ls_narrow_finding found[2];
    while (goes_on(state)) {
        if (!ls_judge_own_runs(state, found, error))
            return false;
        const int first = is_earlier(&found[0], &found[1]) ? 0 : 1;
        const int unsure = found[0].wants_eager ? 0 : 1;
        const int noisy = found[0].wants_noise ? 0 : 1;
        if (found[noisy].wants_noise) {
            if (!ls_run_side(state, &state->sides[noisy], LS_NOISY_RUN, error))
                return false;
        } else if (found[first].finding != LS_FOUND_ROUNDING) {
            state->finding = found[first].finding;
            state->failure = found[first].failure;
            state->masks_differ = found[first].blames_masks;
            state->sides[first].verdict.failure.failed = true;
        } else if (!found[unsure].wants_eager) {
            break;
        } else if (!ls_run_side(state, &state->sides[unsure], LS_EAGER_RUN, error)) {
            return false;
        }
    }
    return true;
}

static bool run_and_judge(ls_comparison_state *state, ls_error *error) {
    if (!record_both(state, LS_WIDE_RUN, error) ||
        (goes_on(state) && !ls_judge_wide_runs(state, error)))
        return false;
    if (!goes_on(state))
        return true;
    if (!state->plan->steps && ls_run_was_ended(state, state->sides, LS_WIDE_RUN))
        ls_add_note(state, "The commands were ended after %d steps; --steps sets another number.",
                    ls_step_limit(state));
    if (state->own_steps < state->steps)
        ls_add_note(state,
                    "In their own types only %d of the steps were judged, to spare the disk.",
                    state->own_steps);
    return record_both(state, LS_OWN_RUN, error) && judge_own_runs(state, error);
}

/* `again` is set if the finding may be no more than that of other dropout masks. */
static bool compare(const ls_compare_plan *plan, bool dropout_off, bool *again,
                    ls_compare_result *result, ls_error *error) {
    ls_auto_arena arena = {0};
    json_auto_t *layers = json_object(), *notes = json_array();
    ls_comparison_state state = {plan, .dropout_off = dropout_off, .layers = layers,
                                 .notes = notes};
    bool ok = layers && notes;
    for (int i = 0; i < 2; i++) {
        state.sides[i].letter = (char)('A' + i);
        state.sides[i].verdict.steps = LS_NEW(&arena, ls_step_record, ls_step_limit(&state) + 1);
        ok = ok && state.sides[i].verdict.steps;
    }
    if (!(ok || ls_out_of_memory(error)) || !ls_make_private_folder(state.folder, error))
        return false;
    if (dropout_off)
        ls_add_note(&state, "The runs draw other dropout masks, so they were compared with dropout "
                            "off.");
    ok = run_and_judge(&state, error);
    *again = ok && !dropout_off && state.masks_differ && state.has_dropout;
    ok = ok && (*again || ls_make_compare_result(&state, result, error));
    json_decref(state.facts);
    ls_remove_tree(state.folder);
    return ok;
}

bool ls_compare_commands(const ls_compare_plan *plan, ls_compare_result *result, ls_error *error) {
    bool again = false;
    return compare(plan, false, &again, result, error) &&
           (!again || compare(plan, true, &again, result, error));
}
