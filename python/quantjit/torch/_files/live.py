"""A converted model's tables while it serves: updates of their rows, and counts of bad indices."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import nn

import quantjit as qj
from quantjit import _core
from quantjit.torch._files.architecture import identity_of
from quantjit.torch._files.archive import MANIFEST_KEY, Archive, parse_manifest
from quantjit.torch._layers.places import Place, by_rows, places_in, require_untied
from quantjit.torch._layers.summary import converted_root, notes_of
from quantjit.torch._layers.tables import Lookup

_MOST_COPIED_VALUES = 1 << 24
# A file as a delta knows it: the digest of all but its matrices, and those of its plain matrices.
Base = tuple[int, dict[str, int]]


def base_of(archive: Archive) -> Base:
    return archive.file._file.delta_base([n for n in archive.used if archive.kind(n) == "tensor"])


@dataclass(frozen=True, eq=False)
class _Origin:
    """Identifies the model around some live tables, by its weights and by the file it came from."""

    identity: int
    base: Base | None

    def _is_base_of(self, delta: _core.Delta) -> bool:
        if self.base is None or delta.rest != self.base[0]:
            return False
        return all(delta.base_of(name) == own for name, own in self.base[1].items())

    def require_own_delta(self, delta: _core.Delta) -> None:
        manifest = parse_manifest(delta.metadata.get(MANIFEST_KEY))
        if manifest["identity"].get("dense") != self.identity and not self._is_base_of(delta):
            raise ValueError("the delta is for a model whose other layers differ")


def _live_table(group: list[Place], new_bags: dict[Lookup, Any]) -> qj.LiveTable | None:
    """Also adds, to `new_bags`, a plan on the live table for each place."""
    table = None
    for place in group:
        if (bag := place.module.bag(place.table)) is not None:
            rows = bag.table
            table = table or (rows if isinstance(rows, qj.LiveTable) else qj.LiveTable(rows))
            new_bags[place.module][place.table] = bag._of(bag._core.with_table(table._core))
    return table


def make_live(converted: nn.Module, names: Iterable[str] | None = None) -> dict[str, Any]:
    """Makes a converted model's tables live, in place, and returns them by name.

    The names are those in the model's file, so the result suits `quantjit.apply_delta`. Each value
    is a `LiveTable`, or None for a table on another rank. `names` picks some tables; the default is
    all. Tables that are live already stay as they are.
    """
    converted = converted_root(converted)
    groups = {group[0].name: group for group in by_rows(places_in(converted))}
    chosen = list(groups) if names is None else [names] if isinstance(names, str) else list(names)
    for name in chosen:
        if name not in groups:
            raise ValueError(f"the model has no table {name!r}; it has {', '.join(groups)}")
        require_untied(groups[name], "pass the names of the other tables")
    origin = _Origin(identity_of(converted), notes_of(converted).base)
    tables: dict[str, Any] = dict.fromkeys(chosen)
    new_bags: dict[Lookup, dict[str, qj.EmbeddingBag]] = defaultdict(dict)
    copied_values = 0
    for count, name in enumerate(tables, 1):
        if (table := _live_table(groups[name], new_bags)) is not None:
            tables[name], table._origin = table, origin
            copied_values += table.shape[0] * table.shape[1]
        # Switching frees the old rows. For a collection it takes time, so small tables share one.
        if copied_values >= _MOST_COPIED_VALUES or count == len(tables):
            for module in list(new_bags):
                module.set_bags(new_bags.pop(module))
            copied_values = 0
    return tables


def skipped(converted: nn.Module) -> dict[str, int]:
    """How many bad indices and unknown keys each table has met, by their names in `make_live`.

    A sharded table counts on the rank that holds it, for all ranks.
    """
    places = places_in(converted_root(converted))
    counts = {module: module.skipped() for module in {place.module for place in places}}
    return {p.name: counts[p.module][p.table] for p in places if p.table in counts[p.module]}
