"""Finds a converted model's tables, with the names that they have in a model file."""

from collections import defaultdict
from dataclasses import dataclass

from torch import nn

from quantjit.torch._layers.summary import tables_in
from quantjit.torch._layers.tables import Lookup
from quantjit.torch._runtime.tensors import entry_name


@dataclass(frozen=True)
class Place:
    """One table of a module. `name` is that of its entry in a model file."""

    name: str
    module: Lookup
    table: str


def places_in(converted: nn.Module) -> list[Place]:
    suffixes = {id(m): m.suffixes() for m in converted.modules() if isinstance(m, Lookup)}
    return [
        Place(m.checkpoint_names.get(t) or entry_name(m.source_name) + suffixes[id(m)][t], m, t)
        for m, t in tables_in(converted)
    ]


def by_rows(places: list[Place]) -> list[list[Place]]:
    """Groups the places that read the same rows. The one that a file holds comes first."""
    groups: dict[object, list[Place]] = defaultdict(list)
    for place in sorted(places, key=lambda place: place.module.tie is not None):
        bag = place.module.bag(place.table)
        groups[bag.table._core.address if bag and bag.table.shape[0] else place.name].append(place)
    return list(groups.values())


def require_untied(group: list[Place], advice: str) -> None:
    """What was tied to these tables, and is none of them, has its own copy of the rows."""
    if others := set.intersection(*(set(p.module.sharers.get(p.table, ())) for p in group)):
        raise ValueError(
            f"{group[0].name} cannot be live: {min(others).removesuffix('.weight')} has a copy of "
            f"its weight, which would not be updated; {advice}"
        )
