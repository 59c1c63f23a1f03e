/* Large matrices in a device's memory that are made from small ones, and checked against them. */
#ifndef LS_AUDIT_SPREAD_H
#define LS_AUDIT_SPREAD_H

#include "harness/audit/op_call.h"

enum { LS_MOST_HELD = 26 };

/* Tensors on rank 0 of a device. Errors are sticky: after the first, `ok` is false and no call does
 * anything, so check once. Start with the check and `ok`. */
typedef struct {
    ls_op_check *check;
    bool ok;
    void *held[LS_MOST_HELD];
    int n_held;
} ls_holdings;

/* A new tensor of the host tensor's type, with its data if it has any. */
ls_tensor ls_hold(ls_holdings *holdings, ls_tensor host);
/* Copy elements [first, first + count) of a tensor. ls_read_held waits for the device. */
void ls_write_held(ls_holdings *holdings, ls_tensor to, int64_t first, int64_t count,
                   const void *from);
void ls_read_held(ls_holdings *holdings, void *to, ls_tensor from, int64_t first, int64_t count);
/* Waits for the device, frees all that is held, and returns `ok`. */
bool ls_release_held(ls_holdings *holdings);

/* The ops of these names. For a device that lacks them, the host does their work. */
void ls_spread(ls_holdings *holdings, ls_tensor y, ls_tensor table, const ls_tensor places[2]);
void ls_spread_check(ls_holdings *holdings, ls_tensor y, const ls_tensor range[2],
                     const ls_tensor places[2], const ls_tensor results[2]);

#endif
