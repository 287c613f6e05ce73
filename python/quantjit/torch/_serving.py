"""A converted model's tables while it serves: updates of their rows, and counts of bad indices."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from torch import nn

import quantjit as qj
from quantjit.torch import _assembly, _modules
from quantjit.torch._saving import entry_name


@dataclass(frozen=True)
class _Place:
    """One table of a module. `name` is that of its entry in a model file."""

    name: str
    module: _modules.Lookup
    table: str


def _places(converted: nn.Module) -> Iterator[_Place]:
    _assembly.unconverted(converted)  # Refuses any other model.
    for name, module in converted.named_modules():
        if isinstance(module, _modules.Lookup):
            for table, suffix in module.suffixes().items():
                yield _Place(
                    module.checkpoint_names.get(table, entry_name(name) + suffix), module, table
                )


def _sharers(places: list[_Place]) -> list[list[_Place]]:
    """Groups the places that read the same rows. The one that a file holds comes first."""
    groups: dict[object, list[_Place]] = {}
    for place in sorted(places, key=lambda place: place.module.tie is not None):
        bag = place.module.bag(place.table)
        is_here = bag is not None and bag.table.shape[0] != 0
        key = bag.table._core.address if bag is not None and is_here else place.name
        groups.setdefault(key, []).append(place)
    return list(groups.values())


def _require_untied(group: list[_Place]) -> None:
    """A module that has its own copy of the rows would not follow their updates."""
    owners = [place.module.weight_owners.get(place.table, [""]) for place in group]
    if others := set(owners[0]) - {own for own, *_ in owners}:
        raise ValueError(
            f"{group[0].name} cannot be live: {min(others) or 'the model'} has a copy of its "
            "weight, which would not be updated; pass the names of the other tables"
        )


def _make_live(group: list[_Place]) -> qj.LiveTable | None:
    bags = [place.module.bag(place.table) for place in group]
    if bags[0] is None:
        return None
    table = bags[0].table
    if isinstance(table, qj.LiveTable):
        return table
    live = qj.LiveTable(table)
    for place, bag in zip(group, bags, strict=True):
        assert bag is not None
        place.module.set_bag(place.table, qj.EmbeddingBag._of(bag._core.with_table(live._core)))
    return live


def make_live(converted: nn.Module, names: Iterable[str] | None = None) -> dict[str, Any]:
    """Makes a converted model's tables live, in place, and returns them by name.

    The names are those in the model's file, so the result suits `quantjit.apply_delta`. Each value
    is a `LiveTable`, or None for a table on another rank. `names` picks some tables; the default is
    all. Tables that are live already stay as they are.
    """
    groups = {group[0].name: group for group in _sharers(list(_places(converted)))}
    chosen = list(groups) if names is None else [names] if isinstance(names, str) else list(names)
    for name in chosen:
        if name not in groups:
            raise ValueError(f"the model has no table {name!r}; it has {', '.join(groups)}")
        _require_untied(groups[name])
    return {name: _make_live(groups[name]) for name in chosen}


def skipped(converted: nn.Module) -> dict[str, int]:
    """How many bad indices each table has skipped so far, by their names as in `make_live`.

    A sharded table counts on the rank that holds it, for all ranks.
    """
    return {
        place.name: place.module.skipped_in(place.table)
        for place in _places(converted)
        if place.module.bag(place.table) is not None
    }
