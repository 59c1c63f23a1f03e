"""Says what a recorded ATen call means, as a formula of the reference's primitives."""

from .formula import lower
from .values import Unknown

__all__ = ["Unknown", "lower"]
