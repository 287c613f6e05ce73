"""GPUs, and the status of lookups on them."""

from dataclasses import dataclass

from quantjit import _core, _cuda
from quantjit._cuda import Device


@dataclass(frozen=True)
class GpuInfo:
    """`compute_capability` is such as 90 for 9.0. quantjit needs 80 or more."""

    name: str
    compute_capability: int
    memory_bytes: int


def cuda_devices() -> list[GpuInfo]:
    """The GPUs by their index. It is empty if there is none, or no driver."""
    try:
        return [GpuInfo(*facts) for facts in _core.cuda_devices()]
    except ValueError:
        return []


class DeviceStatus:
    """Lets lookups on a GPU return without waiting for their errors, as a CUDA graph needs.

    The lookups that a thread or an asyncio task makes inside `with status:` leave their errors
    here, and so do later replays of a graph that captured them. Keep the status as long as such a
    graph. Between two calls of `collect` it serves one stream.
    """

    def __init__(self, device: Device = "cuda") -> None:
        self._core = _core.Collector.create(**_cuda.fields(device))

    def __enter__(self) -> "DeviceStatus":
        _cuda.entered.set((*_cuda.entered.get(), _cuda.Entered(self._core)))
        return self

    def __exit__(self, *_: object) -> None:
        blocks = _cuda.entered.get()
        for block in [block for block in blocks if block.collector is self._core][-1:]:
            block.collector = None
        _cuda.entered.set(tuple(block for block in blocks if block.collector is not None))

    def collect(self) -> None:
        """Waits for the GPU, and raises the first failed lookup's error, as the CPU would have.

        It also brings the lookups' `skipped` counts up to date.
        """
        self._core.collect()
