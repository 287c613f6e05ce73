"""Tables whose rows change while they serve lookups."""

import operator
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from quantjit import _arrays, _core
from quantjit._arrays import Data
from quantjit._table import (
    EmbeddingTable,
    IdMapping,
    RangeMethod,
    RowFormat,
    RowLayout,
    packed_bytes,
    viewable,
)


class LiveTable(EmbeddingTable):
    """A copy of `table` that any thread may update while others look rows up in it.

    Every row that a lookup reads is wholly old or wholly new, and a lookup never waits. `clone`
    gives a fixed table with the rows of the moment. `copy.deepcopy` gives a second live table, and
    the child of a fork gets one too.
    """

    # The converted model that it belongs to, if any. `apply_delta` asks it whether a delta fits.
    __slots__ = ("_origin",)
    _origin: Any

    def __init__(self, table: EmbeddingTable) -> None:
        if core_of(table).is_keyed:
            raise TypeError("a KeyedTable is live already; copy it with copy.deepcopy")
        self._core = _core.live_copy(core_of(table))

    def __deepcopy__(self, memo: dict[Any, Any]) -> "LiveTable":
        # Several Python objects may stand for the same rows, and their copies must do so too.
        key = LiveTable, self._core.address
        if key not in memo:
            memo[key] = self._of(_core.live_copy(self._core))
        copy: LiveTable = memo[key]
        if hasattr(self, "_origin"):
            copy._origin = self._origin
        return copy

    def update(
        self,
        ids: Data,
        weights: Data,
        *,
        id_mapping: IdMapping = "rows",
        range_method: RangeMethod = "min_max",
        isa: str | None = None,
    ) -> None:
        """Quantizes a (len(ids), dim) matrix and stores its rows.

        Lookups that start after the return see them. Of equal ids the last counts. A bad id raises
        IndexError and a bad row ValueError, and then nothing has changed. `id_mapping` is
        for raw ids, as `ids` is in an `EmbeddingBag`.
        """
        _core.update(
            self._core, ids, weights, id_mapping=id_mapping, range_method=range_method, isa=isa
        )

    def update_packed(self, ids: Data, packed: Data, *, id_mapping: IdMapping = "rows") -> None:
        """The same for a (len(ids), bytes) matrix of rows in this table's format and layout."""
        packed = viewable(packed, self.format)
        rows = packed_bytes(np.ascontiguousarray(_arrays.as_array(packed, "packed")), self.format)
        _core.update_packed(self._core, ids, rows, id_mapping=id_mapping)

    @property
    def packed(self) -> NDArray[np.uint8]:
        """A read-only copy of all the rows, taken between two updates."""
        return self.clone().packed


class KeyedTable(LiveTable):
    """A live table whose ids are any 64-bit keys, so `update` inserts those that it lacks.

    It copies `rows`, which has one row for each key. Of equal keys the last counts. An unknown key
    reads `default`, a table of one row, or without that is a bad index. An unsigned key is the
    int64 with the same bits.
    """

    __slots__ = ()

    def __init__(
        self, keys: Data, rows: EmbeddingTable, *, default: EmbeddingTable | None = None
    ) -> None:
        other = None if default is None else core_of(default)
        self._core = _core.create_keyed(keys, core_of(rows), other)

    @classmethod
    def quantize(  # type: ignore[override]
        cls,
        keys: Data,
        weights: Data,
        format: RowFormat = "int8",
        *,
        default: Data | None = None,
        layout: RowLayout = "pytorch",
        range_method: RangeMethod = "min_max",
        isa: str | None = None,
    ) -> "KeyedTable":
        """Packs a (len(keys), dim) matrix, which may have no rows. `default` is a (dim,) vector."""

        def packed(values: Data) -> EmbeddingTable:
            options: Any = {"layout": layout, "range_method": range_method, "isa": isa}
            return EmbeddingTable.quantize(values, format, **options)

        rows = packed(weights)
        if default is None:
            return cls(keys, rows)
        if (row := _arrays.as_array(default, "default")).shape != rows.shape[1:]:
            raise ValueError(f"default has the shape {row.shape}, not {rows.shape[1:]}")
        return cls(keys, rows, default=packed(row[None]))

    def erase(self, keys: Data) -> None:
        """Ignores keys that the table lacks. Later inserts reuse the memory."""
        _core.erase(self._core, keys)

    def contents(self) -> tuple[NDArray[np.int64], EmbeddingTable, EmbeddingTable | None]:
        """A copy of the rising keys, their rows and the default row, from between two updates."""
        keys, rows, default = _core.keyed_contents(self._core)
        return keys, table_of(rows), None if default is None else table_of(default)

    def dequantize(self, **_: Any) -> NoReturn:
        """Its rows have no order, so take its `contents`."""
        raise ValueError("a keyed table has no numbered rows; take its contents instead")

    @property
    def shape(self) -> tuple[int, int]:
        """(keys, dim)"""
        return len(self), self._core.dim

    def __len__(self) -> int:
        return _core.count_keys(self._core)

    def __bool__(self) -> bool:
        """True even without keys, as every table is."""
        return True

    def __contains__(self, key: Any) -> bool:
        key = operator.index(key)
        return -(2**63) <= key < 2**64 and _core.has_key(self._core, (key + 2**63) % 2**64 - 2**63)


def core_of(table: EmbeddingTable) -> _core.Table:
    if not isinstance(table, EmbeddingTable):
        raise TypeError(f"table must be an EmbeddingTable, not {type(table).__name__}")
    return table._core


def table_of(core: _core.Table) -> EmbeddingTable:
    return (KeyedTable if core.is_keyed else LiveTable if core.is_live else EmbeddingTable)._of(
        core
    )


def checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a name must be a string, not {type(name).__name__}")
    return name


def cores_of(tables: Mapping[str, LiveTable | None]) -> dict[str, _core.Table | None]:
    if not isinstance(tables, Mapping):
        raise TypeError(f"tables must be a mapping, not {type(tables).__name__}")
    for name, table in tables.items():
        if not isinstance(table, LiveTable | None):
            raise TypeError(f"{name} must be a LiveTable, not {type(table).__name__}")
    return {checked_name(name): None if t is None else t._core for name, t in tables.items()}
