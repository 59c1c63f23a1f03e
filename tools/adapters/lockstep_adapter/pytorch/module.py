"""A graph's parameters as a module, and the ways in which PyTorch spreads one over ranks."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel

from ..job import Job
from ..model import Tensor
from .ops import DTYPES

Params = dict[str, Tensor]


class _Holder(torch.nn.Module):
    """Its parameters are whole, and of their running type, only during its forward call."""

    def __init__(self, params: Params) -> None:
        super().__init__()
        self.names = list(params)
        self.weights = torch.nn.ParameterList(params.values())

    def own(self) -> Params:
        return dict(zip(self.names, self.weights, strict=True))

    def forward(self, function: Callable[..., Any], others: Params, *inputs: Tensor) -> Any:
        return function({**others, **self.own()}, *inputs)


class Model(_Holder):
    """Calls `function` on all parameters and the inputs. Those named in `apart` lie in a module of
    their own, so that FSDP2 can keep them in f32."""

    def __init__(self, params: Params, apart: Collection[str]) -> None:
        super().__init__({name: x for name, x in params.items() if name not in apart})
        self.order = list(params)
        self.apart = _Holder({name: x for name, x in params.items() if name in apart})
        self.function: Callable[..., Any]

    def named(self) -> Params:
        params = self.own() | self.apart.own()
        return {name: params[name] for name in self.order}

    def forward(self, *inputs: Tensor, **keywords: Any) -> Any:
        def function(params: Params, *tensors: Tensor) -> Any:
            return self.function(params, *tensors, **keywords)

        return self.apart(function, self.own(), *inputs)


def reduce_dtype(job: Job) -> torch.dtype | None:
    return DTYPES[job.parallel.reduce_dtype] if job.parallel.has_reduce_dtype else None


def replicate(model: Model, job: Job, mesh: DeviceMesh, has_unused: bool) -> torch.nn.Module:
    size, group = job.parallel.bucket_bytes, mesh.get_group()
    options: dict[str, Any] = {"bucket_cap_mb": size / 2**20} if size else {}
    wrapped = DistributedDataParallel(
        model, process_group=group, find_unused_parameters=has_unused, **options
    )
    if reduce_dtype(job) == torch.float16:
        wrapped.register_comm_hook(group, default_hooks.fp16_compress_hook)
    elif reduce_dtype(job) == torch.bfloat16:
        wrapped.register_comm_hook(group, default_hooks.bf16_compress_hook)
    return wrapped


def shard_fully(model: Model, job: Job, mesh: DeviceMesh) -> torch.nn.Module:
    """FSDP2 is ZeRO's third stage, or its second if it keeps its parameters until backward ends.
    With 16-bit parameters and f32 sums it is O2 with master gradients: the shards are the masters.
    """

    def shard(module: torch.nn.Module, narrow: bool) -> None:
        policy = MixedPrecisionPolicy(
            param_dtype=DTYPES[job.amp.dtype] if narrow else None,
            reduce_dtype=reduce_dtype(job) or (torch.float32 if narrow else None),
            cast_forward_inputs=False,
        )
        reshard = job.parallel.zero == 3
        fully_shard(module, mesh=mesh, reshard_after_forward=reshard, mp_policy=policy)

    if model.apart.names:
        shard(model.apart, False)
    shard(model, job.narrows_params)
    return model
