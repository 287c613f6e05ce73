"""Embedding tables."""

import sys
from typing import Any, Literal, cast, get_args

import numpy as np
from numpy.typing import DTypeLike, NDArray

from quantjit import _arrays, _core, _cuda, _options
from quantjit._arrays import Array, Data
from quantjit._cuda import Device
from quantjit._handle import Handle

RowFormat = Literal[
    "int8",
    "int4",
    "int2",
    "float16",
    "bfloat16",
    "float32",
    "int8_inline",
    "float8_e4m3",
    "float8_e5m2",
]
RowLayout = Literal["pytorch", "tbe"]
RangeMethod = Literal["min_max", "min_error"]
IdMapping = Literal["rows", "modulo", "signed_modulo"]

ROW_FORMATS: tuple[RowFormat, ...] = get_args(RowFormat)
# The arrays' own name for a format. ml_dtypes has a "float8_e4m3" too, but its top codes differ.
_ARRAY_TYPES = {"float8_e4m3": "float8_e4m3fn"}


def viewable(packed: Data, format: RowFormat) -> Data:
    """NumPy has no 8-bit floats, so a PyTorch tensor of them is taken as its bytes."""
    dtype = str(getattr(packed, "dtype", ""))
    if not dtype.startswith("torch.float8"):
        return packed
    if dtype != f"torch.{_ARRAY_TYPES.get(format, format)}":
        raise TypeError(f"packed is {dtype}, but the format is {format}")
    return cast(Data, cast(Any, packed).detach().view(sys.modules["torch"].uint8))


def lasting(packed: Any) -> Any:
    """The same rows, in memory that PyTorch cannot free or move, as `share_memory_` would.

    If a tensor is the only user of its storage, it gives that up for an alias of the same memory.
    A storage that other tensors use stays within their reach, so those rows are copied.
    """
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(packed, torch.Tensor):
        return packed
    if not packed.is_cpu or packed.is_shared():
        return packed.detach()
    # The count includes the storage's Python object.
    if torch._C._storage_Use_Count(packed.untyped_storage()._cdata) > 2:
        return packed.detach().clone()
    kept = packed.detach()
    packed.data = torch.from_dlpack(kept)
    return kept


def packed_bytes(packed: Data, format: RowFormat) -> Array:
    """Views the packed rows as a matrix of uint8, without copying them."""
    _options.choice(format, ROW_FORMATS, "format")
    rows = _arrays.as_array(packed, "packed")
    if rows.ndim != 2:
        raise ValueError(f"packed has the shape {rows.shape}, but must be a matrix")
    if (
        rows.dtype.name not in ("uint8", _ARRAY_TYPES.get(format, format))
        or format == rows.dtype.name == "int8"
    ):
        other = f" or {_ARRAY_TYPES[format]}" if format in _ARRAY_TYPES else ""
        raise TypeError(f"packed is {rows.dtype}, but {format} rows come as uint8{other}")
    if rows.size == 0:
        return np.empty((len(rows), rows.shape[1] * rows.itemsize), np.uint8)
    if not rows.dtype.isnative or (rows.shape[1] > 1 and rows.strides[1] != rows.itemsize):
        raise ValueError(
            "packed is used in place, so each of its rows must be contiguous and in native "
            "byte order"
        )
    return rows.view(np.uint8)


class EmbeddingTable(Handle[_core.Table]):
    """Packed rows, which only a `LiveTable` changes. Make one with `quantize` or `from_packed`."""

    __slots__ = ()

    def __init__(self) -> None:
        raise TypeError("use EmbeddingTable.quantize or EmbeddingTable.from_packed")

    @classmethod
    def quantize(
        cls,
        weight: Data,
        format: RowFormat = "int8",
        *,
        layout: RowLayout = "pytorch",
        row_stride: int = 0,
        range_method: RangeMethod = "min_max",
        isa: str | None = None,
        device: Device = "cpu",
    ) -> "EmbeddingTable":
        """Packs a (rows, dim) matrix, into memory that asks for huge pages.

        "min_max" gives PyTorch's bytes. "min_error" searches for a smaller error at 4 and 2 bits,
        and is far slower. A row that the format cannot represent raises ValueError.

        "int8_inline" keeps each row's scale and bias inside its codes, so a row takes `dim` bytes.
        It is faster than "int8" in large tables, a little coarser, and needs a dim of 32 or more.

        "float8_e4m3" and "float8_e5m2" give the bytes of PyTorch's float8_e4m3fn and float8_e5m2.
        They have no scale, so they lose small values.

        A `row_stride` other than 0 pads each row with zeros to that many bytes. The rows are
        packed on the CPU, and then moved to `device`.
        """
        return EmbeddingTable._of(
            _core.Table.quantize(
                _cuda.parameter(weight, device),
                format=format,
                layout=layout,
                row_stride=row_stride,
                range_method=range_method,
                isa=isa,
            )
        ).to(device)

    @classmethod
    def from_packed(
        cls,
        packed: Data,
        format: RowFormat = "int8",
        *,
        dim: int | None = None,
        layout: RowLayout = "pytorch",
        device: Device | None = None,
    ) -> "EmbeddingTable":
        """Uses a (rows, bytes) matrix of uint8 in place, and keeps it alive.

        Rows of a float format may also come as a matrix of that type. `dim` is needed for the
        "tbe" layout, and where the last byte of a 4- or 2-bit row is not full. Rows of
        "int8_inline" are fastest if the matrix starts on a 64-byte boundary. A matrix of uint8
        may be on a GPU. It is copied only if `device` names another place, or if it is a
        PyTorch tensor that shares its storage with another, such as a slice.
        """
        packed = viewable(lasting(packed), format)
        source = _cuda.device_of(packed)
        rows = packed_bytes(packed, format) if source == "cpu" else packed
        given_dim = {} if dim is None else {"dim": dim}
        return EmbeddingTable._of(
            _core.Table.from_packed(
                rows, _cuda.fields(source), format=format, layout=layout, **given_dim
            )
        ).to(source if device is None else device)

    def dequantize(self, *, out_dtype: DTypeLike = "float32", isa: str | None = None) -> Array:
        """All the values, as a (rows, dim) matrix."""
        return self._core.dequantize(_options.float_type(out_dtype, "out_dtype"), isa=isa)

    def clone(self) -> "EmbeddingTable":
        """The same rows in memory that asks for huge pages, where large tables are faster."""
        return EmbeddingTable._of(self._core.clone())

    def pin(self) -> "EmbeddingTable":
        """The same rows in pinned host memory, which a GPU reads in place if they outgrow it."""
        return EmbeddingTable._of(self._core.pin())

    @property
    def is_pinned(self) -> bool:
        """Whether plans for a GPU read the rows from the host's memory."""
        return self._core.is_pinned

    def huge_page_bytes(self) -> int:
        """How many of the table's bytes lie on huge pages now. It reads /proc, so it is slow."""
        return self._core.huge_page_bytes()

    def resident_bytes(self) -> int:
        """How many of the table's bytes are in memory now, and so need no read from a disk."""
        return self._core.resident_bytes()

    @property
    def packed(self) -> NDArray[np.uint8]:
        """A read-only (rows, bytes) view of the table's memory, or a copy if that is on a GPU.

        In the "pytorch" layout, where a row's width gives its dim, the view skips the padding that
        `quantize` adds. A table from a file shows its rows as stored, so if those are padded, slice
        the padding off before passing them to `from_packed`.
        """
        return self.to("cpu")._core.packed

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, dim)"""
        return self._core.rows, self._core.dim

    @property
    def format(self) -> RowFormat:
        """How the values are stored."""
        return cast(RowFormat, self._core.option("format"))

    @property
    def layout(self) -> RowLayout:
        """Where an integer row keeps its scale and bias. It does not affect "int8_inline"."""
        return cast(RowLayout, self._core.option("layout"))

    def __repr__(self) -> str:
        name = type(self).__name__
        where = "" if self.device == "cpu" else f", device={self.device!r}"
        return f"{name}({self.shape}, format={self.format!r}, layout={self.layout!r}{where})"
