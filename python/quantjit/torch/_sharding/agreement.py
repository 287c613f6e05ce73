"""The set-up of a sharded model, in which the ranks make sure that they all have the same one."""

import json
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from typing import Any

import torch.distributed as dist
from torch import nn

from quantjit.torch._layers.collections import Collection
from quantjit.torch._layers.summary import dense_digests, notes_of, setting_of, tables_in
from quantjit.torch._runtime.digests import digest_of
from quantjit.torch._sharding.channel import Channel
from quantjit.torch._sharding.exchange import ERRORS, shared_kind
from quantjit.torch._sharding.tables import Placement

# What is to be compared, such as "the table items", and its properties by name.
Facts = dict[str, dict[str, Any]]
_VALUES = "weights or format"
_TABLE_ATTRIBUTES = (
    "num_embeddings",
    "embedding_dim",
    "mode",
    "padding_idx",
    "include_last_offset",
)
_TABLE_ATTRIBUTES += ("pooling", "feature_names", "data_type")  # type: ignore[assignment]


class _Group:
    """Set-ups on one group pair up by their order, on a channel that they all share."""

    def __init__(self, group: Any) -> None:
        self.channel = Channel(group, 0)
        self.numbers = count(1)


_groups: dict[int, _Group] = {}
_groups_lock = threading.Lock()


def _facts_of(model: nn.Module, placement: Placement) -> Facts:
    facts: Facts = {subject: {_VALUES: digest} for subject, digest in dense_digests(model).items()}
    collections = (module for module in model.modules() if isinstance(module, Collection))
    configs = {(id(module), c.name): c for module in collections for c in module.configs}
    for module, table in tables_in(model):
        name, plan = module.table_name(table), module.bag(table)
        if name not in placement.owners:
            continue
        described, digest = configs.get((id(module), table), module), placement.digests.get(name)
        facts[f"the table {name}"] = {
            **{key: str(getattr(described, key, None)) for key in _TABLE_ATTRIBUTES},
            "rank": placement.owners[name],
            "precision": placement.settings.get(name),
            "output type": str(module.sharding.dtype),
            "weighting": getattr(module, "_is_weighted", False),
            _VALUES: digest_of(plan) if digest is None and plan is not None else digest,
            "setting": plan and setting_of(plan),
        }
    return facts


def _merged(all_facts: list[Facts]) -> Facts:
    """What the ranks know between them. None stands for what a rank does not know."""
    merged: Facts = {}
    for subject in dict.fromkeys(subject for facts in all_facts for subject in facts):
        if lacking := [rank for rank, facts in enumerate(all_facts) if subject not in facts]:
            raise ValueError(
                f"the ranks have different models: rank {lacking[0]} lacks {subject}, "
                "or left it unconverted"
            )
        for rank, facts in enumerate(all_facts):
            for key, value in facts[subject].items():
                known = merged.setdefault(subject, {}).get(key)
                if known is not None and value is not None and known != value:
                    detail = "" if key == _VALUES else f": {known}, but {value} on rank {rank}"
                    raise ValueError(f"the ranks differ in the {key} of {subject}{detail}")
                merged[subject][key] = known if value is None else value
    return merged


class Agreement:
    """Collects this rank's model, and then compares it with the others'."""

    def __init__(self, group: Any) -> None:
        if not isinstance(group, dist.ProcessGroup | None):
            raise TypeError(f"process_group must be a process group, not {type(group).__name__}")
        self._group = group

    def propose(self, model: nn.Module, placement: Placement) -> None:
        self._model, self._placement = model, placement
        self._facts = _facts_of(model, placement) if self._group is not None else {}

    def _share(self, message: dict[str, Any]) -> tuple[int, list[Any]]:
        """Returns the number of this set-up on the group, and every rank's message."""
        with _groups_lock:
            if id(self._group) not in _groups:
                _groups[id(self._group)] = _Group(self._group)
            shared = _groups[id(self._group)]

        def gather(text: str) -> tuple[int, list[Any]]:
            return next(shared.numbers), list(
                map(json.loads, shared.channel.all_gather(text.encode()))
            )

        return shared.channel.submit(partial(gather, json.dumps(message))).result()

    def report(self, error: Exception) -> None:
        if self._group is not None:
            with suppress(RuntimeError):  # This rank's own error says more.
                self._share({"error": str(error), "kind": ERRORS.index(shared_kind(error))})

    def conclude(self) -> None:
        if self._group is None:
            return
        number, messages = self._share({"facts": self._facts})
        for rank, message in enumerate(messages):
            if "error" in message:
                raise ERRORS[message["kind"]](
                    f"the set-up failed on rank {rank}: {message['error']}"
                )
        facts = _merged([message["facts"] for message in messages])
        placement = self._placement
        tables = {name: facts[f"the table {name}"] for name in placement.owners}
        notes = notes_of(self._model)
        for name, known in tables.items():
            notes.table_digests[name] = known[_VALUES]
            notes.precision.setdefault(name, {}).update(known["setting"])
        if placement.lockstep is not None and placement.owners:
            identity = zlib.crc32(json.dumps([number, facts]).encode())
            placement.lockstep.connect(self._model, Channel(self._group, number), identity)


@contextmanager
def setting_up(group: Any) -> Iterator[Agreement]:
    """Every rank of the group, if there is one, leaves this with the same model or an error."""
    agreement = Agreement(group)
    try:
        yield agreement
    except Exception as error:
        agreement.report(error)
        raise
    agreement.conclude()
