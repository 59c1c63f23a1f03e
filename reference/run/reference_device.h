/* The exact kernels as a device. */
#ifndef LS_RUN_REFERENCE_DEVICE_H
#define LS_RUN_REFERENCE_DEVICE_H

#include "reference/ops/evaluate.h"

/* The `reference` backend's device, which rounds to nearest. */
ls_device *ls_open_reference_device(const ls_device_config *config, ls_error *error);
/* The evaluation that its kernels use. Judges change the mode and read the peak. */
ls_evaluation *ls_reference_evaluation(ls_device *device);

#endif
