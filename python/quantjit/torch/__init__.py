"""Moves a PyTorch model onto quantjit, for inference on the CPU or a GPU."""

from quantjit.torch._assembly import unconverted
from quantjit.torch._compare import Comparison, LayerComparison, compare
from quantjit.torch._convert import chosen_precision, convert
from quantjit.torch._loading import load
from quantjit.torch._onnx import export_onnx
from quantjit.torch._saving import save
from quantjit.torch._serving import make_live, skipped

__all__ = [
    "Comparison",
    "LayerComparison",
    "chosen_precision",
    "compare",
    "convert",
    "export_onnx",
    "load",
    "make_live",
    "save",
    "skipped",
    "unconverted",
]
