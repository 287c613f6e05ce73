"""Stand-ins that pickle as the plans that they hold, for the workers of a converted model.

Plans themselves refuse to be pickled, since a file is the way to store one.
"""

import weakref
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import quantjit as qj
from quantjit import _cuda
from quantjit.torch._runtime.plans import Unfolding, bag_like, options_of

_LOADERS = {qj.Linear: "linear", qj.Conv2d: "conv2d", qj.BatchNorm: "batch_norm"}


class _Rebuilt:
    """Unpickles as `make(*arguments)`."""

    def __init__(self, make: Any, *arguments: Any) -> None:
        self._recipe = make, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


# While a pickler holds a stand-in, the same plan gets the same one, so shared plans stay shared.
_in_use: "weakref.WeakValueDictionary[object, _Rebuilt]" = weakref.WeakValueDictionary()


def _table(packed: Any, format: Any, dim: int, layout: Any, home: str) -> qj.EmbeddingTable:
    table = qj.EmbeddingTable.from_packed(packed, format, dim=dim, layout=layout)
    if home in ("live", "pinned"):
        return qj.LiveTable(table) if home == "live" else table.pin()
    return table.clone() if home == "cpu" else table.to(home)


def _keyed_table(keys: Any, rows: Any, default: Any) -> qj.KeyedTable:
    return qj.KeyedTable(keys, rows, default=default)


def _layer(contents: bytes, loader: str, device: str) -> Any:
    with TemporaryDirectory() as folder:
        (path := Path(folder, "layer")).write_bytes(contents)
        return getattr(qj.load(path, device=device), loader)("layer")


def _interaction(features: int, dim: int, first_feature: Any, device: str) -> qj.DotInteraction:
    return qj.DotInteraction(features, dim, first_feature=first_feature, device=device)


def _stand_in(plan: Any) -> _Rebuilt:
    core = plan._core
    if isinstance(plan, qj.KeyedTable):
        keys, rows, default = plan.contents()
        return _Rebuilt(_keyed_table, keys, _stand_in(rows), default and _stand_in(default))
    if isinstance(plan, qj.EmbeddingTable):
        home = "live" if core.is_live else "pinned" if core.is_pinned else plan.device
        return _Rebuilt(_table, plan.packed, plan.format, core.dim, plan.layout, home)
    if isinstance(plan, qj.EmbeddingBag):
        options = options_of(plan) | _cuda.fields(plan.device)
        return _Rebuilt(bag_like, portable(plan.table), core.row_map, options)
    if isinstance(plan, qj.EmbeddingBagCollection):
        return _Rebuilt(qj.EmbeddingBagCollection, [_stand_in(bag) for bag in plan.bags])
    if isinstance(plan, qj.DotInteraction):
        return _Rebuilt(
            _interaction, core.features, core.dim, core.option("first_feature"), plan.device
        )
    with TemporaryDirectory() as folder:
        qj.save(path := Path(folder, "layer"), {"layer": plan})
        return _Rebuilt(_layer, path.read_bytes(), _LOADERS[type(plan)], plan.device)


def portable(value: Any) -> Any:
    """What pickles in the place of a plan, or of anything else that a binding may hold."""
    if isinstance(value, Unfolding):
        return _Rebuilt(Unfolding, portable(value.folded), portable(value.norm), value.bias)
    if value is None:
        return None
    is_table = isinstance(value, qj.EmbeddingTable)
    key = (value._core.address, repr(value)) if is_table else id(value._core)
    if (found := _in_use.get(key)) is None:
        found = _in_use[key] = _stand_in(value)
        found.plan = value  # type: ignore[attr-defined]  # It keeps the key from being reused.
    return found
