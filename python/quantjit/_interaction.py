"""The dot interaction."""

from typing import Any, Literal

from quantjit import _core, _cuda
from quantjit._arrays import Buffer, Data
from quantjit._cuda import Device
from quantjit._handle import Plan


class DotInteraction(Plan[_core.Interaction]):
    """A plan for the dot products of all pairs of a sample's features, as in DLRM.

    Args:
        features: How many a sample has, each of `dim` values.
        first_feature: With "prepend", a row of the output starts with the first feature itself.
        isa: One of `available_isas()`; the fastest by default.
    """

    __slots__ = ()

    def __init__(
        self,
        features: int,
        dim: int,
        *,
        first_feature: Literal["omit", "prepend"] = "omit",
        isa: str | None = None,
        device: Device = "cpu",
    ) -> None:
        self._core = _core.Interaction.create(
            features=features, dim=dim, first_feature=first_feature, isa=isa, **_cuda.fields(device)
        )

    def __call__(self, x: Data, *, first: Data | None = None, out: Buffer | None = None) -> Any:
        """Returns (batch, out_features) of float32, in `out` if that is given.

        `x` is (batch, features * dim) or (batch, features, dim). The pairs come in the order
        (0, 1), (0, 2), ..., (1, 2), .... A given `first` is the first feature, and `x` the others.
        """
        return self._core.run(x, first, out)

    @property
    def out_features(self) -> int:
        """The number of pairs, and `dim` more if the first feature is prepended."""
        return self._core.outputs

    def __repr__(self) -> str:
        return f"DotInteraction({self._core.features}, {self._core.dim}, {self._where()})"
