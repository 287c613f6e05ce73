"""Several linear layers in one call."""

from collections.abc import Iterable

from quantjit import _core, _options
from quantjit._cuda import Device
from quantjit._handle import Layer
from quantjit._linear import Linear


class LinearChain(Layer[_core.LinearChain]):
    """A plan that gives the bits of calling its layers in turn, and shares their weights.

    It takes a block of rows through all layers before the next block, so the results in between
    stay in the cache.

    Args:
        cross_every: Makes it a cross network of DCN. After each group of this many layers, the
            result y becomes `x0 * y + x`, where x0 is the chain's input and x the group's.
    """

    __slots__ = ()

    def __init__(self, layers: Iterable[Linear], *, cross_every: int | None = None) -> None:
        layers = list(layers)
        for layer in layers:
            if not isinstance(layer, Linear):
                raise TypeError(f"each layer must be a Linear, not {type(layer).__name__}")
        group = 0 if cross_every is None else _options.integer(cross_every, "cross_every", low=1)
        self._core = _core.LinearChain.create([layer._core for layer in layers], group)

    @property
    def layers(self) -> list[Linear]:
        """The layers, in their order."""
        return [Linear._of(core) for core in self._core.layers]

    def _moved_to(self, device: Device) -> "LinearChain":
        moved = (layer.to(device) for layer in self.layers)
        return LinearChain(moved, cross_every=self._core.cross_every or None)

    def __repr__(self) -> str:
        sizes = [self.layers[0].in_features, *(layer.out_features for layer in self.layers)]
        return f"LinearChain({' -> '.join(map(str, sizes))}, {self._where()})"
