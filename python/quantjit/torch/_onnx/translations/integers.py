"""Integer arithmetic that is right for every int64.

PyTorch's exporter divides integers in floating point. ONNX Runtime's Min, Max and Clip compare only
part of an int64, and its Div and Mod kill the process for a divisor of zero.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from quantjit.torch._onnx.nodes import DOMAIN

_aten = torch.ops.aten


def is_integer(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)


def integer_node(operation: str, a: Any, b: Any) -> Any:
    """Runs one of the operations in integrations/onnxruntime/integer_kernel.cc."""
    dtype = torch.result_type(a, b)
    if not is_integer(dtype):
        return NotImplemented
    a, b = (x if isinstance(x, Tensor) else torch.full((), x, dtype=torch.int64) for x in (a, b))
    a, b = a.to(dtype).long(), b.to(dtype).long()
    if b.dim() > 0:
        a, b = torch.broadcast_tensors(a, b)
    attributes: Any = {"operation": operation}
    result = torch.onnx.ops.symbolic(
        f"{DOMAIN}::Integer", [a, b], attributes, dtype=torch.int64, shape=a.shape, version=1
    )
    return result.to(dtype)


def _divide(a: Any, b: Any, *, rounding_mode: str | None = None) -> Any:
    return integer_node(f"{rounding_mode}_divide", a, b) if rounding_mode else NotImplemented


def translations() -> dict[Any, Callable[..., Any]]:
    operations = {
        "floor_divide": [_aten.floor_divide.default, _aten.floor_divide.Scalar],
        "floor_remainder": [
            _aten.remainder.Tensor,
            _aten.remainder.Scalar,
            _aten.remainder.Scalar_Tensor,
        ],
        "trunc_remainder": [_aten.fmod.Tensor, _aten.fmod.Scalar],
        "power": [_aten.pow.Tensor_Tensor, _aten.pow.Tensor_Scalar, _aten.pow.Scalar],
        "shift_left": _shifts(_aten.__lshift__, _aten.bitwise_left_shift),
        "shift_right": _shifts(_aten.__rshift__, _aten.bitwise_right_shift),
    }
    table = {op: partial(integer_node, name) for name, ops in operations.items() for op in ops}
    return table | {_aten.div.Tensor_mode: _divide, _aten.div.Scalar_mode: _divide}


def _shifts(operator: Any, function: Any) -> list[Any]:
    return [
        operator.Tensor,
        operator.Scalar,
        function.Tensor,
        function.Tensor_Scalar,
        function.Scalar_Tensor,
    ]


class _Rewriter:
    """Adds nodes in front of one node of an ONNX graph."""

    def __init__(self, node: Any) -> None:
        self._node = node

    def add(self, op_type: str, *inputs: Any, **attributes: Any) -> Any:
        from onnxscript import ir

        node = ir.node(op_type, inputs, attributes)
        self._node.graph.insert_before(self._node, node)
        return node.outputs[0]

    def extreme(self, comparison: str, a: Any, b: Any) -> Any:
        return a if b is None else self.add("Where", self.add(comparison, a, b), a, b)

    def clipped(self, values: Any, low: Any = None, high: Any = None) -> Any:
        return self.extreme("Less", self.extreme("Greater", values, low), high)

    def reduction(self, search: str) -> Any:
        values, axes = [*self._node.inputs, None][:2]
        keeps_axes = self._node.attributes.get_int("keepdims", 1)
        numbers = range(len(values.shape)) if axes is None else axes.const_value.numpy().tolist()
        for axis in numbers:
            positions = self.add(search, values, axis=axis, keepdims=1)
            values = self.add("GatherElements", values, positions, axis=axis)
        if keeps_axes or not numbers:
            return values
        return self.add("Squeeze", values, self.add("Constant", value_ints=list(numbers)))

    def result(self) -> Any:
        """None if ONNX Runtime's own operator is right."""
        op_type, inputs = self._node.op_type, self._node.inputs
        if op_type in ("Min", "Max"):
            return reduce(partial(self.extreme, "Less" if op_type == "Min" else "Greater"), inputs)
        if op_type == "Relu":
            return self.clipped(inputs[0], self.add("Constant", value_int=0))
        if op_type == "Sign":
            return self.clipped(inputs[0], *(self.add("Constant", value_int=n) for n in (-1, 1)))
        if op_type == "Clip":
            return self.clipped(*inputs)
        if op_type in ("ReduceMin", "ReduceMax"):
            return self.reduction(op_type.replace("Reduce", "Arg"))
        return None


def mend_operators(model: Any) -> None:
    """Many of PyTorch's operators become Min, Max or Clip, so those are replaced in the graph."""
    from onnxscript import ir

    ir.passes.common.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
    for node in list(model.graph.all_nodes()):
        old = node.outputs[0]
        if (
            node.domain == ""
            and old.dtype == ir.DataType.INT64
            and (new := _Rewriter(node).result())
        ):
            new.type, new.shape = old.type, old.shape
            old.replace_all_uses_with(new, replace_graph_outputs=True)
            node.graph.remove(node, safe=True)
