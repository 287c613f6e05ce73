"""One round of lookups between ranks: requests go to the tables' owners, and rows come back.

A round is three all-to-all exchanges: of headers, of lookups, and of replies. A header says which
model, round and tables it is for, and each reply starts with a status. Every rank takes part in all
three whatever goes wrong, and then every rank raises the same error. So none is left waiting, and
all are still in step for the next request.
"""

import threading
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any

import torch
from torch import Tensor, nn

from quantjit.torch._graph.dispatch import name_in
from quantjit.torch._layers.features import Lookups
from quantjit.torch._runtime.private import is_traced
from quantjit.torch._sharding.channel import Channel

ERRORS = (IndexError, ValueError, TypeError, RuntimeError)
_STATUS_BYTES = 512
_ABSENT = -1
_FAILED_TAG = -1
_REPORT_SECONDS = 0.5
_END = "(the end)"
Serve = Callable[[Lookups], Tensor]


@dataclass(frozen=True)
class Request:
    """What one rank asks of another, and the size of the answer."""

    lookups: Lookups
    reply_bytes: int


Encoded = tuple[list[int], Tensor]


def shared_kind(error: BaseException) -> type[Exception]:
    """The type under which other ranks get to know of an error."""
    return next((kind for kind in ERRORS if isinstance(error, kind)), RuntimeError)


def _integers(tensor: Tensor, name: str) -> Tensor:
    if tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool:
        raise TypeError(f"{name} must hold integers, not {tensor.dtype}")
    return tensor.reshape(-1).long()


def _encode(request: Request | None) -> Encoded:
    """Returns the sizes of the indices, offsets, weights and reply, and those arrays as int64."""
    if request is None:
        return [_ABSENT] * 3 + [0], torch.empty(0, dtype=torch.int64)
    offsets, weights = request.lookups.offsets, request.lookups.weights
    arrays = [
        _integers(request.lookups.indices, "indices"),
        None if offsets is None else _integers(offsets, "offsets"),
        None
        if weights is None
        else weights.detach().double().reshape(-1).contiguous().view(torch.int64),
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

    The type must be one of ERRORS itself and not a subclass, which `_Round._fail` ensures.
    """
    text = b""
    if error is not None:
        text = bytes([1 + ERRORS.index(type(error))]) + str(error).encode(errors="replace")
    padded = bytearray(text[:_STATUS_BYTES].ljust(_STATUS_BYTES, b"\0"))
    return torch.frombuffer(padded, dtype=torch.uint8)


def _raise_if_failed(status: Tensor) -> None:
    if kind := int(status[0]):
        message = bytes(status[1:].tolist()).rstrip(b"\0").decode(errors="replace")
        raise ERRORS[kind - 1](message)


class _Round:
    """`stamp` is the model's identity and the round's number, which all ranks must agree on."""

    def __init__(self, channel: Channel, stamp: list[int], name: str) -> None:
        self._channel = channel
        self._stamp = stamp
        self._tag = zlib.crc32(name.encode())
        self._error: Exception | None = None

    def _fail(self, sender: int, error: BaseException) -> None:
        reason = str(error) or type(error).__name__
        self._error = self._error or shared_kind(error)(f"the request of rank {sender}: {reason}")

    def _answer(self, sender: int, header: list[int], payload: Tensor, serve: Serve) -> Tensor:
        *stamp, tag = header[:-4]
        *sizes, reply_bytes = header[-4:]
        try:
            if stamp != self._stamp:
                raise RuntimeError("it is for another model or round; the ranks are out of step")
            if self._tag != _FAILED_TAG and tag not in (self._tag, _FAILED_TAG):
                raise RuntimeError("it is for other tables; the ranks are out of step")
            if self._tag != _FAILED_TAG and sizes[0] != _ABSENT:
                rows = serve(_decode(sizes, payload)).reshape(-1)
                if rows.nbytes != reply_bytes:
                    raise RuntimeError("the ranks disagree about the shape of the tables")
                return rows.view(torch.uint8) if reply_bytes else rows.to(torch.uint8)
        except Exception as error:
            self._fail(sender, error)
        return torch.zeros(reply_bytes, dtype=torch.uint8)

    def run(self, requests: list[Encoded] | BaseException, serve: Serve) -> list[Tensor]:
        """Returns each rank's reply, status first. An error takes the place of the requests."""
        channel = self._channel
        if isinstance(requests, BaseException):
            self._fail(channel.rank, requests)
            requests, self._tag = [_encode(None)] * channel.ranks, _FAILED_TAG
        own = [torch.tensor([*self._stamp, self._tag, *sizes]) for sizes, _ in requests]
        headers = [h.tolist() for h in channel.all_to_all(own, [len(own[0])] * channel.ranks)]
        lengths = [sum(max(size, 0) for size in header[-4:-1]) for header in headers]
        payloads = channel.all_to_all([payload for _, payload in requests], lengths)
        answers = [self._answer(r, headers[r], payloads[r], serve) for r in range(channel.ranks)]
        status = _status(self._error)
        return channel.all_to_all(
            [torch.cat([status, answer]) for answer in answers],
            [_STATUS_BYTES + sizes[-1] for sizes, _ in requests],
        )


@dataclass(eq=False)
class _Call:
    """One call of a model. Only the channel's thread changes it."""

    has_ended: bool = False


def _serve_nothing(lookups: Lookups) -> Tensor:
    return lookups.indices


class Lockstep:
    """Keeps one model's rounds in the same order on every rank.

    Each call of the model ends with an empty round, which reports errors raised outside tables.
    Without it, the other ranks would wait at their next table for a rank that has given up.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()  # Threads that share the model take turns.
        self._call: _Call | None = None
        # The channel's thread owns these two.
        self._rounds = 0
        self._last_call: _Call | None = None

    def __deepcopy__(self, memo: object) -> "Lockstep":
        return self

    def connect(self, model: nn.Module, channel: Channel, identity: int) -> None:
        self._channel, self._identity = channel, identity
        model.forward = update_wrapper(partial(self._forward, model.forward), model.forward)

    def exchange(
        self, name: str, ask: Callable[[], Sequence[Request | None]], serve: Serve
    ) -> list[Tensor]:
        """Returns the bytes of each rank's reply. `ask` gives this rank's request to each rank."""
        requests: list[Encoded] | Exception
        try:
            if is_traced():  # The tracer would take the replies for constants.
                raise RuntimeError("a sharded model cannot be traced")
            requests = [_encode(request) for request in ask()]
        except Exception as error:
            requests = name_in(error, name)
        with self._lock:
            task = partial(self._round, self._call, name, requests, serve)
            return self._channel.submit(task).result()

    @torch.compiler.disable
    def _forward(self, forward: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        with self._lock:
            if torch.compiler.is_exporting():
                raise RuntimeError("a sharded model cannot be exported")
            outer, call = self._call, self._call or _Call()
            try:
                self._call = call
                result = forward(*arguments, **named)
                if outer is None:
                    self.exchange(_END, lambda: [None] * self._channel.ranks, _serve_nothing)
                return result
            except BaseException as error:
                if outer is None:
                    self._report(call, error)
                raise
            finally:
                self._call = outer

    def _report(self, call: _Call, error: BaseException) -> None:
        """Waits a moment for the others to hear, since this process may exit next.

        It cannot wait for good, since the error may be a signal that was meant to end a wait.
        """
        wait([self._channel.submit(partial(self._give_up, call, error))], _REPORT_SECONDS)

    # These two run on the channel's thread.

    def _round(
        self, call: _Call | None, name: str, requests: list[Encoded] | BaseException, serve: Serve
    ) -> list[Tensor]:
        # A second signal may have kept an interrupted call from giving up.
        if self._last_call is not None and self._last_call is not call:
            self._give_up(self._last_call, RuntimeError("it was interrupted"))
        self._last_call = call
        self._rounds += 1
        has_succeeded = False
        try:
            stamp = [self._identity, self._rounds]
            replies = _Round(self._channel, stamp, name).run(requests, serve)
            for reply in replies:
                _raise_if_failed(reply[:_STATUS_BYTES])
            has_succeeded = True
        finally:
            if call is not None:
                call.has_ended = name == _END or not has_succeeded
        # Copying aligns the bytes, so that the caller can view them as any type.
        return [reply[_STATUS_BYTES:].clone() for reply in replies]

    def _give_up(self, call: _Call, error: BaseException) -> None:
        """Tells the other ranks, unless a failed round has told them already."""
        if not call.has_ended:
            with suppress(*ERRORS):
                self._round(call, _END, error, _serve_nothing)
