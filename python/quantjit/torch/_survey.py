"""Finds a model's layers, and what stands in the way of converting each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from quantjit.torch import _torchrec
from quantjit.torch._attention import Attention
from quantjit.torch._copying import copy_model
from quantjit.torch._modules import Converted, extra_attributes, is_quantized, tensors_in
from quantjit.torch._objects import ObjectGraph

Kind = Literal["embedding", "bag", "collection", "sequences", "linear", "conv", "norm"]

# PyTorch means to remove its quantized modules, so they are known by name only.
QUANTIZED_LINEAR_RELU = "torch.ao.nn.intrinsic.quantized.dynamic.modules.linear_relu.LinearReLU"
_CONV1D = "transformers.pytorch_utils.Conv1D"
_COMPILED = "torch._dynamo.eval_frame.OptimizedModule"

# A subclass may compute something else, so only exactly these types are converted.
_KINDS: dict[type | str, Kind] = {
    nn.Embedding: "embedding",
    "torch.ao.nn.quantized.modules.embedding_ops.Embedding": "embedding",
    nn.EmbeddingBag: "bag",
    "torch.ao.nn.quantized.modules.embedding_ops.EmbeddingBag": "bag",
    _torchrec.COLLECTION: "collection",
    _torchrec.QUANTIZED_COLLECTION: "collection",
    _torchrec.QUANTIZED_SEQUENCES: "sequences",
    nn.Linear: "linear",
    _CONV1D: "linear",
    "torch.ao.nn.quantized.dynamic.modules.linear.Linear": "linear",
    QUANTIZED_LINEAR_RELU: "linear",
    nn.Conv2d: "conv",
    nn.BatchNorm1d: "norm",
    nn.BatchNorm2d: "norm",
}
_USUAL_PARTS = {
    "weight",
    "bias",
    "running_mean",
    "running_var",
    "num_batches_tracked",
    "embedding_bags",
}
_FLOAT_TYPES = (torch.float32, torch.float16, torch.bfloat16)


@dataclass
class Layer:
    """A module that quantjit can replace. A shared module has several names."""

    module: nn.Module
    kind: Kind
    names: list[str] = field(default_factory=list)
    parents: list[nn.Module] = field(default_factory=list)
    out_type: str | None = None  # Set if its plan is to have another than the module's own.
    # For its tables by position, the options `ids` and `on_bad_index` where they are chosen.
    lookups: dict[int, dict[str, Any]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def is_transposed(self) -> bool:
        """Whether a linear layer's weight is (inputs, outputs)."""
        return _torchrec.type_name(self.module) == _CONV1D

    @property
    def tables(self) -> dict[str, int]:
        """The number of values in each of its tables, by the table's name in the model."""
        if self.kind in ("embedding", "bag"):
            return {self.name: self.module.num_embeddings * self.module.embedding_dim}
        configs = _torchrec.table_configs(self.module) if self.kind == "collection" else []
        return {
            join(self.name, f"embedding_bags.{c.name}"): c.num_embeddings * c.embedding_dim
            for c in configs
        }


def join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def _has_state_of_its_own(module: nn.Module) -> bool:
    """Whether someone has attached tensors or modules to the layer, which its plan would lack."""
    if is_quantized(module):
        return False
    holder = nn.Module()
    vars(holder)["parts"] = [
        x for name, x in extra_attributes(module).items() if name != "extra_repr"
    ]
    attached = ObjectGraph(holder).of_type(Tensor | np.ndarray | nn.Module)
    return (
        len(attached) > 1
        or not {*module._parameters, *module._buffers, *module._modules} <= _USUAL_PARTS
    )


def obstacle(layer: Layer, may_have_parts: bool = False) -> str | None:
    """Why the layer cannot be converted, or None if it can.

    Release 0.1 converted layers that have tensors attached, so its files need `may_have_parts`.
    """
    module = layer.module
    dtypes = {t.dtype for t in tensors_in(module) if t.is_floating_point()}
    allowed = (torch.float32,) if layer.kind == "conv" else _FLOAT_TYPES
    if any(has_hooks(part) for part in module.modules()):
        return "it has hooks"
    if others := dtypes.difference(allowed):
        return f"it is {others.pop()}"
    if not may_have_parts and _has_state_of_its_own(module):
        return "it has tensors or modules of its own"
    if _torchrec.has_virtual_tables(module):
        return "its tables are virtual"
    if getattr(module, "max_norm", None) is not None:
        return "max_norm rewrites rows as they are read"
    if getattr(module, "padding_mode", "zeros") != "zeros":
        return f"its padding_mode is {module.padding_mode}"
    if layer.kind == "norm" and module.running_mean is None:
        return "it keeps no running statistics"
    return None


def _is_plain_attention(module: nn.Module) -> bool:
    if type(module) is not nn.MultiheadAttention or any(map(has_hooks, module.modules())):
        return False
    usual = ("in_proj_", "q_proj_", "k_proj_", "v_proj_", "bias_k", "bias_v")
    has_others = module._buffers or not all(name.startswith(usual) for name in module._parameters)
    is_linear = type(module.out_proj).__module__ == nn.Linear.__module__
    return is_linear and not has_others and list(module._modules) == ["out_proj"]


def _holds_weights(module: nn.Module) -> bool:
    is_packed = any(isinstance(value, torch.ScriptObject) for value in vars(module).values())
    return is_packed or is_quantized(module) or bool(list(module.parameters(recurse=False)))


class Survey:
    """`layers` may be converted. `others` are the remaining modules that hold weights."""

    def __init__(self, model: nn.Module) -> None:
        if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
            raise TypeError(f"model must be an eager torch.nn.Module, not {type(model).__name__}")
        self.model = model
        self.others: dict[str, nn.Module] = {}
        self._layers: dict[int, Layer] = {}
        self._substitutes: dict[int, nn.Module] = {}
        self._visit(model, "", [])
        self.layers = list(self._layers.values())

    def _substitute_for(self, module: nn.Module) -> nn.Module:
        """Takes a compiled module out of its wrapper, and rewrites others with linear layers."""
        type_name = _torchrec.type_name(module)
        if type_name == _COMPILED:
            self._substitutes[id(module)] = module._orig_mod
            return self._substitute_for(module._orig_mod)
        if type_name == _torchrec.CROSS_NET and not has_hooks(module):
            return self._substitutes.setdefault(id(module), _torchrec.CrossNet(module))
        if _is_plain_attention(module):
            return self._substitutes.setdefault(id(module), Attention(module))
        return module

    def _visit(self, module: nn.Module, name: str, parents: list[nn.Module]) -> None:
        if isinstance(module, Converted):
            return
        module = self._substitute_for(module)
        if kind := _KINDS.get(type(module)) or _KINDS.get(_torchrec.type_name(module)):
            layer = self._layers.setdefault(id(module), Layer(module, kind))
            layer.names.append(name)
            layer.parents += parents
            return
        if _holds_weights(module) and not any(map(is_quantized, parents)):
            self.others[name] = module
        above = [*parents, module]
        for child_name, child in module._modules.items():
            if child is not None and not any(child is parent for parent in above):
                self._visit(child, join(name, child_name), above)

    def copy(self, replacements: Mapping[int, object]) -> nn.Module:
        """Copies the model in eval mode.

        `replacements` maps the id of a module or a tensor to what the copy has in its place.
        """
        return copy_model(self.model, replacements, self._substitutes).eval()

    def float_copy(self) -> nn.Module:
        """An unconverted copy. It shares parameters, but not buffers, which a call may change."""
        return self.copy({id(weight): weight for weight in self.model.parameters()})


def unregistered_modules(model: nn.Module) -> dict[str, Any]:
    """The modules with weights that the model holds in a plain container or a closure, by path."""
    registered = {id(module) for module in model.modules()}
    graph = ObjectGraph(model, closed={id(m) for m in model.modules() if is_quantized(m)})
    modules = (m for m in graph.of_type(nn.Module) if id(m) not in registered)
    return {graph.name(m): m for m in modules if not isinstance(m, Converted) and _holds_weights(m)}
