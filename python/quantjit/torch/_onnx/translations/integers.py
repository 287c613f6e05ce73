"""Integer arithmetic that is right for every int64.

PyTorch's exporter divides integers in floating point. ONNX Runtime's Div and Mod kill the process
for a divisor of zero.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from quantjit.torch._onnx.nodes import DOMAIN
from quantjit.torch._onnx.translations import floats

_aten = torch.ops.aten
_ON_FLOATS = {"floor_divide": floats.floor_divide, "floor_remainder": floats.remainder}


def is_integer(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)


def _tensor(value: Any, dtype: torch.dtype) -> Tensor:
    return value if isinstance(value, Tensor) else torch.full((), value, dtype=dtype)


def integer_node(operation: str, a: Any, b: Any) -> Any:
    """Runs one of the operations in integrations/onnxruntime/integer_kernel.cc."""
    dtype = torch.result_type(a, b)
    if not is_integer(dtype):
        formula = _ON_FLOATS.get(operation)
        return (
            formula(_tensor(a, dtype).to(dtype), _tensor(b, dtype).to(dtype))
            if formula
            else NotImplemented
        )
    a, b = _tensor(a, torch.int64), _tensor(b, torch.int64)
    a, b = a.to(dtype).long(), b.to(dtype).long()
    if b.dim() > 0:
        a, b = torch.broadcast_tensors(a, b)
    attributes: Any = {"operation": operation}
    result = torch.onnx.ops.symbolic(
        f"{DOMAIN}::Integer", [a, b], attributes, dtype=torch.int64, shape=a.shape, version=1
    )
    return result.to(dtype)


def _divide(a: Any, b: Any, *, rounding_mode: str | None = None) -> Any:
    return integer_node(f"{rounding_mode}_divide", a, b) if rounding_mode else NotImplemented


def translations() -> dict[Any, Callable[..., Any]]:
    operations = {
        "floor_divide": [_aten.floor_divide.default, _aten.floor_divide.Scalar],
        "floor_remainder": [
            _aten.remainder.Tensor,
            _aten.remainder.Scalar,
            _aten.remainder.Scalar_Tensor,
        ],
        "trunc_remainder": [_aten.fmod.Tensor, _aten.fmod.Scalar],
        "power": [_aten.pow.Tensor_Tensor, _aten.pow.Tensor_Scalar, _aten.pow.Scalar],
        "shift_left": _shifts(_aten.__lshift__, _aten.bitwise_left_shift),
        "shift_right": _shifts(_aten.__rshift__, _aten.bitwise_right_shift),
    }
    table = {op: partial(integer_node, name) for name, ops in operations.items() for op in ops}
    return table | {_aten.div.Tensor_mode: _divide, _aten.div.Scalar_mode: _divide}


def _shifts(operator: Any, function: Any) -> list[Any]:
    return [
        operator.Tensor,
        operator.Scalar,
        function.Tensor,
        function.Tensor_Scalar,
        function.Scalar_Tensor,
    ]
