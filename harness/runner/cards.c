#include "harness/runner/cards.h"

#include "harness/base/json.h"

#include <string.h>

bool ls_name_cards(ls_arena *arena, const json_t *backend, ls_names *devices, ls_error *error) {
    const size_t count = json_array_size(json_object_get(backend, "cards"));
    for (size_t i = 0; count > 1 && i < count; i++)
        if (!ls_names_add(arena, devices, ls_arena_format(arena, "%zu", i)))
            return ls_out_of_memory(error);
    return count > 0 ||
           ls_fail(error, LS_INVALID,
                   "--each-device needs --devices here, since the backend %s lists no cards",
                   ls_text_at(backend, "name"));
}

json_t *ls_list_cards(const json_t *backend, const ls_names *devices) {
    const json_t *listed = json_object_get(backend, "cards");
    const int known = (int)json_array_size(listed), count = devices->count ? devices->count : known;
    json_t *cards = json_array();
    for (int i = 0; i == 0 || i < count; i++) {
        const json_t *own = known == count ? json_array_get(listed, (size_t)i) : NULL;
        json_t *card = json_pack("{s:s, s:s}", "name", ls_text_at(own ? own : backend, "name"),
                                 "uuid", ls_text_at(own, "uuid"));
        if (devices->count)
            card = ls_json_with(card, "device", ls_json_text(devices->items[i]));
        cards = ls_json_plus(cards, card);
    }
    return cards;
}

static size_t find_device(const json_t *cards, const char *device) {
    size_t at = device ? 0 : json_array_size(cards);
    while (at < json_array_size(cards) &&
           strcmp(device, ls_text_at(json_array_get(cards, at), "device")) != 0)
        at++;
    return at;
}

const json_t *ls_card_named(const json_t *cards, const char *device) {
    return json_array_get(cards, find_device(cards, device));
}

int ls_card_of(const json_t *cards, const json_t *result) {
    const size_t named = find_device(cards, json_string_value(json_object_get(result, "device")));
    const size_t rank = (size_t)ls_integer_at(json_object_get(result, "failure"), "rank");
    return (int)(named < json_array_size(cards) ? named : rank % json_array_size(cards));
}

bool ls_check_card(const json_t *card, const json_t *backend, ls_error *error) {
    const char *wanted = ls_text_at(card, "uuid");
    const char *used = ls_text_at(json_array_get(json_object_get(backend, "cards"), 0), "uuid");
    return !*wanted || !*used || strcmp(wanted, used) == 0 ||
           ls_fail(error, LS_FAILED,
                   "the backend ran on the card %s, not on %s: it must use only the card that the "
                   "option devices=%s names",
                   used, wanted, ls_text_at(card, "device"));
}
