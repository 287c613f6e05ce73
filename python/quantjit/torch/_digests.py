"""Checksums of plans and tensors, by which two of them are known to be the same or not."""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

import quantjit as qj
from quantjit.torch._tensors import bytes_of

_BAG_OPTIONS = ("mode", "offsets", "padding_idx", "out_type", "ids", "on_bad_index")
_LINEAR_OPTIONS = ("weight_type", "activation_group", "int8_mode", "clamp_min", "out_type")


def _checksum(description: object, arrays: Iterable[Any]) -> int:
    checksum = zlib.crc32(repr(description).encode())
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).view(np.uint8).data, checksum)
    return checksum


def _pieces(rows: Any) -> Iterable[Any]:
    """A table may be mapped or strided, and far too large to copy whole."""
    step = max(1, (1 << 22) // max(rows.shape[1], 1))
    return (rows[first : first + step] for first in range(0, len(rows), step))


def digest_of(entry: Any) -> int:
    if isinstance(entry, qj.EmbeddingBag):
        options = [entry._core.option(name) for name in _BAG_OPTIONS]
        return _checksum(
            (entry.table.shape, entry.table.format, options), _pieces(entry.table.packed)
        )
    if isinstance(entry, qj.Linear):
        return _checksum(
            [entry._core.option(name) for name in _LINEAR_OPTIONS], entry._core.parameters()
        )
    if isinstance(entry, qj.Conv2d | qj.BatchNorm):
        return _checksum(None, entry._core.parameters())
    tensor = torch.as_tensor(entry)
    return _checksum((tensor.dtype, tuple(tensor.shape)), [bytes_of(tensor)])
