"""Finds a model's layers, and what stands in the way of converting each."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import torch
import torch.ao.nn.intrinsic.quantized.dynamic as nniqd
import torch.ao.nn.quantized as nnq
import torch.ao.nn.quantized.dynamic as nnqd
from torch import nn

from quantjit.torch import _torchrec
from quantjit.torch._modules import tensors_in
from quantjit.torch._source_code import ANY_ITEM, children_read_by

Kind = Literal["embedding", "bag", "collection", "linear", "conv", "norm"]

# A subclass may compute something else, so only exactly these types are converted.
_KINDS: dict[type | str, Kind] = {
    nn.Embedding: "embedding",
    nnq.Embedding: "embedding",
    nn.EmbeddingBag: "bag",
    nnq.EmbeddingBag: "bag",
    _torchrec.COLLECTION: "collection",
    _torchrec.QUANTIZED_COLLECTION: "collection",
    nn.Linear: "linear",
    nnqd.Linear: "linear",
    nniqd.LinearReLU: "linear",
    nn.Conv2d: "conv",
    nn.BatchNorm1d: "norm",
    nn.BatchNorm2d: "norm",
}
_FLOAT_TYPES = (torch.float32, torch.float16, torch.bfloat16)


@dataclass
class Layer:
    """A module that quantjit can replace. A shared module has several names."""

    module: nn.Module
    kind: Kind
    names: list[str] = field(default_factory=list)
    parents: list[nn.Module] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.names[0]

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


def is_quantized(module: nn.Module) -> bool:
    return hasattr(module, "_packed_params") or hasattr(module, "_emb_modules")


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def _is_read_directly(layer: Layer) -> bool:
    own = {name.rpartition(".")[2] for name in layer.names}
    if any(own & children_read_by(parent.__class__) for parent in layer.parents):
        return True
    if len(layer.parents) < 2:
        return False
    owner, holder = layer.parents[-2:]
    is_list = isinstance(holder, nn.ModuleList | nn.ModuleDict | nn.Sequential)
    return is_list and ANY_ITEM in children_read_by(owner.__class__)


def obstacle(layer: Layer) -> str | None:
    """Why the layer cannot be converted, or None if it can."""
    module = layer.module
    dtypes = {t.dtype for t in tensors_in(module) if t.is_floating_point()}
    allowed = (torch.float32,) if layer.kind == "conv" else _FLOAT_TYPES
    if any(has_hooks(part) for part in module.modules()):
        return "it has hooks"
    if others := dtypes.difference(allowed):
        return f"it is {others.pop()}"
    if any(inspect.isfunction(vars(parent).get("forward")) for parent in layer.parents):
        return "a module above it has a forward function of its own, which a copy would share"
    if _is_read_directly(layer):
        return "the model reads its parameters directly"
    if getattr(module, "max_norm", None) is not None:
        return "max_norm rewrites rows as they are read"
    if getattr(module, "padding_mode", "zeros") != "zeros":
        return f"its padding_mode is {module.padding_mode}"
    if layer.kind == "norm" and module.running_mean is None:
        return "it keeps no running statistics"
    return None


class Survey:
    """`layers` may be converted. `others` are the remaining modules that hold weights."""

    def __init__(self, model: nn.Module) -> None:
        if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
            raise TypeError(f"model must be an eager torch.nn.Module, not {type(model).__name__}")
        self.model = model
        self.others: dict[str, nn.Module] = {}
        self._layers: dict[int, Layer] = {}
        self._cross_nets: dict[int, nn.Module] = {}
        self._visit(model, "", [])
        self.layers = list(self._layers.values())

    def _visit(self, module: nn.Module, name: str, parents: list[nn.Module]) -> None:
        type_name = _torchrec.type_name(module)
        if type_name == _torchrec.CROSS_NET and not has_hooks(module):
            module = self._cross_nets.setdefault(id(module), _torchrec.CrossNet(module))
        if kind := _KINDS.get(type(module)) or _KINDS.get(type_name):
            layer = self._layers.setdefault(id(module), Layer(module, kind))
            layer.names.append(name)
            layer.parents += parents
            return
        if is_quantized(module) or list(module.parameters(recurse=False)):
            self.others[name] = module
        for child_name, child in module._modules.items():
            if child is not None:
                self._visit(child, join(name, child_name), [*parents, module])

    def copy(self, replacements: Mapping[int, object]) -> nn.Module:
        """Copies the model in eval mode, with each cross net rewritten as linear layers.

        `replacements` maps the id of a module or a tensor to what the copy has in its place.
        """
        # Pruning leaves computed tensors on modules, which deepcopy refuses.
        attributes = (value for module in self.model.modules() for value in vars(module).values())
        computed = [t for t in attributes if isinstance(t, torch.Tensor) and not t.is_leaf]
        memo: dict[int, object] = {id(t): t.detach().clone() for t in computed} | dict(replacements)
        for original, expanded in self._cross_nets.items():
            memo[original] = copy.deepcopy(expanded, memo)
        return copy.deepcopy(self.model, memo).eval()

    def float_copy(self) -> nn.Module:
        """An unconverted copy. It shares parameters, but not buffers, which a call may change."""
        return self.copy({id(weight): weight for weight in self.model.parameters()})
