"""Builds the nodes that replace one node of an ONNX graph."""

from collections.abc import Mapping, Sequence
from typing import Any


class Rewriter:
    """Adds nodes in front of `node`."""

    def __init__(self, node: Any) -> None:
        self.node = node

    def add_node(
        self, op_type: str, inputs: Sequence[Any], attributes: Mapping[str, Any], outputs: int
    ) -> list[Any]:
        from onnxscript import ir

        node = ir.node(op_type, inputs, attributes, num_outputs=outputs)
        self.node.graph.insert_before(self.node, node)
        return list(node.outputs)

    def add(self, op_type: str, *inputs: Any, **attributes: Any) -> Any:
        return self.add_node(op_type, inputs, attributes, 1)[0]

    def replace_with(self, outputs: Sequence[Any]) -> None:
        for old, new in zip(self.node.outputs, outputs, strict=True):
            new.type, new.shape = old.type, old.shape
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        self.node.graph.remove(self.node, safe=True)
