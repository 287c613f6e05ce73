"""Finds the batch norms that can be folded into the layer before them."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

from torch import nn

from quantjit.torch._convert.survey import Layer
from quantjit.torch._layers.sequential import runs_in_order

Pairs = Iterable[tuple[str, str]]
_PAIRS = {(nn.Conv2d, nn.BatchNorm2d), (nn.Linear, nn.BatchNorm1d)}


class Fold(NamedTuple):
    norm: Layer
    is_named: bool  # Whether the user vouches for it. Otherwise a Sequential does.


def _is_pair(first: Layer | None, second: Layer | None) -> bool:
    if first is None or second is None or len(first.names + second.names) != 2:
        return False
    return (type(first.module), type(second.module)) in _PAIRS


def _in_sequentials(layers: list[Layer]) -> dict[Layer, Fold]:
    by_id = {id(layer.module): layer for layer in layers}
    parents = {id(parent): parent for layer in layers for parent in layer.parents}
    ordered = [p for p in parents.values() if runs_in_order(p) and "forward" not in vars(p)]
    return {
        by_id[first]: Fold(by_id[second], False)
        for parent in ordered
        for first, second in pairwise(map(id, parent._modules.values()))
        if _is_pair(by_id.get(first), by_id.get(second))
    }


def _named(layers: list[Layer], pairs: Any) -> dict[Layer, Fold]:
    if not isinstance(pairs, Iterable) or isinstance(pairs, str):
        raise TypeError("fold_batch_norms must be True, False or a list of pairs of names")
    by_name, folds = {layer.name: layer for layer in layers}, {}
    for pair in pairs.items() if isinstance(pairs, dict) else pairs:
        names: Any = pair if isinstance(pair, tuple | list) and len(pair) == 2 else (None, None)
        if not _is_pair(*map(by_name.get, names)):
            raise ValueError(
                f"fold_batch_norms has {pair!r}, but a pair must name a Conv2d and a BatchNorm2d, "
                "or a Linear and a BatchNorm1d, that have no other names and are in no other pair"
            )
        folds[by_name.pop(names[0])] = Fold(by_name.pop(names[1]), True)
    return folds


def find_folds(layers: list[Layer], request: bool | Pairs) -> dict[Layer, Fold]:
    """Maps each layer to its batch norm. Named pairs come in addition to those in Sequentials."""
    if request is False:
        return {}
    named = {} if request is True else _named(layers, request)
    taken = {fold.norm for fold in named.values()}
    return {
        x: fold for x, fold in _in_sequentials(layers).items() if fold.norm not in taken
    } | named
