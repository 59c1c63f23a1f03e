#include "reference/graph/quantity.h"

#include "reference/base/error.h"
#include "reference/base/glob.h"

static const ls_quantity quantities[] = {
    {LS_TRACE_LOSS, LS_STAGE_FORWARD, LS_IS_ANY_DTYPE},
    {LS_TRACE_OUT, LS_STAGE_FORWARD},
    {LS_TRACE_VALUE "*", LS_STAGE_FORWARD},
    {LS_TRACE_RELU "*", LS_STAGE_FORWARD, LS_IS_MASK | LS_IS_ANY_DTYPE},
    {LS_TRACE_RELU_INPUT "*", LS_STAGE_FORWARD},
    {LS_TRACE_TOP_K "*", LS_STAGE_FORWARD, LS_IS_MASK | LS_IS_ANY_DTYPE},
    {LS_TRACE_TOP_K_INPUT "*", LS_STAGE_FORWARD},
    {LS_TRACE_DROPOUT "*", LS_STAGE_FORWARD, LS_IS_MASK | LS_IS_ANY_DTYPE},
    {LS_TRACE_FP8 "*/dy", LS_STAGE_GRADIENTS},
    {LS_TRACE_FP8 "*", LS_STAGE_FORWARD},
    {LS_TRACE_LOCAL_GRAD "*", LS_STAGE_GRADIENTS, LS_IS_LOCAL | LS_IS_OPTIONAL},
    {LS_TRACE_RAW_GRAD "*", LS_STAGE_GRADIENTS},
    {LS_TRACE_GRAD "*", LS_STAGE_GRADIENTS},
    {LS_TRACE_CLIPPED_GRAD "*", LS_STAGE_CLIP},
    {LS_TRACE_SKIPPED, LS_STAGE_UPDATE},
    {LS_TRACE_LR, LS_STAGE_UPDATE, LS_IS_ANY_DTYPE},
    {LS_TRACE_PARAM "*", LS_STAGE_UPDATE, LS_IS_STATE},
    {LS_TRACE_WEIGHT "*", LS_STAGE_UPDATE, LS_IS_STATE},
    {LS_TRACE_STATE "*_power", LS_STAGE_UPDATE, LS_IS_STATE | LS_IS_OPTIONAL},
    {LS_TRACE_STATE "*", LS_STAGE_UPDATE, LS_IS_STATE | LS_IS_OWNED | LS_IS_ANY_DTYPE},
    {LS_TRACE_UPDATES, LS_STAGE_UPDATE, LS_IS_STATE},
    {LS_TRACE_SCALE, LS_STAGE_UPDATE, LS_IS_STATE},
    {LS_TRACE_GOOD_STEPS, LS_STAGE_UPDATE, LS_IS_STATE},
    {LS_TRACE_BAD_STEPS, LS_STAGE_UPDATE, LS_IS_STATE | LS_IS_OPTIONAL},
    {LS_TRACE_AMAX "*", LS_STAGE_UPDATE, LS_IS_STATE},
    {LS_TRACE_RNG, LS_STAGE_UPDATE, LS_IS_STATE | LS_IS_OPTIONAL},
};

const ls_quantity *ls_quantity_of(const char *name) {
    for (int i = 0; i < LS_LENGTH(quantities); i++)
        if (ls_glob_matches(quantities[i].glob, name))
            return &quantities[i];
    return NULL;
}

bool ls_quantity_is(const char *name, unsigned flags) {
    const ls_quantity *quantity = ls_quantity_of(name);
    return quantity && quantity->flags & flags;
}

bool ls_is_state(const char *name) {
    return ls_quantity_is(name, LS_IS_STATE);
}
