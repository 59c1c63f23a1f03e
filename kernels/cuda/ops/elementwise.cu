/* Ops that treat each element by itself, on tensors of one shape. */
#include "kernels/cuda/ops/pack.cuh"

namespace ls {

struct Neg {
    template <class C> __device__ C operator()(C x) const {
        return -x;
    }
};

struct Sqrt {
    template <class C> __device__ C operator()(C x) const {
        return sqrt(x);
    }
};

struct SqrtGrad {
    template <class C> __device__ C operator()(C dy, C y) const {
        return dy / (2 * y);
    }
};

struct Rsqrt {
    template <class C> __device__ C operator()(C x) const {
        return rsqrt(x);
    }
};

struct RsqrtGrad {
    template <class C> __device__ C operator()(C dy, C y) const {
        return -dy * y * y * y / 2;
    }
};

struct Exp {
    template <class C> __device__ C operator()(C x) const {
        return exp(x);
    }
};

struct Log {
    template <class C> __device__ C operator()(C x) const {
        return log(x);
    }
};

struct Sin {
    template <class C> __device__ C operator()(C x) const {
        return sin(x);
    }
};

struct Cos {
    template <class C> __device__ C operator()(C x) const {
        return cos(x);
    }
};

/* NaN stays NaN, and -0 becomes +0. */
struct Relu {
    template <class C> __device__ C operator()(C x) const {
        return x <= 0 ? 0 : x;
    }
};

struct ReluGrad {
    template <class C> __device__ C operator()(C dy, C y) const {
        return y > 0 ? dy : 0;
    }
};

struct Tanh {
    template <class C> __device__ C operator()(C x) const {
        return tanh(x);
    }
};

struct TanhGrad {
    template <class C> __device__ C operator()(C dy, C y) const {
        return dy * (1 - y * y);
    }
};

/* exp(-x) would overflow while the result is still a subnormal. */
struct Sigmoid {
    template <class C> __device__ C operator()(C x) const {
        const C e = exp(-fabs(x));
        return (x < 0 ? e : 1) / (1 + e);
    }
};

struct SigmoidGrad {
    template <class C> __device__ C operator()(C dy, C y) const {
        return dy * (y * (1 - y));
    }
};

constexpr double SQRT_HALF = 0.70710678118654752440, SQRT_2_OVER_PI = 0.79788456080286535588;
constexpr double GELU_CUBIC = 0.044715;

struct Gelu {
    template <class C> __device__ C operator()(C x) const {
        return x / 2 * (1 + erf(x * C(SQRT_HALF)));
    }
};

struct GeluGrad {
    template <class C> __device__ C operator()(C dy, C x) const {
        const C density = C(SQRT_2_OVER_PI / 2) * exp(-x * x / 2);
        return dy * ((1 + erf(x * C(SQRT_HALF))) / 2 + x * density);
    }
};

template <class C> __device__ C gelu_tanh(C x) {
    return tanh(C(SQRT_2_OVER_PI) * (x + C(GELU_CUBIC) * x * x * x));
}

struct TanhGelu {
    template <class C> __device__ C operator()(C x) const {
        return x / 2 * (1 + gelu_tanh(x));
    }
};

struct TanhGeluGrad {
    template <class C> __device__ C operator()(C dy, C x) const {
        const C t = gelu_tanh(x), slope = C(SQRT_2_OVER_PI) * (1 + C(3 * GELU_CUBIC) * x * x);
        /* Where t is flat, the slope may have overflowed. */
        const C bend = t * t == 1 ? x * 0 : x / 2 * (1 - t * t) * slope;
        return dy * ((1 + t) / 2 + bend);
    }
};

struct Constant {
    double value;
    __device__ double operator()() const {
        return value;
    }
};

template <class T, class F> static bool unary(Task task) {
    return map<T>(task, F(), input<T>(task, 0));
}

template <class T, class F> static bool gradient(Task task) {
    return map<T>(task, F(), input<T>(task, 0), input<T>(task, 1));
}

template <class T> static bool gelu(Task task) {
    return int_attr(task, 0) ? unary<T, TanhGelu>(task) : unary<T, Gelu>(task);
}

template <class T> static bool gelu_grad(Task task) {
    return int_attr(task, 0) ? gradient<T, TanhGeluGrad>(task) : gradient<T, GeluGrad>(task);
}

template <class T> static bool fill(Task task) {
    return map<T>(task, Constant{real_attr(task, 0)});
}

template <class Y, class X> static bool convert(Task task) {
    return map<Y>(task, Identity(), input<X>(task, 0));
}

template <class X> static bool cast(Task task) {
    bool (*const to[])(Task) = LS_FLOATING(convert, X);
    const ls_dtype dtype = output_type(task)->dtype;
    if (dtype == LS_E4M3 || dtype == LS_E5M2)
        return dtype == LS_E4M3 ? convert<E4M3, X>(task) : convert<E5M2, X>(task);
    if (static_cast<int>(dtype) >= LS_CUDA_N_DTYPES || !to[dtype])
        return ls_fail(task->error, LS_UNSUPPORTED, "the cuda device has no cast to this dtype");
    return to[dtype](task);
}

} // namespace ls

const ls_cuda_op ls_cuda_elementwise_ops[] = {
    {"fill", LS_ANY_DTYPE(fill)},
    {"cast", LS_ANY_DTYPE(cast)},
    {"neg", LS_FLOATING(unary, ls::Neg)},
    {"sqrt", LS_FLOATING(unary, ls::Sqrt)},
    {"sqrt_grad", LS_FLOATING(gradient, ls::SqrtGrad)},
    {"rsqrt", LS_FLOATING(unary, ls::Rsqrt)},
    {"rsqrt_grad", LS_FLOATING(gradient, ls::RsqrtGrad)},
    {"exp", LS_FLOATING(unary, ls::Exp)},
    {"log", LS_FLOATING(unary, ls::Log)},
    {"sin", LS_FLOATING(unary, ls::Sin)},
    {"cos", LS_FLOATING(unary, ls::Cos)},
    {"relu", LS_FLOATING(unary, ls::Relu)},
    {"relu_grad", LS_FLOATING(gradient, ls::ReluGrad)},
    {"tanh", LS_FLOATING(unary, ls::Tanh)},
    {"tanh_grad", LS_FLOATING(gradient, ls::TanhGrad)},
    {"sigmoid", LS_FLOATING(unary, ls::Sigmoid)},
    {"sigmoid_grad", LS_FLOATING(gradient, ls::SigmoidGrad)},
    {"gelu", LS_FLOATING(gelu)},
    {"gelu_grad", LS_FLOATING(gelu_grad)},
    {},
};
