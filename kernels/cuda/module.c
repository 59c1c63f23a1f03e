#include "kernels/cuda/cuda_device.h"

__attribute__((visibility("default")))
const ls_module lockstep_module = {LS_DEVICE_VERSION, ls_cuda_open};
