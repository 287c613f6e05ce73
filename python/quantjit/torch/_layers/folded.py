"""A layer with the batch norm after it folded into its weights.

The folded plan runs where the batch norm is known to get the layer's output: in a `Sequential`
that holds the two side by side, and in a pair that the user has named. Called in any other way,
each module gives its own result. The layer's own plan is then made from the folded one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from quantjit._arrays import Array
from quantjit.torch._graph import operators
from quantjit.torch._layers.dense import BatchNorm, Conv2d, Linear, Product
from quantjit.torch._runtime.binding import Binding, Target
from quantjit.torch._runtime.plans import Unfolding
from quantjit.torch._runtime.private import is_intercepted


class FoldedBatchNorm(BatchNorm):
    """Its plans are None if it comes from a file of release 0.1, which lacks its parameters."""

    def __init__(self, source: Any, plan: Any, last_plan: Any) -> None:
        super().__init__(source, plan, last_plan)
        self.__dict__["named_layer"] = None  # The layer of a named pair, which is not a child.

    def entries(self) -> dict[str, Any]:
        # No plan has the module's own name, so that a reader of the file does not apply it again.
        own = {f".unfolded{end}": plan for end, plan in super().entries().items() if plan}
        return {".folded": np.array(self.dimensions[:1])} | own

    def _values(self, name: str, shape: Sequence[int]) -> Tensor:
        if self.plan is None:
            raise RuntimeError(f"the file lacks the parameters of the folded {self.source_name}")
        return super()._values(name, shape)

    def forward(self, input: Tensor) -> Tensor:
        if self.plan is None:
            self._check(input)
            if input.dim() != self.dimensions[0]:
                raise self._error(ValueError, f"it was folded for {self.dimensions[0]} dimensions")
            return input
        is_done = self.named_layer is not None and self.named_layer.runs_folded(input)
        return input if is_done else super().forward(input)


class FoldedLayer(Product):
    """`plan` gives the batch norm's result, and `own_bias` is the bias before folding."""

    def __init__(
        self, source: Any, plan: Any, norm: FoldedBatchNorm, own_bias: Array, is_named: bool
    ) -> None:
        super().__init__(source, plan)
        self.__dict__["norm"] = norm  # It is not a child.
        self._unfolded = Binding(Target(Unfolding(plan, norm.plan, own_bias)))
        self.is_named = is_named
        norm.__dict__["named_layer"] = self if is_named else None

    def entries(self) -> dict[str, Any]:
        return super().entries() | {".unfolded_bias": self._unfolded.target.source.bias}

    def _values(self, name: str, shape: Sequence[int]) -> Tensor:
        return operators.parameter(self._unfolded, self._PARAMETERS.index(name), shape, self._dtype)

    def runs_folded(self, input: Tensor) -> bool:
        """With three dimensions, a BatchNorm1d's channels are not a linear layer's outputs."""
        norm = self.norm
        fits = isinstance(input, Tensor) and input.dim() == norm.dimensions[0]
        return fits and not (norm.training or is_intercepted(self) or is_intercepted(norm))

    def forward(self, input: Tensor) -> Tensor:
        is_folded = self.is_named and self.runs_folded(input)
        return self.run(self._binding if is_folded else self._unfolded, input)


class FoldedLinear(FoldedLayer, Linear):
    pass


class FoldedConv2d(FoldedLayer, Conv2d):
    pass


FOLDED_LAYERS: dict[str, type[FoldedLayer]] = {"linear": FoldedLinear, "conv": FoldedConv2d}
