"""Finds a model's layers, and what stands in the way of converting each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from quantjit.torch._convert.copying import copy_model
from quantjit.torch._convert.objects import ObjectGraph
from quantjit.torch._layers import sources
from quantjit.torch._layers.attention import Attention
from quantjit.torch._layers.base import Converted
from quantjit.torch._layers.sources import is_quantized, join, type_name
from quantjit.torch._runtime.memory import tied_groups
from quantjit.torch._runtime.private import uncompiled
from quantjit.torch._runtime.tensors import dtype_name

Kind = Literal["embedding", "bag", "collection", "sequences", "linear", "conv", "norm"]

# PyTorch means to remove its quantized modules, so they are known by name only.
QUANTIZED_LINEAR_RELU = "torch.ao.nn.intrinsic.quantized.dynamic.modules.linear_relu.LinearReLU"
_CONV1D = "transformers.pytorch_utils.Conv1D"

# A subclass may compute something else, so only exactly these types are converted.
_KINDS: dict[type | str, Kind] = {
    nn.Embedding: "embedding",
    "torch.ao.nn.quantized.modules.embedding_ops.Embedding": "embedding",
    nn.EmbeddingBag: "bag",
    "torch.ao.nn.quantized.modules.embedding_ops.EmbeddingBag": "bag",
    sources.COLLECTION: "collection",
    sources.QUANTIZED_COLLECTION: "collection",
    sources.QUANTIZED_SEQUENCES: "sequences",
    nn.Linear: "linear",
    _CONV1D: "linear",
    "torch.ao.nn.quantized.dynamic.modules.linear.Linear": "linear",
    QUANTIZED_LINEAR_RELU: "linear",
    nn.Conv2d: "conv",
    nn.BatchNorm1d: "norm",
    nn.BatchNorm2d: "norm",
}
_USUAL_PARTS = {"weight", "bias", "running_mean", "running_var", "num_batches_tracked"}
_USUAL_PARTS |= {"embedding_bags"}
_FLOAT_TYPES = (torch.float32, torch.float16, torch.bfloat16)


@dataclass(eq=False)
class Layer:
    """A module that quantjit can replace. A shared module has several names."""

    module: Any
    kind: Kind
    names: list[str] = field(default_factory=list)
    parents: list[Any] = field(default_factory=list)  # One for each name but "".

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def has_tables(self) -> bool:
        return self.kind not in ("linear", "conv", "norm")

    @property
    def is_transposed(self) -> bool:
        """Whether a linear layer's weight is (inputs, outputs)."""
        return type_name(self.module) == _CONV1D

    @cached_property
    def is_quantized(self) -> bool:
        return is_quantized(self.module)

    @cached_property
    def parts(self) -> list["Part"]:
        if self.kind not in ("collection", "sequences"):
            return [Part(self, 0, self.names, self.module)]
        holder = "embedding_bags" if self.kind == "collection" else "embeddings"
        return [
            Part(self, i, [join(name, f"{holder}.{config.name}") for name in self.names], config)
            for i, config in enumerate(sources.table_configs(self.module))
        ]


@dataclass(eq=False)
class Part:
    """What has a precision of its own: one table of a collection, or any other layer as a whole."""

    layer: Layer
    position: int
    names: list[str]
    config: Any  # TorchRec's description of the table, or else the layer's module.

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def source(self) -> Any:
        """The module that has the weight, if the layer is not quantized."""
        module = self.layer.module
        return module if self.config is module else module.embedding_bags[self.config.name]

    @property
    def own_format(self) -> str:
        """The format that holds the weight as it is."""
        return dtype_name(self.source.weight.dtype)


def shardable_sizes(layers: list[Layer]) -> dict[str, int]:
    """The number of values in each table that can lie on another rank."""
    parts = (p for x in layers if x.has_tables and x.kind != "sequences" for p in x.parts)
    return {part.name: part.config.num_embeddings * part.config.embedding_dim for part in parts}


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def _has_state_of_its_own(module: nn.Module) -> bool:
    """Whether someone has attached tensors or modules to the layer, which its plan would lack."""
    if is_quantized(module):
        return False
    holder = nn.Module()
    vars(holder)["parts"] = [
        x for name, x in sources.extra_attributes(module).items() if name != "extra_repr"
    ]
    attached = ObjectGraph(holder).of_type(Tensor | np.ndarray | nn.Module)
    return (
        len(attached) > 1
        or not {*module._parameters, *module._buffers, *module._modules} <= _USUAL_PARTS
    )


def _maps_its_ids(layer: Layer) -> bool:
    """Whether a quantized collection's ids are not the numbers of its rows."""
    batches = layer.module._emb_modules if hasattr(layer.module, "_emb_modules") else ()
    return any(getattr(part.config, "use_virtual_table", False) for part in layer.parts) or any(
        batch.index_remappings_array.numel()
        or batch.index_remapping_hash_table.numel()
        or batch.index_remapping_hash_table_cpu is not None
        for batch in batches
    )


def obstacle(layer: Layer, may_have_parts: bool = False) -> str | None:
    """Why the layer cannot be converted, or None if it can.

    Release 0.1 converted layers that have tensors attached, so its files need `may_have_parts`.
    """
    module = layer.module
    dtypes = {t.dtype for t in (*module.parameters(), *module.buffers()) if t.is_floating_point()}
    allowed = (torch.float32,) if layer.kind == "conv" else _FLOAT_TYPES
    if any(has_hooks(part) for part in module.modules()):
        return "it has hooks"
    if others := dtypes.difference(allowed):
        return f"it is {others.pop()}"
    if not may_have_parts and _has_state_of_its_own(module):
        return "it has tensors or modules of its own"
    if _maps_its_ids(layer):
        return "its tables are virtual, or remap their indices"
    if getattr(module, "max_norm", None) is not None:
        return "max_norm rewrites rows as they are read"
    if getattr(module, "padding_mode", "zeros") != "zeros":
        return f"its padding_mode is {module.padding_mode}"
    if layer.kind == "norm" and module.running_mean is None:
        return "it keeps no running statistics"
    return None


def _is_plain_attention(module: Any) -> bool:
    if type(module) is not nn.MultiheadAttention or any(map(has_hooks, module.modules())):
        return False
    usual = ("in_proj_", "q_proj_", "k_proj_", "v_proj_", "bias_k", "bias_v")
    has_others = module._buffers or not all(name.startswith(usual) for name in module._parameters)
    is_linear = type(module.out_proj).__module__ == nn.Linear.__module__
    return is_linear and not has_others and list(module._modules) == ["out_proj"]


def _has_extra_parts(cross_net: nn.Module) -> bool:
    return len(cross_net._parameters | cross_net._buffers | cross_net._modules) != 3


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
        self._graph = ObjectGraph(model)
        groups = tied_groups(self._graph.of_type(Tensor | np.ndarray))
        self._ties = {id(member): group for group in groups for member in group}

    def _substitute_for(self, module: Any) -> nn.Module:
        """Takes a compiled module out of its wrapper, and rewrites others with linear layers."""
        kind = f"{type(module).__module__}.{type(module).__qualname__}"
        if (inner := uncompiled(module)) is not module:
            self._substitutes[id(module)] = inner
            return self._substitute_for(inner)
        if kind == sources.CROSS_NET and not (has_hooks(module) or _has_extra_parts(module)):
            from quantjit.torch._layers.torchrec_models import CrossNet

            return self._substitutes.setdefault(id(module), CrossNet(module))
        if _is_plain_attention(module):
            return self._substitutes.setdefault(id(module), Attention(module))
        return module

    def _visit(self, module: nn.Module, name: str, parents: list[nn.Module]) -> None:
        if isinstance(module, Converted):
            return
        module = self._substitute_for(module)
        if kind := _KINDS.get(type(module)) or _KINDS.get(type_name(module)):
            layer = self._layers.setdefault(id(module), Layer(module, kind))
            layer.names.append(name)
            layer.parents += parents[-1:]
            return
        if _holds_weights(module) and not any(map(is_quantized, parents)):
            self.others[name] = module
        above = [*parents, module]
        for child_name, child in module._modules.items():
            if child is not None and not any(child is parent for parent in above):
                self._visit(child, join(name, child_name), above)

    def has_one_name(self, module: nn.Module) -> bool:
        """Whether only its parent refers to the module, and only one path leads to that."""
        return len(list(self._graph.names(module))) == 1

    def sharers(self, part: Part) -> list[str]:
        """The names of all else that has memory in common with a table's weight."""
        if part.layer.is_quantized:
            return []
        own = {join(name, "weight") for name in self._graph.names(part.source)}
        tied = self._ties[id(part.source.weight)]
        return [name for value in tied for name in self._graph.names(value) if name not in own]

    @cached_property
    def _rewritten(self) -> set[int]:
        """The tensors that change whenever a table with `max_norm` is read."""
        tables = self._graph.of_type(nn.Embedding | nn.EmbeddingBag)
        weights = (w for t in tables if t.max_norm is not None for w in t.parameters())
        return {id(tied) for weight in weights for tied in self._ties.get(id(weight), ())}

    def reason_to_leave(self, layer: Layer) -> str | None:
        is_rewritten = any(id(weight) in self._rewritten for weight in layer.module.parameters())
        return obstacle(layer) or ("it is tied to a table with max_norm" if is_rewritten else None)

    def copy(self, replacements: Mapping[int, object], isolates: bool = False) -> nn.Module:
        """Copies the model in eval mode; see `copy_model`."""
        return copy_model(self.model, replacements, self._substitutes, isolates).eval()


def unregistered_modules(model: nn.Module) -> dict[str, Any]:
    """The modules with weights that the model holds in a plain container or a closure, by path."""
    registered = {id(module) for module in model.modules()}
    closed = {id(module) for module in model.modules() if is_quantized(module)}
    graph = ObjectGraph(model, closed, spells_keys=True)
    modules = (m for m in graph.of_type(nn.Module) if id(m) not in registered)
    return {graph.name(m): m for m in modules if not isinstance(m, Converted) and _holds_weights(m)}
