"""Runs consecutive linear layers in one call, where nothing could see the difference."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import quantjit as qj
from quantjit.torch._graph.dispatch import CALL_ERRORS, is_plain_float32, name_in
from quantjit.torch._runtime.binding import Binding


def may_chain(input: Any) -> bool:
    return is_plain_float32(input) and input.is_cpu


def run_chain(links: Sequence[Binding], input: Tensor, cross_every: int | None = None) -> Tensor:
    """The first link's target keeps the chain, until a call comes with other links."""
    first, key = links[0].target, (cross_every, *[link.target.source for link in links])
    try:
        known, chain = first.chain
        if known != key:
            chain = qj.LinearChain(key[1:], cross_every=cross_every)._core
            first.chain = key, chain
        return torch.from_numpy(chain.run(input, None))
    except CALL_ERRORS as error:
        raise name_in(error, first.name) from None
