"""What a file cannot hold of a model, but can check: its modules, functions, features and hooks."""

import warnings
import zlib
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from quantjit.torch._convert.objects import ObjectGraph, cells_of, is_function
from quantjit.torch._files.archive import Archive
from quantjit.torch._files.attributes import attributes_of
from quantjit.torch._files.plain_data import checksum_of, constants_in
from quantjit.torch._layers.collections import Collection
from quantjit.torch._layers.sources import join, source_class
from quantjit.torch._layers.summary import dense_digests
from quantjit.torch._runtime.digests import digest_of

Facts = dict[str, Any]
_CHECKSUMS = {
    "features": "other feature_names or another is_weighted",
    "order": "other parts, or with its parts in another order",
    "constants": "other constants",
}


def sparse_attributes(graph: ObjectGraph) -> list[Tensor]:
    """The sparse tensors that are neither parameters nor buffers, such as a constant graph."""
    modules = graph.of_type(nn.Module)
    registered = {id(t) for m in modules for t in (m._parameters | m._buffers).values()}
    tensors = (t for t in graph.of_type(Tensor) if id(t) not in registered and not t.is_nested)
    return [tensor for tensor in tensors if tensor.layout != torch.strided]


def _sparse_digest(tensor: Tensor) -> list[int]:
    entries = tensor.to_sparse_coo().coalesce()
    return [*entries.shape, digest_of(entries.indices()), digest_of(entries.values())]


def _facts_of_function(function: Any) -> Facts:
    """A function is known by its name and the constants that it binds, a lambda by what it uses."""
    name = str(getattr(function, "__name__", type(function).__name__))
    bound: Any = ()
    if isinstance(function, partial):
        bound = function.args, *sorted(function.keywords.items())
    elif isinstance(function, FunctionType):
        bound = function.__defaults__, *cells_of(function)
        name = f"lambda of {sorted(function.__code__.co_names)}" if name == "<lambda>" else name
    return {"function": name, "constants": checksum_of(constants_in(bound), "")}


def _facts_of_module(module: nn.Module) -> Facts:
    kind = source_class(module)
    is_dropout = kind.__module__ == nn.Dropout.__module__  # It does nothing in inference.
    facts: Facts = {"type": "Identity" if is_dropout else kind.__name__}
    if hooks := len(module._forward_hooks) + len(module._forward_pre_hooks):
        facts["hooks"] = hooks
    if isinstance(module, nn.Sequential | nn.ModuleDict | nn.ParameterDict):
        facts["order"] = checksum_of([*module._modules, *module._parameters], "")
    if isinstance(module, Collection):
        tables = sorted((c.name, c.feature_names) for c in module.configs)
        facts["features"] = checksum_of([tables, getattr(module, "_is_weighted", False)], "")
    return facts


def facts_of(graph: ObjectGraph) -> dict[str, Facts]:
    """By path. A shared module or function is listed under each of its paths."""
    facts = {graph.name(m): _facts_of_module(m) for m in graph.of_type(nn.Module)}
    facts |= {
        name: _facts_of_module(m) | {"registered": True} for name, m in graph.registered.items()
    }
    for function in filter(is_function, graph.objects.values()):
        facts |= dict.fromkeys(graph.names(function), _facts_of_function(function))
    return facts | {graph.name(t): {"sparse": _sparse_digest(t)} for t in sparse_attributes(graph)}


def identity_of(model: nn.Module) -> int:
    """Equal for two models that differ in the rows of their tables alone."""
    graph = ObjectGraph(model)
    # Hooks may only watch, and a sharded model has a `forward` of ours.
    facts = ((p, x) for p, x in facts_of(graph).items() if "forward" not in p)
    parts = [(path, _described(found)) for path, found in facts if path]
    for path, module in graph.registered.items():
        values = attributes_of(module)
        parts += [(join(path, name), repr(x)) for name, x in values.items() if type(x) is float]
    return zlib.crc32(repr(sorted([*parts, *dense_digests(model).items()], key=repr)).encode())


def _described(facts: Facts) -> str:
    if "type" in facts:
        return f"a {facts['type']}"
    return f"the function {facts['function']}" if "function" in facts else "no module"


def _difference(saved: Facts, own: Facts) -> str | None:
    """What only one model has may be a cache, so it counts only if it is a registered module."""
    is_module = saved.get("registered") or own.get("registered")
    if (is_module or (saved and own)) and _described(saved) != _described(own):
        return f"was saved as {_described(saved)}, and is {_described(own)}"
    for key, what in _CHECKSUMS.items():
        if key in saved and key in own and saved[key] != own[key]:
            return f"was saved with {what}"
    if saved and own and saved.get("hooks", 0) != own.get("hooks", 0):
        return f"had {saved.get('hooks', 0)} hooks when it was saved, and has {own.get('hooks', 0)}"
    if "sparse" in saved and saved["sparse"] != own.get("sparse"):
        return "is sparse, so the file lacks it, and this model's differs"
    return None


def _check_as_release_0_2(own: dict[str, Facts], archive: Archive) -> None:
    """Those files know only the types of PyTorch's own modules, hooks and sparse tensors."""
    for path, saved in archive.manifest["structure"].items():
        found = own.get(path, {})
        if saved.get("hooks", 0) > found.get("hooks", 0):
            message = f"{path or 'the model'} had a hook when it was saved, and this model lacks it"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        is_standard = hasattr(nn, found.get("type", "")) and found["type"] != "Identity"
        known = {k: v for k, v in saved.items() if k == "sparse" or (k == "type" and is_standard)}
        if known and (how := _difference(known, found | {"hooks": 0})):
            archive.differs(path, how)


def check_architecture(graph: ObjectGraph, archive: Archive) -> None:
    own, saved = facts_of(graph), archive.manifest["architecture"]
    if not saved:
        return _check_as_release_0_2(own, archive)
    own[""]["type"] = saved.get("", own[""])["type"]  # The caller has chosen the model's class.
    # A file from quantized tables may be loaded into float ones, which have submodules.
    layers = tuple(f"{name}." for name, facts in saved.items() if "features" in facts)
    for path in saved | own:
        how = _difference(saved.get(path, {}), own.get(path, {}))
        if how and (path in saved or not (path.startswith(layers) or "." in layers)):
            archive.differs(path, how)
