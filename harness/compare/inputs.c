/* layers.py records hashes that add up over ranks, and one for each sample of a batch. */
#include "harness/compare/inputs.h"

#include "reference/base/glob.h"

#include <stdio.h>
#include <string.h>

#define HASH_MASK ((UINT64_C(1) << 48) - 1)
#define DIFFERENCE(to, kind, ...)                                                                  \
    ((to)->change = (kind), snprintf((to)->text, sizeof(to)->text, __VA_ARGS__), true)

static const json_t *data_of(const json_t *facts, const char *key) {
    return json_object_get(json_object_get(facts, "data"), key);
}

static uint64_t sum_masks(const ls_recorded_step *step) {
    uint64_t sum = 0;
    LS_EACH_ITEM(facts, step->ranks)
        sum += (uint64_t)ls_integer_at(facts, "masks");
    return sum & HASH_MASK;
}

static uint64_t sum_data(const ls_recorded_step *step, const char *key) {
    uint64_t sum = 0;
    LS_EACH_ITEM(facts, step->ranks)
        sum += (uint64_t)ls_integer_at(data_of(facts, "sums"), key);
    return sum & HASH_MASK;
}

bool ls_draws_dropout(const ls_recorded_step *step) {
    LS_EACH_ITEM(facts, step->ranks)
        if (json_array_size(json_object_get(facts, "dropout")))
            return true;
    return false;
}

/* A rate that only `step` has, or 0. */
static double own_rate(const ls_recorded_step *step, const ls_recorded_step *other) {
    LS_EACH_ITEM(facts, step->ranks) {
        LS_EACH_AT(rate, facts, "dropout") {
            bool shared = false;
            LS_EACH_ITEM(theirs, other->ranks)
                shared |= ls_array_holds(json_object_get(theirs, "dropout"), rate);
            if (!shared)
                return json_number_value(rate);
        }
    }
    return 0;
}

static bool compare_masks(const ls_recorded_step *a, const ls_recorded_step *b,
                          ls_input_difference *found) {
    const double in_a = own_rate(a, b), in_b = own_rate(b, a);
    if (in_a && in_b)
        return DIFFERENCE(found, LS_OTHER_RATES, "A drops out at a rate of %g, and B at %g", in_a,
                          in_b);
    if (in_a || in_b)
        return DIFFERENCE(found, LS_OTHER_RATES,
                          "only %c drops out at a rate of %g; is the other in eval mode?",
                          in_a ? 'A' : 'B', in_a ? in_a : in_b);
    return sum_masks(a) != sum_masks(b) &&
           DIFFERENCE(found, LS_OTHER_MASKS, "the forward passes draw other %s",
                      ls_draws_dropout(a) ? "dropout masks" : "random numbers or masks");
}

/* A new set, as an object. */
static json_t *distinct(const ls_recorded_step *step, const char *key) {
    json_t *set = json_object();
    LS_EACH_ITEM(facts, step->ranks) {
        LS_EACH_ITEM(hash, data_of(facts, key)) {
            char text[24];
            snprintf(text, sizeof text, "%llx", (unsigned long long)json_integer_value(hash));
            set = ls_json_with(set, text, json_true());
        }
    }
    return set;
}

/* Where batches are padded to other lengths, samples are known by their first elements. */
static bool compare_samples(const ls_recorded_step *a, const ls_recorded_step *b,
                            ls_input_difference *found) {
    if (sum_data(a, "samples") == sum_data(b, "samples"))
        return false;
    const json_t *length = data_of(ls_facts(a), "length");
    const bool alike =
        json_integer_value(length) > 0 && json_equal(length, data_of(ls_facts(b), "length"));
    json_auto_t *in_a = distinct(a, alike ? "samples" : "heads");
    json_auto_t *in_b = distinct(b, alike ? "samples" : "heads");
    const size_t as = json_object_size(in_a), bs = json_object_size(in_b);
    size_t shared = 0;
    LS_EACH_MEMBER(hash, unused, in_a)
        shared += json_object_get(in_b, hash) != NULL;
    if (as == 0 || bs == 0 || (shared == as && shared == bs))
        return false;
    if (shared < as && shared < bs)
        return DIFFERENCE(found, LS_OTHER_SAMPLES,
                          "they read other data: of A's %zu samples and B's %zu, %zu are the same",
                          as, bs, shared);
    return DIFFERENCE(found, LS_FEWER_SAMPLES,
                      "they read other data: %c has only %zu of the other's %zu samples, as when "
                      "ranks share a shard, or a micro-batch is left out",
                      as < bs ? 'A' : 'B', shared, as < bs ? bs : as);
}

static bool compare_arguments(const ls_recorded_step *a, const ls_recorded_step *b,
                              ls_input_difference *found) {
    if (sum_data(a, "samples") != sum_data(b, "samples"))
        return false;
    const json_t *theirs = data_of(ls_facts(b), "sums");
    LS_EACH_MEMBER(key, unused, data_of(ls_facts(a), "sums"))
        if (json_object_get(theirs, key) && sum_data(a, key) != sum_data(b, key))
            return DIFFERENCE(found, LS_OTHER_ARGUMENT,
                              "the samples are the same, but other data come with them as `%s`",
                              key);
    return false;
}

ls_input_difference ls_compare_inputs(const ls_recorded_step *a, const ls_recorded_step *b) {
    ls_input_difference found = {LS_SAME_INPUTS};
    (void)(compare_masks(a, b, &found) || compare_samples(a, b, &found) ||
           compare_arguments(a, b, &found));
    return found;
}

int ls_count_unmatched(const ls_recorded_step *step, const ls_recorded_step *other,
                       const char **first) {
    int count = 0;
    for (const ls_summary *one = step->summaries; one < step->summaries + step->count; one++) {
        const char *name = ls_after_prefix(one->name, "weight/");
        const ls_summary *match = name ? ls_find_summary(other, "weight", name) : NULL;
        if (name && one->trained && !(match && ls_same_shape(&one->type, &match->type)) && !count++)
            *first = name;
    }
    return count;
}
