/* No bound on an error sees one rounding too many among hundreds. But a number that has been
 * through a 16-bit type keeps its mark, and an update that is rounded away leaves nothing. A narrow
 * type is mostly the script's own choice, so only three things count, and only where the other
 * command is free of them: a compiler that adds a rounding, micro-batches that are added up in 16
 * bits, and weights that no longer learn. */
#include "harness/compare/narrowed.h"

#include <string.h>

static bool is_narrowed(const ls_gap *gap) {
    return gap->got && strcmp(gap->got->held_in, "f32") == 0 && ls_holds_16_bits(gap->got) &&
           !ls_holds_16_bits(gap->want);
}

/* A compiler may leave roundings out, but not add any. */
static bool judge_compiler(ls_comparison_state *state, const ls_own_run *run,
                           const ls_own_run *peer, int step) {
    LS_EACH_GAP(gap, &run->gradients) {
        const ls_summary *theirs = ls_find_summary(&peer->own, "grad", gap->name);
        const ls_summary *eager = ls_find_summary(&run->eager, "grad", gap->name);
        if (!is_narrowed(gap) || !theirs || ls_holds_16_bits(theirs))
            continue;
        if (!run->side->ran_eagerly)
            return true;
        if (!eager || ls_holds_16_bits(eager))
            continue;
        ls_set_finding(state, LS_FOUND_BUG, "envelope", step,
                       "the commands agree in f64, but compiled, %c's gradient of %s holds only "
                       "16-bit numbers. Without compile it has f32's precision, as the other "
                       "command's has. It is off by %.2g of its norm.",
                       run->side->letter, gap->name, gap->gap / gap->want_norm);
        ls_show_gap(&state->failure, gap);
        ls_hint(&state->failure,
                "the compiler has narrowed a part that the script keeps in f32, as "
                "when it traces the backward pass under autocast");
        break;
    }
    return false;
}

/* Ranks may be told to reduce in 16 bits, and one gradient may come from one micro-batch alone. So
 * this takes one rank, and most of the gradients. Returns the worst of them. */
static const ls_gap *added_in_16_bits(const ls_own_run *run) {
    if (json_array_size(run->own.ranks) > 1 || ls_integer_at(ls_facts(&run->own), "passes") < 2)
        return NULL;
    const ls_gap *worst = NULL;
    int narrowed = 0, others = 0;
    LS_EACH_GAP(gap, &run->gradients) {
        others += gap->want_norm > 0 && !is_narrowed(gap);
        narrowed += is_narrowed(gap);
        if (is_narrowed(gap) && (!worst || gap->gap > worst->gap))
            worst = gap;
    }
    return narrowed > others ? worst : NULL;
}

static void judge_accumulation(ls_comparison_state *state, const ls_own_run *run,
                               const ls_own_run *peer, int step) {
    const ls_gap *worst = added_in_16_bits(run);
    if (!worst || ls_holds_16_bits(ls_find_summary(&peer->own, "grad", worst->name)))
        return;
    ls_set_finding(
        state, LS_FOUND_BUG, "envelope", step,
        "the commands agree in f64, but %c's f32 gradient of %s holds only 16-bit numbers, "
        "though %lld backward passes add to it. It is off by %.2g of its norm.",
        run->side->letter, worst->name, ls_integer_at(ls_facts(&run->own), "passes"),
        worst->gap / worst->want_norm);
    ls_show_gap(&state->failure, worst);
    ls_hint(&state->failure,
            "micro-batches are added up in a 16-bit buffer, which loses small terms");
}

/* The part of the f64 update that arrives, along its own direction. */
static double kept_part(const ls_own_run *run) {
    const ls_gap all = ls_pool(&run->updates);
    return all.product / (all.want_norm * all.want_norm);
}

static void judge_learning(ls_comparison_state *state, const ls_own_run *run,
                           const ls_own_run *peer, int step) {
    const double kept = kept_part(run), theirs = kept_part(peer);
    if (run->has_skipped || run->strayed || peer->has_skipped || peer->strayed)
        return;
    if (kept < 0.75)
        ls_add_note(state, "In %c's weights, rounding loses much of each update.",
                    run->side->letter);
    /* Another optimizer than PyTorch's may keep what is lost in its state. */
    if (!(theirs > 0.25 && kept < theirs / 4) ||
        ls_flag_at(ls_facts(&run->own), "custom_optimizer"))
        return;
    const ls_gap *worst = run->updates.items;
    LS_EACH_GAP(gap, &run->updates)
        worst = gap->gap > worst->gap ? gap : worst;
    ls_set_finding(state, LS_FOUND_BUG, "envelope", step,
                   "the commands agree in f64, but only %.0f%% of the update reaches %c's weights, "
                   "against %.0f%% in the other command. Most is missing from %s.",
                   100 * kept, run->side->letter, 100 * theirs, worst->name);
    ls_show_gap(&state->failure, worst);
    ls_hint(&state->failure,
            "weights in %s need master copies in f32; or the optimizer's kernel "
            "is wrong for that type",
            worst->got->held_in);
}

bool ls_judge_narrowing(ls_comparison_state *state, const ls_own_run *run, const ls_own_run *peer,
                        int step) {
    if (!ls_has_values(peer))
        return false;
    judge_learning(state, run, peer, step);
    if (state->finding == LS_FOUND_ROUNDING)
        judge_accumulation(state, run, peer, step);
    return state->finding == LS_FOUND_ROUNDING && run->side->compiled &&
           judge_compiler(state, run, peer, step);
}
