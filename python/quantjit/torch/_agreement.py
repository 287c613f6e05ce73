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

from quantjit.torch import _modules, _torchrec
from quantjit.torch._assembly import Placement
from quantjit.torch._channel import Channel
from quantjit.torch._digests import digest_of
from quantjit.torch._exchange import ERRORS, shared_kind
from quantjit.torch._survey import join
from quantjit.torch._tensors import why_unstorable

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
_CONFIG_ATTRIBUTES = ("num_embeddings", "embedding_dim", "pooling", "feature_names", "data_type")


class _Group:
    """Set-ups on one group pair up by their order, on a channel that they all share."""

    def __init__(self, group: Any) -> None:
        self.channel = Channel(group, 0)
        self.numbers = count(1)


_groups: dict[int, _Group] = {}
_groups_lock = threading.Lock()


def tables_in(model: nn.Module) -> Iterator[tuple[str, Any, Any]]:
    """Each table that can be sharded: its name, what describes it, and its plan if it is here."""
    for name, module in model.named_modules():
        if isinstance(module, _modules.Table):
            yield name, module, module.plan
        elif isinstance(module, _torchrec.EmbeddingBagCollection):
            for config in module.embedding_bag_configs():
                yield (
                    join(name, f"embedding_bags.{config.name}"),
                    config,
                    module.bags.get(config.name),
                )


def _facts_of(model: nn.Module, placement: Placement) -> Facts:
    facts: Facts = {}
    for name, table, plan in tables_in(model):
        attributes = _TABLE_ATTRIBUTES if isinstance(table, nn.Module) else _CONFIG_ATTRIBUTES
        digest = placement.digests.get(name)
        facts[f"the table {name}"] = {key: str(getattr(table, key, None)) for key in attributes} | {
            "rank": placement.owners[name],
            "precision": placement.formats.get(name),
            _VALUES: digest_of(plan) if digest is None and plan is not None else digest,
        }
    for name, module in model.named_modules():
        if hasattr(module, "sharding") and isinstance(module, _modules.Converted):
            is_weighted = getattr(module, "_is_weighted", False)
            facts[f"the output of {name}"] = {
                "type": str(module.sharding.dtype),
                "weighting": is_weighted,
            }
        elif isinstance(module, _modules.Converted):
            facts[f"the layer {name}"] = {
                _VALUES: [digest_of(entry) for entry in module.entries().values()]
            }
    for name, weight in model.named_parameters():
        if weight.numel() and not why_unstorable(weight):
            facts[f"the parameter {name}"] = {_VALUES: digest_of(weight)}
    for path, module in model.named_modules():
        for name, buffer in module.named_buffers(recurse=False):
            if name not in module._non_persistent_buffers_set and not why_unstorable(buffer):
                facts[f"the buffer {join(path, name)}"] = {_VALUES: digest_of(buffer)}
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
        self._model._quantjit_digests = {
            name: facts[f"the table {name}"][_VALUES] for name in placement.owners
        }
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
