"""A converted model's tables while it serves: updates of their rows, and counts of bad indices."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import nn

import quantjit as qj
from quantjit._model_file import Path
from quantjit.torch._files.architecture import identity_of
from quantjit.torch._files.archive import MANIFEST_KEY, Archive, parse_manifest
from quantjit.torch._layers.summary import converted_root, notes_of, tables_in
from quantjit.torch._layers.tables import Lookup
from quantjit.torch._runtime.tensors import entry_name

# A file as a delta knows it: the digest of all but its matrices, and those of its plain matrices.
Base = tuple[int, dict[str, int]]


def base_of(archive: Archive) -> Base:
    return archive.file._file.delta_base([n for n in archive.used if archive.kind(n) == "tensor"])


@dataclass(frozen=True, eq=False)
class _Origin:
    """Identifies the model around some live tables, by its weights and by the file it came from."""

    identity: int
    base: Base | None

    def _is_base_of(self, delta: dict[str, Any]) -> bool:
        if self.base is None or int(delta["rest"], 16) != self.base[0]:
            return False
        return all(int(delta["tables"][n]["base"], 16) == own for n, own in self.base[1].items())

    def require_own_delta(self, path: Path) -> None:
        try:
            delta = json.loads(qj.load(path)._file.note("quantjit.delta") or "")
            manifest = parse_manifest(delta["metadata"].get(MANIFEST_KEY))
            is_own = manifest["identity"].get("dense") == self.identity or self._is_base_of(delta)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{os.fsdecode(path)} is not a readable delta: {error}") from None
        if not is_own:
            raise ValueError(f"{os.fsdecode(path)} is for a model whose other layers differ")


@dataclass(frozen=True)
class _Place:
    """One table of a module. `name` is that of its entry in a model file."""

    name: str
    module: Lookup
    table: str


def _places(converted: nn.Module) -> list[_Place]:
    suffixes = {id(m): m.suffixes() for m in converted.modules() if isinstance(m, Lookup)}
    return [
        _Place(m.checkpoint_names.get(t) or entry_name(m.source_name) + suffixes[id(m)][t], m, t)
        for m, t in tables_in(converted)
    ]


def _by_rows(places: list[_Place]) -> list[list[_Place]]:
    """Groups the places that read the same rows. The one that a file holds comes first."""
    groups: dict[object, list[_Place]] = defaultdict(list)
    for place in sorted(places, key=lambda place: place.module.tie is not None):
        bag = place.module.bag(place.table)
        groups[bag.table._core.address if bag and bag.table.shape[0] else place.name].append(place)
    return list(groups.values())


def _require_untied(group: list[_Place]) -> None:
    """What was tied to these tables, and is none of them, has its own copy of the rows."""
    if others := set.intersection(*(set(p.module.sharers.get(p.table, ())) for p in group)):
        raise ValueError(
            f"{group[0].name} cannot be live: {min(others).removesuffix('.weight')} has a copy of "
            "its weight, which would not be updated; pass the names of the other tables"
        )


def make_live(converted: nn.Module, names: Iterable[str] | None = None) -> dict[str, Any]:
    """Makes a converted model's tables live, in place, and returns them by name.

    The names are those in the model's file, so the result suits `quantjit.apply_delta`. Each value
    is a `LiveTable`, or None for a table on another rank. `names` picks some tables; the default is
    all. Tables that are live already stay as they are.
    """
    converted = converted_root(converted)
    groups = {group[0].name: group for group in _by_rows(_places(converted))}
    chosen = list(groups) if names is None else [names] if isinstance(names, str) else list(names)
    for name in chosen:
        if name not in groups:
            raise ValueError(f"the model has no table {name!r}; it has {', '.join(groups)}")
        _require_untied(groups[name])
    origin = _Origin(identity_of(converted), notes_of(converted).base)
    tables: dict[str, Any] = dict.fromkeys(chosen)
    new_bags: dict[Lookup, dict[str, qj.EmbeddingBag]] = defaultdict(dict)
    for name in tables:
        for place in groups[name]:
            if (bag := place.module.bag(place.table)) is None:
                continue
            if tables[name] is None:
                rows = bag.table
                tables[name] = rows if isinstance(rows, qj.LiveTable) else qj.LiveTable(rows)
                tables[name]._origin = origin
            new_bags[place.module][place.table] = bag._of(bag._core.with_table(tables[name]._core))
    for module, bags in new_bags.items():
        module.set_bags(bags)
    return tables


def skipped(converted: nn.Module) -> dict[str, int]:
    """How many bad indices each table has skipped so far, by their names as in `make_live`.

    A sharded table counts on the rank that holds it, for all ranks.
    """
    places = _places(converted_root(converted))
    counts = {module: module.skipped() for module in {place.module for place in places}}
    return {p.name: counts[p.module][p.table] for p in places if p.table in counts[p.module]}
