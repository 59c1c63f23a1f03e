"""PaddlePaddle in eager mode: what it declares, what it lacks, and how its ranks meet.

On a GPU, importing Paddle starts CUDA, which no forked child can use. So this module does not
import it, and there each rank does so for itself.
"""

import importlib
import os
import socket
from pathlib import Path
from typing import Any

import numpy as np

from .. import Unavailable
from ..children import ChildFailed, run_in_children
from ..framework import COMMON_FEATURES, SWITCH, Framework
from ..job import Job, Unsupported, refuse
from ..trace import Recording
from ..trainer import Trainer
from .network import enter_private_network, wait_for_port

# Paddle's AMP lists know only the ops that these are made of.
_COMPOSITE = ("mse", "weighted_mean")


class Paddle(Framework):
    lacks = ("is not registered", "Unimplemented", "unimplemented", "not implemented for data type")
    features = COMMON_FEATURES

    def __init__(self, cuda: bool) -> None:
        super().__init__(cuda)
        self.choices = {"open_port": SWITCH}
        self.port = 0
        if cuda:
            # Otherwise the gradient of an embedding is summed atomically, and no two runs agree.
            os.environ.setdefault("FLAGS_embedding_deterministic", "1")
        else:
            importlib.import_module(".trainer", __package__)

    def declare(self) -> dict[str, Any]:
        import paddle

        properties = {"version": paddle.__version__, "device": "CPU", "collectives": "gloo"}
        properties["numpy"] = np.__version__
        liberties: dict[str, Any] = {"ulps": 2}
        if self.cuda:
            if not paddle.is_compiled_with_cuda() or paddle.device.cuda.device_count() == 0:
                raise Unavailable(f"Paddle {paddle.__version__} sees no CUDA device")
            properties |= {
                "device": paddle.device.cuda.get_device_name(0),
                "cuda": paddle.version.cuda(),
                "collectives": "NCCL",
                "gpus": str(paddle.device.cuda.device_count()),
            }
            liberties |= {
                "truncating_matmul": True,
                "half_split_k": True,
                "tf32": paddle.base.core.get_cublas_switch()
                and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0",
            }
        policy = {
            "scale_has_no_floor": True,
            "masters_after_rounding": True,
            "f32_attributes": True,
        }
        return {"properties": properties, "policy": policy, "liberties": liberties}

    def check(self, job: Job) -> None:
        super().check(job)
        amp, scaler, parallel = job.amp, job.scaler, job.parallel
        dynamic = scaler.kind == "dynamic"
        lists = amp.white + amp.black
        refuse(
            {
                "Paddle switches AMP off on the CPU": amp.level != "none" and not self.cuda,
                "Paddle's eager AMP has one promotion rule": amp.promote != "eager",
                "Paddle's AMP lists take names of ops, not of scopes": any(
                    op.op not in lists and op.is_named_by(lists) for op in job.parts[0][0]
                ),
                "Paddle's AMP lists have no name for a loss that is made of several ops": any(
                    name in lists for name in _COMPOSITE
                ),
                "Paddle casts parameters, and keeps masters, at O2 only": amp.level == "O1"
                and (amp.cast_params or amp.master_weights or amp.master_grad),
                "Paddle switches dynamic scaling off for bf16": dynamic and amp.dtype == "bf16",
                "DataParallel does not take sharded parameters": parallel.tp > 1
                and job.replicas > 1,
                "Paddle's groups share one schedule": any(
                    job.rate_factor(group) is None for group in job.groups
                ),
                "Paddle sums gradients in their own type": parallel.has_reduce_dtype,
                "group_sharded_parallel refuses the CPU": parallel.zero and not self.cuda,
                "the adapter does not drive group_sharded_parallel": parallel.zero,
                "DataParallel sizes buckets in whole MiB": parallel.bucket_bytes % 2**20
                and parallel.sync == "buckets",
            }
        )

    def run_ranks(self, job: Job) -> list[Recording]:
        if job.ranks == 1:
            return super().run_ranks(job)
        return run_in_children([lambda: self._run_connected(job)], (Unsupported, ChildFailed))[0]

    def _run_connected(self, job: Job) -> list[Recording]:
        """Paddle's ranks meet at a TCP store that listens on every interface and asks for no
        password. So they run in a network of their own, unless the user accepts that."""
        if self.option("open_port") == "false":
            try:
                enter_private_network()
            except OSError as error:
                raise Unsupported(
                    "Paddle's ranks meet at a port open on every interface, and no private network "
                    f"can be made here ({error.strerror}); --option open_port=true accepts that"
                ) from error
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        return super().run_ranks(job)

    def trainer(self, job: Job, rank: int, scratch: Path) -> Trainer:
        if job.ranks > 1:
            endpoints = [f"127.0.0.1:{self.port + index}" for index in range(job.ranks)]
            os.environ.update(
                MASTER_ADDR="127.0.0.1",
                MASTER_PORT=str(self.port),
                PADDLE_MASTER=endpoints[0],
                PADDLE_TRAINER_ENDPOINTS=",".join(endpoints),
                PADDLE_CURRENT_ENDPOINT=endpoints[rank],
                PADDLE_TRAINER_ID=str(rank),
                PADDLE_TRAINERS_NUM=str(job.ranks),
                PADDLE_DISTRI_BACKEND="nccl" if self.cuda else "gloo",
                FLAGS_selected_gpus=str(rank),
            )
        import paddle

        from .trainer import PaddleTrainer

        paddle.set_device(f"gpu:{rank}" if self.cuda else "cpu")
        bf16 = job.amp.level != "none" and job.amp.dtype == "bf16"
        if self.cuda and bf16 and paddle.device.cuda.get_device_capability()[0] < 8:
            raise Unsupported("Paddle switches bf16 off below compute capability 8.0")
        if job.ranks > 1:
            if rank > 0:
                wait_for_port(self.port)  # or Paddle would sleep for seconds before it tries again
            paddle.distributed.init_parallel_env()
        return PaddleTrainer(job, rank)


FRAMEWORK = Paddle
