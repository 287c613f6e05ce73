"""Float functions whose translations lose the small results, or the exact ones.

ONNX Runtime's sigmoid is accurate only beside 1, so it ranks rare events wrongly. A logarithm or a
remainder that becomes an id must be exact where PyTorch's is. In float64, plain formulas suffice.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

_aten = torch.ops.aten
_NEGLIGIBLE = 1e-8  # Below this, log(1 + x) and exp(x) - 1 equal x in float32.


def _in_float64(formula: Callable[..., Tensor], x: Tensor, *rest: Any, **named: Any) -> Tensor:
    dtype = x.dtype if x.is_floating_point() else torch.get_default_dtype()
    return formula(x.double(), *rest, **named).to(dtype)


def _logarithm(x: Tensor, base: int) -> Tensor:
    return x.log() / torch.full((), base, dtype=torch.float64).log()


def _log1p(x: Tensor) -> Tensor:
    return x.where(x.abs() < _NEGLIGIBLE, (1 + x).log())


def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    return x.where(x * beta > threshold, _log1p((x * beta).exp()) / beta)


_FORMULAS: dict[Any, Callable[..., Tensor]] = {
    _aten.expm1.default: lambda x: x.where(x.abs() < _NEGLIGIBLE, x.exp() - 1),
    _aten.log1p.default: _log1p,
    _aten.log2.default: partial(_logarithm, base=2),
    _aten.log10.default: partial(_logarithm, base=10),
    _aten.log_sigmoid.default: lambda x: -_softplus(-x),
    _aten.softplus.default: _softplus,
}


def remainder(a: Tensor, b: Tensor) -> Tensor:
    """ONNX's Mod is exact, but has the sign of the dividend."""
    rest = torch.fmod(a, b)
    return rest.where((rest == 0) | ((rest < 0) == (b < 0)), rest + b)


def floor_divide(a: Tensor, b: Tensor) -> Tensor:
    return ((a - remainder(a, b)) / b).round()


def _mean(x: Tensor, axes: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    """The mean of nothing is NaN, where ONNX Runtime gives 0."""
    axes = axes if axes and x.dim() else range(x.dim())
    count = math.prod(x.shape[axis] for axis in axes)
    return (
        NotImplemented
        if isinstance(count, int)
        else x.sum(list(axes), keepdim, dtype=dtype) / count
    )


def _sign(x: Tensor) -> Any:
    """The sign of NaN is 0, where ONNX Runtime gives NaN."""
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype) if x.is_floating_point() else NotImplemented


def translations() -> dict[Any, Callable[..., Any]]:
    return {op: partial(_in_float64, formula) for op, formula in _FORMULAS.items()} | {
        _aten.sigmoid.default: lambda x: 1 / (1 + (-x).exp()),
        _aten.sign.default: _sign,
        _aten.mean.default: _mean,
        _aten.mean.dim: _mean,
    }
