"""A converted layer's parameters, whose values are made only when they are read."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor, nn

from quantjit.torch._runtime import private

# Where these operators take a weight as this argument, they want only its type and device.
_WANT_NO_VALUES = {"type_as": 1, "new_empty": 0, "new_zeros": 0, "new_ones": 0, "new_full": 0}
_NEED_NO_WEIGHTS = ("new", "type_as", "to", "requires_grad")
Self = TypeVar("Self", bound="Weight")


class Weight(Tensor):
    """It has no memory of its own, so nothing can read it without going through `computed`.

    A write to it would be lost, so that is an error.
    """

    # The dispatcher's hook is enough, and this one would turn PyTorch's fast paths off.
    __torch_function__ = private.no_torch_function
    _label: str
    _compute: Callable[[], Tensor]
    _cached: Tensor | None

    @classmethod
    def of(
        cls: type[Self],
        label: str,
        shape: Sequence[int],
        dtype: torch.dtype,
        device: torch.device,
        compute: Callable[[], Tensor],
        strides: Sequence[int] | None = None,
    ) -> Self:
        weight = private.make_wrapper_subclass(cls, shape, strides, dtype=dtype, device=device)
        weight._label, weight._compute, weight._cached = label, compute, None
        return weight

    def computed(self) -> Tensor:
        if self._cached is None:
            self._cached = self._compute()
        return self._cached

    @classmethod
    def __torch_dispatch__(cls, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = list(args), kwargs or {}
        if (position := _WANT_NO_VALUES.get(operator.overloadpacket.__name__)) is not None:
            like = args[position]
            args[position] = torch.empty(0, dtype=like.dtype, device=like.device)
        for tensor in _written_by(operator, args, kwargs):
            if isinstance(tensor, Weight):
                tensor._refuse_write()
        plain_args, plain_kwargs = with_values((args, kwargs))
        result = operator(*plain_args, **plain_kwargs)
        is_weight = bool(args) and isinstance(args[0], Weight)
        return private.tree_map_only(Tensor, args[0]._guarded, result) if is_weight else result

    def _refuse_write(self, *_: object) -> NoReturn:
        raise RuntimeError(
            f"{self._label} is read-only, since its layer is converted; "
            "to leave a layer as it is, give it the precision None"
        )

    def _guarded(self, result: Tensor) -> Tensor:
        """Makes `result` read-only too, if it shares the memory of these values."""
        if self._cached is None or not private.is_alias_of(result, self._cached):
            return result
        form = result.shape, result.dtype, result.device
        return Weight.of(self._label, *form, lambda: result, result.stride())

    # These bypass the dispatcher.

    data = property(Tensor.detach, _refuse_write)
    requires_grad = property(lambda _: False, lambda self, wanted: self.requires_grad_(wanted))

    def requires_grad_(self, requires_grad: bool = True) -> "Weight":
        return self._refuse_write() if requires_grad else self

    def numpy(self, *, force: bool = False) -> Any:
        array = self.computed().numpy(force=force)
        array.flags.writeable = False
        return array

    def tolist(self) -> Any:
        return self.computed().tolist()

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.computed())

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.computed().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.computed().__reduce_ex__(protocol)


class Placeholder(nn.Parameter):
    """A converted layer's only parameter. It is empty, and tells the layer's type and device.

    Code that trains or computes with all parameters would miss the weights, so that is an error.
    """

    @classmethod
    def of(cls, dtype: torch.dtype, device: torch.device) -> "Placeholder":
        return cls(torch.empty(0, dtype=dtype, device=device), False)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_compiling():
            with private.without_torch_function():
                return function(*args, **(kwargs or {}))
        is_property = function.__name__ in ("__get__", "__set__")
        name = getattr(function.__self__, "__name__", "") if is_property else function.__name__
        if name in ("data", "detach") and len(args) == 1:
            return args[0]
        with private.without_torch_function():
            result = function(*args, **(kwargs or {}))
            is_trained = name.startswith("requires_grad") and args[0].requires_grad
            if is_trained:
                args[0].requires_grad = False
        if is_trained or (isinstance(result, Tensor) and not name.startswith(_NEED_NO_WEIGHTS)):
            raise RuntimeError("a model's parameters() lack the weights of its converted layers")
        return result

    def __deepcopy__(self, memo: object) -> "Placeholder":
        return self.of(self.dtype, self.device)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.of, (self.dtype, self.device)


class RecentWeight:
    """Remembers the last Weight that was handed out, without keeping it alive."""

    def __init__(self) -> None:
        self.forget()

    def __reduce__(self) -> tuple[Any, ...]:
        return RecentWeight, ()

    def keep(self, weight: Weight) -> Weight:
        self._reference: Callable[[], Weight | None] = weakref.ref(weight)
        return weight

    def unread(self) -> Weight | None:
        weight = self._reference()
        return weight if weight is not None and weight._cached is None else None

    def forget(self) -> None:
        self._reference = lambda: None


def _written_by(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    parameters = operator._schema.arguments
    given = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    written = [p.name for p in parameters if p.alias_info is not None and p.alias_info.is_write]
    return private.tree_leaves([given.get(name) for name in written])


def with_values(tree: Any) -> Any:
    """Replaces each Weight in a tensor, or in nested containers of tensors, by its values."""
    return private.tree_map_only(Weight, Weight.computed, tree)
