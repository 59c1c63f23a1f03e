"""Kernels written as a GPU's are, in blocks and with their own gradients, and faults to plant."""

from . import attention, norms, others
from .kernel import KERNELS, Kernel

__all__ = ["KERNELS", "Kernel", "attention", "norms", "others"]
