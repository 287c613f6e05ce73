"""What tables and plans share."""

from typing import Any, Generic, NoReturn, TypeVar, overload

from quantjit import _cuda
from quantjit._arrays import Array, Buffer, Data, Out
from quantjit._cuda import Device

Core = TypeVar("Core")
Self = TypeVar("Self", bound="Handle[Any]")


class Handle(Generic[Core]):
    """Holds an immutable object of the extension, so threads and copies may share it."""

    __slots__ = ("__weakref__", "_core")
    _core: Core

    @classmethod
    def _of(cls: type[Self], core: Any) -> Self:
        """Wraps an object that the extension has already made, without calling `__init__`."""
        handle = cls.__new__(cls)
        handle._core = core
        return handle

    @property
    def device(self) -> str:
        """Where this is: "cpu", or a GPU such as "cuda:0"."""
        core: Any = self._core
        return str(core.device)

    def to(self: Self, device: Device) -> Self:
        """A copy on that device, which gives the same bits, or this one if it is there already."""
        return self if _cuda.name_of(device) == self.device else self._moved_to(device)

    def _moved_to(self: Self, device: Device) -> Self:
        core: Any = self._core
        return self._of(core.to(**_cuda.fields(device)))

    def __copy__(self: Self) -> Self:
        return self

    def __deepcopy__(self: Self, memo: dict[Any, Any]) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a quantjit {type(self).__name__} cannot be pickled; store tables and layers "
            "with quantjit.save, or a model with quantjit.torch.save"
        )


class Plan(Handle[Core]):
    __slots__ = ()

    @property
    def isa(self) -> str:
        """The instruction set that this runs on, if it is on the CPU."""
        core: Any = self._core
        return str(core.isa)

    @property
    def isa_reason(self) -> str:
        """Why it runs on that one, for logs."""
        core: Any = self._core
        return str(core.isa_reason)

    def _where(self) -> str:
        return f"isa={self.isa!r}" if self.device == "cpu" else f"device={self.device!r}"


class Layer(Plan[Core]):
    """A plan with one input."""

    __slots__ = ()

    @overload
    def __call__(self, x: Data, *, out: None = None) -> Array: ...
    @overload
    def __call__(self, x: Data, *, out: Out) -> Out: ...
    def __call__(self, x: Data, *, out: Buffer | None = None) -> Any:
        """Returns the layer's output, in `out` if that is given."""
        core: Any = self._core
        return core.run(x, out)
