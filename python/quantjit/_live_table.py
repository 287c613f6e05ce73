"""Tables whose rows change while they serve lookups."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from quantjit import _arrays, _core
from quantjit._arrays import Data
from quantjit._table import EmbeddingTable, IdMapping, RangeMethod, packed_bytes, viewable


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
        self._core = _core.live_copy(core_of(table))

    def __deepcopy__(self, memo: dict[Any, Any]) -> "LiveTable":
        # Several Python objects may stand for the same rows, and their copies must do so too.
        key = LiveTable, self._core.address
        if key not in memo:
            memo[key] = LiveTable(self)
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
        IndexError and a bad row ValueError, and then nothing has changed. With `id_mapping` set to
        "modulo", `ids` are raw ids, as for an `EmbeddingBag` with `ids="modulo"`.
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


def core_of(table: EmbeddingTable) -> _core.Table:
    if not isinstance(table, EmbeddingTable):
        raise TypeError(f"table must be an EmbeddingTable, not {type(table).__name__}")
    return table._core


def table_of(core: _core.Table) -> EmbeddingTable:
    return (LiveTable if core.is_live else EmbeddingTable)._of(core)
