"""The rules, by family. To import a family is to register its rules."""

from . import (  # noqa: F401
    activations,
    attention_backends,
    convolution,
    ctc,
    embedding,
    factories,
    grid,
    indexing,
    losses,
    matmul,
    norms,
    optimizers,
    ordering,
    pointwise,
    pooling,
    random,
    recurrent,
    reductions,
    resample,
    views,
)
