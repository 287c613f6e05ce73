"""Checks options, and spells them as the extension takes them: enumerators by number."""

import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from quantjit._arrays import FLOAT_TYPES

Activation = Literal["relu"] | tuple[float, float] | None
Pair = int | Sequence[int]


def choice(value: object, names: Sequence[str], option: str) -> int:
    if not isinstance(value, str):
        raise TypeError(f"{option} must be a string, not {type(value).__name__}")
    if value not in names:
        raise ValueError(f"{option} is {value!r}, but must be one of {', '.join(names)}")
    return names.index(value)


def integer(value: Any, option: str, low: int = -(2**63), high: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{option} must be an integer, not {type(value).__name__}")
    number = operator.index(value)
    if not low <= number <= high:
        bound = f"at least {low}" if number < low else f"at most {high}"
        raise ValueError(f"{option} is {number}, but must be {bound}")
    return number


def size(value: object, option: str) -> int:
    return integer(value, option, low=0)


def real(value: object, option: str) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{option} must be a number, not {type(value).__name__}")
    return float(value)


def flag(value: object, option: str) -> bool:
    if not isinstance(value, numbers.Integral | np.bool_) or value not in (0, 1):
        raise TypeError(f"{option} must be True or False, not {value!r}")
    return bool(value)


def pair(value: Pair, option: str) -> tuple[int, int]:
    items = value if isinstance(value, Sequence) else (value, value)
    if len(items) != 2:
        raise ValueError(f"{option} must be one integer or two, not {value!r}")
    return size(items[0], option), size(items[1], option)


def isa(value: object) -> str | None:
    if value is not None and not isinstance(value, str):
        raise TypeError(f"isa must be a string or None, not {type(value).__name__}")
    return value


def float_type(dtype: Any, option: str) -> int:
    """Takes a name, a NumPy type or a PyTorch one."""
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    return choice(name, FLOAT_TYPES, option)


def scale_log2(value: object, option: str) -> int:
    return integer(value, option, -60, 60)


def output(dtype: object, scale: object, saturate: object) -> tuple[int, int, int]:
    return (
        float_type(dtype, "out_dtype"),
        scale_log2(scale, "out_scale_log2"),
        int(flag(saturate, "saturate")),
    )


def activation(value: Activation) -> tuple[float, float]:
    if value is None:
        return -math.inf, math.inf
    if isinstance(value, str):
        choice(value, ["relu"], "activation")
        return 0, math.inf
    if not isinstance(value, Sequence) or len(value) != 2:
        raise TypeError(f"activation must be None, 'relu' or (min, max), not {value!r}")
    return real(value[0], "activation"), real(value[1], "activation")
