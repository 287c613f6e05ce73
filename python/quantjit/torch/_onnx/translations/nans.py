"""ONNX Runtime's searches for the largest or smallest float may pass over a NaN.

In PyTorch a NaN wins such a search, and sorts above infinity. So a NaN in a request shows in the
answer, where the unmended graph would give a plausible number.
"""

from typing import Any

import numpy as np

from quantjit.torch._onnx.translations.rewriter import Rewriter

_FLOATS = ("FLOAT", "DOUBLE", "FLOAT16")
# For each search, the one that finds a 1 among zeros.
_FOR_MARKS = {"ReduceMax": "ReduceMax", "ReduceMin": "ReduceMax", "MaxPool": "MaxPool"}
_FOR_MARKS |= {"ArgMax": "ArgMax", "ArgMin": "ArgMax"}


class NanRewriter(Rewriter):
    def results(self) -> list[Any]:
        """The node's right outputs. The list is empty if the node is right already."""
        op_type = self.node.op_type
        if op_type not in (*_FOR_MARKS, "TopK") or self._type_name() not in _FLOATS:
            return []
        if op_type == "TopK":
            return self._top_k()
        marks = self.add("Cast", self.add("IsNaN", self._values), to=self._values.dtype)
        found = self._again(op_type, self._values)
        first_marks = self._again(_FOR_MARKS[op_type], marks)
        if op_type.startswith("Arg"):
            return [self.add("Where", self._has_mark(marks), first_marks[0], found[0])]
        has_nan = self.add("Greater", first_marks[0], self._number(0))
        right = [self._number(np.nan), *first_marks[1:]]
        return [self.add("Where", has_nan, *pair) for pair in zip(right, found, strict=True)]

    @property
    def _values(self) -> Any:
        return self.node.inputs[0]

    def _type_name(self) -> str:
        return "" if self._values.dtype is None else self._values.dtype.name

    def _number(self, value: Any, dtype: Any = None) -> Any:
        from onnxscript import ir

        array = np.array(value, dtype or self._values.dtype.numpy())
        return self.add("Constant", value=ir.tensor(array))

    def _again(self, op_type: str, values: Any) -> list[Any]:
        """The outputs of a node with the same attributes and other inputs."""
        node = self.node
        inputs = values, *node.inputs[1:]
        return self.add_node(op_type, inputs, dict(node.attributes), len(node.outputs))

    def _has_mark(self, marks: Any) -> Any:
        attributes = self.node.attributes
        axes = self.add("Constant", value_ints=[attributes.get_int("axis", 0)])
        top = self.add("ReduceMax", marks, axes, keepdims=attributes.get_int("keepdims", 1))
        return self.add("Greater", top, self._number(0))

    def _top_k(self) -> list[Any]:
        """Sorts by float64 keys, in which NaN is infinity and infinity the largest finite value."""
        from onnxscript import ir

        values = self._values
        wide = self.add("Cast", values, to=ir.DataType.DOUBLE)
        finite = self.add("Min", wide, self._number(np.finfo(np.float64).max, np.float64))
        keys = self.add("Where", self.add("IsNaN", wide), self._number(np.inf, np.float64), finite)
        positions = self._again("TopK", keys)[1]
        axis = self.node.attributes.get_int("axis", -1)
        return [self.add("GatherElements", values, positions, axis=axis), positions]
