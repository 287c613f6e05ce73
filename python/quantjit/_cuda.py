"""Names of devices, and the part that PyTorch plays in a call on a GPU."""

import contextlib
import ctypes
import functools
import importlib.util
import re
import sys
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from quantjit import _core

# A string such as "cpu", "cuda" or "cuda:1", or a torch.device.
Device = object

_DLPACK_CUDA = 2
KINDS = {
    "floats": "float32, float16 or bfloat16",
    "float32": "float32",
    "mask": "bool, or bits packed in uint8",
}
# In the order of Element in python/src/array.h.
_ELEMENTS = ("float32", "float16", "bfloat16", "float64", "int32", "int64", "int8", "uint8")


@functools.cache
def _load_nvrtc_of_pip() -> None:
    """The loader does not look in pip's folders, but finds a library that is loaded already."""
    spec = importlib.util.find_spec("nvidia")
    for folder in (spec and spec.submodule_search_locations) or ():
        for path in sorted(Path(folder).glob("*/lib/libnvrtc.so.[0-9][0-9]")):
            try:
                ctypes.CDLL(path.name)
            except OSError:
                for library in (*path.parent.glob("libnvrtc-builtins.so.*"), path):
                    with contextlib.suppress(OSError):
                        ctypes.CDLL(str(library))


def _current_gpu() -> int:
    torch = sys.modules.get("torch")
    return int(torch.cuda.current_device()) if torch and torch.cuda.is_initialized() else 0


def fields(device: Device) -> dict[str, object]:
    """The keywords for the extension."""
    if not isinstance(device, str) and type(device).__name__ != "device":
        raise TypeError(f"device must be a string, not {type(device).__name__}")
    if str(device) in ("cpu", "cpu:0"):
        return {"device_kind": "cpu", "device_index": 0}
    if not (match := re.fullmatch(r"cuda(?::([0-9]+))?", str(device))):
        raise ValueError(f"device is {str(device)!r}, but must be 'cpu', 'cuda' or 'cuda:N'")
    _load_nvrtc_of_pip()
    return {"device_kind": "cuda", "device_index": int(match[1] or _current_gpu())}


def name_of(device: Device) -> str:
    kind, index = fields(device).values()
    return "cpu" if kind == "cpu" else f"cuda:{index}"


def _is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def device_of(value: Any) -> str:
    if _is_torch(value):
        return str(value.device) if value.is_cuda else "cpu"
    kind, index = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (0, 0)
    return f"cuda:{index}" if kind == _DLPACK_CUDA else "cpu"


def parameter(value: Any, device: Device) -> Any:
    """Weights are packed on the host, so those for a GPU's plan are fetched if they are on one."""
    if name_of(device) == "cpu" or device_of(value) == "cpu":
        return value
    if _is_torch(value):
        return value.detach().cpu()
    return _core.download(value, **fields(device_of(value)))


@dataclass
class Entered:
    """One `with DeviceStatus`. A task that was started inside it may see it after it has ended."""

    collector: _core.Collector | None


entered = ContextVar[tuple[Entered, ...]]("quantjit_statuses", default=())


def entered_collector() -> _core.Collector | None:
    for block in reversed(entered.get()):
        if block.collector is not None:
            return block.collector
    return None


def stream_of(value: Any) -> int | None:
    """PyTorch's current stream, if this is one of its tensors and is on a GPU."""
    if not (_is_torch(value) and value.is_cuda):
        return None
    stream: int = sys.modules["torch"]._C._cuda_getCurrentRawStream(value.get_device())
    return stream


def empty(like: Any, shape: list[int], element: int) -> tuple[Any, int]:
    tensor = like.new_empty(shape, dtype=getattr(sys.modules["torch"], _ELEMENTS[element]))
    return tensor, tensor.data_ptr()


class Scratch:
    """Bytes from PyTorch's allocator, which reuses them in the order of the stream.

    A tensor would cost three times as much, and a small layer's time is all in such overheads.
    """

    __slots__ = ("_tensor", "address")

    def __init__(self, like: Any, size: int, stream: int) -> None:
        self._tensor, self.address = None, 0
        native = sys.modules["torch"]._C
        if like.get_device() == native._cuda_getDevice():
            self.address = native._cuda_cudaCachingAllocator_raw_alloc(size, stream)
        else:
            self._tensor, self.address = empty(like, [size], _ELEMENTS.index("uint8"))

    def __del__(self) -> None:
        if self._tensor is None and self.address:
            sys.modules["torch"]._C._cuda_cudaCachingAllocator_raw_delete(self.address)


def progression(like: Any, count: int, first: int, step: int) -> Any:
    torch = sys.modules["torch"]
    if step == 0:
        return torch.full((count,), first, device=like.device)
    return torch.arange(first, first + count * step, step, device=like.device)


def convert(value: Any, role: str, name: str) -> Any:
    """A copy on the GPU of a tensor that the kernels cannot use in place."""
    wants_integers = role in ("indices", "ids")
    if not _is_torch(value):
        kind = "int32 or int64" if wants_integers else KINDS[role]
        raise TypeError(f"{name} must be contiguous and hold {kind}, unless it is a PyTorch tensor")
    torch = sys.modules["torch"]
    if role == "mask":
        if value.dtype not in (torch.bool, torch.uint8):
            raise TypeError(f"{name} must hold {KINDS[role]}, not {value.dtype}")
        return value.contiguous()
    if wants_integers and (value.is_floating_point() or value.dtype == torch.bool):
        raise TypeError(f"{name} must hold integers, not {value.dtype}")
    if wants_integers:
        if value.dtype == torch.uint64 and role == "indices":
            raise TypeError(f"{name} must hold signed integers on a GPU, not {value.dtype}")
        return value.long().contiguous()
    keeps_type = role == "floats" and value.dtype in (torch.float16, torch.bfloat16)
    return (value if keeps_type else value.float()).contiguous()
