/* Finds an op's kernel, and converts its tensors to and from the compute type. */
#include "kernels/cpu/device.h"

#include "kernels/cpu/convert.h"
#include "kernels/cpu/kernel.h"
#include "reference/base/error.h"
#include "reference/run/host_memory.h"

#include <cblas.h>
#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* glibc's limit for its vector functions; its scalar ones do better. */
#define LIBM_ULPS 4

typedef struct {
    ls_device device;
    const ls_tensor_core *core; /* NULL unless simulated */
    bool fast_accumulation;     /* its FP8 sums never move to f32 */
    char name[16];
    ls_property properties[4];
} cpu_device;

static const struct {
    const ls_cpu_op *f32, *f64;
} families[] = {
    {ls_cpu_pointwise_f32, ls_cpu_pointwise_f64},
    {ls_cpu_matmul_f32, ls_cpu_matmul_f64},
    {ls_cpu_reduce_f32, ls_cpu_reduce_f64},
    {ls_cpu_rows_f32, ls_cpu_rows_f64},
    {ls_cpu_losses_f32, ls_cpu_losses_f64},
    {ls_cpu_update_f32, ls_cpu_update_f64},
    {ls_cpu_attention_f32, ls_cpu_attention_f64},
    {ls_cpu_routing_f32, ls_cpu_routing_f64},
    {ls_cpu_fp8_f32, ls_cpu_fp8_f64},
};

static const ls_cpu_op *find_op(const char *name, ls_dtype compute) {
    for (int family = 0; family < LS_LENGTH(families); family++)
        for (const ls_cpu_op *op = compute == LS_F64 ? families[family].f64 : families[family].f32;
             op->name; op++)
            if (strcmp(op->name, name) == 0)
                return op;
    return NULL;
}

static bool needs_copy(const ls_tensor *tensor, ls_dtype compute) {
    const ls_dtype dtype = tensor->type.dtype;
    return dtype != compute && dtype != LS_I64 && dtype != LS_U8;
}

/* The temporary arrays of one call. */
typedef struct {
    ls_dtype compute;
    void *arrays[2 * LS_CPU_OPERANDS + 1];
    int n_arrays;
    bool out_of_memory;
} staging;

static void *temporary(staging *stage, int64_t count) {
    void *array = malloc((size_t)(count + 1) * ls_dtype_size(stage->compute));
    stage->out_of_memory |= !array;
    stage->arrays[stage->n_arrays++] = array;
    return array;
}

static void *stage_tensor(staging *stage, const ls_tensor *tensor, bool read) {
    if (!needs_copy(tensor, stage->compute))
        return tensor->data;
    const int64_t count = ls_elements(&tensor->type);
    void *copy = temporary(stage, count);
    if (copy && read)
        ls_cpu_convert(copy, stage->compute, tensor->data, tensor->type.dtype, count);
    return copy;
}

static bool run_staged(const ls_cpu_op *op, const ls_call *call, ls_dtype compute,
                       const ls_core_mode *core, ls_error *error) {
    staging stage = {.compute = compute};
    ls_cpu_work work = {.call = call, .core = core, .out_of_memory = &stage.out_of_memory};
    int64_t largest = 0;
    for (int input = 0; input < call->n_inputs; input++) {
        const int64_t count = ls_elements(&call->inputs[input].type);
        largest = count > largest ? count : largest;
        work.in[input] = stage_tensor(&stage, &call->inputs[input], true);
    }
    for (int output = 0; output < call->n_outputs; output++)
        work.out[output] = stage_tensor(&stage, &call->outputs[output], false);
    if (op->needs_scratch)
        work.scratch = temporary(&stage, largest);

    if (!stage.out_of_memory)
        op->kernel(&work);
    for (int output = 0; !stage.out_of_memory && output < call->n_outputs; output++) {
        const ls_tensor *y = &call->outputs[output];
        if (needs_copy(y, compute))
            ls_cpu_convert(y->data, y->type.dtype, work.out[output], compute,
                           ls_elements(&y->type));
    }
    for (int index = 0; index < stage.n_arrays; index++)
        free(stage.arrays[index]);
    return !stage.out_of_memory || ls_out_of_memory(error);
}

static bool is_optimizer(const char *op) {
    return strcmp(op, "sgd") == 0 || strcmp(op, "momentum") == 0 || strcmp(op, "adam") == 0 ||
           strcmp(op, "adamw") == 0;
}

/* An optimizer's tensors are scalars or have the weight's shape, and each element is updated by
 * itself. So it takes a slice at a time, and the f32 copies of a large 16-bit weight stay small. */
static bool run_in_slices(const ls_cpu_op *op, const ls_call *call, ls_dtype compute,
                          ls_error *error) {
    enum { SLICE = 1 << 20 };
    const int64_t count = ls_elements(&call->inputs[0].type);
    if (count <= SLICE)
        return run_staged(op, call, compute, NULL, error);
    ls_tensor tensors[2 * LS_CPU_OPERANDS];
    ls_call slice = *call;
    slice.inputs = tensors;
    slice.outputs = tensors + call->n_inputs;
    bool ok = true;
    for (int64_t first = 0; ok && first < count; first += SLICE) {
        for (int i = 0; i < call->n_inputs + call->n_outputs; i++) {
            const ls_tensor *whole =
                i < call->n_inputs ? &call->inputs[i] : &call->outputs[i - call->n_inputs];
            const ls_dtype dtype = whole->type.dtype;
            tensors[i] = *whole;
            if (ls_elements(&whole->type) == count)
                tensors[i] =
                    (ls_tensor){{dtype, 1, {count - first < SLICE ? count - first : SLICE}},
                                (char *)whole->data + (size_t)first * ls_dtype_size(dtype)};
        }
        ok = run_staged(op, &slice, compute, NULL, error);
    }
    return ok;
}

static bool check_dtypes(const cpu_device *cpu, const ls_tensor *tensors, int count,
                         ls_error *error) {
    for (int index = 0; cpu->core && cpu->core->tf32_block == 0 && index < count; index++)
        if (tensors[index].type.dtype == LS_BF16)
            return ls_fail(error, LS_UNSUPPORTED, "%s has no bf16", cpu->name);
    return true;
}

/* False if the op is not among `ops`. */
static bool run_as_stored(const ls_cpu_layout_op *ops, const ls_call *call) {
    while (ops->name && strcmp(ops->name, call->op) != 0)
        ops++;
    if (ops->name)
        ops->kernel(call);
    return ops->name;
}

static bool run(ls_device *device, int rank, const ls_call *call, ls_error *error) {
    (void)rank;
    const cpu_device *cpu = (const cpu_device *)device;
    if (!check_dtypes(cpu, call->inputs, call->n_inputs, error) ||
        !check_dtypes(cpu, call->outputs, call->n_outputs, error))
        return false;
    if (run_as_stored(ls_cpu_layout_ops, call) || run_as_stored(ls_cpu_spread_ops, call))
        return true;
    const ls_dtype dtype = call->n_outputs > 0 ? call->outputs[0].type.dtype : LS_F32;
    const ls_dtype compute = dtype == LS_F64 ? LS_F64 : LS_F32;
    const ls_cpu_op *op = find_op(call->op, compute);
    if (!op)
        return ls_fail(error, LS_UNSUPPORTED, "%s has no op %s", cpu->name, call->op);

    if (is_optimizer(call->op))
        return run_in_slices(op, call, compute, error);

    if (cpu->core && strcmp(call->op, "scaled_matmul") == 0) {
        const ls_core_mode fp8 = {cpu->core, call->inputs[0].type.dtype, false,
                                  call->inputs[1].type.dtype, !cpu->fast_accumulation};
        return cpu->core->fp8_block
                   ? run_staged(op, call, compute, &fp8, error)
                   : ls_fail(error, LS_UNSUPPORTED, "%s has no FP8 products", cpu->name);
    }
    const ls_core_mode mode = {cpu->core, dtype,
                               dtype == LS_F16 && device->liberties.half_accumulator};
    const bool on_core = cpu->core && (dtype == LS_F16 || dtype == LS_BF16 ||
                                       (dtype == LS_F32 && device->liberties.tf32));
    return run_staged(op, call, compute, on_core ? &mode : NULL, error);
}

static bool collective(ls_device *device, const ls_collective *call, ls_error *error) {
    return check_dtypes((const cpu_device *)device, call->inputs, 1, error) &&
           ls_cpu_collective(call, error);
}

static const ls_property *describe(ls_device *device) {
    return ((cpu_device *)device)->properties;
}

static void close_device(ls_device *device) {
    free(device);
}

static cpu_device *new_device(ls_error *error) {
    static const char *const features[] = {"spread",
                                           "spread_check",
                                           "attention",
                                           "attention_grad",
                                           "attention_mask_grad",
                                           "token_cross_entropy",
                                           "token_cross_entropy_grad",
                                           "counted_mean",
                                           "sin",
                                           "cos",
                                           "e4m3",
                                           "e5m2",
                                           "amax",
                                           "quantize",
                                           "scaled_matmul",
                                           NULL};
    static const ls_extension extension = {sizeof extension, .features = features};
    cpu_device *cpu = malloc(sizeof *cpu);
    if (!cpu)
        return ls_no_memory(error);
    *cpu = (cpu_device){
        .device = {.name = cpu->name,
                   .liberties = {.ulps = LIBM_ULPS},
                   .describe = describe,
                   .run = run,
                   .collective = collective,
                   .close = close_device,
                   .extension = &extension},
        .name = "cpu",
        .properties = {{"blas", openblas_get_config()}, {"blas_kernel", openblas_get_corename()}},
    };
    ls_use_host_memory(&cpu->device);
    return cpu;
}

ls_device *ls_open_cpu_device(const ls_device_config *config, ls_error *error) {
    if (config->n_options > 0)
        return ls_fail_null(error, LS_INVALID, "unknown option '%s': cpu takes none",
                            config->options[0].key);
    return (ls_device *)new_device(error);
}

static bool read_option(const ls_property *option, cpu_device *cpu, ls_error *error) {
    static const char *const words[] = {"0", "1", "off", "on", "false", "true", "no", "yes"};
    ls_liberties *liberties = &cpu->device.liberties;
    bool *flag = strcmp(option->key, "tf32") == 0                ? &liberties->tf32
                 : strcmp(option->key, "half_accumulator") == 0  ? &liberties->half_accumulator
                 : strcmp(option->key, "fast_accumulation") == 0 ? &cpu->fast_accumulation
                                                                 : NULL;
    if (!flag)
        return ls_fail(error, LS_INVALID,
                       "unknown option '%s': a simulated GPU takes tf32, half_accumulator and "
                       "fast_accumulation",
                       option->key);
    for (int index = 0; index < LS_LENGTH(words); index++) {
        if (strcmp(words[index], option->value) == 0) {
            *flag = index % 2;
            return true;
        }
    }
    return ls_fail(error, LS_INVALID, "option %s must be on or off, not '%s'", option->key,
                   option->value);
}

static bool choose_model(const char *gpu, const ls_device_config *config, cpu_device *cpu,
                         ls_error *error) {
    const ls_tensor_core *core = cpu->core = ls_find_tensor_core(gpu);
    if (!core) {
        ls_error_set(error, LS_INVALID, "there is no model of '%s'; the models are", gpu);
        for (int index = 0; ls_tensor_core_at(index); index++)
            ls_error_set(error, LS_INVALID, "%s%s sim:%s", error->message, index ? "," : "",
                         ls_tensor_core_at(index)->name);
        return false;
    }
    for (int index = 0; index < config->n_options; index++)
        if (!read_option(&config->options[index], cpu, error))
            return false;
    ls_liberties *liberties = &cpu->device.liberties;
    if (liberties->tf32 && core->tf32_block == 0)
        return ls_fail(error, LS_INVALID, "option tf32: sim:%s has no TF32", gpu);
    if (cpu->fast_accumulation && core->fp8_block == 0)
        return ls_fail(error, LS_INVALID, "option fast_accumulation: sim:%s has no FP8", gpu);
    liberties->truncating_matmul = true;
    if (core->fp8_block && core->fp8_bits < FLT_MANT_DIG - 1) {
        liberties->fp8_sum_bits = (uint8_t)core->fp8_bits;
        liberties->fp8_sum_span = cpu->fast_accumulation ? 0 : LS_PROMOTED_AFTER;
    }
    return true;
}

ls_device *ls_open_simulated_device(const char *gpu, const ls_device_config *config,
                                    ls_error *error) {
    cpu_device *cpu = new_device(error);
    if (!cpu || !choose_model(gpu, config, cpu, error)) {
        free(cpu);
        return NULL;
    }
    cpu->device.simulated = true;
    cpu->properties[2] = (ls_property){
        "note", "No GPU was tested: matmuls ran on a model of its tensor cores, on the CPU."};
    snprintf(cpu->name, sizeof cpu->name, "sim:%s", cpu->core->name);
    return &cpu->device;
}
