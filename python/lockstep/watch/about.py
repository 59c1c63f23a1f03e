"""The device, versions and math modes under which a call ran."""

from __future__ import annotations

from typing import Any

import torch

_REDUCTIONS = (
    "allow_bf16_reduced_precision_reduction",
    "allow_fp16_reduced_precision_reduction",
    "allow_fp16_accumulation",
)


def device_name(device: torch.device) -> str:
    return str(torch.cuda.get_device_name(device) if device.type == "cuda" else device.type)


def math_modes() -> dict[str, Any]:
    backends = torch.backends
    modes = {name: getattr(backends.cuda.matmul, name) for name in _REDUCTIONS}
    modes["threads"] = torch.get_num_threads()
    # From 2.9 on, the older switches raise once a script has used the newer ones.
    precision = getattr(torch._C, "_get_fp32_precision_getter", None)
    if precision:
        cuda, cudnn = precision("cuda", "matmul") == "tf32", precision("cuda", "conv") == "tf32"
        matmul, convolution = precision("mkldnn", "matmul"), precision("mkldnn", "conv")
    else:
        cuda, cudnn = backends.cuda.matmul.allow_tf32, backends.cudnn.allow_tf32
        matmul = "bf16" if torch.get_float32_matmul_precision() == "medium" else "none"
        convolution = "none"
    overall = "medium" if matmul == "bf16" else "high" if cuda or matmul == "tf32" else "highest"
    return {
        **modes,
        "matmul.allow_tf32": cuda,
        "cudnn.allow_tf32": cudnn,
        "float32_matmul_precision": overall,
        "mkldnn.matmul.fp32_precision": matmul,
        "mkldnn.conv.fp32_precision": convolution,
    }
