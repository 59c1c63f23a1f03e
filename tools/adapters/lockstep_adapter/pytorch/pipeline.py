"""One stage of torch.distributed.pipelining, with what trainers add around it: tied weights, a
norm over all stages, and a scaler that they share."""

from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.distributed.tensor import DTensor

from ..job import Job, Unsupported, refuse
from ..model import Tensor
from ..trace import Recording
from ..trainer import MicroBatch
from .module import Params
from .trainer import TorchTrainer

_SCHEDULES = {"1f1b": Schedule1F1B, "gpipe": ScheduleGPipe}


def check(job: Job) -> None:
    """Raises Unsupported for a pipeline that PyTorch, or the adapter, cannot run."""
    graphs = job.parts[0]
    shapes = [[value.shape for op in graph for value in op.outputs] for graph in graphs]
    refuse(
        {
            "the adapter does not split a pipeline's stages by DTensor": job.placed,
            "the adapter runs a pipeline only to train, and without FP8": job.forward_only
            or job.fp8.scaling != "none",
            "PyTorch's schedules need a micro-batch for each stage": len(graphs) < job.parallel.pp,
            "a PipelineStage needs micro-batches of one shape": any(s != shapes[0] for s in shapes),
            "PyTorch takes the loss from the last stage": graphs[0][-1].stage < job.parallel.pp - 1,
        }
    )


class PipelineTrainer(TorchTrainer):
    scaler_kind = ShardedGradScaler

    def __init__(self, job: Job, rank: int, device: torch.device) -> None:
        super().__init__(job, rank, device)
        if not self.structures[0].is_chain:
            raise Unsupported("a PipelineStage needs an input from the stage before it")
        if torch.__version__ < "2.13" and not self.structures[0].returns_gradients:
            raise Unsupported("before 2.13, a PipelineStage needs a gradient for all it receives")
        self.stages = self.mesh["pp"].get_group()
        holders = {leaf.name: job.stages_of(leaf) for leaf in job.params}
        self.counted = {name for name, stages in holders.items() if stages[0] == self.stage}
        self.tied: dict[str, dist.ProcessGroup] = {}
        for name, stages in holders.items():  # every rank takes part in making every group
            if len(stages) > 1 and self.is_trained(name):
                ranks = [[s * job.replicas + own for s in stages] for own in range(job.replicas)]
                group, _ = dist.new_subgroups_by_enumeration(ranks)
                if self.stage in stages:
                    self.tied[name] = group

    def build(self) -> None:
        super().build()
        job = self.job
        stage = PipelineStage(
            self.wrapped, self.stage, job.parallel.pp, self.device, group=self.stages
        )
        # A part's loss already has its weight in the whole.
        self.pipeline = _SCHEDULES[job.parallel.schedule](
            stage, len(self.structures), lambda loss, _: loss.sum(), scale_grads=False
        )
        self.scaler.scale(torch.zeros((), device=self.device))  # only the last stage would
        self._warm_up()

    def _warm_up(self) -> None:
        """A stage's first step makes extra calls to learn its shapes. They must leave no mark."""
        recording = self.recording
        self.recording = Recording(self.rank, step=1)
        unsynced = getattr(self.wrapped, "no_sync", nullcontext)
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []), unsynced():
            self._step(warming_up=True)
        self.model.zero_grad()
        self.recording = recording

    def run_micro_batches(self) -> None:
        self._step(warming_up=False)

    def _step(self, warming_up: bool) -> None:
        batches: list[MicroBatch] = []

        def function(params: Params, *received: Tensor, micro: Tensor) -> Any:
            if warming_up:  # those calls get unwritten memory, in which no index is safe
                received = tuple(x if x.is_floating_point() else x * 0 for x in received)
            batch = MicroBatch(self, int(micro))
            batches.append(batch)
            with self.autocast():
                sent = batch.forward(params, *received)
            if self.stage < self.job.parallel.pp - 1:
                return tuple(x.contiguous() for x in sent)
            return self.scaler.scale(sent[0] * self.job.replicas).reshape(1)

        self.model.function = function
        numbers = torch.arange(len(self.structures))
        self.pipeline.step(target=numbers, micro=numbers)
        for batch in batches:
            batch.finish()

    def _shard_or_replicate(self) -> torch.nn.Module:
        manual = self.job.parallel.sync == "manual"  # a schedule ends DDP's no_sync by itself
        return self.model if manual or not self.model.order else super()._shard_or_replicate()

    def reduce_gradients(self) -> None:
        super().reduce_gradients()
        for name, group in self.tied.items():
            param = self.params[name]
            if param.grad is None:
                param.grad = torch.zeros_like(param)
            gradient = param.grad
            dist.all_reduce(
                gradient.to_local() if isinstance(gradient, DTensor) else gradient, group=group
            )

    def clip(self) -> None:
        if self.job.clip.kind != "global_norm":
            super().clip()
            return
        gradients = [self.params[name].grad for name in self.params if name in self.counted]
        norm = torch.nn.utils.get_total_norm([x for x in gradients if x is not None])
        norm = norm.full_tensor() if isinstance(norm, DTensor) else norm
        squares = norm.to(self.device, torch.float64).square()
        dist.all_reduce(squares, group=self.stages)
        torch.nn.utils.clip_grads_with_norm_(
            self.with_gradients(), self.job.clip.limit, squares.sqrt()
        )
