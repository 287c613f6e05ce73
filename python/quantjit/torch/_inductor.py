"""Lets the code that Inductor writes call an operator's Python function directly.

The dispatcher would take that call into C++ and back, which costs more than a small layer does.
"""

import sys
from typing import Any


def call_directly(operator: Any) -> None:
    """Compiled code will call `operator.direct`. It does nothing unless Inductor is in use."""
    lowering = sys.modules.get("torch._inductor.lowering")
    if lowering is None or operator in lowering.lowerings:
        return
    lower_as_usual = lowering.fallback_handler(operator)

    def lower(*arguments: Any, **named: Any) -> Any:
        result = lower_as_usual(*arguments, **named)
        if lowering.V.graph.cpp_wrapper:  # Its C++ cannot call a Python function.
            return result
        # These are Inductor's insides. If they change, the dispatcher gets the call, as is usual.
        for kernel in getattr(getattr(result.data, "data", None), "inputs", ()):
            if getattr(kernel, "python_kernel_name", None) == f"torch.ops.{operator}":
                kernel.python_kernel_name += ".direct"
        return result

    lowering.add_needs_realized_inputs(operator)
    lowering.register_lowering(operator, type_promotion_kind=None)(lower)
