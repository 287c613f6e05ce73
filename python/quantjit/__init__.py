"""Run-time generated CPU and GPU kernels for recommendation-model servers.

Operators take NumPy arrays, DLPack tensors and lists, and return NumPy arrays. With
`device="cuda"` they take and return tensors on that GPU. A bad index raises IndexError; any other
bad argument raises ValueError or TypeError. `quantjit.torch` converts PyTorch models, and is
imported on first use.
"""

import importlib as _importlib
import typing as _typing

from quantjit import _core
from quantjit._batch_norm import BatchNorm, batch_norm
from quantjit._conv2d import Conv2d, LocalConv2d
from quantjit._deltas import DeltaWriter, apply_delta, apply_delta_bytes, rows_version
from quantjit._devices import DeviceStatus, GpuInfo, cuda_devices
from quantjit._embedding import EmbeddingBag, EmbeddingBagCollection
from quantjit._interaction import DotInteraction
from quantjit._linear import Linear
from quantjit._linear_chain import LinearChain
from quantjit._live_table import KeyedTable, LiveTable
from quantjit._model_file import ModelEntry, ModelFile, load, save
from quantjit._runtime import available_isas, get_num_threads, onnx_library, set_num_threads
from quantjit._table import EmbeddingTable
from quantjit._top_k import TopK

__version__: str = _core.version
__all__ = [
    "BatchNorm",
    "Conv2d",
    "DeltaWriter",
    "DeviceStatus",
    "DotInteraction",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingTable",
    "GpuInfo",
    "KeyedTable",
    "Linear",
    "LinearChain",
    "LiveTable",
    "LocalConv2d",
    "ModelEntry",
    "ModelFile",
    "TopK",
    "apply_delta",
    "apply_delta_bytes",
    "available_isas",
    "batch_norm",
    "cuda_devices",
    "get_num_threads",
    "load",
    "onnx_library",
    "rows_version",
    "save",
    "set_num_threads",
]

if _typing.TYPE_CHECKING:
    from quantjit import torch as torch
else:

    def __getattr__(name: str) -> object:
        if name != "torch":
            raise AttributeError(f"module 'quantjit' has no attribute {name!r}")
        return _importlib.import_module("quantjit.torch")
