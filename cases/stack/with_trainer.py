"""Trains a small Llama with the Hugging Face Trainer."""

from __future__ import annotations

import os
import tempfile
from typing import Any

import tiny
from transformers import Trainer, TrainerCallback, TrainingArguments

FLAGS = tiny.read_flags()


class Interrupt(TrainerCallback):
    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step == FLAGS.restart_after:
            control.should_save = control.should_training_stop = True


def train(folder: str, restarted: bool) -> None:
    parts = FLAGS.accumulate * int(os.environ.get("WORLD_SIZE", "1"))
    settings = TrainingArguments(
        folder,
        per_device_train_batch_size=tiny.BATCH // parts,
        gradient_accumulation_steps=FLAGS.accumulate,
        gradient_checkpointing=bool(FLAGS.recompute),
        gradient_checkpointing_kwargs={"use_reentrant": FLAGS.recompute == "reentrant"},
        optim="adamw_torch_fused" if FLAGS.fused else "adamw_torch",
        bf16=FLAGS.bf16,
        torch_compile=FLAGS.compile,
        max_steps=tiny.STEPS,
        learning_rate=3e-3,
        weight_decay=0.1,
        max_grad_norm=0.5,
        seed=FLAGS.seed,
        use_cpu=True,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    model, samples = tiny.make_model(FLAGS, restarted), tiny.make_samples(FLAGS)
    trainer = Trainer(model, settings, train_dataset=samples, callbacks=[Interrupt()])
    trainer.train(resume_from_checkpoint=restarted)


with tempfile.TemporaryDirectory() as checkpoints:
    train(checkpoints, restarted=False)
    if FLAGS.restart_after:
        train(checkpoints, restarted=True)
