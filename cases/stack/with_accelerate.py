"""Trains a small Llama in a loop written with Accelerate."""

from __future__ import annotations

import itertools
import tempfile

import tiny
import torch
from accelerate import Accelerator
from accelerate.utils import GradientAccumulationPlugin
from torch.distributed import device_mesh, fsdp
from torch.utils.data import DataLoader

FLAGS = tiny.read_flags()


def train(folder: str, steps: range) -> None:
    accelerator = Accelerator(
        cpu=True,
        mixed_precision="bf16" if FLAGS.bf16 else "no",
        # A step's parts are read ahead, so the loader ends before the last step does.
        gradient_accumulation_plugin=GradientAccumulationPlugin(
            num_steps=FLAGS.accumulate, sync_with_dataloader=False
        ),
    )
    model, ranks = tiny.make_model(FLAGS, restarted=steps.start > 0), accelerator.num_processes
    if FLAGS.recompute:
        model.gradient_checkpointing_enable({"use_reentrant": FLAGS.recompute == "reentrant"})
    if FLAGS.shard:  # Accelerate's own plugin does not start on a CPU.
        mesh = device_mesh.init_device_mesh(accelerator.device.type, (ranks,))
        for module in (*model.model.layers, model):
            fsdp.fully_shard(module, mesh=mesh)
    else:
        model = accelerator.prepare(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, fused=FLAGS.fused)
    # A prepared schedule moves once for each rank.
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda tick: 0.9 ** (tick / ranks))
    size = tiny.BATCH // FLAGS.accumulate // ranks
    loader = DataLoader(tiny.make_samples(FLAGS), size, generator=torch.Generator())
    optimizer, schedule, loader = accelerator.prepare(optimizer, schedule, loader)
    if steps.start:
        accelerator.load_state(folder)
    batches = iter(accelerator.skip_first_batches(loader, steps.start * FLAGS.accumulate))
    model.train()
    for _ in steps:
        parts = list(itertools.islice(batches, FLAGS.accumulate))
        own = sum((part["labels"][:, 1:] != tiny.IGNORED).sum() for part in parts)
        count = accelerator.reduce(own, "sum")
        for part in parts:
            with accelerator.accumulate(model):
                loss = model(**part, num_items_in_batch=count).loss
                accelerator.backward(loss * FLAGS.accumulate * ranks)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 0.5)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
    if steps.stop < tiny.STEPS:
        accelerator.save_state(folder)


with tempfile.TemporaryDirectory() as checkpoint:
    if FLAGS.restart_after:
        train(checkpoint, range(FLAGS.restart_after))
    train(checkpoint, range(FLAGS.restart_after, tiny.STEPS))
