"""Replaces the nodes of an ONNX graph that ONNX Runtime gets wrong, whatever they were made from.

Its Min, Max, Clip, Sign and their reductions compare only part of an int64. And it does not reduce
an empty tensor along a negative axis. nans.py mends what it does with NaN.
"""

from functools import partial, reduce
from typing import Any

from quantjit.torch._onnx.translations.nans import NanRewriter
from quantjit.torch._onnx.translations.rewriter import Rewriter


def _was_boolean(value: Any) -> bool:
    node = value.producer()
    if node is None or node.op_type not in ("Cast", "ReduceMin", "ReduceMax"):
        return value.dtype is not None and value.dtype.name == "BOOL"
    return value.dtype.name == "BOOL" or _was_boolean(node.inputs[0])


class _IntegerRewriter(Rewriter):
    def extreme(self, comparison: str, a: Any, b: Any) -> Any:
        return a if b is None else self.add("Where", self.add(comparison, a, b), a, b)

    def clipped(self, values: Any, low: Any = None, high: Any = None) -> Any:
        return self.extreme("Less", self.extreme("Greater", values, low), high)

    def reduction(self, search: str) -> Any:
        values, axes = [*self.node.inputs, None][:2]
        keeps_axes = self.node.attributes.get_int("keepdims", 1)
        numbers = range(len(values.shape)) if axes is None else axes.const_value.numpy().tolist()
        for axis in numbers:
            positions = self.add(search, values, axis=axis, keepdims=1)
            values = self.add("GatherElements", values, positions, axis=axis)
        if keeps_axes or not numbers:
            return values
        return self.add("Squeeze", values, self.add("Constant", value_ints=list(numbers)))

    def result(self) -> Any:
        """None if ONNX Runtime's own operator is right."""
        op_type, inputs = self.node.op_type, self.node.inputs
        if op_type in ("Min", "Max"):
            return reduce(partial(self.extreme, "Less" if op_type == "Min" else "Greater"), inputs)
        if op_type == "Relu":
            return self.clipped(inputs[0], self.add("Constant", value_int=0))
        if op_type == "Sign":
            return self.clipped(inputs[0], *(self.add("Constant", value_int=n) for n in (-1, 1)))
        if op_type == "Clip":
            return self.clipped(*inputs)
        # `any` and `all` reduce zeros and ones, and unlike ArgMax they take an empty axis.
        if op_type in ("ReduceMin", "ReduceMax") and not _was_boolean(inputs[0]):
            return self.reduction(op_type.replace("Reduce", "Arg"))
        return None


def _count_axes_from_the_front(node: Any) -> None:
    values, axes = [*node.inputs, None][:2]
    if axes is not None and axes.const_value is not None and values.shape:
        numbers = (axes.const_value.numpy() % len(values.shape)).tolist()
        node.replace_input_with(1, Rewriter(node).add("Constant", value_ints=numbers))


def mend_operators(model: Any) -> None:
    from onnxscript import ir

    ir.passes.common.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
    for node in [node for node in model.graph.all_nodes() if node.domain == ""]:
        integers, nans = _IntegerRewriter(node), NanRewriter(node)
        if node.outputs[0].dtype == ir.DataType.INT64 and (new := integers.result()):
            integers.replace_with([new])
            continue
        if node.op_type.startswith("Reduce"):
            _count_axes_from_the_front(node)
        if results := nans.results():
            nans.replace_with(results)
