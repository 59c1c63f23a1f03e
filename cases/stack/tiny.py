"""The model, data and flags that the two trainers share. Nothing is downloaded."""

from __future__ import annotations

import argparse
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

BATCH, STEPS, LENGTH, VOCABULARY, IGNORED = 8, 4, 12, 64, -100


def read_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--accumulate", type=int, default=1)
    parser.add_argument("--attention", default="eager")
    parser.add_argument("--dropout", type=float, default=0.0)
    parser.add_argument("--recompute", choices=["reentrant", "hooks"])
    parser.add_argument("--restart-after", type=int, default=0)
    for switch in ("bf16", "compile", "fused", "shard"):
        parser.add_argument(f"--{switch}", action="store_true")
    return parser.parse_args()


def make_model(flags: argparse.Namespace, restarted: bool) -> Any:
    """After a restart it has other weights, and leaves another random state, until it is loaded."""
    torch.manual_seed(2 * flags.seed + restarted)
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        attention_dropout=flags.dropout,
        attn_implementation=flags.attention,
        use_cache=False,
    )
    return LlamaForCausalLM(config)


def make_samples(flags: argparse.Namespace) -> list[dict[str, torch.Tensor]]:
    """They count unequal numbers of tokens, so that a mean of means is not the mean."""
    generator = torch.Generator().manual_seed(flags.seed)
    rows = torch.randint(VOCABULARY, (BATCH * STEPS, LENGTH), generator=generator)
    return [
        {"input_ids": row, "labels": row.masked_fill(torch.arange(LENGTH) <= i % 7, IGNORED)}
        for i, row in enumerate(rows)
    ]
