"""The last check of a copy: none of its references may still lead to the original's layers.

The copier follows the kinds of object that it knows. This asks the garbage collector instead, which
knows them all, so an unusual holder is an error and not a call of the old weights.
"""

import gc
import logging
import threading
import types
from collections.abc import Iterable
from itertools import chain
from typing import Any

from torch import Tensor, nn

from quantjit.torch._layers.base import Converted

# What these hold belongs to the process, or is known to be new.
_ENDS = (
    type,
    types.ModuleType,
    types.FrameType,
    logging.Logger,
    threading.Thread,
    Tensor,
    Converted,
)


def _referents(value: Any) -> Iterable[Any]:
    if isinstance(value, types.FunctionType):  # Its globals are left out.
        return value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)
    return () if isinstance(value, _ENDS) else gc.get_referents(value)


def _has_tensors(module: nn.Module) -> bool:
    return next(chain(module.parameters(), module.buffers()), None) is not None


def require_apart(copy: nn.Module, original: nn.Module) -> None:
    modules = dict(copy.named_modules())
    seen = {id(module) for module in modules.values()}
    old = {id(m): name for name, m in original.named_modules() if _has_tensors(m)}
    for path, module in modules.items():
        for attribute, value in () if isinstance(module, Converted) else vars(module).items():
            pending = [value]
            while pending:
                if id(part := pending.pop()) in seen or not gc.is_tracked(part):
                    continue
                if id(part) in old:
                    raise TypeError(
                        f"{path}.{attribute} cannot be copied: it would still lead to the original "
                        f"{old[id(part)] or 'model'}; keep layers in a list or a dict".lstrip(".")
                    )
                seen.add(id(part))
                pending += _referents(part)
