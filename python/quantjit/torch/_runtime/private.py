"""The parts of PyTorch that we need and that have no public name. Check these with each release."""

from typing import Any

import torch
from torch import nn
from torch.autograd import forward_ad, profiler
from torch.fx.experimental import _config
from torch.utils._python_dispatch import _disable_current_modes as outside_tracers
from torch.utils._pytree import register_pytree_node, tree_leaves, tree_map, tree_map_only

__all__ = ["outside_tracers", "register_pytree_node", "tree_leaves", "tree_map", "tree_map_only"]

no_torch_function: Any = torch._C._disabled_torch_function_impl
without_torch_function: Any = torch._C.DisableTorchFunctionSubclass
make_wrapper_subclass = torch.Tensor._make_wrapper_subclass
is_any_autocast_enabled = torch._C._is_any_autocast_enabled
is_alias_of = torch._C._is_alias_of  # type: ignore[attr-defined]
is_jit_tracing = torch._C._is_tracing
clone_on_write = torch._lazy_clone

_dispatch_modes = torch._C._len_torch_dispatch_stack
_has_function_mode = torch._C._is_torch_function_mode_enabled
_has_transform = torch._C._are_functorch_transforms_active


def without_constant_ones() -> Any:
    """Within this, the exporter does not take a size of 1 in the example for a constant."""
    return _config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]


def uncompiled(value: Any) -> Any:
    """The module or function that `torch.compile` has wrapped, or else the value itself."""
    inner = "_orig_mod" if isinstance(value, nn.Module) else "_torchdynamo_orig_callable"
    return getattr(value, inner, value)


def is_profiled() -> bool:
    return profiler._is_profiler_enabled


def tracks_tangents() -> bool:
    return forward_ad._current_level >= 0


def is_traced() -> bool:
    """Whether something records or transforms each call of an operator."""
    return bool(_dispatch_modes() or _has_transform() or is_jit_tracing())


def is_watched() -> bool:
    """Whether anything would miss a call that bypasses PyTorch's dispatcher."""
    if _dispatch_modes() or _has_transform() or is_jit_tracing() or _has_function_mode():
        return True
    return forward_ad._current_level >= 0


def is_intercepted(module: nn.Module) -> bool:
    """Whether a hook or a patched `forward` expects to see the module's own call."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        # The compiler watches for a later patch only if `forward` has been read.
        or (callable(module.forward) and "forward" in module.__dict__)
        or nn.modules.module._global_forward_hooks
        or nn.modules.module._global_forward_pre_hooks
    )
