/* cuBLASLt's FP8 product on OpenBLAS, with Hopper's demands on layouts, lengths and addresses. It
 * cuts each sum of 128 products, or with fast accumulation the running sum, to 13 fraction bits. */
#include "kernels/cuda/tests/stand_in/elements.h"
#include "kernels/cuda/tests/stand_in/stand_in.h"

#include <algorithm>
#include <cblas.h>
#include <cstring>
#include <cublasLt.h>
#include <cuda_fp8.h>
#include <vector>

using namespace stand_in;

namespace {

constexpr size_t ALIGNMENT = 16, BLOCK = 128, WORKSPACE = 4096;

struct Operation {
    int32_t transposes[2] = {CUBLAS_OP_N, CUBLAS_OP_N}, scale_modes[2] = {};
    const float *scales[2] = {};
    int8_t fast = 0;
};

struct Layout {
    cudaDataType type;
    size_t rows, columns, leading;
};

struct Preference {
    uint64_t workspace = 0;
    uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK, alignments[4] = {256, 256, 256, 256};
};

cublasStatus_t status() {
    return health() == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

template <class T> cublasStatus_t assign(T *attribute, const void *value, size_t bytes) {
    if (bytes == sizeof *attribute)
        memcpy(attribute, value, bytes);
    else
        refuse("a cuBLASLt attribute of %zu bytes was given %zu", sizeof *attribute, bytes);
    return status();
}

template <class T, class Handle> T *behind(Handle handle) {
    return reinterpret_cast<T *>(handle);
}

/* The values of cublasLtMatmulMatrixScale_t, which older headers lack. */
enum { SCALAR = 0, LINES = 4, SQUARES = 5 };

/* One operand, stored as [k, lines]. */
struct Operand {
    Layout layout;
    int32_t mode;
    const uint8_t *codes;
    const float *scales;

    size_t scale_index(size_t line, size_t block) const {
        const size_t blocks = (layout.rows + BLOCK - 1) / BLOCK;
        return mode == SCALAR  ? 0
               : mode == LINES ? block * layout.columns + line
                               : line / BLOCK * ((blocks + 3) / 4 * 4) + block;
    }
    std::vector<float> widened() const {
        const auto kind = layout.type == CUDA_R_8F_E4M3 ? __NV_E4M3 : __NV_E5M2;
        float table[256];
        for (int code = 0; code < 256; code++)
            table[code] = __half2float(__half(__nv_cvt_fp8_to_halfraw(code, kind)));
        std::vector<float> values(layout.leading * layout.columns);
        std::transform(codes, codes + values.size(), values.begin(),
                       [&](uint8_t code) { return table[code]; });
        return values;
    }
    void resolve(int gpu) {
        const size_t last = scale_index(layout.columns - 1, (layout.rows - 1) / BLOCK);
        codes = static_cast<uint8_t *>(
            translate(codes, layout.leading * layout.columns, gpu, ALIGNMENT));
        scales =
            static_cast<float *>(translate(scales, (last + 1) * sizeof(float), gpu, ALIGNMENT));
    }
};

float cut_to_13_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits &= x == x ? ~0x3ffU : ~0U;
    memcpy(&x, &bits, sizeof bits);
    return x;
}

void multiply(const Operand &a, const Operand &b, bool fast, void *d, ls_dtype dtype,
              size_t leading) {
    const size_t m = a.layout.columns, n = b.layout.columns, k = a.layout.rows;
    const std::vector<float> x = a.widened(), y = b.widened();
    std::vector<float> sums(m * n), totals(m * n);
    for (size_t first = 0; first < k; first += BLOCK) {
        cblas_sgemm(CblasColMajor, CblasTrans, CblasNoTrans, m, n, std::min(BLOCK, k - first), 1,
                    &x[first], a.layout.leading, &y[first], b.layout.leading, 0, sums.data(), m);
        for (size_t i = 0; i < m * n; i++) {
            const float scale = a.mode == SCALAR
                                    ? 1
                                    : a.scales[a.scale_index(i % m, first / BLOCK)] *
                                          b.scales[b.scale_index(i / m, first / BLOCK)];
            totals[i] = fast ? cut_to_13_bits(totals[i] + sums[i])
                             : totals[i] + cut_to_13_bits(sums[i]) * scale;
        }
    }
    const float scale = a.mode == SCALAR ? *a.scales * *b.scales : 1;
    for (size_t i = 0; i < m * n; i++)
        set(d, dtype, i / m * leading + i % m, totals[i] * scale);
}

void check_product(const Operation &operation, const Layout &a, const Layout &b, const Layout &d) {
    const auto is_fp8 = [](const Layout &x) {
        return x.type == CUDA_R_8F_E4M3 || x.type == CUDA_R_8F_E5M2;
    };
    if (!is_fp8(a) || !is_fp8(b) || (a.type == CUDA_R_8F_E5M2 && b.type == CUDA_R_8F_E5M2) ||
        (d.type != CUDA_R_32F && d.type != CUDA_R_16F && d.type != CUDA_R_16BF))
        refuse("an FP8 product of types %d, %d and %d", a.type, b.type, d.type);
    if (operation.transposes[0] != CUBLAS_OP_T || operation.transposes[1] != CUBLAS_OP_N)
        refuse("an FP8 product must transpose A, and not B");
    if (a.rows != b.rows || d.rows != a.columns || d.columns != b.columns)
        refuse("the lengths of an FP8 product do not fit each other");
    for (const Layout *x : {&a, &b, &d})
        if (x->rows == 0 || x->rows % ALIGNMENT || x->leading % ALIGNMENT || x->leading < x->rows)
            refuse("a matrix of %zu rows, %zu apart, is not aligned", x->rows, x->leading);
    const int32_t *modes = operation.scale_modes;
    const bool by_blocks = (modes[0] == LINES && (modes[1] == LINES || modes[1] == SQUARES)) ||
                           (modes[0] == SQUARES && modes[1] == LINES);
    if (by_blocks ? operation.fast || d.columns % 4 : modes[0] != SCALAR || modes[1] != SCALAR)
        refuse("an FP8 product with the scale modes %d and %d", modes[0], modes[1]);
}

} // namespace

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t description, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t of_a, const void *b,
                              cublasLtMatrixLayout_t of_b, const void *beta, const void *,
                              cublasLtMatrixLayout_t, void *d, cublasLtMatrixLayout_t of_d,
                              const cublasLtMatmulAlgo_t *, void *workspace, size_t bytes,
                              cudaStream_t stream) {
    const Operation operation = *behind<Operation>(description);
    const Layout result = *behind<Layout>(of_d);
    Operand left = {*behind<Layout>(of_a), operation.scale_modes[0],
                    static_cast<const uint8_t *>(a), operation.scales[0]};
    Operand right = {*behind<Layout>(of_b), operation.scale_modes[1],
                     static_cast<const uint8_t *>(b), operation.scales[1]};
    check_product(operation, left.layout, right.layout, result);
    if (get(alpha, LS_F32, 0) != 1 || get(beta, LS_F32, 0) != 0 || bytes < WORKSPACE)
        refuse("the stand-in needs alpha = 1, beta = 0 and the workspace that it asked for");
    const int gpu = current_gpu();
    const ls_dtype dtype = result.type == CUDA_R_32F   ? LS_F32
                           : result.type == CUDA_R_16F ? LS_F16
                                                       : LS_BF16;
    left.resolve(gpu);
    right.resolve(gpu);
    translate(workspace, bytes, gpu, 256);
    d = translate(d, result.leading * result.columns * ls_dtype_size(dtype), gpu, ALIGNMENT);
    enqueue_simple(stream, gpu,
                   [=] { multiply(left, right, operation.fast, d, dtype, result.leading); });
    return status();
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t description,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wishes, int,
                                              cublasLtMatmulHeuristicResult_t *choices,
                                              int *count) {
    const Preference *preference = behind<Preference>(wishes);
    check_product(*behind<Operation>(description), *behind<Layout>(a), *behind<Layout>(b),
                  *behind<Layout>(d));
    if (preference->reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE ||
        *std::max_element(preference->alignments, preference->alignments + 4) > ALIGNMENT)
        refuse("cuBLASLt may choose a kernel that adds in 16 bits, or needs more alignment");
    choices[0] = {};
    choices[0].workspaceSize = WORKSPACE;
    *count = preference->workspace >= WORKSPACE;
    return status();
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *description,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
    if (compute != CUBLAS_COMPUTE_32F || scale != CUDA_R_32F)
        refuse("an FP8 product computes and scales in f32");
    *description = reinterpret_cast<cublasLtMatmulDesc_t>(new Operation);
    return status();
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t description,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t bytes) {
    Operation *operation = behind<Operation>(description);
    switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
    case CUBLASLT_MATMUL_DESC_TRANSB:
        return assign(&operation->transposes[attribute == CUBLASLT_MATMUL_DESC_TRANSB], value,
                      bytes);
    case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER:
    case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER:
        return assign(&operation->scales[attribute == CUBLASLT_MATMUL_DESC_B_SCALE_POINTER], value,
                      bytes);
#if CUBLAS_VERSION >= 120900
    case CUBLASLT_MATMUL_DESC_A_SCALE_MODE:
    case CUBLASLT_MATMUL_DESC_B_SCALE_MODE:
        return assign(&operation->scale_modes[attribute == CUBLASLT_MATMUL_DESC_B_SCALE_MODE],
                      value, bytes);
#endif
    case CUBLASLT_MATMUL_DESC_FAST_ACCUM:
        return assign(&operation->fast, value, bytes);
    default:
        refuse("the stand-in has no attribute %d", attribute);
        return status();
    }
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t description) {
    delete behind<Operation>(description);
    return status();
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
    *layout = reinterpret_cast<cublasLtMatrixLayout_t>(
        new Layout{type, rows, columns, static_cast<size_t>(leading)});
    return status();
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
    delete behind<Layout>(layout);
    return status();
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
    *preference = reinterpret_cast<cublasLtMatmulPreference_t>(new Preference);
    return status();
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t wishes,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *value, size_t bytes) {
    Preference *preference = behind<Preference>(wishes);
    const unsigned matrix = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        return assign(&preference->workspace, value, bytes);
    if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
        return assign(&preference->reductions, value, bytes);
    if (matrix < 4)
        return assign(&preference->alignments[matrix], value, bytes);
    refuse("the stand-in has no preference %d", attribute);
    return status();
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
    delete behind<Preference>(preference);
    return status();
}
