/* Which card a result belongs to. */
#ifndef LS_RUNNER_CARDS_H
#define LS_RUNNER_CARDS_H

#include "harness/runner/agenda.h"

/* The --devices that --each-device stands for: the numbers of the backend's cards, or none where it
 * has only one. A backend that lists no card is LS_INVALID. */
bool ls_name_cards(ls_arena *arena, const json_t *backend, ls_names *devices, ls_error *error);

/* A new array of {name, uuid, device}, as far as those are known: one for each of `devices`, else
 * for each card of the backend, else for the backend as a whole. NULL when memory is exhausted. */
json_t *ls_list_cards(const json_t *backend, const ls_names *devices);

/* The card that `device` names, or NULL. */
const json_t *ls_card_named(const json_t *cards, const char *device);
/* The index of a result's card: its device, or else the card of the rank that failed. */
int ls_card_of(const json_t *cards, const json_t *result);

/* False if `backend`, as a worker describes it that was to use `card` alone, is on another card. */
bool ls_check_card(const json_t *card, const json_t *backend, ls_error *error);

#endif
