"""Lists what a converted model holds: its tables, its settings, and checksums of its weights."""

import zlib
from collections.abc import Iterator
from typing import Any

from torch import nn

import quantjit as qj
from quantjit.torch._layers.base import Converted
from quantjit.torch._layers.sources import join
from quantjit.torch._layers.tables import Lookup
from quantjit.torch._runtime.digests import digest_of
from quantjit.torch._runtime.plans import options_of
from quantjit.torch._runtime.tensors import why_unstorable

# The options that `precision` can set, with the values that they have where it does not.
_DEFAULTS = {"ids": "rows", "on_bad_index": "fail", "int8_mode": "accurate"}
_DEFAULTS |= {"weight_scales": "per_channel", "weight_range": "symmetric"}
_GROUPS = ("weight_group", "activation_group")


def unconverted(converted: nn.Module) -> dict[str, str]:
    """The modules with weights that stayed on PyTorch, by name, each with the reason."""
    reasons: Any = getattr(converted, "_quantjit_unconverted", None)
    if reasons is None:
        raise TypeError("converted must be a model that convert or load returned")
    return dict(reasons)


def tables_in(model: nn.Module) -> Iterator[tuple[Lookup, str]]:
    """Each table's module, and its key there."""
    lookups = (module for module in model.modules() if isinstance(module, Lookup))
    return ((module, table) for module in lookups for table in module.suffixes())


def setting_of(plan: Any) -> dict[str, Any]:
    """The entry of `precision` that gives such a plan."""
    if not isinstance(plan, qj.EmbeddingBag | qj.Linear):
        return {"format": "float32"}
    options = options_of(plan)
    setting = {"format": options.get("weight_type") or plan.table.format}  # type: ignore[union-attr]
    setting |= {key: options[key] for key in _GROUPS if options.get(key)}
    return setting | {
        k: options[k] for k, usual in _DEFAULTS.items() if options.get(k, usual) != usual
    }


def dense_digests(model: nn.Module) -> dict[str, object]:
    """Checksums of all weights outside the tables, under names such as "the layer top"."""
    digests: dict[str, object] = {}
    for path, module in model.named_modules():
        if isinstance(module, Converted) and not isinstance(module, Lookup):
            digests[f"the layer {path}"] = [digest_of(entry) for entry in module.entries().values()]
        buffers = module._buffers.keys() - module._non_persistent_buffers_set
        for kind, names in (("parameter", module._parameters), ("buffer", sorted(buffers))):
            for name in () if isinstance(module, Converted) else names:
                if (tensor := getattr(module, name)) is not None and not why_unstorable(tensor):
                    digests[f"the {kind} {join(path, name)}"] = digest_of(tensor)
    return digests


def identity_of(model: nn.Module) -> int:
    """Equal for two models that differ in their tables alone."""
    return zlib.crc32(repr(sorted(dense_digests(model).items())).encode())
