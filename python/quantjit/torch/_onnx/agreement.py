"""Decides whether a graph's outputs are those of the converted model."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from quantjit.torch._onnx.inputs import Request
from quantjit.torch._onnx.reference import Reference

_TOLERANCE = 1e-3
# ONNX Runtime rounds differently from PyTorch. An int8 layer, or a tie in a top-k, can turn that
# into a large difference. Disturbing the model slightly shows how large it can be.
_DISTURBED_RUNS = 16
_NOISE_MARGIN = 3


def _typical_size(values: Tensor) -> float:
    """The median, so that a few masked scores of -1e9 hide nothing."""
    sizes = values[values.isfinite() & (values != 0)].double().abs()
    return float(sizes.median()) if len(sizes) else 0.0


def _excess(result: Tensor, expected: Tensor, typical: float) -> float:
    """The largest difference beyond what rounding explains."""
    differs = (result != expected) & ~(result.isnan() & expected.isnan())
    if not differs.any():
        return 0.0
    wanted = expected[differs].double()
    gaps = (result[differs].double() - wanted).abs()
    if not expected.is_floating_point():
        return max(float(gaps.max()), 1.0)
    allowed = max(_TOLERANCE, 4 * torch.finfo(expected.dtype).eps) * (wanted.abs() + typical)
    return float((gaps - allowed).nan_to_num(torch.inf, torch.inf).clamp(min=0).max())


class Agreement:
    def __init__(self, model: Reference, example_outputs: Mapping[str, Tensor]) -> None:
        self._model, self._outputs = model, list(example_outputs)
        self._typical = list(map(_typical_size, example_outputs.values()))

    def _excesses(self, results: Sequence[Tensor], expected: Sequence[Tensor]) -> list[float]:
        return [
            _excess(result, wanted, max(typical, _typical_size(wanted)))
            if result.shape == wanted.shape
            else 0.0
            for result, wanted, typical in zip(results, expected, self._typical, strict=True)
        ]

    def difference(
        self, request: Request, results: Sequence[Tensor], expected: Sequence[Tensor]
    ) -> str | None:
        if len(results) != len(expected):
            return f"the graph has {len(results)} outputs, but the model {len(expected)}"
        for name, result, wanted in zip(self._outputs, results, expected, strict=True):
            if (result.shape, result.dtype) != (wanted.shape, wanted.dtype):
                found, right = (f"{x.dtype} {tuple(x.shape)}" for x in (result, wanted))
                return f"{name} is {found} in the graph, but {right} in the model"
        gaps = {i: gap for i, gap in enumerate(self._excesses(results, expected)) if gap > 0}
        for _ in range(_DISTURBED_RUNS):
            if not gaps:
                break
            disturbed = self._model.outputs_for(request, is_disturbed=True)
            noise = self._excesses(disturbed or expected, expected)
            gaps = {i: gap for i, gap in gaps.items() if gap > _NOISE_MARGIN * noise[i]}
        faults = (f"{self._outputs[i]} differs by more than {gap:.3g}" for i, gap in gaps.items())
        return ", ".join(faults) or None
