"""A converted table's weight, which turns `x @ weight.T` into a product with the packed rows."""

from typing import Any

import torch
from torch import Tensor

from quantjit.torch._graph.exported import ExportedWeight, flatten_to_values
from quantjit.torch._graph.retrieval import table_product
from quantjit.torch._runtime.binding import Binding
from quantjit.torch._runtime.deferred import Weight
from quantjit.torch._runtime.private import is_any_autocast_enabled, without_torch_function

_TRANSPOSES = {torch.t, Tensor.t, Tensor.T.__get__, Tensor.mT.__get__}  # type: ignore[attr-defined]
_SWAPS = {torch.transpose, Tensor.transpose}
_PRODUCTS = {torch.matmul, Tensor.matmul, Tensor.__matmul__}
_MATRIX_PRODUCTS = {torch.mm, Tensor.mm}


class TableWeight(Weight):
    """Any other use reads the values, as with every Weight."""

    binding: Binding
    _transpose_of: "TableWeight | None" = None

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        with without_torch_function():
            if (result := _without_values(function, args, kwargs or {})) is not None:
                return result
        return cls._with_values(function, types, args, kwargs or {})

    @classmethod
    def _with_values(cls, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        with without_torch_function():
            return function(*args, **kwargs)

    def transposed(self) -> "TableWeight":
        if self._transpose_of is not None:
            return self._transpose_of
        form = self.shape[::-1], self.dtype, self.device
        view = type(self).of(self._label, *form, lambda: self.computed().T, self.stride()[::-1])
        view.binding, view._transpose_of = self.binding, self
        return view

    @property
    def is_transposed(self) -> bool:
        return self._transpose_of is not None


class ExportedTableWeight(TableWeight):
    _with_values = ExportedWeight.__torch_function__


flatten_to_values(ExportedTableWeight)


class CompiledTableWeight(Tensor):
    """The same under `torch.compile`. It has values, which the compiler drops if they go unused."""

    binding: Binding
    is_transposed: bool

    @classmethod
    def of(cls, values: Tensor, binding: Binding, is_transposed: bool = False) -> Tensor:
        weight = values.as_subclass(cls)
        weight.binding, weight.is_transposed = binding, is_transposed
        return weight

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        with without_torch_function():
            result = _without_values(function, args, kwargs or {})
            return function(*args, **(kwargs or {})) if result is None else result

    def transposed(self) -> Tensor:
        return self.of(self.t(), self.binding, not self.is_transposed)


def _product(x: Any, weight: Any, is_transposed: bool) -> Tensor | None:
    """`x` times the table's transpose, if that is what is asked for and it needs no values."""
    is_plain = torch.is_tensor(x) and not isinstance(x, Weight | CompiledTableWeight)
    if not is_plain or x.is_nested or x.layout != torch.strided or is_any_autocast_enabled():
        return None
    rows, dim = weight.shape[::-1] if is_transposed else weight.shape
    fits = (x.dtype, x.device, x.shape[-1:]) == (weight.dtype, weight.device, (dim,))
    if not fits or weight.is_transposed != is_transposed or weight.binding.target.source is None:
        return None
    result: Tensor = table_product(weight.binding, x, [rows, dim])
    return result


def _without_values(function: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
    if function is torch.nn.functional.linear:
        args = *args, *(kwargs[name] for name in ("input", "weight", "bias") if name in kwargs)
    elif kwargs:
        return None
    if function in _TRANSPOSES:
        return args[0].transposed()
    if function in _SWAPS and args[1:] in ((0, 1), (1, 0), (-1, -2), (-2, -1)):
        return args[0].transposed()
    if len(args) < 2 or not isinstance(weight := args[1], TableWeight | CompiledTableWeight):
        return None
    if function in _PRODUCTS or (function in _MATRIX_PRODUCTS and args[0].dim() == 2):
        return _product(args[0], weight, True)
    if (
        function is torch.nn.functional.linear
        and (product := _product(args[0], weight, False)) is not None
    ):
        return product if len(args) == 2 or args[2] is None else product + args[2]
    return None
