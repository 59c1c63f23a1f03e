/* A backend may describe itself with any keys, and an unknown one may well change its bits. So a
 * setup holds every fact but those known to say only which card it was, or what the cases happened
 * to use. The worst that an unknown key can do is to keep equals apart, which `vote` then says. */
#include "harness/fleet/setup.h"

#include "harness/report/findings.h"
#include "reference/base/glob.h"

#include <string.h>

static bool is_gpu_key(const char *key) {
    const char *number = ls_after_prefix(key, "gpu");
    return number && *number && !number[strspn(number, "0123456789")];
}

/* The first release listed cards only as "gpu0": "MODEL, UUID, ...". */
static json_t *cards_from_properties(const json_t *backend) {
    json_t *cards = json_array();
    LS_EACH_MEMBER(key, value, backend) {
        const char *text = json_string_value(value);
        if (!text || !is_gpu_key(key))
            continue;
        const char *uuid = strstr(text, "GPU-") ? strstr(text, "GPU-") : "";
        cards = ls_json_plus(cards,
                             json_pack("{ss% ss% ss}", "name", text, strcspn(text, ","), "uuid",
                                       uuid, strcspn(uuid, ", ;"), "device", key + strlen("gpu")));
    }
    return cards;
}

json_t *ls_cards_used(const json_t *part, const char *device) {
    const json_t *backend = json_object_get(part, "backend");
    json_auto_t *all = json_incref(json_object_get(json_object_get(part, "timeline"), "cards"));
    if (!all)
        all = json_incref(json_object_get(backend, "cards"));
    if (!all)
        all = cards_from_properties(backend);
    json_t *used = all ? json_array() : NULL;
    LS_EACH_ITEM(card, all)
        if (!*device || strcmp(device, ls_text_at(card, "device")) == 0)
            used = ls_json_plus(used, json_incref(card));
    return used;
}

static bool bears_on_bits(const char *key) {
    static const char *const others[] = {"host.*",
                                         "label",
                                         "commit",
                                         "request.threads",
                                         "backend.note",
                                         "backend.nccl",
                                         "backend.ops",
                                         "backend.ops.*",
                                         "backend.devices",
                                         "backend.cards",
                                         "backend.cards.*",
                                         "backend.launcher",
                                         "backend.planted_fault",
                                         "backend.environment"};
    for (int i = 0; i < LS_LENGTH(others); i++)
        if (ls_glob_matches(others[i], key))
            return false;
    const char *property = ls_after_prefix(key, "backend.");
    return !property || !is_gpu_key(property);
}

/* Two of the variables only choose cards, and a scheduler sets them anew for each job. */
static json_t *add_variables(json_t *setup, const char *words) {
    for (size_t length = 0; *words; words += length + (words[length] != '\0')) {
        length = strcspn(words, " ");
        const size_t name = strcspn(words, "= ");
        if (name == length || ls_after_prefix(words, "CUDA_VISIBLE_DEVICES=") ||
            ls_after_prefix(words, "CUDA_DEVICE_ORDER="))
            continue;
        json_auto_t *key = json_sprintf("backend.environment.%.*s", (int)name, words);
        setup = ls_json_with(setup, json_string_value(key),
                             json_stringn(words + name + 1, length - name - 1));
    }
    return setup;
}

/* The first release recorded no request, only its command line. Its kernel cases drew other
 * inputs, under the same version number. */
static json_t *add_first_release(json_t *setup, const json_t *part) {
    static const char *const flags[] = {"--option", "--skip-judges"};
    const json_t *command = json_object_get(part, "command");
    LS_EACH_ITEM(word, command) {
        for (int i = 0; i < LS_LENGTH(flags); i++) {
            const char *rest = ls_after_prefix(json_string_value(word), flags[i]);
            const char *value = !rest   ? NULL
                                : *rest ? rest + 1
                                        : json_string_value(json_array_get(command, word_at + 1));
            if (!value || ls_after_prefix(value, "devices="))
                continue;
            json_auto_t *key = json_sprintf("request.%s.%s", flags[i] + 2, value);
            setup = ls_json_with(setup, json_string_value(key), json_string("true"));
        }
    }
    return ls_json_with(setup, "lockstep",
                        json_sprintf("%s, the first release", ls_text_at(part, "lockstep")));
}

static json_t *name_models(const json_t *cards) {
    json_t *names = json_string(ls_text_at(json_array_get(cards, 0), "name"));
    const char *last = ls_text_at(json_array_get(cards, 0), "name");
    LS_EACH_ITEM(card, cards) {
        if (names && strcmp(last, ls_text_at(card, "name")) != 0) {
            json_auto_t *before = names;
            last = ls_text_at(card, "name");
            names = json_sprintf("%s, %s", json_string_value(before), last);
        }
    }
    return names;
}

/* A processor's sums depend on the number of threads. Only burn and large cases use several. */
static json_int_t count_threads(const json_t *part, const json_t *cases) {
    const json_int_t asked = ls_integer_at(json_object_get(part, "request"), "threads");
    LS_EACH_ITEM(result, asked ? NULL : cases) {
        LS_EACH_AT(tag, result, "tags")
            if (strcmp(json_string_value(tag), "burn") == 0 ||
                strcmp(json_string_value(tag), "large") == 0)
                return ls_integer_at(json_object_get(part, "host"), "cores");
    }
    return asked ? asked : 1;
}

static json_int_t first_seed(const json_t *cases) {
    json_int_t least = ls_integer_at(json_array_get(cases, 0), "seed");
    LS_EACH_ITEM(result, cases)
        least = ls_integer_at(result, "seed") < least ? ls_integer_at(result, "seed") : least;
    return least;
}

json_t *ls_setup_of(const json_t *part, const json_t *cases, const json_t *cards) {
    const json_t *backend = json_object_get(part, "backend");
    const bool gpu = ls_ran_on_gpu(part);
    json_auto_t *environment = ls_environment(part);
    json_t *setup = environment ? json_object() : NULL;
    LS_EACH_MEMBER(key, value, environment)
        if (bears_on_bits(key))
            setup = ls_json_with(setup, key, json_incref(value));
    setup = add_variables(setup, ls_text_at(backend, "environment"));
    if (json_array_size(cards) && (gpu || json_object_get(backend, "cards"))) {
        setup = ls_json_with(setup, "model", name_models(cards));
        setup = ls_json_with(setup, "cards", json_sprintf("%zu", json_array_size(cards)));
    }
    if (!gpu || json_object_get(environment, "request.missing-ops")) {
        setup = ls_json_with(setup, "host.cpu", json_string(ls_text_at(environment, "host.cpu")));
        setup = ls_json_with(setup, "threads",
                             json_sprintf("%lld", (long long)count_threads(part, cases)));
    }
    setup = ls_json_with(setup, "seed", json_sprintf("%lld", (long long)first_seed(cases)));
    return json_object_get(part, "request") ? setup : add_first_release(setup, part);
}

bool ls_add_setup_changes(json_t *entry, const json_t *before, const json_t *after) {
    json_auto_t *keys = ls_json_merged(ls_copy_object(before), json_incref((json_t *)after));
    bool ok = keys;
    LS_EACH_MEMBER(key, value, keys) {
        const json_t *old = json_object_get(before, key), *new = json_object_get(after, key);
        if (!json_equal(old, new))
            ok = ok && ls_add_detail(entry, json_sprintf("%s: %s -> %s", key,
                                                         old ? json_string_value(old) : "absent",
                                                         new ? json_string_value(new) : "absent"));
    }
    return ok;
}
