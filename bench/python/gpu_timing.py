"""Times work on a GPU with its own clock."""

from collections.abc import Callable, Sequence
from statistics import median
from time import sleep

import torch

import quantjit as qj

Call = Callable[[], object]
CALLS = 24
ROUNDS = 7


def _microseconds(run: Call) -> float:
    times = []
    for _ in range(ROUNDS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        run()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end) / CALLS)
    return float(median(times))


def _in_turn(calls: Sequence[Call]) -> Call:
    """The calls differ in their data, so that together they outgrow the GPU's cache."""

    def run() -> None:
        for turn in range(CALLS):
            calls[turn % len(calls)]()

    run()
    return run


def eager(*calls: Call) -> float:
    """Microseconds for each call from Python, which includes the cost of launching it."""
    return _microseconds(_in_turn(calls))


def replayed(*calls: Call) -> float:
    """Microseconds for each call in a CUDA graph, which is the GPU's time alone."""
    run, graph, status = _in_turn(calls), torch.cuda.CUDAGraph(), qj.DeviceStatus()
    with status, torch.cuda.graph(graph):
        run()
    sleep(0.1)  # A capture frees PyTorch's spare memory, which the driver then clears.
    time = _microseconds(graph.replay)
    status.collect()
    return time


def copy_bandwidth() -> float:
    """Bytes read and written in a microsecond by a large copy within the GPU."""
    source = torch.randn(1 << 28, device="cuda")
    target = torch.empty_like(source)
    return float(2 * source.nbytes / eager(lambda: target.copy_(source)))


def require_same_bits(on_gpu: torch.Tensor, on_cpu: object) -> None:
    if not torch.equal(on_gpu.cpu(), torch.as_tensor(on_cpu)):
        raise AssertionError("the GPU's result differs from the CPU's")
