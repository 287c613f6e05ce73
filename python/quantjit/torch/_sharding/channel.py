"""A private line between the ranks of a process group.

Collectives pair up by their order on a group, which threads and models do not share. A channel
sends point to point under a tag of its own, so its messages meet only its own readers. A thread of
its own does the sending, since signal handlers run on the main thread alone: an exchange that has
begun is always finished, even if its caller has stopped waiting.
"""

import atexit
import os
import queue
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor

# Far above the tags that programs choose by hand.
_FIRST_TAG = 0x51_4A_0000
_UNUSED_TAG = _FIRST_TAG - 1
Value = TypeVar("Value")
Job = tuple[Callable[[], Any], "Future[Any]"]


class BrokenChannelError(RuntimeError):
    """The ranks can no longer reach each other."""


def _run(task: Callable[[], Any], future: "Future[Any]") -> None:
    try:
        future.set_result(task())
    except Exception as error:
        future.set_exception(error)


def _work(jobs: "queue.SimpleQueue[Job | None]") -> None:
    while job := jobs.get():
        _run(*job)
        del job  # It would keep the channel alive, and so this thread.


class Channel:
    def __init__(self, group: Any, number: int) -> None:
        self.number = number
        self.rank, self.ranks = int(group.rank()), int(group.size())
        self._group = group
        self._failure: str | None = None
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        threading.Thread(
            target=_work, args=[self._jobs], name="quantjit-channel", daemon=True
        ).start()
        weakref.finalize(self, self._jobs.put, None).atexit = False  # type: ignore[misc]
        _channels.add(self)

    def settle(self) -> None:
        """Leaves the thread idle, since waking inside gloo while Python exits is an abort."""
        idle = self.submit(lambda: None)
        if wait([idle], 0.5).done or self.ranks == 1:
            return
        # A wait that times out makes gloo close the group's connections, which ends all waits.
        with suppress(RuntimeError):
            peer = (self.rank + 1) % self.ranks
            self._group.recv([torch.empty(1)], peer, _UNUSED_TAG).wait(timedelta(milliseconds=1))
        wait([idle], 5)

    def submit(self, task: Callable[[], Value]) -> "Future[Value]":
        """Runs tasks in order on the channel's thread, which alone may call `all_to_all`."""
        future: Future[Value] = Future()
        self._jobs.put((task, future))
        return future

    def all_to_all(self, parts: Sequence[Tensor], sizes: Sequence[int]) -> list[Tensor]:
        """Sends `parts[r]` to each rank r, and returns the `sizes[r]` elements that it sent."""
        if self._failure is None:
            try:
                return self._transfer(parts, sizes)
            except RuntimeError as error:
                # Some messages may have arrived and others not, so no later one can be trusted.
                self._failure = str(error)
        raise BrokenChannelError(f"a rank that holds tables is dead or timed out: {self._failure}")

    def _transfer(self, parts: Sequence[Tensor], sizes: Sequence[int]) -> list[Tensor]:
        tag = _FIRST_TAG + self.number
        received = [torch.empty(size, dtype=parts[0].dtype, device="cpu") for size in sizes]
        received[self.rank] = parts[self.rank]
        others = [rank for rank in range(self.ranks) if rank != self.rank]
        work = [self._group.recv([received[r]], r, tag) for r in others if sizes[r]]
        work += [self._group.send([parts[r].contiguous()], r, tag) for r in others if len(parts[r])]
        for item in work:
            item.wait()
        return received

    def all_gather(self, message: bytes) -> list[bytes]:
        own = torch.frombuffer(bytearray(message), dtype=torch.uint8)
        sizes = self.all_to_all([torch.tensor([len(own)])] * self.ranks, [1] * self.ranks)
        messages = self.all_to_all([own] * self.ranks, [int(size) for size in sizes])
        return [theirs.numpy().tobytes() for theirs in messages]


_channels: "weakref.WeakSet[Channel]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_channels.clear)


@atexit.register
def _settle_all() -> None:
    for channel in list(_channels):
        channel.settle()
