"""Finds the batch norms that can safely be folded into the layer before them."""

import inspect
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import fx, nn

from quantjit.torch._source_code import escapes_tracing
from quantjit.torch._survey import Layer, Survey, has_hooks

_PAIRS = {(nn.Conv2d, nn.BatchNorm2d), (nn.Linear, nn.BatchNorm1d)}


def _trace(model: nn.Module) -> fx.Graph | None:
    """The graph of `forward`, or None if tracing fails or could miss a branch."""
    parameters = inspect.signature(model.forward).parameters.values()
    # A trace takes each argument for a tensor, and so misses the branch for a default of None.
    if any(p.default is not p.empty or p.kind is p.VAR_KEYWORD for p in parameters):
        return None
    tracer = fx.Tracer()
    traced = [m for m in model.modules() if m is model or not tracer.is_leaf_module(m, "")]
    if any(has_hooks(module) or escapes_tracing(module.__class__) for module in traced):
        return None
    try:
        return tracer.trace(model)
    except Exception:  # The model's own code runs on proxies, and may raise anything.
        return None


def _chains(graph: fx.Graph) -> list[tuple[str, str]]:
    """The pairs of modules that each run once, where only the second sees the first's output."""
    calls = [node for node in graph.nodes if node.op == "call_module"]
    uses = Counter(node.target for node in calls)
    uses.update(n.target.rpartition(".")[0] for n in graph.nodes if n.op == "get_attr")
    single = [node for node in calls if uses[node.target] == 1]
    return [
        (node.target, user.target)
        for node in single
        for user in node.users
        if len(node.users) == 1 and user in single
    ]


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
    graph = _trace(survey.float_copy())
    flat = set() if run_example is None else _given_matrices(survey.float_copy(), run_example)
    return {
        first: unshared[second]
        for first, second in ([] if graph is None else _chains(graph))
        if first in unshared and second in unshared
        if (type(unshared[first].module), type(unshared[second].module)) in _PAIRS
        if unshared[first].kind == "conv" or second in flat
    }
