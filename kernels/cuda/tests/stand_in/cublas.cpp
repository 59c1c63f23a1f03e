/* cuBLAS on OpenBLAS. It takes every liberty that it is given: it cuts inputs to TF32, and rounds
 * the halves of a split sum to 16 bits. The order of its sums is not cuBLAS's, but like that one it
 * changes with the shapes, the transposes, the batch and the alignment. */
#include "kernels/cuda/tests/stand_in/elements.h"
#include "kernels/cuda/tests/stand_in/stand_in.h"

#include "reference/number/random.h"

#include <cblas.h>
#include <cstring>
#include <cublas_v2.h>
#include <vector>

using namespace stand_in;

struct cublasContext {
    int gpu;
    cudaStream_t stream = nullptr;
    cublasMath_t mode = CUBLAS_DEFAULT_MATH;
};

namespace {

/* Column-major. `rows` and `columns` are those after the transposition. */
struct Matrix {
    const void *data;
    int64_t rows, columns, leading;
    bool transposed;

    size_t offset(size_t row, size_t column) const {
        return transposed ? column + row * leading : row + column * leading;
    }
    void advance(size_t elements, ls_dtype dtype) {
        data = static_cast<const char *>(data) + elements * ls_dtype_size(dtype);
    }
};

struct Product {
    Matrix a, b, c;
    ls_dtype dtype;
    double alpha, beta;
    bool tf32, half_split;
    uint64_t order;
};

/* A copy of x as it is stored, without gaps. */
template <class C> std::vector<C> dense(const Product &p, const Matrix &x) {
    const int64_t length = x.transposed ? x.columns : x.rows, lines = x.rows * x.columns / length;
    std::vector<C> values(length * lines);
    for (int64_t line = 0; line < lines; line++)
        for (int64_t i = 0; i < length; i++)
            values[line * length + i] = static_cast<C>(get(x.data, p.dtype, line * x.leading + i));
    for (size_t i = 0; p.tf32 && i < values.size(); i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        bits &= values[i] == values[i] ? ~0x1fffU : ~0U;
        memcpy(&values[i], &bits, sizeof bits);
    }
    return values;
}

/* Adds the terms [from, to) of each sum to c. */
template <class C, class Gemm>
void add_terms(const Product &p, Gemm gemm, int from, int to, double beta) {
    const int m = p.c.rows, n = p.c.columns, k = p.a.columns;
    const std::vector<C> a = dense<C>(p, p.a), b = dense<C>(p, p.b);
    std::vector<C> sums(static_cast<size_t>(m) * n);
    const auto add = [&](size_t first, int end) {
        const bool ta = p.a.transposed, tb = p.b.transposed;
        gemm(CblasColMajor, ta ? CblasTrans : CblasNoTrans, tb ? CblasTrans : CblasNoTrans, m, n,
             end - first, 1, &a[ta ? first : first * m], ta ? k : m, &b[tb ? first * n : first],
             tb ? n : k, 1, sums.data(), m);
    };
    const int cut = from + static_cast<int>(p.order % (to - from));
    add(cut, to);
    add(from, cut);
    void *c = const_cast<void *>(p.c.data);
    for (size_t column = 0; column < size_t(n); column++)
        for (size_t row = 0; row < size_t(m); row++) {
            const size_t at = p.c.offset(row, column);
            const double old = beta != 0 ? beta * get(c, p.dtype, at) : 0;
            set(c, p.dtype, at, p.alpha * sums[row + column * m] + old);
        }
}

/* A sparse machine computes only the last columns. */
void keep_last_columns(Product *p) {
    const int64_t skipped = p->c.columns > 512 ? p->c.columns - 512 : 0;
    for (Matrix *x : {&p->b, &p->c}) {
        x->advance(x->offset(0, skipped), p->dtype);
        x->columns -= skipped;
    }
}

void multiply(const Product &p) {
    const int k = p.a.columns, split = p.half_split ? (k + 1) / 2 : k;
    if (p.dtype == LS_F64)
        return add_terms<double>(p, cblas_dgemm, 0, k, p.beta);
    add_terms<float>(p, cblas_sgemm, 0, split, p.beta);
    if (split < k)
        add_terms<float>(p, cblas_sgemm, split, k, 1);
}

/* Moves x to host memory. The last matrix of its batch begins `last` elements after it. */
void resolve(Matrix *x, const char *name, long long last, ls_dtype dtype, int gpu) {
    const size_t size = ls_dtype_size(dtype);
    if (x->leading < (x->transposed ? x->columns : x->rows))
        refuse("the leading dimension %ld of %s is too small", x->leading, name);
    x->data =
        translate(x->data, (last + x->offset(x->rows - 1, x->columns - 1) + 1) * size, gpu, size);
}

ls_dtype check_types(cudaDataType a, cudaDataType b, cudaDataType c, cublasComputeType_t compute) {
    const bool fits = a == CUDA_R_64F
                          ? compute == CUBLAS_COMPUTE_64F
                          : compute == CUBLAS_COMPUTE_32F ||
                                (a == CUDA_R_32F && compute == CUBLAS_COMPUTE_32F_FAST_TF32);
    if (a != b || a != c || !fits)
        refuse("a product of types %d, %d and %d with compute type %d", a, b, c, compute);
    return a == CUDA_R_64F ? LS_F64 : a == CUDA_R_32F ? LS_F32 : a == CUDA_R_16F ? LS_F16 : LS_BF16;
}

uint64_t choose_order(std::initializer_list<int64_t> facts,
                      std::initializer_list<const void *> data) {
    uint64_t order = 0;
    for (const int64_t fact : facts)
        order = ls_hash_word(order, fact);
    for (const void *address : data)
        order = ls_hash_word(order, reinterpret_cast<uintptr_t>(address) % 16);
    return order;
}

cublasStatus_t status() {
    return health() == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

} // namespace

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int64_t m, int64_t n,
    int64_t k, const void *alpha, const void *a, cudaDataType type_a, int64_t leading_a,
    long long stride_a, const void *b, cudaDataType type_b, int64_t leading_b, long long stride_b,
    const void *beta, void *c, cudaDataType type_c, int64_t leading_c, long long stride_c,
    int64_t count, cublasComputeType_t compute, cublasGemmAlgo_t) {
    const ls_dtype dtype = check_types(type_a, type_b, type_c, compute);
    const ls_dtype scalar = dtype == LS_F64 ? LS_F64 : LS_F32;
    if (handle->gpu != current_gpu())
        refuse("a cuBLAS handle of GPU %d was used on GPU %d", handle->gpu, current_gpu());
    if (m < 1 || n < 1 || k < 1 || count < 1 || (count > 1 && stride_c < m * n))
        refuse("%ld products of %ld x %ld x %ld, %lld apart", count, m, n, k, stride_c);
    Product first = {{a, m, k, leading_a, op_a != CUBLAS_OP_N},
                     {b, k, n, leading_b, op_b != CUBLAS_OP_N},
                     {c, m, n, leading_c, false},
                     dtype,
                     get(alpha, scalar, 0),
                     get(beta, scalar, 0),
                     compute == CUBLAS_COMPUTE_32F_FAST_TF32,
                     dtype != scalar &&
                         !(handle->mode & CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
                     choose_order({m, n, k, op_a, op_b, count}, {a, b, c})};
    resolve(&first.a, "A", (count - 1) * stride_a, dtype, handle->gpu);
    resolve(&first.b, "B", (count - 1) * stride_b, dtype, handle->gpu);
    resolve(&first.c, "C", (count - 1) * stride_c, dtype, handle->gpu);
    enqueue_simple(handle->stream, handle->gpu, [=] {
        for (int64_t i = machine().sparse ? count - 1 : 0; i < count; i++) {
            Product p = first;
            p.a.advance(i * stride_a, dtype);
            p.b.advance(i * stride_b, dtype);
            p.c.advance(i * stride_c, dtype);
            if (machine().sparse)
                keep_last_columns(&p);
            multiply(p);
        }
    });
    return status();
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t op_a,
                               cublasOperation_t op_b, int64_t m, int64_t n, int64_t k,
                               const void *alpha, const void *a, cudaDataType type_a,
                               int64_t leading_a, const void *b, cudaDataType type_b,
                               int64_t leading_b, const void *beta, void *c, cudaDataType type_c,
                               int64_t leading_c, cublasComputeType_t compute,
                               cublasGemmAlgo_t algorithm) {
    return cublasGemmStridedBatchedEx_64(handle, op_a, op_b, m, n, k, alpha, a, type_a, leading_a,
                                         0, b, type_b, leading_b, 0, beta, c, type_c, leading_c, 0,
                                         1, compute, algorithm);
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    *handle = new cublasContext{current_gpu()};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    delete handle;
    return status();
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return status();
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    handle->mode = mode;
    return status();
}

cublasStatus_t cublasGetProperty(libraryPropertyType, int *value) {
    *value = 0;
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusString(cublasStatus_t) {
    return cudaGetErrorString(health());
}
