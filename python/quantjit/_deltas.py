"""Deltas: files with the changed rows of a model's tables."""

import os
import threading
from collections.abc import Mapping

from quantjit import _core
from quantjit._arrays import Data
from quantjit._live_table import LiveTable, checked_name, cores_of
from quantjit._model_file import ModelFile, Path
from quantjit._table import IdMapping, RangeMethod

Tables = Mapping[str, LiveTable | None]


class DeltaWriter:
    """Writes a chain of deltas from the ids and rows that a trainer has changed.

    The first delta starts from the model file `base`, which is read once, now. The writer keeps a
    checksum of each row, and the rows of the next delta. Tables have their names in that file.
    """

    def __init__(self, base: Path | ModelFile) -> None:
        file = base if isinstance(base, ModelFile) else ModelFile(base)
        self._core, self._lock = _core.DeltaWriter.create(file._file), threading.Lock()

    def update(
        self,
        table: str,
        ids: Data,
        weights: Data,
        *,
        id_mapping: IdMapping = "rows",
        range_method: RangeMethod = "min_max",
    ) -> None:
        """As `LiveTable.update`, for the next delta."""
        options = {"id_mapping": id_mapping, "range_method": range_method}
        with self._lock:
            self._core.update(checked_name(table), ids, weights, **options)

    def erase(self, table: str, keys: Data) -> None:
        """As `KeyedTable.erase`, for the next delta."""
        with self._lock:
            self._core.erase(checked_name(table), keys)

    def update_default(self, table: str, weights: Data) -> None:
        """Replaces the default row of a keyed table that has one."""
        with self._lock:
            self._core.update_default(checked_name(table), weights)

    def write(self, path: Path) -> str:
        """Writes all changes since the last delta, and returns the `rows_version` they lead to.

        After an error the changes are still there, for another try.
        """
        with self._lock:
            return self._core.write(os.fsencode(path))


def _apply(delta: _core.Delta, tables: Tables) -> None:
    cores = cores_of(tables)
    origins = {getattr(table, "_origin", None) for table in tables.values()}
    for origin in origins if delta.is_whole else ():
        if origin is not None:
            origin.require_own_delta(delta)
    delta.apply(cores)


def apply_delta(path: Path, tables: Tables) -> None:
    """Applies what `quantjit diff` or a `DeltaWriter` wrote to live tables, given by their names.

    Unless each holds exactly the rows that the delta starts from, it raises ValueError and changes
    nothing. Every table that the delta changes must be named; None stands for one that this process
    does not serve. Tables from `quantjit.torch.make_live` also refuse the diff of a model whose
    other layers differ from those of their own, unless it is for tables only.
    """
    cores_of(tables)  # A mistake in the call is reported before one in the file.
    _apply(_core.Delta(os.fsencode(path)), tables)


def apply_delta_bytes(contents: bytes, tables: Tables) -> None:
    """The same for the contents of such a file."""
    _apply(_core.Delta.from_bytes(bytes(memoryview(contents))), tables)


def rows_version(tables: Tables) -> str:
    """A checksum of the tables' names and rows. The first call reads each table.

    If they are all of a model's tables, it can be compared with `ModelFile.rows_version` and with
    what `DeltaWriter.write` returns.
    """
    return _core.rows_version(cores_of(tables))
