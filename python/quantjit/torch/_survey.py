"""Finds a model's layers, and what stands in the way of converting each."""

import copy
import dis
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, pairwise
from types import CodeType
from typing import Literal

import torch
import torch.ao.nn.quantized as nnq
import torch.ao.nn.quantized.dynamic as nnqd
from torch import nn

from quantjit.torch import _torchrec

Kind = Literal["embedding", "bag", "collection", "linear", "conv", "norm"]

# A subclass may compute something else, so only these very types are converted.
_KINDS: dict[type | str, Kind] = {
    nn.Embedding: "embedding",
    nnq.Embedding: "embedding",
    nn.EmbeddingBag: "bag",
    nnq.EmbeddingBag: "bag",
    _torchrec.COLLECTION: "collection",
    _torchrec.QUANTIZED_COLLECTION: "collection",
    nn.Linear: "linear",
    nnqd.Linear: "linear",
    nn.Conv2d: "conv",
    nn.BatchNorm1d: "norm",
    nn.BatchNorm2d: "norm",
}
_FLOAT_TYPES = (torch.float32, torch.float16, torch.bfloat16)


@dataclass
class Layer:
    """A module that has a counterpart. One that is shared has several names."""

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


def _has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def _code_run_by(cls: type[nn.Module]) -> Iterator[CodeType]:
    """That of `forward`, and of the methods that it names, and so on."""
    seen, pending = {"forward", "__init__"}, ["forward"]
    while pending:
        name = pending.pop()
        functions = (vars(base).get(name) for base in cls.__mro__ if base is not nn.Module)
        codes = [inspect.unwrap(f).__code__ for f in functions if inspect.isfunction(f)]
        while codes:
            yield (code := codes.pop())
            codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
            pending += set(code.co_names) - seen
            seen.update(code.co_names)


@cache
def _children_read_by(cls: type) -> frozenset[str]:
    """Each `name` for which the class's forward pass mentions `name.weight` or the like."""
    if cls in (nn.TransformerEncoder, nn.TransformerEncoderLayer):
        return frozenset()  # Only their fused paths do, which `assemble` turns off.
    return frozenset(
        first.argval
        for code in _code_run_by(cls)
        for first, second in pairwise(dis.get_instructions(code))
        if first.opname == second.opname == "LOAD_ATTR"
        and second.argval in ("weight", "bias", "running_mean", "running_var")
    )


def obstacle(layer: Layer) -> str | None:
    """Why the layer must stay as it is."""
    module = layer.module
    dtypes = {
        t.dtype for t in chain(module.parameters(), module.buffers()) if t.is_floating_point()
    }
    allowed = (torch.float32,) if layer.kind == "conv" else _FLOAT_TYPES
    readers = {name for parent in layer.parents for name in _children_read_by(parent.__class__)}
    if any(_has_hooks(part) for part in module.modules()):
        return "it has hooks"
    if others := dtypes.difference(allowed):
        return f"it is {others.pop()}"
    if any(name.rpartition(".")[2] in readers for name in layer.names):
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
        if type_name == _torchrec.CROSS_NET and not _has_hooks(module):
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
        """A copy in eval mode, with linear layers in its cross nets. `replacements` go by id."""
        memo = dict(replacements)
        for original, expanded in self._cross_nets.items():
            memo[original] = copy.deepcopy(expanded, memo)
        return copy.deepcopy(self.model, memo).eval()

    def float_copy(self) -> nn.Module:
        """Shares the model's tensors, so it costs no memory."""
        return self.copy({id(t): t for t in chain(self.model.parameters(), self.model.buffers())})
