"""One round of lookups between ranks: requests go to the tables' owners, and rows come back.

A round is three all-to-all exchanges: of headers, of lookups, and of replies. Each reply starts
with a status. Every rank takes part in all three whatever goes wrong, and then every rank raises
the same error. So none is left waiting, and all are still in step for the next request.
"""

import threading
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from quantjit.torch._torchrec import Lookups

_ERRORS = (IndexError, ValueError, TypeError, RuntimeError)
_STATUS_BYTES = 512
_ABSENT = -1
_FAILED_TAG = -1
# The collectives of two threads must not interleave.
_lock = threading.RLock()


@dataclass(frozen=True)
class Request:
    """What one rank asks of another, and the size of the answer."""

    lookups: Lookups
    reply_bytes: int


def _known_to_all(error: Exception) -> Exception:
    vars(error)["_is_known_to_all_ranks"] = True
    return error


def _all_to_all(
    parts: Sequence[Tensor], sizes: list[int], group: dist.ProcessGroup
) -> list[Tensor]:
    received = torch.empty(sum(sizes), dtype=parts[0].dtype)
    try:
        dist.all_to_all_single(received, torch.cat(parts), sizes, [len(p) for p in parts], group)
    except RuntimeError as error:
        dead = RuntimeError(f"a rank that holds tables is dead or timed out: {error}")
        raise _known_to_all(dead) from error
    return list(received.split(sizes))


def _integers(tensor: Tensor, name: str) -> Tensor:
    if tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool:
        raise TypeError(f"{name} must hold integers, not {tensor.dtype}")
    return tensor.reshape(-1).long()


def _encode(request: Request | None) -> tuple[list[int], Tensor]:
    """Returns the sizes of the indices, offsets, weights and reply, and those arrays as int64."""
    if request is None:
        return [_ABSENT] * 3 + [0], torch.empty(0, dtype=torch.int64)
    offsets, weights = request.lookups.offsets, request.lookups.weights
    arrays = [
        _integers(request.lookups.indices, "indices"),
        None if offsets is None else _integers(offsets, "offsets"),
        None if weights is None else weights.double().reshape(-1).contiguous().view(torch.int64),
    ]
    sizes = [_ABSENT if array is None else len(array) for array in arrays]
    return [*sizes, request.reply_bytes], torch.cat([a for a in arrays if a is not None])


def _decode(sizes: list[int], payload: Tensor) -> Lookups:
    indices, offsets, weights = payload.split([max(size, 0) for size in sizes])
    return Lookups(
        indices,
        None if sizes[1] == _ABSENT else offsets,
        None if sizes[2] == _ABSENT else weights.view(torch.float64),
    )


def _status(error: Exception | None) -> Tensor:
    """Encodes an error as one byte for its type (0 for none), followed by its message.

    The type must be one of _ERRORS itself and not a subclass, which `_Round._fail` ensures.
    """
    text = b""
    if error is not None:
        text = bytes([1 + _ERRORS.index(type(error))]) + str(error).encode(errors="replace")
    padded = bytearray(text[:_STATUS_BYTES].ljust(_STATUS_BYTES, b"\0"))
    return torch.frombuffer(padded, dtype=torch.uint8)


def _raise_if_failed(status: Tensor) -> None:
    if kind := int(status[0]):
        message = bytes(status[1:].tolist()).rstrip(b"\0").decode(errors="replace")
        raise _known_to_all(_ERRORS[kind - 1](message))


class _Round:
    def __init__(self, name: str, group: dist.ProcessGroup) -> None:
        self._group = group
        self._tag = zlib.crc32(name.encode())
        self.error: Exception | None = None

    def _fail(self, sender: int, error: Exception) -> None:
        kind = next((kind for kind in _ERRORS if isinstance(error, kind)), RuntimeError)
        self.error = self.error or kind(f"the request of rank {sender}: {error}")

    def send(
        self, ask: Callable[[], Sequence[Request | None]]
    ) -> tuple[list[int], list[list[int]]]:
        """Returns the sizes of the replies to expect, and the headers of the requests to serve."""
        ranks = self._group.size()
        try:
            encoded = [_encode(request) for request in ask()]
        except Exception as error:
            self._fail(self._group.rank(), error)
            encoded, self._tag = [_encode(None)] * ranks, _FAILED_TAG
        own = [torch.tensor([self._tag, *sizes]) for sizes, _ in encoded]
        headers = [h.tolist() for h in _all_to_all(own, [len(own[0])] * ranks, self._group)]
        lengths = [sum(max(size, 0) for size in header[1:4]) for header in headers]
        self._payloads = _all_to_all([payload for _, payload in encoded], lengths, self._group)
        return [sizes[-1] for sizes, _ in encoded], headers

    def answer(self, sender: int, header: list[int], serve: Callable[[Lookups], Tensor]) -> Tensor:
        tag, *sizes, reply_bytes = header
        try:
            if tag not in (self._tag, _FAILED_TAG):
                raise RuntimeError("it is for other tables; the ranks are out of step")
            if sizes[0] != _ABSENT:
                rows = serve(_decode(sizes, self._payloads[sender])).reshape(-1)
                if rows.nbytes != reply_bytes:
                    raise RuntimeError("the ranks disagree about the shape of the tables")
                return rows.view(torch.uint8) if reply_bytes else rows.to(torch.uint8)
        except Exception as error:
            self._fail(sender, error)
        return torch.zeros(reply_bytes, dtype=torch.uint8)


def exchange(
    name: str,
    group: dist.ProcessGroup,
    ask: Callable[[], Sequence[Request | None]],
    serve: Callable[[Lookups], Tensor],
) -> list[Tensor]:
    """Returns the bytes of each rank's reply. `ask` gives this rank's request to each rank."""
    with _lock:
        state = _Round(name, group)
        reply_sizes, headers = state.send(ask)
        answers = [state.answer(sender, header, serve) for sender, header in enumerate(headers)]
        status = _status(state.error)
        replies = _all_to_all(
            [torch.cat([status, answer]) for answer in answers],
            [_STATUS_BYTES + size for size in reply_sizes],
            group,
        )
    for reply in replies:
        _raise_if_failed(reply[:_STATUS_BYTES])
    # Copying aligns the bytes, so that the caller can view them as any type.
    return [reply[_STATUS_BYTES:].clone() for reply in replies]


class Lockstep:
    """Ends each call of a model with an empty round, which reports errors raised outside tables.

    Without it, the other ranks would wait at their next table for a rank that has given up.
    """

    def __init__(self, group: dist.ProcessGroup) -> None:
        self._group = group

    def __deepcopy__(self, memo: object) -> "Lockstep":
        return self

    def attach(self, model: nn.Module) -> None:
        model.forward = update_wrapper(partial(self._call, model.forward), model.forward)

    def _call(self, forward: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        with _lock:
            try:
                result = forward(*arguments, **named)
            except Exception as error:
                if not hasattr(error, "_is_known_to_all_ranks"):
                    with suppress(*_ERRORS):  # This rank raises its own error below.
                        self._final_round(error)
                raise
            self._final_round(None)
            return result

    def _final_round(self, error: Exception | None) -> None:
        def ask() -> list[None]:
            if error is not None:
                raise error
            return [None] * self._group.size()

        exchange("(the end)", self._group, ask, lambda lookups: lookups.indices)
