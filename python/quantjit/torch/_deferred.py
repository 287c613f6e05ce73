"""Tensors whose shape, type and device are known at once, but whose values are made on demand."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

# Where these operators take such a tensor as this argument, they want only its type and device.
_WANT_NO_VALUES = {"type_as": 1, "new_empty": 0, "new_zeros": 0, "new_ones": 0, "new_full": 0}
_RESHAPED = "a folded layer's output cannot be reshaped in place; use fold_batch_norms=False"


class Deferred(Tensor):
    """It has no memory of its own, so nothing can read it without going through `computed`."""

    # The dispatcher's hook is enough, and this one would turn PyTorch's fast paths off.
    __torch_function__ = torch._C._disabled_torch_function_impl
    _compute: Callable[[], Tensor]
    _values: Tensor | None

    @classmethod
    def of(
        cls,
        shape: Sequence[int],
        dtype: torch.dtype,
        compute: Callable[[], Tensor],
        strides: Sequence[int] | None = None,
        device: torch.device | str = "cpu",
    ) -> Any:
        tensor = Tensor._make_wrapper_subclass(cls, shape, strides, dtype=dtype, device=device)
        tensor._compute, tensor._values = compute, None
        return tensor

    @property
    def is_computed(self) -> bool:
        return self._values is not None

    def computed(self) -> Tensor:
        if self._values is None:
            self._values = self._compute()
        return self._values

    @classmethod
    def __torch_dispatch__(cls, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = list(args), kwargs or {}
        if (position := _WANT_NO_VALUES.get(operator.overloadpacket.__name__)) is not None:
            args[position] = torch.empty(
                0, dtype=args[position].dtype, device=args[position].device
            )
        written = _written_by(operator, args, kwargs)
        for tensor in written:
            if isinstance(tensor, Deferred):
                tensor.before_write()
        plain_args, plain_kwargs = tree_map_only(Deferred, Deferred.computed, (args, kwargs))
        result = operator(*plain_args, **plain_kwargs)
        if any(isinstance(t, Deferred) and t.computed().shape != t.shape for t in written):
            raise RuntimeError(_RESHAPED)
        is_weight = bool(args) and isinstance(args[0], Weight)
        return tree_map_only(Tensor, args[0].guard_view, result) if is_weight else result

    def before_write(self) -> None:
        """A subclass may refuse."""

    # These bypass the dispatcher.

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        self.before_write()
        if (values.shape, values.dtype) != (self.shape, self.dtype):
            raise RuntimeError(_RESHAPED)
        self._values = plain(values)

    def numpy(self, *, force: bool = False) -> Any:
        return self.computed().numpy(force=force)

    def tolist(self) -> Any:
        return self.computed().tolist()

    def __repr__(self) -> str:
        return repr(self.computed())

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.computed().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.computed().__reduce_ex__(protocol)


class Weight(Deferred):
    """A parameter of a converted layer. A write to it would be lost, so that is an error."""

    label: str

    def before_write(self) -> None:
        raise RuntimeError(
            f"{self.label} is read-only, since its layer is converted; "
            "to leave a layer as it is, give it the precision None"
        )

    def guard_view(self, result: Tensor) -> Tensor:
        """Makes `result` read-only too, if it shares the memory of these values."""
        if self._values is None or not torch._C._is_alias_of(result, self._values):
            return result
        view = Weight.of(result.shape, result.dtype, lambda: result, result.stride(), result.device)
        view.label = self.label
        return view

    def numpy(self, *, force: bool = False) -> Any:
        array = super().numpy(force=force)
        array.flags.writeable = False
        return array


class RecentWeight:
    """Remembers the last Weight that was handed out, without keeping it alive."""

    def __init__(self) -> None:
        self._reference: Callable[[], Any] = lambda: None

    def __reduce__(self) -> tuple[Any, ...]:
        return RecentWeight, ()

    def keep(self, weight: Tensor) -> Tensor:
        self._reference = weakref.ref(weight)
        return weight

    def unread(self) -> Tensor | None:
        weight = self._reference()
        return None if weight is None or weight.is_computed else weight

    def forget(self) -> None:
        self._reference = lambda: None


def _written_by(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    parameters = operator._schema.arguments
    given = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    written = [p.name for p in parameters if p.alias_info is not None and p.alias_info.is_write]
    leaves: list[Any] = tree_leaves([given.get(name) for name in written])
    return leaves


def plain(tensor: Tensor) -> Tensor:
    return tensor.computed() if isinstance(tensor, Deferred) else tensor
