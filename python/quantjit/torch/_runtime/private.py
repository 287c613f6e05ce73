"""The parts of PyTorch that we need and that have no public name. Check these with each release."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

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
assume: Any = torch._check
clone_on_write = torch._lazy_clone

_dispatch_modes = torch._C._len_torch_dispatch_stack
_has_function_mode = torch._C._is_torch_function_mode_enabled
_has_transform = torch._C._are_functorch_transforms_active


@contextmanager
def assuming_little() -> Iterator[None]:
    """Within this, a trace does not assume that a size is above 1, or that a slice is in bounds.

    Nor does it assume that a pooling's stride divides a size, as PyTorch's own division would.
    """
    with (
        _config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
        patch("torch._meta_registrations.div_rtn", operator.floordiv),
    ):
        yield


def symbolic_sizes(program: Any) -> tuple[list[Any], list[Any]]:
    """The sizes of a program's inputs in a row, and what its traces assumed, in SymPy's terms."""
    import sympy

    names = program.graph_signature.user_inputs
    tensors = [node.meta["val"] for node in program.graph.nodes if node.name in names]
    sizes = [size for tensor in tensors for size in tensor.shape]
    shapes = next((s.node.shape_env for s in sizes if isinstance(s, torch.SymInt)), None)
    if shapes is None:
        return list(map(sympy.Integer, sizes)), []
    deferred = (check for checks in shapes.deferred_runtime_asserts.values() for check in checks)
    assumed = [shapes.replace(guard.expr) for guard in (*shapes.guards, *deferred)]
    terms = [sympy.Integer(size) if isinstance(size, int) else size.node.expr for size in sizes]
    for symbol in (term for term in terms if term.is_Symbol):
        bounds = shapes.var_to_range[symbol]
        assumed.append(sympy.Ge(symbol, bounds.lower, evaluate=False))
        assumed += [symbol <= bounds.upper] if bounds.upper.is_Integer else []
    return terms, assumed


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


def is_intercepted(module: Any) -> bool:
    """Whether a hook or a patched `forward` expects to see the module's own call."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        # The compiler watches for a later patch only if `forward` has been read.
        or (callable(module.forward) and "forward" in module.__dict__)
        or nn.modules.module._global_forward_hooks
        or nn.modules.module._global_forward_pre_hooks
    )
