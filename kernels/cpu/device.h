/* The `cpu` device, and the `sim:` devices, which are `cpu` with a tensor-core matmul. */
#ifndef LS_CPU_DEVICE_H
#define LS_CPU_DEVICE_H

#include <lockstep/device.h>

ls_device *ls_open_cpu_device(const ls_device_config *config, ls_error *error);
/* `gpu` is v100, a100, h100 or b200. */
ls_device *ls_open_simulated_device(const char *gpu, const ls_device_config *config,
                                    ls_error *error);

/* sum[i] += term[i], rounded to `dtype`, which is floating: one hop of a reduction. */
void ls_cpu_add_into(ls_dtype dtype, void *sum, const void *term, int64_t count);
/* A ring, for members that all lie in host memory. Outputs with NULL data are left out. */
bool ls_cpu_collective(const ls_collective *collective, ls_error *error);

#endif
