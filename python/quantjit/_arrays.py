"""Copies arguments that the kernels cannot use in place. The extension calls `convert` for them."""

from typing import Any, Literal, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quantjit import _core, _cuda


class SupportsDLPack(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...


Array = NDArray[Any]
Data = ArrayLike | SupportsDLPack
Buffer = Array | SupportsDLPack
Out = TypeVar("Out", bound=Buffer)

FLOAT_TYPES = ("float32", "float16", "bfloat16")


def ml_dtype(name: str) -> np.dtype[Any]:
    """One of the float types that NumPy lacks."""
    try:
        import ml_dtypes
    except ImportError as error:
        raise ImportError(f"{name} arrays need ml_dtypes: pip install ml_dtypes") from error
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def as_array(value: object, name: str) -> Array:
    """Shares the memory of an array or a tensor, and copies anything else."""
    borrowed = _core.borrow(value)
    if borrowed is not None:
        return borrowed
    if value is None:
        raise TypeError(f"{name} is None")
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from error


def _contiguous(array: Array, dtype: Any) -> Array:
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])


def floats(value: object, name: str, *, keep_16_bits: bool = False) -> Array:
    array = as_array(value, name)
    if array.dtype.kind not in "fiub" and array.dtype.name != "bfloat16":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    if keep_16_bits and array.dtype.name in FLOAT_TYPES:
        return _contiguous(array, array.dtype.newbyteorder("="))
    try:
        with np.errstate(over="raise", under="ignore", invalid="ignore"):
            return _contiguous(array, np.float32)
    except FloatingPointError:
        raise ValueError(f"{name} holds a value beyond the range of float32") from None


def integers(value: object, name: str, dtype: Any, error: type[Exception] = ValueError) -> Array:
    """The same numbers as `dtype`. Raises `error` for one that does not fit."""
    array = as_array(value, name)
    if array.size == 0:
        return np.empty(array.shape, dtype)
    if array.dtype.kind not in "iu":
        # NumPy turns a list with a huge integer into floats or objects.
        items = np.asarray(value, object) if isinstance(value, list | tuple) else array
        if items.dtype != object or not all(type(item) is int for item in items.flat):
            raise TypeError(f"{name} must hold integers, not {array.dtype}")
        array = items
    limits = np.iinfo(dtype)
    if not np.can_cast(array.dtype, dtype):
        for extreme in (int(array.min()), int(array.max())):
            if not limits.min <= extreme <= limits.max:
                raise error(f"{name} holds {extreme}, which is beyond {limits.dtype}")
    return _contiguous(array, dtype)


def _raw_ids(value: object, name: str) -> Array:
    """Any signed or unsigned 64-bit integers, as the int64 with the same bits."""
    array = as_array(value, name)
    if array.dtype.kind == "u":
        return _contiguous(array, np.uint64).view(np.int64)
    if array.dtype.kind != "i" and (isinstance(value, list | tuple) or array.dtype == object):
        items = np.array(value, object)
        for place, item in np.ndenumerate(items):
            if isinstance(item, int | np.integer) and not isinstance(item, bool):
                items[place] = int(item) - (2**64 if 2**63 <= int(item) < 2**64 else 0)
        value = items
    return integers(value, name, np.int64, IndexError)


def _mask(value: object, name: str) -> Array:
    array = as_array(value, name)
    if array.dtype not in (np.bool_, np.uint8):
        raise TypeError(f"{name} must hold {_cuda.KINDS['mask']}, not {array.dtype}")
    return _contiguous(array, array.dtype)


convert_on_gpu = _cuda.convert


def convert(
    value: object, role: Literal["floats", "float32", "mask", "indices", "ids"], name: str
) -> Array:
    if role == "mask":
        return _mask(value, name)
    if role == "ids":
        return _raw_ids(value, name)
    if role == "indices":
        return integers(
            value,
            name,
            np.int64,
            IndexError if name in ("indices", "ids", "exclude") else ValueError,
        )
    return floats(value, name, keep_16_bits=role == "floats")
