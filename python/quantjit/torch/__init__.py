"""Moves a PyTorch model onto quantjit, for inference on the CPU."""

from quantjit.torch._assembly import unconverted
from quantjit.torch._compare import Comparison, LayerComparison, compare
from quantjit.torch._convert import convert
from quantjit.torch._loading import load
from quantjit.torch._saving import save
from quantjit.torch._serving import make_live, skipped

__all__ = [
    "Comparison",
    "LayerComparison",
    "compare",
    "convert",
    "load",
    "make_live",
    "save",
    "skipped",
    "unconverted",
]
