#!/usr/bin/env python3
"""Runs lockstep's jobs on PyTorch or PaddlePaddle. docs/adapters.md describes the protocol."""

from lockstep_adapter.server import main

if __name__ == "__main__":
    main()
