"""Moves a PyTorch model onto quantjit, for inference on the CPU or a GPU."""

from quantjit.torch._convert.api import chosen_precision, convert
from quantjit.torch._convert.compare import Comparison, LayerComparison, compare
from quantjit.torch._files.live import make_live, skipped
from quantjit.torch._files.loading import load
from quantjit.torch._files.saving import save
from quantjit.torch._layers.keyed import make_keyed
from quantjit.torch._layers.retrieval import top_k
from quantjit.torch._layers.summary import unconverted
from quantjit.torch._onnx.export import export_onnx

__all__ = [
    "Comparison",
    "LayerComparison",
    "chosen_precision",
    "compare",
    "convert",
    "export_onnx",
    "load",
    "make_keyed",
    "make_live",
    "save",
    "skipped",
    "top_k",
    "unconverted",
]
