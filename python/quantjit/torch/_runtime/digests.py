"""Checksums of plans and tensors, by which two of them are known to be the same or not."""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

import quantjit as qj
from quantjit.torch._runtime.plans import options_of
from quantjit.torch._runtime.tensors import bytes_of

_PIECE_VALUES = 1 << 20


def _checksum(description: object, arrays: Iterable[Any]) -> int:
    checksum = zlib.crc32(repr(description).encode())
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).view(np.uint8).data, checksum)
    return checksum


def _pieces(table: qj.EmbeddingTable) -> Iterable[Any]:
    """A table may be far too large to copy whole."""
    if isinstance(table, qj.KeyedTable):
        yield np.frombuffer(qj.rows_version({"": table}).encode(), np.uint8)
        return
    (rows, dim), core = table.shape, table.to("cpu")._core
    step = max(1, _PIECE_VALUES // dim)
    for first in range(0, rows, step):
        yield core.copy_rows(first, min(first + step, rows))


def contents_of(entry: Any) -> tuple[object, Iterable[Any]]:
    """A description of a plan or a tensor, and its values.

    The options come from the descriptions that the records of model files are made from too.
    """
    if isinstance(entry, qj.EmbeddingBag):
        table = entry.table
        return (table.shape, table.format, options_of(entry)), _pieces(table)
    if isinstance(entry, qj.Linear | qj.Conv2d | qj.BatchNorm):
        return options_of(entry), entry._core.parameters()
    tensor = torch.as_tensor(entry)
    return (tensor.dtype, tuple(tensor.shape)), [bytes_of(tensor)]


def digest_of(entry: Any) -> int:
    return _checksum(*contents_of(entry))
