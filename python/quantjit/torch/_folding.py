"""Finds the batch norms that are worth folding into the layer before them.

That is where nothing else seems to use the layer's output. A wrong guess gives no wrong result; see
_folded.py.
"""

import dis
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

import torch
from torch import fx, nn

from quantjit.torch._objects import ObjectGraph
from quantjit.torch._survey import Layer, Survey, has_hooks

_PAIRS = {(nn.Conv2d, nn.BatchNorm2d), (nn.Linear, nn.BatchNorm1d)}
Chains = set[tuple[str, str]]


class _TensorProxy(fx.Proxy):
    """Passes for a tensor in the model's own type tests, so the trace takes the true branch."""

    @property  # type: ignore[misc,unused-ignore]
    def __class__(self) -> type:
        caller = sys._getframe(1)
        is_pytorch = caller.f_globals.get("__name__", "").startswith("torch.")
        return _TensorProxy if is_pytorch else torch.Tensor  # type: ignore[no-any-return,unused-ignore]


class _Tracer(fx.Tracer):
    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _TensorProxy(node, self)


@contextmanager
def _recording_code() -> Iterator[set[CodeType]]:
    """Collects the functions that run, apart from PyTorch's and Python's own."""
    executed: set[CodeType] = set()

    def record(frame: FrameType, *_: object) -> None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("torch", "quantjit") and package not in sys.stdlib_module_names:
            executed.add(frame.f_code)

    before = sys.gettrace()
    sys.settrace(record)
    try:
        yield executed
    finally:
        sys.settrace(before)


def _asks_for_exact_types(code: CodeType) -> bool:
    """Neither a proxy nor a fold's wrapper can answer `type(y)` as a tensor would."""
    return any((i.opname, i.argval) == ("LOAD_GLOBAL", "type") for i in dis.get_instructions(code))


def _chains(model: nn.Module, absent: Collection[str] = ()) -> Chains | None:
    """The pairs of modules that each run once, where only the second sees the first's output.

    The arguments in `absent` are None. The result is None if the model cannot be traced so.
    """
    try:
        with _recording_code() as executed:
            graph = _Tracer().trace(model, dict.fromkeys(absent))
    except Exception:  # The model's own code runs on proxies, and may raise anything.
        return None
    if any(map(_asks_for_exact_types, executed)):
        return set()
    calls = [node for node in graph.nodes if node.op == "call_module"]
    uses = Counter(node.target for node in calls)
    uses.update(n.target.rpartition(".")[0] for n in graph.nodes if n.op == "get_attr")
    kept = {
        value.node for value in ObjectGraph(model).objects.values() if type(value) is _TensorProxy
    }
    single = [node for node in calls if uses[node.target] == 1]
    return {
        (node.target, user.target)
        for node in single
        for user in node.users
        if len(node.users) == 1 and user in single and node not in kept
    }


def _chains_for_any_arguments(survey: Survey) -> Chains:
    model = survey.float_copy()
    traced = [m for m in model.modules() if m is model or not _Tracer().is_leaf_module(m, "")]
    if any(map(has_hooks, traced)):
        return set()
    chains = _chains(model) or set()
    # A trace takes each argument for a tensor, and so misses a branch for None.
    for name in list(inspect.signature(model.forward).parameters)[1:] if chains else ():
        if (without := _chains(survey.float_copy(), [name])) is not None:
            chains &= without
    return chains


def _given_matrices(model: nn.Module, run: Callable[[nn.Module], Any]) -> set[str]:
    """The names of the BatchNorm1d modules whose input is a matrix.

    A 3-D input has its channels on axis 1 but a linear layer's outputs on axis 2, so it rules out
    folding.
    """
    names = set()
    for name, module in model.named_modules():
        if type(module) is nn.BatchNorm1d:
            module.register_forward_hook(
                lambda _, __, y, name=name: names.add(name) if y.dim() == 2 else None
            )
    with torch.no_grad():
        run(model)
    return names


def find_folds(
    survey: Survey, layers: Collection[Layer], run_example: Callable[[nn.Module], Any] | None
) -> dict[str, Layer]:
    """Maps the name of a layer to the batch norm that can be folded into it."""
    unshared = {layer.name: layer for layer in layers if len(layer.names) == 1}
    if not any(layer.kind == "norm" for layer in layers):
        return {}
    flat = set() if run_example is None else _given_matrices(survey.float_copy(), run_example)
    return {
        first: unshared[second]
        for first, second in sorted(_chains_for_any_arguments(survey))
        if first in unshared and second in unshared
        if (type(unshared[first].module), type(unshared[second].module)) in _PAIRS
        if unshared[first].kind == "conv" or second in flat
    }
