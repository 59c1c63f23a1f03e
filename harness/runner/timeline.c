/* Time is cut into at most INTERVALS equal intervals. When they are used up, neighbours are joined
 * and the length doubles. Work and errors add up, and of each reading the worst is kept, so joining
 * loses detail but never a hot moment or an error. */
#include "harness/runner/timeline.h"

#include "harness/base/json.h"

#include <math.h>
#include <stdio.h>

enum { INTERVALS = 128 };

static double add(double a, double b) {
    return a + b;
}

static double unite(double a, double b) {
    return isnan(a) || isnan(b) ? fmax(a, b) : (double)((uint64_t)a | (uint64_t)b);
}

enum { FLOPS, ERRORS, THROTTLE, ECC_CORRECTED, ECC_UNCORRECTED };

/* A reading is NaN until there is one. */
static const struct {
    const char *name;
    double (*join)(double, double);
} quantities[] = {
    [FLOPS] = {"flops", add},
    [ERRORS] = {"errors", add},
    [THROTTLE] = {"throttle", unite},
    [ECC_CORRECTED] = {"ecc_corrected", fmax},
    [ECC_UNCORRECTED] = {"ecc_uncorrected", fmax},
    {"sm_mhz", fmin},
    {"memory_mhz", fmin},
    {"celsius", fmax},
    {"watts", fmax},
};
enum { QUANTITIES = LS_LENGTH(quantities) };

/* By NVML's bit. Being idle, or held to a clock that a user chose, is no throttling. */
static const char *const throttle_reasons[] = {
    [2] = "power cap",        [3] = "hardware slowdown", [4] = "sync boost",
    [5] = "software thermal", [6] = "hardware thermal",  [7] = "power brake",
};

typedef struct {
    double series[QUANTITIES][INTERVALS];
    double first[QUANTITIES], whole[QUANTITIES]; /* the first value, and all of them joined */
    int64_t runs;
    char note[128];
} card_history;

struct ls_timeline {
    const json_t *cards;
    card_history *histories;
    int count;
    double interval;
};

static double blank(int quantity) {
    return quantities[quantity].join == add ? 0 : NAN;
}

ls_timeline *ls_new_timeline(ls_arena *arena, const json_t *cards) {
    ls_timeline *timeline = LS_NEW(arena, ls_timeline, 1);
    const int count = (int)json_array_size(cards);
    card_history *histories = LS_NEW(arena, card_history, count);
    if (!timeline || !histories)
        return NULL;
    *timeline = (ls_timeline){cards, histories, count, 1};
    for (card_history *card = histories; card < histories + count; card++) {
        for (int quantity = 0; quantity < QUANTITIES; quantity++) {
            card->first[quantity] = NAN;
            card->whole[quantity] = blank(quantity);
            for (int i = 0; i < INTERVALS; i++)
                card->series[quantity][i] = blank(quantity);
        }
    }
    return timeline;
}

/* The interval that holds `time`, which may first need room. */
static int reach(ls_timeline *timeline, double time) {
    while (time >= INTERVALS * timeline->interval) {
        for (int card = 0; card < timeline->count; card++) {
            for (int quantity = 0; quantity < QUANTITIES; quantity++) {
                double *series = timeline->histories[card].series[quantity];
                for (size_t i = 0; i < INTERVALS; i++)
                    series[i] = i < INTERVALS / 2
                                    ? quantities[quantity].join(series[2 * i], series[2 * i + 1])
                                    : blank(quantity);
            }
        }
        timeline->interval *= 2;
    }
    return (int)(fmax(time, 0) / timeline->interval);
}

static void enter(card_history *card, int quantity, int at, double value) {
    card->series[quantity][at] = quantities[quantity].join(card->series[quantity][at], value);
    card->whole[quantity] = quantities[quantity].join(card->whole[quantity], value);
    if (isnan(card->first[quantity]))
        card->first[quantity] = value;
}

/* The work is spread evenly over the time that it took. */
void ls_record_work(ls_timeline *timeline, int card, double from, double to, double flops,
                    bool failed) {
    card_history *history = &timeline->histories[card];
    const int last = reach(timeline, to), first = reach(timeline, from);
    for (int at = first; at <= last; at++) {
        const double overlap =
            fmin(to, (at + 1) * timeline->interval) - fmax(from, at * timeline->interval);
        enter(history, FLOPS, at, first == last ? flops : flops * overlap / (to - from));
    }
    enter(history, ERRORS, last, failed);
    history->runs++;
}

void ls_record_readings(ls_timeline *timeline, double time, const json_t *readings) {
    const int at = reach(timeline, time);
    for (int card = 0; card < timeline->count; card++) {
        const json_t *reading = json_array_get(readings, (size_t)card);
        card_history *history = &timeline->histories[card];
        if (*ls_text_at(reading, "note"))
            snprintf(history->note, sizeof history->note, "%s", ls_text_at(reading, "note"));
        for (int quantity = 0; quantity < QUANTITIES; quantity++)
            if (json_object_get(reading, quantities[quantity].name))
                enter(history, quantity, at,
                      (double)ls_integer_at(reading, quantities[quantity].name));
    }
}

static json_t *value_json(int quantity, double value) {
    if (isnan(value))
        return json_null();
    if (quantity != THROTTLE)
        return quantity == FLOPS ? json_real(round(value)) : json_integer((json_int_t)value);
    json_t *reasons = json_array();
    for (int bit = 0; bit < LS_LENGTH(throttle_reasons); bit++)
        if (throttle_reasons[bit] && ((uint64_t)value >> bit & 1))
            reasons = ls_json_plus(reasons, json_string(throttle_reasons[bit]));
    return reasons;
}

static json_t *card_json(const json_t *identity, const card_history *card, int used) {
    json_t *json = ls_json_with(ls_copy_object(identity), "runs", json_integer(card->runs));
    json_t *all_series = json_object();
    for (int quantity = 0; quantity < QUANTITIES; quantity++) {
        if (isnan(card->whole[quantity]))
            continue;
        json_t *series = json_array();
        for (int i = 0; i < used; i++)
            series = ls_json_plus(series, value_json(quantity, card->series[quantity][i]));
        all_series = ls_json_with(all_series, quantities[quantity].name, series);
        /* The driver counts ECC errors from its start; a run answers for the new ones. */
        const bool is_counter = quantity == ECC_CORRECTED || quantity == ECC_UNCORRECTED;
        const double whole = card->whole[quantity] - (is_counter ? card->first[quantity] : 0);
        json = ls_json_with(json, quantities[quantity].name, value_json(quantity, whole));
    }
    if (*card->note)
        json = ls_json_with(json, "note", ls_json_text(card->note));
    return ls_json_with(json, "series", all_series);
}

json_t *ls_timeline_json(ls_timeline *timeline, double now, const char *note) {
    const int used = reach(timeline, now) + 1;
    json_t *cards = json_array();
    for (int card = 0; card < timeline->count; card++)
        cards = ls_json_plus(cards, card_json(json_array_get(timeline->cards, (size_t)card),
                                              &timeline->histories[card], used));
    json_t *json = json_pack("{s:f, s:f, s:o}", "interval", timeline->interval, "seconds", now,
                             "cards", cards);
    return note ? ls_json_with(json, "note", ls_json_text(note)) : json;
}
