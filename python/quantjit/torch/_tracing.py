"""What deferred tensors do in an eager call, for the two tracers.

`torch.export` runs the model's code and keeps every operator that it meets, so a tensor that may go
unused must not be made yet. `torch.compile` drops unused operators, but cannot trace a wrapper.
"""

import threading
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.comptime import comptime
from torch.utils._pytree import tree_map_only

from quantjit.torch._deferred import Deferred

_PROPERTIES = ("shape", "ndim", "dtype", "device", "layout", "requires_grad")
_FLAGS = ("is_cpu", "is_cuda", "is_meta", "is_nested", "is_quantized", "is_sparse")
_METHODS = ("size", "dim", "numel", "element_size", "is_floating_point")
_WANT_NO_VALUES = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES + _FLAGS),
    *(getattr(Tensor, name) for name in _METHODS),
}


class Exported(Deferred):
    """Its values join the exported graph when they are first used.

    The exporter records a call before the dispatcher sees it, so this takes the earlier hook.
    """

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _WANT_NO_VALUES:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **(kwargs or {}))
        args, kwargs = with_values((args, kwargs or {}))
        return function(*args, **kwargs)


def with_values(tree: Any) -> Any:
    return tree_map_only(Exported, Exported.computed, tree)


class _Found(threading.local):
    history = ""


_found = _Found()


def _find_history(context: Any) -> None:
    node = context.get_local("tensor").as_proxy().node
    _found.history = f"{node.name} has {len(node.users)} users"


@torch.compiler.assume_constant_result
def _found_history() -> str:
    return _found.history


def history_of(tensor: Tensor) -> str:
    """Under `torch.compile`, a constant that changes once anything reads, views or writes `tensor`.

    The compiler cannot branch on a version counter, which also misses writes to `data`.
    """
    comptime(_find_history)
    return str(_found_history())
