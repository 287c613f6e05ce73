"""Runs a traced graph beside its model, and finds the conditions that the graph must check."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import sympy
from torch import Tensor

from quantjit.torch._onnx.agreement import Agreement
from quantjit.torch._onnx.conditions import (
    Condition,
    broken_by,
    is_not_empty,
    rules_out_few_sizes,
    symbol_of,
    text_of,
)
from quantjit.torch._onnx.inputs import Request
from quantjit.torch._onnx.reference import Reference
from quantjit.torch._onnx.session import ABORTED, Session
from quantjit.torch._onnx.tracing import Trace
from quantjit.torch._onnx.variants import Axis, Variants, axes_of, distinct, shapes_text


def _other_sizes(size: int) -> tuple[int, ...]:
    return 1, 2, 3, abs(size - 1), size + 1, 2 * size, 0


def _tied_groups(sizes: Mapping[Axis, int], conditions: Sequence[Condition]) -> list[set[Axis]]:
    """Axes change together if they have the same size, and an equation links them."""
    groups = {axis: {axis} for axis in sizes}
    for equation in (condition for condition in conditions if isinstance(condition, sympy.Eq)):
        linked = [axis for axis in sizes if symbol_of(axis) in equation.free_symbols]
        if len({sizes[axis] for axis in linked}) == 1:
            merged = set().union(*(groups[axis] for axis in linked))
            groups |= dict.fromkeys(merged, merged)
    return [group for axis, group in groups.items() if axis == min(group)]


class Check:
    def __init__(
        self, model: Reference, variants: Variants, trace: Trace, outputs: Mapping[str, Tensor]
    ) -> None:
        self._reference, self._variants, self._trace = model, variants, trace
        self._example, self._example_outputs = variants.example, list(outputs.values())
        self._agreement = Agreement(model, outputs)
        self.refused: list[str] = []  # Conditions that turn away requests which the model takes.

    def _requests(self) -> Iterator[Request]:
        sizes = {a: n for a, n in self._variants.sizes.items() if a not in self._trace.fixed}
        yield self._example
        others = {axis: _other_sizes(size) for axis, size in sizes.items()}
        groups = [*_tied_groups(sizes, self._trace.conditions), set(sizes)]
        for step, group in product(range(len(_other_sizes(0))), groups):
            yield self._variants.resized({axis: others[axis][step] for axis in group})

    def _fault(
        self, session: Session, request: Request, expected: Any, may_refuse: bool = False
    ) -> str | None:
        results = session.run(request)
        if isinstance(results, str):
            is_fault = results == ABORTED or (expected is not None and not may_refuse)
            return results if is_fault else None
        return expected and self._agreement.difference(request, results, expected)

    def require_right_answers(self, session: Session) -> None:
        """`session` runs the final graph. It may refuse a request without content."""
        if fault := self._fault(session, self._example, self._example_outputs):
            raise _wrong_graph(self._example, fault)
        for request in self._variants.without_content():
            expected = self._reference.outputs_for(request)
            if expected and any(output.isnan().any() for output in expected):
                expected = None  # PyTorch's own paths disagree on attention without keys.
            if fault := self._fault(session, request, expected, may_refuse=True):
                raise _wrong_graph(request, f"with an input of zeros, {fault}")

    def conditions(self, session: Session) -> list[Condition]:
        """`session` runs the graph without any check.

        PyTorch often assumes that a size is not 0 or 1, only to know how tensors lie in memory.
        Such a condition is dropped if the graph is right for each request here that breaks it.
        """
        small = list(filter(rules_out_few_sizes, self._trace.conditions))
        needed = [condition for condition in self._trace.conditions if condition not in small]
        untested = list(small)
        for request in distinct(self._requests()):
            if any(request[name].shape[i] != n for (name, i), n in self._trace.fixed.items()):
                continue
            expected, is_empty = self._reference.outputs_for(request), _empty_axes(request)
            if not (broken := broken_by(request, needed)):
                fault, broken = self._fault(session, request, expected), broken_by(request, small)
                if expected is not None and not fault:
                    untested = [condition for condition in untested if condition not in broken]
                    continue
                if is_empty:
                    broken = [sympy.Or(*map(is_not_empty, is_empty))] if fault else []
                if fault and (not broken or request is self._example):
                    raise _wrong_graph(request, fault)
                needed += broken
            if expected is not None and not is_empty:
                self.refused += map(text_of, broken)
        return list(dict.fromkeys([*needed, *untested]))


def _empty_axes(request: Request) -> list[Axis]:
    return [axis for axis in axes_of(request) if request[axis.input].shape[axis.number] == 0]


def _wrong_graph(request: Request, fault: str) -> RuntimeError:
    return RuntimeError(f"the exported graph is wrong for {shapes_text(request)}: {fault}")
