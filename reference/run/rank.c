/* A rank walks its program in order. A value's buffer is released at its last use, so the peak is
 * that of the live tensors alone. Views share a buffer, which counts its holders. State stays on
 * the device between steps, in a slot that holds the buffer from its fetch to its next feed. */
#include "reference/run/rank.h"

#include "reference/graph/op.h"
#include "reference/run/dry_device.h"

#include <stdlib.h>

/* Shared by views, and by slots. */
struct ls_buffer {
    void *address;
    int64_t bytes;
    int holders;
};

static ls_buffer *hold(ls_buffer *buffer) {
    buffer->holders++;
    return buffer;
}

static void drop(ls_rank *rank, ls_buffer **holder) {
    ls_buffer *buffer = *holder;
    *holder = NULL;
    if (!buffer || --buffer->holders > 0)
        return;
    ls_device *device = rank->execution->device;
    device->release(device, rank->rank, buffer->address);
    rank->live_bytes -= buffer->bytes;
    free(buffer);
}

static void *allocate(ls_rank *rank, const ls_value *value, ls_error *error) {
    ls_device *device = rank->execution->device;
    const size_t bytes = ls_bytes(&value->type);
    ls_buffer *buffer = malloc(sizeof *buffer);
    if (!buffer)
        return ls_no_memory(error);
    *buffer = (ls_buffer){device->allocate(device, rank->rank, bytes, error), (int64_t)bytes, 1};
    if (!buffer->address) {
        free(buffer);
        return NULL;
    }
    rank->schedule->buffers[value->id] = buffer;
    rank->live_bytes += buffer->bytes;
    if (rank->live_bytes > rank->peak_bytes)
        rank->peak_bytes = rank->live_bytes;
    return buffer->address;
}

static int find_slot(const ls_rank *rank, const ls_op *op) {
    const bool is_port = ls_op_is(op, "feed") || ls_op_is(op, "fetch");
    return is_port ? ls_index_find(&rank->slot_places, op->args.name) : -1;
}

bool ls_rank_init(ls_rank *rank, const ls_execution *execution, int number, ls_arena *arena,
                  ls_error *error) {
    *rank = (ls_rank){.execution = execution, .rank = number};
    LS_EACH_OP(op, execution->plan->programs[number]) {
        if (!ls_op_is(op, "feed") || !ls_is_state(op->args.name) || find_slot(rank, op) >= 0)
            continue;
        ls_slot *slots = ls_arena_grow(arena, rank->slots, rank->n_slots, sizeof *slots);
        if (!slots || !ls_index_add(&rank->slot_places, op->args.name, rank->n_slots, arena))
            return ls_out_of_memory(error);
        rank->slots = slots;
        slots[rank->n_slots++] = (ls_slot){op->args.name};
    }
    return true;
}

ls_schedule *ls_schedule_new(const ls_rank *rank, const ls_program *program, ls_arena *arena,
                             ls_error *error) {
    int widest = 0;
    LS_EACH_OP(op, program)
        widest = op->n_inputs > widest ? op->n_inputs : widest;
    const ls_schedule parts = {program,
                               LS_NEW(arena, int, program->n_values),
                               LS_NEW(arena, int, program->n_ops),
                               LS_NEW(arena, bool, program->n_ops),
                               LS_NEW(arena, ls_buffer *, program->n_values),
                               LS_NEW(arena, ls_tensor, widest + LS_MAX_OUTPUTS)};
    ls_schedule *schedule = LS_NEW(arena, ls_schedule, 1);
    bool *fed_later = LS_NEW(arena, bool, rank->n_slots);
    if (!schedule || !fed_later || !parts.last_use || !parts.slot || !parts.empties ||
        !parts.buffers || !parts.tensors)
        return ls_no_memory(error);
    *schedule = parts;
    int position = 0;
    LS_EACH_OP(op, program) {
        for (int i = 0; i < op->n_inputs; i++)
            parts.last_use[op->inputs[i]->id] = position;
        for (int i = 0; i < op->n_outputs; i++)
            parts.last_use[op->outputs[i]->id] = position;
        parts.slot[position++] = find_slot(rank, op);
    }
    for (const ls_op *op = program->last; op; op = op->previous) {
        const int slot = parts.slot[--position];
        if (slot >= 0 && ls_op_is(op, "feed")) {
            parts.empties[position] = !fed_later[slot];
            fed_later[slot] = true;
        }
    }
    return schedule;
}

void ls_rank_begin(ls_rank *rank, ls_schedule *schedule, int step) {
    for (int i = 0; i < rank->n_slots; i++) {
        ls_slot *slot = &rank->slots[i];
        drop(rank, &slot->current);
        slot->current = slot->next;
        slot->next = NULL;
    }
    rank->schedule = schedule;
    rank->at = (ls_point){step, rank->rank, 0, schedule->program->first};
}

bool ls_rank_prepare(ls_rank *rank, ls_op_call *call, ls_error *error) {
    const ls_op *op = rank->at.op;
    ls_tensor *inputs = rank->schedule->tensors, *outputs = inputs + op->n_inputs;
    for (int i = 0; i < op->n_inputs; i++)
        inputs[i] =
            (ls_tensor){op->inputs[i]->type, rank->schedule->buffers[op->inputs[i]->id]->address};
    for (int i = 0; i < op->n_outputs; i++) {
        outputs[i] = (ls_tensor){op->outputs[i]->type, allocate(rank, op->outputs[i], error)};
        if (!outputs[i].data)
            return false;
    }
    *call = (ls_op_call){op->def, op->args.attrs, op->n_inputs, op->n_outputs,
                         inputs,  outputs,        {rank->rank}};
    return true;
}

void ls_rank_retire(ls_rank *rank) {
    const ls_op *op = rank->at.op;
    for (int i = 0; i < op->n_inputs + op->n_outputs; i++) {
        const int id = (i < op->n_inputs ? op->inputs[i] : op->outputs[i - op->n_inputs])->id;
        if (rank->schedule->last_use[id] == rank->at.position)
            drop(rank, &rank->schedule->buffers[id]);
    }
    rank->at.op = op->next;
    rank->at.position++;
}

static ls_slot *current_slot(const ls_rank *rank) {
    const int slot = rank->schedule->slot[rank->at.position];
    return slot < 0 ? NULL : &rank->slots[slot];
}

static bool upload(ls_rank *rank, char *address, const ls_fed *fed, ls_error *error) {
    ls_device *device = rank->execution->device;
    const size_t bytes = ls_bytes(&fed->type), size = ls_dtype_size(fed->type.dtype);
    if (bytes == 0 || ls_lies_ready(fed))
        return bytes == 0 ||
               device->upload(device, rank->rank, address, fed->global.data, bytes, error);
    ls_auto_free void *buffer = malloc(bytes < LS_TRANSFER_BYTES ? bytes : LS_TRANSFER_BYTES);
    bool ok = buffer || ls_out_of_memory(error);
    for (size_t done = 0; ok && done < bytes; done += LS_TRANSFER_BYTES) {
        const size_t length = bytes - done < LS_TRANSFER_BYTES ? bytes - done : LS_TRANSFER_BYTES;
        const void *part =
            ls_read_fed(fed, (int64_t)(done / size), (int64_t)(length / size), buffer);
        ok = device->upload(device, rank->rank, address + done, part, length, error);
    }
    return ok;
}

static bool run_feed(ls_rank *rank, ls_feeder *feeder, ls_error *error) {
    const ls_value *value = rank->at.op->outputs[0];
    ls_slot *slot = current_slot(rank);
    if (slot && slot->current) {
        if (slot->current->bytes != (int64_t)ls_bytes(&value->type))
            return ls_fail(error, LS_FAILED, "%s was fetched with another type", slot->name);
        rank->schedule->buffers[value->id] = hold(slot->current);
        if (rank->schedule->empties[rank->at.position])
            drop(rank, &slot->current);
        return true;
    }
    if (ls_is_dry_device(rank->execution->device))
        return allocate(rank, value, error);
    ls_fed fed;
    if (!ls_feed(feeder, rank->at.op, rank->rank, &fed, error))
        return false;
    void *address = allocate(rank, value, error);
    return address && upload(rank, address, &fed, error);
}

static bool run_fetch(ls_rank *rank, ls_fetcher *fetcher, ls_error *error) {
    const ls_op *op = rank->at.op;
    const ls_value *value = op->inputs[0];
    ls_buffer *buffer = rank->schedule->buffers[value->id];
    ls_slot *slot = current_slot(rank);
    if (slot) {
        hold(buffer);
        drop(rank, &slot->next);
        slot->next = buffer;
    }
    const ls_piece piece = {.name = op->args.name,
                            .rank = rank->rank,
                            .region = &value->region,
                            .tensor = {value->type, buffer->address}};
    return ls_fetch(fetcher, &piece, error);
}

bool ls_run_at(const ls_execution *execution, const ls_point *point, const ls_op_call *call,
               ls_error *error) {
    ls_watcher *watcher = execution->watcher;
    return watcher ? watcher->run(watcher, execution->device, point, call, error)
                   : ls_run_call(execution->device, call, error);
}

static bool run_kernel(ls_rank *rank, ls_error *error) {
    ls_op_call call;
    return ls_rank_prepare(rank, &call, error) &&
           ls_run_at(rank->execution, &rank->at, &call, error);
}

bool ls_rank_advance(ls_rank *rank, ls_feeder *feeder, ls_fetcher *fetcher, ls_error *error) {
    for (; rank->at.op && !(rank->at.op->def->flags & LS_OP_COLLECTIVE); ls_rank_retire(rank)) {
        const ls_op *op = rank->at.op;
        ls_buffer **buffers = rank->schedule->buffers;
        bool ok = true;
        if (op->def->flags & LS_OP_VIEW)
            buffers[op->outputs[0]->id] = hold(buffers[op->inputs[0]->id]);
        else if (!(op->def->flags & LS_OP_MARKER))
            ok = run_kernel(rank, error);
        else if (ls_op_is(op, "feed"))
            ok = run_feed(rank, feeder, error);
        else if (ls_op_is(op, "fetch"))
            ok = run_fetch(rank, fetcher, error);
        else
            ok = ls_fail(error, LS_FAILED, "a marker cannot run");
        if (!ok)
            return ls_fail_at(&rank->at, error);
    }
    return true;
}

void ls_rank_release(ls_rank *rank) {
    for (int id = 0; rank->schedule && id < rank->schedule->program->n_values; id++)
        drop(rank, &rank->schedule->buffers[id]);
    for (int i = 0; i < rank->n_slots; i++) {
        ls_slot *slot = &rank->slots[i];
        drop(rank, &slot->current);
        drop(rank, &slot->next);
    }
}

bool ls_fail_at(const ls_point *point, ls_error *error) {
    if (error->status == LS_UNSUPPORTED) /* the place says nothing about what a device lacks */
        return false;
    return ls_fail_within(error, "%s: step %d, rank %d, %s", point->op->site.source, point->step,
                          point->rank, point->op->def->name);
}
