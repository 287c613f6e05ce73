"""Takes the lookups of some features out of a KeyedJaggedTensor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Lookups:
    """The arguments of one call."""

    indices: Tensor
    offsets: Any = None
    weights: Any = None


def _select_bags(bags: Lookups, chosen: Tensor) -> Lookups:
    all_lengths = bags.offsets.long()
    lengths = all_lengths[chosen]
    shifts = (all_lengths.cumsum(0) - all_lengths)[chosen] - (lengths.cumsum(0) - lengths)
    positions = torch.arange(int(lengths.sum()), device=lengths.device)
    positions += shifts.repeat_interleave(lengths)
    weights = None if bags.weights is None else bags.weights[positions]
    return Lookups(bags.indices[positions], lengths, weights)


def _feature(features: Any, name: str, weighted: bool) -> Lookups:
    if name not in features.keys():  # noqa: SIM118 (it has no __contains__)
        raise ValueError(f"the input lacks the feature {name!r}")
    jagged = features[name]
    bags = Lookups(jagged.values(), jagged.lengths(), jagged.weights() if weighted else None)
    inverse = features.inverse_indices_or_none()
    return bags if inverse is None else _select_bags(bags, inverse[1][inverse[0].index(name)])


def gather(features: Any, names: Sequence[str], weighted: bool) -> Lookups:
    """The lookups of these features of a KeyedJaggedTensor, in this order, with lengths."""
    if not hasattr(features, "variable_stride_per_key"):
        from torchrec.sparse.tensor_dict import maybe_td_to_kjt

        features = maybe_td_to_kjt(features, None)
    if not hasattr(features, "variable_stride_per_key"):
        raise TypeError(f"features must be a KeyedJaggedTensor, not {type(features).__name__}")
    if weighted and features.weights_or_none() is None:
        raise ValueError("the tables are weighted, but the input has no weights")
    is_plain = not features.variable_stride_per_key() and features.inverse_indices_or_none() is None
    if is_plain and features.keys() == names:
        weights = features.weights() if weighted else None
        return Lookups(features.values(), features.lengths(), weights)
    parts = [_feature(features, name, weighted) for name in names]
    if len({len(part.offsets) for part in parts}) > 1:
        raise ValueError("the features differ in batch size, and there are no inverse indices")
    return Lookups(
        torch.cat([part.indices for part in parts]),
        torch.cat([part.offsets for part in parts]),
        torch.cat([part.weights for part in parts]) if weighted else None,
    )
