"""Translates the options that Python spells differently from C++, and checks plain arguments.

Every other option goes to the extension as it is, which checks its type and its limits.
"""

import numbers
import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from quantjit._arrays import FLOAT_TYPES

Activation = Literal["relu"] | tuple[float, float] | None
Pair = int | Sequence[int]
# Keywords for the extension, named as in src/base/options.h.
Fields = dict[str, object]


def choice(value: object, names: Sequence[str], option: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{option} must be a string, not {type(value).__name__}")
    if value not in names:
        raise ValueError(f"{option} is {value!r}, but must be one of {', '.join(names)}")
    return value


def integer(value: Any, option: str, low: int = -(2**63)) -> int:
    """Accepts an integer from `low` up to the largest int64."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{option} must be an integer, not {type(value).__name__}")
    number, high = operator.index(value), 2**63 - 1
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
    """One integer stands for both the height and the width."""
    items = value if isinstance(value, Sequence) else (value, value)
    if len(items) != 2:
        raise ValueError(f"{option} must be one integer or two, not {value!r}")
    return size(items[0], option), size(items[1], option)


def float_type(dtype: Any, option: str) -> str:
    """Takes a name, a NumPy type or a PyTorch one, and returns the name."""
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    return choice(name, FLOAT_TYPES, option)


def output(out_dtype: object, saturate: object) -> Fields:
    return {
        "out_type": float_type(out_dtype, "out_dtype"),
        "out_overflow": "saturate" if flag(saturate, "saturate") else "infinity",
    }


def clamp(activation: Activation) -> Fields:
    """A bound that is left out keeps its default, which is infinite."""
    if activation is None:
        return {}
    if isinstance(activation, str):
        choice(activation, ["relu"], "activation")
        return {"clamp_min": 0.0}
    if not isinstance(activation, Sequence) or len(activation) != 2:
        raise TypeError(f"activation must be None, 'relu' or (min, max), not {activation!r}")
    low, high = (real(bound, "activation") for bound in activation)
    return {"clamp_min": low, "clamp_max": high}
