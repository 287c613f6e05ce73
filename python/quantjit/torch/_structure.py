"""What a file cannot hold of a model, but can check: types of modules, hooks and sparse tensors."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from quantjit.torch._digests import digest_of
from quantjit.torch._objects import ObjectGraph


def sparse_attributes(graph: ObjectGraph) -> list[Tensor]:
    """The sparse tensors that are neither parameters nor buffers, such as a constant graph."""
    modules = graph.of_type(nn.Module)
    registered = {id(t) for m in modules for t in (m._parameters | m._buffers).values()}
    tensors = (t for t in graph.of_type(Tensor) if id(t) not in registered and not t.is_nested)
    return [tensor for tensor in tensors if tensor.layout != torch.strided]


def _sparse_digest(tensor: Tensor) -> list[int]:
    entries = tensor.to_sparse_coo().coalesce()
    return [*entries.shape, digest_of(entries.indices()), digest_of(entries.values())]


def _facts_of(module: nn.Module) -> dict[str, Any]:
    """A user's own class may be renamed, and dropout does nothing in inference."""
    kind = module.__class__
    is_standard = kind.__module__.startswith("torch.nn.modules.") and not module._modules
    facts = {
        "type": kind.__name__ if is_standard and "Dropout" not in kind.__name__ else None,
        "hooks": len(module._forward_hooks) + len(module._forward_pre_hooks),
    }
    return {key: value for key, value in facts.items() if value}


def record_structure(graph: ObjectGraph) -> dict[str, Any]:
    facts = {graph.name(module): _facts_of(module) for module in graph.of_type(nn.Module)}
    facts |= {graph.name(t): {"sparse": _sparse_digest(t)} for t in sparse_attributes(graph)}
    return {name: found for name, found in facts.items() if found}


def check_structure(model: nn.Module, saved: Mapping[str, Any]) -> None:
    own = record_structure(ObjectGraph(model))
    for name, facts in saved.items():
        found, label = own.get(name, {}), name or "the model"
        if facts.get("sparse") != found.get("sparse"):
            raise ValueError(f"{label} is sparse, so the file lacks it, and this model's differs")
        if "type" in facts and found.get("type", facts["type"]) != facts["type"]:
            raise ValueError(f"{label} was saved as a {facts['type']}, and is a {found['type']}")
        # A hook may as well have been added only to watch the model.
        if facts.get("hooks", 0) > found.get("hooks", 0):
            message = f"{label} had a hook when it was saved, and this model lacks it"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
