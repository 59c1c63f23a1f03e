/* Tracing a gap in the gradients back to the module where it begins. */
#ifndef LS_COMPARE_LOCATE_H
#define LS_COMPARE_LOCATE_H

#include "harness/compare/gap.h"

typedef enum {
    LS_BEGINS_UNSEEN,
    LS_BEGINS_FORWARD,
    LS_BEGINS_IN_LOSS, /* the model's outputs agree, and the gradients that reach them do not */
    LS_BEGINS_BACKWARD,
    LS_BEGINS_AFTER, /* both passes agree in every module, but for a factor */
} ls_beginning;

typedef struct {
    ls_beginning where;
    const char *module; /* forward or backward; "" is the whole model */
    const char *before; /* a module inside it whose input has departed already; or NULL */
    const ls_gap *gradient;
} ls_location;

/* `allowed` is the relative gap that rounding explains. Some gradient must depart. */
ls_location ls_locate(const ls_recorded_step *a, const ls_recorded_step *b,
                      const ls_gaps *gradients, double allowed);
/* Of those that depart, the one that the backward pass of the wide `step` reaches first. */
const ls_gap *ls_first_in_backward(const ls_recorded_step *step, const ls_gaps *gradients);

#endif
