/* Collectives in the manner of a ring: each chunk of a sum starts at a different member, and is
 * rounded to the tensors' dtype at every hop. One member finishes a chunk and the others copy it,
 * so all get the same bits. */
#include "kernels/cpu/convert.h"
#include "kernels/cpu/device.h"
#include "reference/base/error.h"

#include <string.h>

enum { TILE = 1024 };

static void add_halves(ls_dtype dtype, uint16_t *sum, const uint16_t *term, int64_t count) {
    for (int64_t first = 0; first < count; first += TILE) {
        const int64_t length = count - first < TILE ? count - first : TILE;
        float wide_sum[TILE], wide_term[TILE];
        ls_cpu_convert(wide_sum, LS_F32, sum + first, dtype, length);
        ls_cpu_convert(wide_term, LS_F32, term + first, dtype, length);
        for (int64_t i = 0; i < length; i++)
            wide_sum[i] += wide_term[i];
        ls_cpu_convert(sum + first, dtype, wide_sum, LS_F32, length);
    }
}

void ls_cpu_add_into(ls_dtype dtype, void *sum, const void *term, int64_t count) {
    if (dtype == LS_F64)
        for (int64_t i = 0; i < count; i++)
            ((double *)sum)[i] += ((const double *)term)[i];
    else if (dtype == LS_F32)
        for (int64_t i = 0; i < count; i++)
            ((float *)sum)[i] += ((const float *)term)[i];
    else
        add_halves(dtype, sum, term, count);
}

static char *element(const ls_tensor *tensor, int64_t index) {
    return (char *)tensor->data + (size_t)index * ls_dtype_size(tensor->type.dtype);
}

/* sum[count] = the inputs' elements from `first` on, added round the ring to end at `last`. */
static void sum_chunk(const ls_collective *collective, void *sum, int last, int64_t first,
                      int64_t count) {
    const ls_dtype dtype = collective->inputs[0].type.dtype;
    for (int hop = 1; hop <= collective->size; hop++) {
        const void *term = element(&collective->inputs[(last + hop) % collective->size], first);
        if (hop == 1)
            memcpy(sum, term, (size_t)count * ls_dtype_size(dtype));
        else
            ls_cpu_add_into(dtype, sum, term, count);
    }
}

static void all_reduce(const ls_collective *collective, int member) {
    const ls_tensor *sum = &collective->outputs[member];
    for (int earlier = 0; earlier < member; earlier++) {
        if (collective->outputs[earlier].data) {
            memcpy(sum->data, collective->outputs[earlier].data, ls_bytes(&sum->type));
            return;
        }
    }
    const int64_t count = ls_elements(&sum->type);
    for (int chunk = 0; chunk < collective->size; chunk++) {
        const int64_t first = count * chunk / collective->size;
        const int64_t end = count * (chunk + 1) / collective->size;
        sum_chunk(collective, element(sum, first), chunk, first, end - first);
    }
}

static void all_gather(const ls_collective *collective, int member) {
    const ls_type *part = &collective->inputs[0].type;
    for (int from = 0; from < collective->size; from++)
        memcpy(element(&collective->outputs[member], from * ls_elements(part)),
               collective->inputs[from].data, ls_bytes(part));
}

static void reduce_scatter(const ls_collective *collective, int member) {
    const ls_tensor *sum = &collective->outputs[member];
    const int64_t count = ls_elements(&sum->type);
    sum_chunk(collective, sum->data, member, member * count, count);
}

static void send(const ls_collective *collective, int member) {
    const ls_tensor *x = &collective->inputs[0];
    memcpy(collective->outputs[member].data, x->data, ls_bytes(&x->type));
}

static void all_to_all(const ls_collective *collective, int member) {
    const ls_tensor *y = &collective->outputs[member];
    const int64_t count = ls_elements(&y->type) / collective->size;
    for (int from = 0; from < collective->size; from++)
        memcpy(element(y, from * count), element(&collective->inputs[from], member * count),
               (size_t)count * ls_dtype_size(y->type.dtype));
}

static const struct {
    const char *name;
    void (*write_output)(const ls_collective *collective, int member);
} collectives[] = {
    {"all_reduce", all_reduce},         {"all_gather", all_gather},
    {"reduce_scatter", reduce_scatter}, {"send", send},
    {"all_to_all", all_to_all},
};

bool ls_cpu_collective(const ls_collective *collective, ls_error *error) {
    for (int member = 0; member < collective->size; member++)
        if (!collective->inputs[member].data)
            return ls_fail(error, LS_UNSUPPORTED, "%s: rank %d is in another process",
                           collective->op, collective->ranks[member]);
    for (int index = 0; index < LS_LENGTH(collectives); index++) {
        if (strcmp(collectives[index].name, collective->op) != 0)
            continue;
        for (int member = 0; member < collective->size; member++)
            if (collective->outputs[member].data)
                collectives[index].write_output(collective, member);
        return true;
    }
    return ls_fail(error, LS_UNSUPPORTED, "the cpu device has no collective %s", collective->op);
}
