/* Most of a trace repeats: a gradient is traced raw and unscaled, a weight is its own parameter,
 * ranks hold copies, and a skipped step changes nothing. Bytes are shared only after every one of
 * them has been compared, so sharing never changes what a trace says.
 *
 * The bytes arrive in parts. While some earlier piece equals all the parts so far, nothing is
 * stored. When none is left, the parts so far are copied from the last that did. Pages of zeros are
 * not copied, and so take no memory: the gradient of an embedding is little else. */
#include "reference/run/sharing.h"

#include "reference/base/pages.h"

#include <string.h>

enum { PAGE_BYTES = 4096 };

/* Goes back through this step's pieces and those of the step before, but looks at no more
 * pieces than there are bytes to save, so that the time is linear in the size of the trace. */
typedef struct {
    const ls_step *step, *before;
    size_t bytes, looks;
    int place;
} search;

static char *next_candidate(search *self) {
    for (; self->looks > 0; self->looks--) {
        if (self->place == 0 && self->before) {
            self->step = self->before;
            self->place = self->step->n_pieces;
            self->before = NULL;
        }
        if (self->place == 0)
            break;
        const ls_tensor *tensor = &self->step->pieces[--self->place].tensor;
        if (ls_bytes(&tensor->type) == self->bytes) {
            self->looks--;
            return tensor->data;
        }
    }
    return NULL;
}

/* A candidate that has the first `done` bytes of `equal`, and then `part`. */
static char *find_equal(search *self, char *equal, size_t done, const char *part, size_t length) {
    if (equal && memcmp(equal + done, part, length) == 0)
        return equal;
    for (char *other = next_candidate(self); other; other = next_candidate(self))
        if (other != equal && memcmp(other + done, part, length) == 0 &&
            (!equal || memcmp(other, equal, done) == 0))
            return other;
    return NULL;
}

static bool is_zero_page(const char *page, size_t left) {
    return page[0] == 0 && memcmp(page, page + 1, (left < PAGE_BYTES ? left : PAGE_BYTES) - 1) == 0;
}

/* `to` has room for `rest` bytes, which are likely to be as dense as these. */
static void copy_over_zeros(char *to, size_t rest, const char *from, size_t bytes) {
    const size_t half = bytes / 2;
    if (half > 0)
        ls_advise_pages(to, rest, !is_zero_page(from, half) && !is_zero_page(from + half, half));
    for (size_t at = 0; at < bytes; at += PAGE_BYTES)
        if (!is_zero_page(from + at, bytes - at))
            memcpy(to + at, from + at, bytes - at < PAGE_BYTES ? bytes - at : PAGE_BYTES);
}

void *ls_store_once(ls_reader *reader, size_t bytes, const ls_step *step, const ls_step *before,
                    ls_arena *arena, ls_error *error) {
    search earlier = {step, before, bytes, bytes, step->n_pieces};
    char *equal = NULL, *own = NULL;
    size_t done = 0;
    do {
        const size_t length = bytes - done < LS_TRANSFER_BYTES ? bytes - done : LS_TRANSFER_BYTES;
        const char *part = length > 0 ? reader->read(reader, done, length, error) : "";
        if (!part)
            return NULL;
        char *still_equal = own ? NULL : find_equal(&earlier, equal, done, part, length);
        if (!still_equal && !own) {
            own = ls_arena_map(arena, bytes);
            if (!own)
                return ls_no_memory(error);
            if (equal)
                copy_over_zeros(own, bytes, equal, done);
        }
        if (own)
            copy_over_zeros(own + done, bytes - done, part, length);
        equal = still_equal;
        done += length;
    } while (done < bytes);
    return own ? own : equal;
}
