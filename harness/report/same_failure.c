/* Whether two results went wrong in the same way, so that one bug explains both. */
#include "harness/report/changes.h"

#include <math.h>
#include <string.h>

/* Whether the first lines are the same, but for their numbers. */
static bool same_words(const char *a, const char *b) {
    for (;; a++, b++) {
        a += strspn(a, "0123456789.-+");
        b += strspn(b, "0123456789.-+");
        if (!*a || *a == '\n' || *a != *b)
            return (!*a || *a == '\n') && (!*b || *b == '\n');
    }
}

static double number_at(const json_t *failure, const char *key) {
    double number = NAN;
    ls_json_to_number(json_object_get(failure, key), &number);
    return number;
}

/* Rounding moves a wrong element by less than its bounds, and may make another one the worst, but
 * does not double or halve the error. */
static bool same_values(const json_t *a, const json_t *b) {
    const double before = number_at(a, "got"), after = number_at(b, "got");
    if (!isfinite(before) || !isfinite(after))
        return isfinite(before) == isfinite(after);
    const double old_error = before - number_at(a, "want"),
                 new_error = after - number_at(b, "want");
    if (ls_integer_at(a, "index") == ls_integer_at(b, "index"))
        return !(fabs(new_error - old_error) >
                 number_at(a, "bound") + number_at(b, "bound") + fabs(old_error) / 10);
    return !(fabs(log2(fabs(new_error / old_error))) > 1);
}

/* Another seed may move a bug to another step or tensor, but not to another judge or op. */
bool ls_same_failure(const json_t *old, const json_t *new, bool same_seed) {
    const json_t *a = json_object_get(old, "failure"), *b = json_object_get(new, "failure");
    if (strcmp(ls_text_at(a, "judge"), ls_text_at(b, "judge")) != 0 ||
        strcmp(ls_text_at(a, "op"), ls_text_at(b, "op")) != 0)
        return false;
    if (!same_seed)
        return true;
    return strcmp(ls_text_at(a, "tensor"), ls_text_at(b, "tensor")) == 0 &&
           ls_integer_at(a, "step") == ls_integer_at(b, "step") &&
           (*ls_text_at(a, "tensor")
                ? same_values(a, b)
                : same_words(ls_text_at(a, "message"), ls_text_at(b, "message")));
}
