"""PyTorch: what it declares, what it lacks, and how its ranks meet."""

import importlib
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from .. import Unavailable
from ..framework import COMMON_FEATURES, SWITCH, Framework
from ..job import Job, refuse

# Before the adapter's other modules, which an older release cannot even import.
if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 8):
    raise Unavailable(f"PyTorch {torch.__version__} is too old: lockstep needs 2.8 or later")

from . import pipeline
from .fused import BACKENDS, attention, cross_entropy
from .ops import AUTOCAST, elementwise_mse
from .trainer import TorchTrainer

# PyTorch imports these on first use, which would cost every job seconds.
_LATE_IMPORTS = ("torch._dynamo", "torch.distributed.tensor.debug")


class Torch(Framework):
    lacks = (
        "not implemented for '",
        "does not have a sharding strategy registered",
        "unevenly sharded",
        "cannot be evenly sharded",
        "unevenly distributed",
        "Attempted to flatten",
        "Attempting to unscale FP16 gradients",
        "BF16 all reduce communication hook required",
        "Unexpected floating ScalarType in at::autocast",  # the other 16-bit type
        "without overflow",  # a scalar, such as the rate, that the tensor's type cannot hold
        # From inside DTensor, whose gather of uneven shards leaves gaps. The adapter takes no view.
        "view size is not compatible",
        "No viable backend",  # the one that --option attention names cannot take the call
        "No available kernel",
        "Promotion for Float8 Types is not supported",
        "_scaled_mm only supports per-tensor scaling",
        "_scaled_mm is only supported on CUDA devices with",
    )
    features = (*COMMON_FEATURES, "zero3", "pipeline", "fp8", "e4m3", "e5m2")

    def __init__(self, cuda: bool) -> None:
        super().__init__(cuda)
        self.choices = {
            "elementwise_mse": SWITCH,
            "summed_cross_entropy": SWITCH,
            "attention": tuple(BACKENDS),
        }
        for name in _LATE_IMPORTS:
            importlib.import_module(name)

    def declare(self) -> dict[str, Any]:
        properties = {
            "version": torch.__version__,
            "device": f"CPU ({torch.backends.cpu.get_cpu_capability()})",
            "collectives": "gloo",
        }
        # The vector libraries promise 1 ULP for most functions; CUDA documents 2.
        liberties: dict[str, Any] = {"ulps": 2}
        if self.cuda:
            if not torch.cuda.is_available():
                raise Unavailable(f"PyTorch {torch.__version__} sees no CUDA device")
            matmul = torch.backends.cuda.matmul
            properties |= {
                "device": torch.cuda.get_device_name(),
                "cuda": str(torch.version.cuda),
                "collectives": "NCCL",
                "gpus": str(torch.cuda.device_count()),
            }
            liberties |= {
                "truncating_matmul": True,
                "tf32": matmul.allow_tf32,
                "half_split_k": matmul.allow_fp16_reduced_precision_reduction
                or matmul.allow_bf16_reduced_precision_reduction,
            }
            major, minor = torch.cuda.get_device_capability()
            if (major, minor) >= (8, 9) and major != 10:  # as for the cuda device
                liberties |= {"fp8_sum_bits": 13, "fp8_sum_span": 128}
        policy = {
            "own_lists": True,
            **AUTOCAST["cuda" if self.cuda else "cpu"],
            "clip_epsilon": 1e-6,
            "scale_has_no_floor": True,
            "rounds_dropout_factor": not self.cuda,
            "updates_in_weight_type": True,
            "rounds_log_softmax": True,
        }
        return {"properties": properties, "policy": policy, "liberties": liberties}

    def check(self, job: Job) -> None:
        super().check(job)
        amp, scaler, parallel = job.amp, job.scaler, job.parallel
        dynamic = scaler.kind == "dynamic"
        reduce_dtype = parallel.reduce_dtype if parallel.has_reduce_dtype else None
        o2 = job.narrows_params
        if parallel.pp > 1:
            pipeline.check(job)
        refuse(
            {
                "torch.autocast takes no white list": amp.white,
                "torch.autocast has one promotion rule, the eager one": amp.promote != "eager",
                "FSDP2's 16-bit parameters always have master weights and gradients": amp.level
                != "none"
                and len({amp.cast_params, amp.master_weights, amp.master_grad}) > 1,
                "only FSDP2 has 16-bit parameters, and it splits and sums gradients": o2
                and (job.placed or (job.replicas > 1 and parallel.zero < 2)),
                "GradScaler shrinks after every overflow": dynamic and scaler.shrink_after != 1,
                "SGD keeps no velocity at momentum 0": job.optimizer.kind == "momentum"
                and job.optimizer.momentum == 0,
                "DistributedDataParallel does not take DTensor parameters": parallel.tp > 1
                and job.replicas > 1,
                "the adapter does not combine FSDP2 with tensor parallelism": parallel.zero
                and job.replicas == 1,
                "DTensor chooses the type of the sums inside its backward pass": reduce_dtype
                and parallel.tp > 1,
                "DistributedDataParallel can compress only to f16 or bf16": job.replicas > 1
                and parallel.sync != "manual"
                and reduce_dtype in ("f32", "f64"),
                "the adapter scales FP8 by blocks only on the CPU": self.cuda
                and job.fp8.scaling == "block",
                "FSDP2 cannot split a scalar": (parallel.zero >= 2 or o2)
                and any(job.drawn(leaf).ndim == 0 for leaf in job.params),
                "this PyTorch was built without torch.distributed": (job.ranks > 1 or o2)
                and not dist.is_available(),
            }
        )

    def trainer(self, job: Job, rank: int, scratch: Path) -> TorchTrainer:
        device = torch.device("cuda", rank) if self.cuda else torch.device("cpu")
        if self.cuda:
            torch.cuda.set_device(device)
        if job.ranks > 1 or job.narrows_params:
            torch.set_num_threads(max(1, torch.get_num_threads() // job.ranks))
            store = dist.FileStore(str(scratch / "store"), job.ranks)
            backend = "nccl" if self.cuda else "gloo"
            dist.init_process_group(backend, store=store, rank=rank, world_size=job.ranks)
        trainer = (pipeline.PipelineTrainer if job.parallel.pp > 1 else TorchTrainer)(
            job, rank, device
        )
        chosen: dict[str, Any] = {"attention": partial(attention, backend=self.option("attention"))}
        if self.option("elementwise_mse") == "true":
            chosen["mse"] = elementwise_mse
        if self.option("summed_cross_entropy") == "true":
            summed = partial(cross_entropy, summed=True)
            chosen |= {"cross_entropy": summed, "token_cross_entropy": summed}
        trainer.ops.kernels = {**trainer.ops.kernels, **chosen}
        return trainer


FRAMEWORK = Torch
