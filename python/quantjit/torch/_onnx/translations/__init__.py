"""Our own translations of the operators that PyTorch's exporter lacks or gets wrong.

Most are written in PyTorch, in terms of operators whose translation is right. One that returns
NotImplemented leaves the call to the exporter.
"""

from collections.abc import Callable
from typing import Any

import torch

from quantjit.torch._onnx.translations import attention, floats, indexing, integers, jagged
from quantjit.torch._onnx.translations.jagged import padding_to_any_length
from quantjit.torch._onnx.translations.mending import mend_operators
from quantjit.torch._onnx.translations.recurrent import RecurrentNodes

__all__ = ["RecurrentNodes", "mend_operators", "padding_to_any_length", "translated"]

_aten = torch.ops.aten
# These are other names for operators that we translate, or are made of those.
_COMPOSITES = (_aten.divide, _aten.divide_, _aten.take_along_dim, _aten.square)


def _applied_once(translation: Callable[..., Any]) -> Callable[..., Any]:
    """A translation may call the operator that it translates."""
    is_running = False

    def translate(*given: Any, **named: Any) -> Any:
        nonlocal is_running
        if is_running:
            return NotImplemented
        is_running = True
        try:
            return translation(*given, **named)
        finally:
            is_running = False

    return translate


def translated(program: Any) -> Any:
    usual = torch.export.default_decompositions()
    table = {op: usual[op] for op in usual if op.overloadpacket in _COMPOSITES}
    for module in (attention, floats, indexing, integers, jagged):
        table |= {op: _applied_once(function) for op, function in module.translations().items()}
    return program.run_decompositions(table)
