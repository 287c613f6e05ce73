"""Lists what a converted model holds: its tables, its settings, and checksums of its weights."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import nn

import quantjit as qj
from quantjit.torch._layers.base import Converted
from quantjit.torch._layers.sources import join
from quantjit.torch._layers.tables import Lookup
from quantjit.torch._runtime.digests import digest_of
from quantjit.torch._runtime.plans import options_of
from quantjit.torch._runtime.private import uncompiled
from quantjit.torch._runtime.tensors import why_unstorable

# The options that `precision` can set, with the values that they have where it does not.
_DEFAULTS = {"ids": "rows", "on_bad_index": "fail", "int8_mode": "accurate"}
_DEFAULTS |= {"weight_scales": "per_channel", "weight_range": "symmetric"}
_GROUPS = ("weight_group", "activation_group")


@dataclass
class Notes:
    """What `convert` and `load` know of a model that its modules do not show."""

    unconverted: dict[str, str]
    # Parts of `chosen_precision` that cannot be read from this process's plans.
    precision: dict[str, Any] = field(default_factory=dict)
    table_digests: dict[str, int] = field(default_factory=dict)  # Those that all ranks agreed on.
    base: Any = None  # How deltas know the file that it was loaded from.


def converted_root(model: nn.Module) -> nn.Module:
    """The converted model, also from within `torch.compile`. Any other model is refused."""
    if "_quantjit_notes" not in vars(root := uncompiled(model)):
        raise TypeError("converted must be a model that convert or load returned")
    return root


def notes_of(converted: nn.Module) -> Notes:
    return vars(converted_root(converted))["_quantjit_notes"]


def unconverted(converted: nn.Module) -> dict[str, str]:
    """The modules with weights that stayed on PyTorch, by name, each with the reason."""
    return dict(notes_of(converted).unconverted)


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
