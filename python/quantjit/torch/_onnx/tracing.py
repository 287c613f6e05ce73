"""Traces a model into an ONNX graph, and finds the sizes for which that graph is right."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.export import Dim
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from quantjit.torch._graph.dispatch import intercepting
from quantjit.torch._onnx.conditions import Condition, symbol_of
from quantjit.torch._onnx.inputs import FlatModel, Request
from quantjit.torch._onnx.nodes import Nodes
from quantjit.torch._onnx.translations import (
    RecurrentNodes,
    mend_operators,
    padding_to_any_length,
    translated,
)
from quantjit.torch._onnx.variants import Axis, axes_of
from quantjit.torch._runtime import private

# This is the first with an Attention operator.
_OPSET = 23
# PyTorch compares sizes with the largest int64, which stands for "to the end" in a slice.
_UNREACHABLE_SIZE = 1 << 62


@dataclass(frozen=True)
class Trace:
    model: Any  # Of onnxscript.ir.
    conditions: list[Condition]
    fixed: dict[Axis, int]  # ONNX Runtime itself checks these sizes.


def _unknown_input(name: str, inputs: Sequence[str]) -> ValueError:
    return ValueError(f"dynamic_shapes names {name}, but the inputs are {', '.join(inputs)}")


def _by_input(name: str, given: Any, inputs: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """`given` has the structure of the argument, down to the axes of each tensor."""
    inner = [other for other in inputs if other.startswith(f"{name}.")]
    if name in inputs:
        yield name, given
    elif given is None:
        yield from ((other, None) for other in inner)
    elif inner and isinstance(given, Mapping | Sequence):
        for key, part in given.items() if isinstance(given, Mapping) else enumerate(given):
            yield from _by_input(f"{name}.{key}", part, inputs)
    else:
        raise _unknown_input(name, inputs)


def wanted_sizes(flat: FlatModel, dynamic_shapes: Any) -> dict[Axis, Any]:
    """A `Dim` for each axis, or None if its size is to be fixed."""
    sizes: dict[Axis, Any] = dict.fromkeys(axes_of(flat.example), Dim.AUTO)
    if not isinstance(dynamic_shapes, Mapping):
        if dynamic_shapes is not None and len(dynamic_shapes) != len(flat.argument_names):
            raise ValueError("dynamic_shapes must be a dict, or have one entry for each argument")
        dynamic_shapes = dict(zip(flat.argument_names, dynamic_shapes or (), strict=False))
    for argument, given in dynamic_shapes.items():
        if argument not in (*flat.argument_names, *flat.example):
            raise _unknown_input(argument, list(flat.example))
        for name, axes in _by_input(argument, given, list(flat.example)):
            dims = dict(axes if isinstance(axes, Mapping) else enumerate(axes or ()))
            for number in range(flat.example[name].dim()):
                dim = dims.pop(number, None)
                sizes[Axis(name, number)] = None if dim == Dim.STATIC else dim
            if dims:
                raise ValueError(f"dynamic_shapes names axis {min(dims)}, which {name} lacks")
    return sizes


def _program(flat: FlatModel, example: Request, nodes: Nodes, sizes: Mapping[Axis, Any]) -> Any:
    shapes = tuple([sizes[Axis(name, i)] for i in range(x.dim())] for name, x in example.items())
    with torch.no_grad():
        with intercepting(nodes.add), RecurrentNodes(), padding_to_any_length():
            program = torch.export.export(
                flat, tuple(example.values()), dynamic_shapes={"tensors": shapes}, strict=False
            )
        _refuse_layers_in_branches(program)
        return translated(program)


def _refuse_layers_in_branches(program: Any) -> None:
    """PyTorch traces a branch apart from the model, and our layers in it get no ONNX node."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes if hasattr(module, "graph") else ():
            if getattr(node.target, "namespace", None) == "quantjit":
                raise ValueError(
                    "a converted layer inside torch.cond or a like operator cannot be exported; "
                    "give it the precision None, or use torch.where"
                )


def _conditions_of(program: Any, axes: Sequence[Axis]) -> tuple[list[Condition], dict[Axis, int]]:
    sizes, assumed = private.symbolic_sizes(program)
    by_axis = dict(zip(axes, sizes, strict=True))
    symbols = {size: symbol_of(axis) for axis, size in reversed(by_axis.items()) if size.is_Symbol}
    ties = [
        sympy.Eq(symbol_of(a), s.xreplace(symbols)) for a, s in by_axis.items() if not s.is_Number
    ]
    # Other symbols stand for values in tensors, which the graph cannot know before it runs.
    on_sizes = [c.xreplace(symbols) for c in assumed if c.free_symbols <= symbols.keys()]
    conditions = [
        condition
        for condition in dict.fromkeys([*ties, *on_sizes])
        if condition.free_symbols
        and all(abs(number) < _UNREACHABLE_SIZE for number in condition.atoms(sympy.Integer))
    ]
    return conditions, {axis: int(size) for axis, size in by_axis.items() if size.is_Number}


def _set_names(model: Any, inputs: list[str], outputs: list[str]) -> None:
    """One value may be several outputs, or an input too, so each output gets a node of its own."""
    from onnxscript import ir

    graph = model.graph
    for name, value in zip(inputs, graph.inputs, strict=True):
        value.name = name
    for position, (name, value) in enumerate(zip(outputs, list(graph.outputs), strict=True)):
        output = ir.Value(name=name, shape=value.shape, type=value.type)
        graph.append(ir.node("Identity", [value], outputs=[output]))
        graph.outputs[position] = output


def _remove_source_notes(model: Any) -> None:
    """The exporter records stack traces, with this host's paths in them."""
    for node in model.graph.all_nodes():
        node.metadata_props.clear()
    model.graph.metadata_props.clear()


def trace(
    flat: FlatModel, example: Request, nodes: Nodes, sizes: Mapping[Axis, Any], outputs: list[str]
) -> Trace:
    try:
        with private.assuming_little():
            program = _program(flat, example, nodes, sizes)
    except Exception:  # Some code needs to know a slice's size, which costs a condition.
        try:
            program = _program(flat, example, nodes, sizes)
        except GuardOnDataDependentSymNode as error:
            raise ValueError(
                "the model's code branches on a value in a tensor, or on a size that comes from "
                "one, which a graph cannot follow; the error above shows where. Pad to a fixed "
                "length, or use torch.where"
            ) from error
    with redirect_stdout(None):  # The optimizer reports its work there.
        exported: Any = torch.onnx.export(program, opset_version=_OPSET, verbose=False)
    model = exported.model
    mend_operators(model)
    _set_names(model, list(flat.example), outputs)
    _remove_source_notes(model)
    return Trace(model, *_conditions_of(program, axes_of(flat.example)))
