"""Recurrent layers. PyTorch's trace fixes the length of the sequence, and its exporter applies a
GRU's reset gate in the wrong place. So these get their nodes during the trace.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from quantjit.torch._onnx.translations.integers import integer_node


@dataclass(frozen=True)
class _Cell:
    op_type: str
    gates: tuple[int, ...]  # PyTorch's gates, in ONNX's order.
    activation: str | None = None

    def stacked(self, directions: Sequence[Sequence[Tensor]], position: int) -> Tensor:
        gates = (weights[position].chunk(len(self.gates)) for weights in directions)
        return torch.stack([torch.cat([parts[gate] for gate in self.gates]) for parts in gates])

    def run(self, x: Tensor, directions: Any, states: Sequence[Tensor]) -> Sequence[Tensor]:
        """Gives the outputs of shape (length, directions, batch, width), and the last states."""
        weights = [self.stacked(directions, i) for i in range(len(directions[0]))]
        bias = torch.cat(weights[2:], 1) if weights[2:] else None
        attributes: dict[str, Any] = {"hidden_size": weights[1].shape[2]}
        attributes["direction"] = "bidirectional" if len(directions) == 2 else "forward"
        attributes |= {"linear_before_reset": 1} if self.op_type == "GRU" else {}
        attributes |= (
            {"activations": [self.activation] * len(directions)} if self.activation else {}
        )
        shapes = [[x.shape[0], *states[0].shape], *(state.shape for state in states)]
        inputs = [x, weights[0], weights[1], bias, None, *states]
        return torch.onnx.ops.symbolic_multi_out(
            self.op_type, inputs, attributes, dtypes=[x.dtype] * len(shapes), shapes=shapes
        )


_CELLS = {
    "gru": _Cell("GRU", (1, 0, 2)),
    "lstm": _Cell("LSTM", (0, 3, 1, 2)),
    "rnn_tanh": _Cell("RNN", (0,), "Tanh"),
    "rnn_relu": _Cell("RNN", (0,), "Relu"),
}


def _layers(cell: _Cell, x: Tensor, start: Any, weights: Any, *options: Any) -> tuple[Tensor, ...]:
    has_bias, layers, _, _, is_bidirectional, is_batch_first = options
    ways, count = 1 + is_bidirectional, 4 if has_bias else 2
    if len(weights) != layers * ways * count:
        raise NotImplementedError("an LSTM with proj_size cannot be exported")
    directions = [weights[first : first + count] for first in range(0, len(weights), count)]
    states, ends = [start] if isinstance(start, Tensor) else start, []
    x = x.transpose(0, 1) if is_batch_first else x
    length = torch.full((), x.shape[0], dtype=torch.int64)
    zero = integer_node("checked_sequences", length, x.shape[1])
    states = [state + zero for state in states]
    for own in (slice(first, first + ways) for first in range(0, layers * ways, ways)):
        outputs, *end = cell.run(x, directions[own], [state[own] for state in states])
        x = outputs.transpose(1, 2).flatten(2)
        ends.append(end)
    return x.transpose(0, 1) if is_batch_first else x, *map(torch.cat, zip(*ends, strict=True))


class RecurrentNodes(TorchFunctionMode):
    def __torch_function__(self, function: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        if function is torch._pack_padded_sequence:
            raise NotImplementedError(
                "pack_padded_sequence cannot be exported; run the layer on the padded sequences, "
                "and gather each one's last output by its length"
            )
        name = getattr(function, "__name__", "")
        if name in _CELLS and function is getattr(torch, name):
            return _layers(_CELLS[name], *given)
        return function(*given, **named or {})
