"""Puts a converted model together from plans, whether they are new or come from a file."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

import quantjit as qj
from quantjit.torch import _folded, _layers, _modules, _plans, _sharding, _torchrec
from quantjit.torch._attention import Attention
from quantjit.torch._exchange import Lockstep
from quantjit.torch._fusing import fuse_relus
from quantjit.torch._leaks import require_apart
from quantjit.torch._survey import Layer, Survey, unregistered_modules


@dataclass
class Placement:
    """Which rank has each table, by the table's name. Without a group, this process has all."""

    group: Any = None
    lockstep: Lockstep | None = None
    owners: dict[str, int] = field(default_factory=dict)
    # What this rank knows of each table, be it its own or not. The ranks compare these.
    formats: dict[str, str] = field(default_factory=dict)
    digests: dict[str, int] = field(default_factory=dict)

    @classmethod
    def balanced(cls, layers: list[Layer], group: Any) -> "Placement":
        if group is None:
            return cls()
        sizes = {name: size for layer in layers for name, size in layer.tables.items()}
        return cls(group, Lockstep(), _sharding.place(sizes, group.size()))

    def is_local(self, table: str) -> bool:
        return self.group is None or self.owners[table] == self.group.rank()


def table_module(
    layer: Layer, placement: Placement, make_bag: Callable[[int], qj.EmbeddingBag]
) -> _modules.Converted:
    """`make_bag` gets the position of each table that this process holds."""
    if layer.kind == "sequences":
        configs = _torchrec.table_configs(layer.module)
        return _torchrec.EmbeddingCollection(
            layer.module, {c.name: make_bag(i) for i, c in enumerate(configs)}
        )
    bags = {i: make_bag(i) for i, name in enumerate(layer.tables) if placement.is_local(name)}
    plans: Any = bags.get(0)
    if layer.kind == "collection":
        configs = _torchrec.table_configs(layer.module)
        plans = {configs[position].name: bag for position, bag in bags.items()}
    whole, sharded = {
        "embedding": (_modules.Embedding, _sharding.ShardedEmbedding),
        "bag": (_modules.EmbeddingBag, _sharding.ShardedEmbeddingBag),
        "collection": (_torchrec.EmbeddingBagCollection, _sharding.ShardedEmbeddingBagCollection),
    }[layer.kind]
    if placement.lockstep is None:
        module: _modules.Converted = whole(layer.module, plans)
        return module
    owners = tuple(placement.owners[name] for name in layer.tables)
    sharding = _sharding.Sharding(
        layer.name, placement.group, placement.lockstep, owners, _plans.out_dtype(layer)
    )
    module = sharded(layer.module, plans, sharding)
    return module


class _WithoutGradients:
    """Is true where PyTorch would skip the padding of a model whose parameters want gradients."""

    def __bool__(self) -> bool:
        return not torch.is_grad_enabled()


def _adapt_parent(module: nn.Module, wants_gradients: bool, isa: str | None) -> None:
    if not any(isinstance(part, _modules.Converted) for part in module.modules()):
        return
    fuse_relus(module)
    if any(_torchrec.type_name(child) == _torchrec.SPARSE_ARCH for child in module.children()):
        from quantjit.torch import _dlrm

        _dlrm.speed_up(module, isa)
    if isinstance(module, nn.TransformerEncoder) and module.use_nested_tensor and wants_gradients:
        module.use_nested_tensor = _WithoutGradients()
    elif isinstance(module, nn.TransformerEncoderLayer):
        module.activation_relu_or_gelu = 0  # Its fused path would unpack the weights at each call.
    elif _torchrec.applies_relu(module) and _layers.clamp_of(module._linear)[0] == 0:
        module._activation_fn = _torchrec.unchanged


def _tie_weights(model: nn.Module, survey: Survey) -> None:
    first: dict[int, _modules.Converted] = {}
    for layer in survey.layers:
        module, weight = model.get_submodule(layer.name), layer.module._parameters.get("weight")
        is_folded = isinstance(module, _folded.FoldedLayer)
        if weight is not None and isinstance(module, _modules.Converted) and not is_folded:
            module.recent_weight = first.setdefault(id(weight), module).recent_weight


def _note_weight_owners(model: nn.Module, survey: Survey) -> None:
    owners: dict[int, list[str]] = defaultdict(list)
    for name, module in survey.model.named_modules():
        for weight in module.parameters(recurse=False):
            owners[id(weight)].append(name)
    names = {id(module): name for name, module in survey.model.named_modules()}
    for layer in survey.layers:
        module = model.get_submodule(layer.name)
        if isinstance(module, _modules.Lookup) and not _modules.is_quantized(layer.module):
            for position, table in enumerate(module.suffixes()):
                source = _plans.table_source(layer, position)
                module.weight_owners[table] = [names[id(source)], *owners[id(source.weight)]]


def warn_of_other_tables(model: nn.Module, layers: list[Layer], lookups: Mapping[str, str]) -> None:
    """Names the tables that a request for raw ids or for skipping has not reached."""
    asked = [
        f"{option}={value!r}" for option, value in lookups.items() if value not in ("rows", "fail")
    ]
    fresh = {layer.name for layer in layers}
    for name, module in model.named_modules() if asked else ():
        is_converted = isinstance(module, _modules.Lookup)
        is_table = is_converted or isinstance(module, nn.Embedding | nn.EmbeddingBag)
        if is_table and not (is_converted and name in fresh):
            message = f"{name or 'the model'} is not converted by this call, so it lacks {asked[0]}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)


def _why_left(module: nn.Module) -> str:
    if isinstance(module, Attention):
        return f"PyTorch keeps only its {' and '.join(module._parameters)}"
    return f"quantjit has no {_torchrec.type_name(module)}"


def adapt(model: nn.Module, survey: Survey, left: dict[str, str], isa: str | None) -> nn.Module:
    """Finishes a copy whose layers are replaced. `left` says why each other layer stays."""
    require_apart(model, survey.model)
    wants_gradients = any(weight.requires_grad for weight in survey.model.parameters())
    model.requires_grad_(False)
    others = {name: _why_left(module) for name, module in survey.others.items()}
    others |= dict.fromkeys(unregistered_modules(model), "it is not a registered submodule")
    model._quantjit_unconverted = dict(sorted((others | left).items()))
    for name, module in model.named_modules():
        _adapt_parent(module, wants_gradients, isa)
        if isinstance(module, _modules.Converted):
            module.finish(name)
    _tie_weights(model, survey)
    _note_weight_owners(model, survey)
    if any(isinstance(module, _folded.FoldedLayer) for module in model.modules()):
        _folded.use_folds(model)
    return model


def assemble(
    survey: Survey, replacements: Mapping[int, object], left: dict[str, str], isa: str | None
) -> nn.Module:
    return adapt(survey.copy(replacements), survey, left, isa)


def unconverted(converted: nn.Module) -> dict[str, str]:
    """The modules with weights that stayed on PyTorch, by name, each with the reason."""
    if not hasattr(converted, "_quantjit_unconverted"):
        raise TypeError("converted must be a model that convert or load returned")
    return dict(converted._quantjit_unconverted)
