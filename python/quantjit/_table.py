"""Embedding tables."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import DTypeLike, NDArray

from quantjit import _arrays, _core, _options
from quantjit._arrays import Array, Data
from quantjit._handle import Handle

RowFormat = Literal["int8", "int4", "int2", "float16", "bfloat16", "float32"]
RowLayout = Literal["pytorch", "tbe"]
RangeMethod = Literal["min_max", "min_error"]

ROW_FORMATS: tuple[RowFormat, ...] = get_args(RowFormat)
_LAYOUTS: tuple[RowLayout, ...] = get_args(RowLayout)
# The bits per value, and the bytes of scale and bias in PyTorch's layout.
_GEOMETRY = dict(zip(ROW_FORMATS, [(8, 8), (4, 4), (2, 4), (16, 0), (16, 0), (32, 0)], strict=True))


def _bytes_of(packed: Data, format: RowFormat) -> Array:
    rows = _arrays.as_array(packed, "packed")
    if rows.ndim != 2:
        raise ValueError(f"packed has the shape {rows.shape}, but must be a matrix")
    if rows.dtype.name not in ("uint8", format) or format == rows.dtype.name == "int8":
        raise TypeError(f"packed is {rows.dtype}, but {format} rows come as uint8")
    if rows.size == 0:
        return np.empty((len(rows), rows.shape[1] * rows.itemsize), np.uint8)
    if not rows.dtype.isnative or (rows.shape[1] > 1 and rows.strides[1] != rows.itemsize):
        raise ValueError(
            "packed is used in place, so each of its rows must be contiguous and in native "
            "byte order"
        )
    return rows.view(np.uint8)


def _infer_dim(width: int, format: RowFormat, layout: RowLayout) -> int:
    if layout == "tbe":
        raise ValueError("the tbe layout needs dim, as its rows may be padded")
    bits, overhead = _GEOMETRY[format]
    if width <= overhead:
        raise ValueError(f"packed has rows of {width} bytes, which is too few for {format}")
    return (width - overhead) * 8 // bits


class EmbeddingTable(Handle[_core.Table]):
    """Packed rows, which are never written. Make one with `quantize` or `from_packed`."""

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
        range_method: RangeMethod = "min_max",
        isa: str | None = None,
    ) -> "EmbeddingTable":
        """Packs a (rows, dim) matrix, into memory that asks for huge pages.

        "min_max" gives PyTorch's bytes. "min_error" searches for a smaller error at 4 and 2 bits,
        and is far slower. A row that the format cannot represent raises ValueError.
        """
        return cls._of(
            _core.Table.quantize(
                weight,
                _options.choice(format, ROW_FORMATS, "format"),
                _options.choice(layout, _LAYOUTS, "layout"),
                _options.choice(range_method, get_args(RangeMethod), "range_method"),
                _options.isa(isa),
            )
        )

    @classmethod
    def from_packed(
        cls,
        packed: Data,
        format: RowFormat = "int8",
        *,
        dim: int | None = None,
        layout: RowLayout = "pytorch",
    ) -> "EmbeddingTable":
        """Uses a (rows, bytes) matrix of uint8 in place, and keeps it alive.

        Rows of a float format may also come as a matrix of that type. `dim` is needed for the
        "tbe" layout, and where the last byte of a 4- or 2-bit row is not full.
        """
        format_number = _options.choice(format, ROW_FORMATS, "format")
        layout_number = _options.choice(layout, _LAYOUTS, "layout")
        rows = _bytes_of(packed, format)
        dim = _infer_dim(rows.shape[1], format, layout) if dim is None else dim
        return cls._of(
            _core.Table.from_packed(rows, _options.size(dim, "dim"), format_number, layout_number)
        )

    def dequantize(self, *, out_dtype: DTypeLike = "float32", isa: str | None = None) -> Array:
        """All the values, as a (rows, dim) matrix."""
        return self._core.dequantize(_options.float_type(out_dtype, "out_dtype"), _options.isa(isa))

    def clone(self) -> "EmbeddingTable":
        """The same rows in memory that asks for huge pages, where large tables are faster."""
        return self._of(self._core.clone())

    @property
    def packed(self) -> NDArray[np.uint8]:
        """A read-only (rows, bytes) view of the table's memory."""
        return self._core.packed

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, dim)"""
        return self._core.rows, self._core.dim

    @property
    def format(self) -> RowFormat:
        """How the values are stored."""
        return ROW_FORMATS[self._core.format]

    @property
    def layout(self) -> RowLayout:
        """Where an integer row keeps its scale and bias."""
        return _LAYOUTS[self._core.layout]

    def __repr__(self) -> str:
        return f"EmbeddingTable({self.shape}, format={self.format!r}, layout={self.layout!r})"
