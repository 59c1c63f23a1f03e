"""What a piece of PyTorch code means, as one call made of many. Importing it needs no torch."""

from .suspects import blame

__all__ = ["blame"]
