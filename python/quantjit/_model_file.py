"""Loading and saving."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from quantjit import _arrays, _core, _cuda
from quantjit._arrays import Array, Data
from quantjit._batch_norm import BatchNorm
from quantjit._conv2d import Conv2d, LocalConv2d
from quantjit._cuda import Device
from quantjit._embedding import EmbeddingBag, OnBadIndex
from quantjit._handle import Handle
from quantjit._linear import Linear
from quantjit._live_table import KeyedTable, LiveTable, checked_name, cores_of, table_of
from quantjit._table import EmbeddingTable, IdMapping

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]
EntryKind = Literal[
    "tensor", "table", "linear", "conv2d", "local_conv2d", "batch_norm", "keyed_table"
]
TableMemory = Literal["huge_pages", "resident", "pinned", "mapped", "live"]
Saveable = EmbeddingTable | EmbeddingBag | Linear | Conv2d | LocalConv2d | BatchNorm

# The types that `ModelFile.tensor` returns as they are. The others it widens.
_OWN_TYPES = {"BOOL": "?", "U8": "u1", "I8": "i1", "U16": "<u2", "I16": "<i2", "U32": "<u4"}
_OWN_TYPES |= {"U64": "<u8", "F64": "<f8", "C64": "<c8"}
_FLOAT8_TYPES = {"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu"}
_SAVED_AS_THEY_ARE = {"float64": "F64", "float32": "F32", "float16": "F16", "bfloat16": "BF16"}
_SAVED_AS_THEY_ARE |= {"int32": "I32", "int64": "I64"}
_PIECE = 1 << 17


@dataclass(frozen=True)
class ModelEntry:
    """One named thing in a file. `format` is a tensor's type, such as "F32", or else "int8" etc."""

    kind: EntryKind
    format: str
    shape: tuple[int, ...]
    nbytes: int


class ModelFile(Mapping[str, ModelEntry]):
    """An open file, as `load` returns it: a mapping from names to what they hold.

    Its methods load one entry each, which may outlive the file. A name that is missing or holds
    something else raises ValueError, and a file that has since been overwritten OSError.
    """

    def __init__(self, path: Path, *, isa: str | None = None, device: Device = "cpu") -> None:
        os.lstat(path)  # Its error has the path as an attribute too.
        if not isinstance(isa, str | None):
            raise TypeError(f"isa must be a string or None, not {type(isa).__name__}")
        self._where = {"isa": isa, **_cuda.fields(device)}
        self._file = _core.File.open(os.fsencode(path))
        self._entries = {
            name: ModelEntry(kind, format, tuple(shape), nbytes)
            for name, kind, format, shape, nbytes in self._file.entries()
        }

    def __getitem__(self, name: str) -> ModelEntry:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def tensor(self, name: str, *, memory: TableMemory = "huge_pages") -> Array:
        """A plain tensor.

        Floats of 16 or 32 bits are copied as float32, and int32 and int64 as int64. Any other type
        stays as it is, and is read-only: a copy, or with "mapped" or "resident" a view of the file.
        `EmbeddingTable.from_packed` can use the uint8 rows of a table that PyTorch has packed.
        """
        format = self[name].format if checked_name(name) in self else ""
        if format in _OWN_TYPES or format in _FLOAT8_TYPES:
            dtype = _OWN_TYPES.get(format) or _arrays.ml_dtype(_FLOAT8_TYPES[format])
            values: Array = self._file.bytes(name, memory=memory)[0].view(np.dtype(dtype))
        else:
            values = (self._file.integers if format in ("I32", "I64") else self._file.floats)(name)
        return values.reshape(self[name].shape)

    def table(self, name: str, *, memory: TableMemory = "huge_pages") -> EmbeddingTable:
        """A table, or a plain float matrix as one. A matrix of float64 is rounded to float32.

        By default it is this process's own copy, and with "live" that is a `LiveTable`. "mapped"
        shares the file's pages with other processes, and "resident" also reads them in now. Replace
        a mapped file only by renaming another over it. For a GPU the table is copied there, unless
        it is "pinned".
        """
        return table_of(self._file.table(checked_name(name), memory=memory, **self._where))

    def keyed_table(self, name: str) -> KeyedTable:
        """A new keyed table with the saved keys and rows. `table` gives one too."""
        if checked_name(name) in self and self[name].kind != "keyed_table":
            raise ValueError(f"{name!r} is a {self[name].kind}, not a keyed_table")
        return KeyedTable._of(self.table(name)._core)

    def embedding_bag(
        self,
        name: str,
        *,
        memory: TableMemory = "huge_pages",
        on_bad_index: OnBadIndex | None = None,
        ids: IdMapping | None = None,
    ) -> EmbeddingBag:
        """The same, as a plan with the options that it was saved with, unless they are given."""
        options = {"memory": memory, "on_bad_index": on_bad_index, "ids": ids, **self._where}
        return EmbeddingBag._of(self._file.embedding_bag(checked_name(name), **options))

    def linear(self, name: str) -> Linear:
        """A linear layer."""
        return Linear._of(self._file.linear(checked_name(name), **self._where))

    def conv2d(self, name: str) -> Conv2d:
        """A convolution."""
        return Conv2d._of(self._file.conv2d(checked_name(name), **self._where))

    def local_conv2d(self, name: str) -> LocalConv2d:
        """A locally connected layer."""
        return LocalConv2d._of(self._file.local_conv2d(checked_name(name), **self._where))

    def batch_norm(self, name: str) -> BatchNorm:
        """A batch norm."""
        return BatchNorm._of(self._file.batch_norm(checked_name(name), **self._where))

    def restore(self, tables: Mapping[str, LiveTable | None]) -> None:
        """Gives live tables exactly this file's rows, while they serve.

        The deltas that follow this file then apply to them, whatever `update` had changed. It takes
        memory for the rows that differ. After an error nothing has changed.
        """
        _core.restore(self._file, cores_of(tables))

    def rows_version(self) -> str:
        """`quantjit.rows_version` of the file's tables, without its plain tensors."""
        return self._file.rows_version()


def _stored_type(array: Array, name: str) -> str:
    """Checks the array a piece at a time, since it may be too large to copy."""
    if array.dtype.name in _SAVED_AS_THEY_ARE:
        return _SAVED_AS_THEY_ARE[array.dtype.name]
    is_integer = array.dtype.kind in "iub"
    if not is_integer and not np.can_cast(array.dtype, np.float32):
        raise TypeError(f"{name} is {array.dtype}, which a model file cannot hold")
    values = np.atleast_1d(array).flat
    for first in range(0, array.size if array.dtype.kind in "iu" else 0, _PIECE):
        _arrays.integers(values[first : first + _PIECE], name, np.int64)
    return "I64" if is_integer else "F32"


def add_entry(writer: _core.Writer, name: str, value: Saveable | Data) -> None:
    if isinstance(value, Saveable):
        writer.add(name, value._core)
        return
    if isinstance(value, Handle):
        raise TypeError(f"{name} is a collection; save each of its bags under a name of its own")
    array = _arrays.as_array(value, name)
    writer.add_array(name, _stored_type(array, name), array, array.shape)


def save(path: Path, entries: Mapping[str, Saveable | Data]) -> None:
    """Writes tables, plans and arrays as one safetensors file, which C++ and C can open too.

    It renames a finished temporary file, so `path` is always either old or new. Arrays keep their
    values. Integers other than int32 are stored as int64, and 8-bit floats as float32.
    """
    if not isinstance(entries, Mapping):
        raise TypeError(f"entries must be a mapping, not {type(entries).__name__}")
    writer = _core.Writer()
    for name, value in entries.items():
        add_entry(writer, checked_name(name), value)
    writer.save(os.fsencode(path))


def load(path: Path, *, isa: str | None = None, device: Device = "cpu") -> ModelFile:
    """Opens a safetensors file, a sharded checkpoint's index, or a folder with either.

    It reads the headers only. The file's tables and plans will be on `device`, and if that is
    the CPU, run on `isa`.
    """
    return ModelFile(path, isa=isa, device=device)
