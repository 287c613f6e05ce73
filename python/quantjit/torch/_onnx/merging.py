"""Removes nodes from an exported graph. Each costs ONNX Runtime as much as a small layer does."""

from typing import Any

from quantjit.torch._onnx.nodes import DOMAIN


def _is_ours(node: Any, *op_types: str) -> bool:
    return node is not None and node.domain == DOMAIN and node.op_type in op_types


def _is_plain_linear(node: Any) -> bool:
    """One that has no cross terms."""
    return _is_ours(node, "Linear", "LinearChain") and all(x is None for x in node.inputs[1:])


def _join_chain(node: Any) -> None:
    """If only this layer reads the result of another, the other's node runs both."""
    from onnxscript import ir

    value = node.inputs[0]
    chain = value.producer()
    if not _is_plain_linear(chain) or len(value.uses()) != 1 or value.is_graph_output():
        return
    if chain.op_type == "Linear":
        chain.op_type = "LinearChain"
        chain.resize_inputs(1)
        chain.attributes["layers"] = ir.AttrInt64("layers", 1)
        chain.attributes["entry0"] = ir.AttrString("entry0", chain.attributes.pop("entry").value)
    count = chain.attributes["layers"].value
    chain.attributes["layers"] = ir.AttrInt64("layers", count + 1)
    name = f"entry{count}"
    chain.attributes[name] = ir.AttrString(name, node.attributes["entry"].value)
    value.shape = node.outputs[0].shape
    node.outputs[0].replace_all_uses_with(value)
    node.graph.remove(node, safe=True)


def _skip_reshape(interaction: Any) -> None:
    """The interaction can read a collection's output as it is."""
    reshape = interaction.inputs[1].producer()
    if reshape is None or reshape.op_type != "Reshape":
        return
    pooled, attributes = reshape.inputs[0], interaction.attributes
    width = (attributes["features"].value - 1) * attributes["dim"].value
    if _is_ours(pooled.producer(), "EmbeddingBagCollection") and pooled.shape[1] == width:
        interaction.replace_input_with(1, pooled)


def merge_nodes(model: Any) -> None:
    from onnxscript import ir

    for node in list(model.graph):
        if _is_plain_linear(node):
            _join_chain(node)
        elif _is_ours(node, "DotInteraction"):
            _skip_reshape(node)
    ir.passes.common.RemoveUnusedNodesPass()(model)
