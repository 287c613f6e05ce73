"""What tables and plans share."""

from typing import Any, Generic, NoReturn, TypeVar, overload

from quantjit._arrays import Array, Buffer, Data, Out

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

    def __copy__(self: Self) -> Self:
        return self

    def __deepcopy__(self: Self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a quantjit {type(self).__name__} cannot be pickled; "
            "use quantjit.save, or quantjit.torch.save for a model"
        )


class Plan(Handle[Core]):
    __slots__ = ()

    @property
    def isa(self) -> str:
        """The instruction set that this runs on."""
        core: Any = self._core
        return str(core.isa)

    @property
    def isa_reason(self) -> str:
        """Why it runs on that one, for logs."""
        core: Any = self._core
        return str(core.isa_reason)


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
