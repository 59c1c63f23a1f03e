"""Three steps of GPT-2 small under bf16 autocast. Usage: gpt2_small.py ATTENTION BATCH LENGTH"""

import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(0)
config = GPT2Config(attn_implementation=sys.argv[1], attn_pdrop=0.0, use_cache=False)
model = GPT2LMHeadModel(config)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
for _ in range(3):
    tokens = torch.randint(config.vocab_size, (int(sys.argv[2]), int(sys.argv[3])))
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(tokens, labels=tokens).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
