#include "harness/compare/own_run.h"

#include <math.h>
#include <string.h>

/* In f32 a sum's own roundings count too, which in a narrower type are far below its result's. */
double ls_unit_of(const char *type) {
    static const struct {
        const char *type;
        double unit;
    } units[] = {
        {"e5m2", 0x1p-3}, {"e4m3", 0x1p-4}, {"bf16", 0x1p-8}, {"f16", 0x1p-11}, {"tf32", 0x1p-11}};
    for (int i = 0; i < LS_LENGTH(units); i++)
        if (strcmp(type, units[i].type) == 0)
            return units[i].unit;
    return 0x1p-20;
}

static bool has_strayed(const ls_comparison_state *state, const ls_own_run *run) {
    bool strayed = false;
    LS_EACH_ITEM(wide, run->wide.ranks) {
        const json_t *own = json_array_get(run->own.ranks, wide_at);
        strayed |= ls_integer_at(wide, "random") != ls_integer_at(own, "random") ||
                   ls_integer_at(wide, "passes") != ls_integer_at(own, "passes");
        /* A GPU's masks depend on the type, and on the kernel. */
        strayed |= state->has_dropout && strcmp(ls_text_at(own, "device"), "cpu") != 0;
    }
    return strayed;
}

bool ls_read_own_step(const ls_comparison_state *state, ls_own_run *run, int number,
                      ls_error *error) {
    ls_gaps weights;
    bool ok = ls_read_run(state, run->side, LS_WIDE_RUN, 0, number, &run->wide, error) &&
              ls_read_run(state, run->side, LS_OWN_RUN, 0, number, &run->own, error) &&
              ls_read_run(state, run->side, LS_EAGER_RUN, 0, number, &run->eager, error);
    for (int i = 0; ok && i < run->side->noisy_runs; i++)
        ok = ls_read_run(state, run->side, LS_NOISY_RUN, i, number, &run->noisy[i], error);
    if (!ok || !ls_measure_all(&run->wide, &run->own, "weight", &weights, error) ||
        !ls_measure_all(&run->wide, &run->own, "grad", &run->gradients, error) ||
        !ls_measure_all(&run->wide, &run->own, "buffer", &run->buffers, error) ||
        !ls_measure_all(&run->wide, &run->own, "update", &run->updates, error))
        return false;
    run->all = ls_pool(&run->gradients);
    const ls_gap start = ls_pool(&weights);
    run->strayed |= (number == 1 && start.gap > start.want_norm / 4) ||
                    (run->own.ranks && has_strayed(state, run));
    run->skipped = ls_flag_at(ls_facts(&run->own), "skipped");
    run->has_skipped |= run->skipped;
    run->side->compiled |= ls_flag_at(ls_facts(&run->own), "compiled");
    return true;
}

void ls_free_own_run(ls_own_run *run) {
    ls_free_recorded_step(&run->wide);
    ls_free_recorded_step(&run->own);
    ls_free_recorded_step(&run->eager);
    for (int i = 0; i < LS_MOST_NOISY_RUNS; i++)
        ls_free_recorded_step(&run->noisy[i]);
}

bool ls_has_values(const ls_own_run *run) {
    return run->own.ranks && !run->skipped;
}

double ls_gap_between(const ls_recorded_step *want, const ls_recorded_step *got,
                      const ls_gaps *gaps) {
    double all = 0;
    LS_EACH_GAP(gap, gaps)
        all = hypot(all, ls_measure_named(want, got, gap->kind, gap->name).gap);
    return all;
}
