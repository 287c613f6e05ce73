"""Puts a converted model together from plans, whether they are new or come from a file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch.distributed as dist
from torch import nn

import quantjit as qj
from quantjit.torch import _modules, _plans, _sharding, _torchrec
from quantjit.torch._exchange import Lockstep
from quantjit.torch._survey import Layer, Survey


@dataclass
class Placement:
    """Which rank has each table, by the table's name. Without a group, this process has all."""

    group: Any = None
    owners: dict[str, int] = field(default_factory=dict)

    @classmethod
    def balanced(cls, layers: list[Layer], group: Any) -> "Placement":
        if group is None:
            return cls()
        if not isinstance(group, dist.ProcessGroup):
            raise TypeError(f"process_group must be a process group, not {type(group).__name__}")
        sizes = {name: size for layer in layers for name, size in layer.tables.items()}
        return cls(group, _sharding.place(sizes, group.size()))

    def is_local(self, table: str) -> bool:
        return self.group is None or self.owners[table] == self.group.rank()


def table_module(
    layer: Layer, placement: Placement, make_bag: Callable[[int], qj.EmbeddingBag]
) -> nn.Module:
    """`make_bag` gets the position of each table that this process holds."""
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
    if placement.group is None:
        return whole(layer.module, plans)
    owners = tuple(placement.owners[name] for name in layer.tables)
    sharding = _sharding.Sharding(layer.name, placement.group, owners, _plans.out_dtype(layer))
    return sharded(layer.module, plans, sharding)


def takes_relu(layer: Layer) -> bool:
    return (
        len(layer.names) == 1 and bool(layer.parents) and _torchrec.applies_relu(layer.parents[-1])
    )


def _adapt_parent(module: nn.Module) -> None:
    if not any(isinstance(part, _modules.Converted) for part in module.modules()):
        return
    # PyTorch's fused paths would ask the linear layers for their weights.
    if isinstance(module, nn.TransformerEncoder):
        module.use_nested_tensor = False
    elif isinstance(module, nn.TransformerEncoderLayer):
        module.activation_relu_or_gelu = 0
    elif _torchrec.applies_relu(module) and _modules.clamp_of(module._linear)[0] == 0:
        module._activation_fn = _torchrec.unchanged


def assemble(
    survey: Survey, replacements: Mapping[int, object], left: dict[str, str], placement: Placement
) -> nn.Module:
    """Copies the model with its layers replaced. `left` says why each other layer stays."""
    model = survey.copy(replacements).requires_grad_(False)
    for name, module in model.named_modules():
        _adapt_parent(module)
        if isinstance(module, _modules.Converted):
            module.source_name = name
    if placement.group is not None and placement.owners:
        Lockstep(placement.group).attach(model)
    others = {
        name: f"quantjit has no {_torchrec.type_name(m)}" for name, m in survey.others.items()
    }
    model._quantjit_unconverted = dict(sorted((others | left).items()))
    return model


def unconverted(converted: nn.Module) -> dict[str, str]:
    """The modules with weights that stayed on PyTorch, by name, each with the reason."""
    if not hasattr(converted, "_quantjit_unconverted"):
        raise TypeError("converted must be a model that convert or load returned")
    return dict(converted._quantjit_unconverted)
