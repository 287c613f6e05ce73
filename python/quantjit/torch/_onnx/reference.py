"""Runs the converted model on made-up requests.

That happens in a forked process, since some of PyTorch's kernels trust their offsets and lengths,
and crash if those do not fit.
"""

import faulthandler
import multiprocessing
import resource
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from quantjit.torch._graph.dispatch import Operator, intercepting
from quantjit.torch._onnx.inputs import FlatModel, Request
from quantjit.torch._runtime.binding import Target
from quantjit.torch._runtime.private import tree_map_only

_DISTURBANCE = 1e-4
_model: Any = None  # Only the forked process sets it.


def _disturbed(values: Tensor) -> Tensor:
    if not values.is_floating_point():
        return values
    return values * (1 + _DISTURBANCE * torch.randn_like(values))


def _run_disturbed(called: Operator, target: Target, arguments: Sequence[Any]) -> Any:
    results = called.run(target, *tree_map_only(Tensor, _disturbed, arguments))
    return tree_map_only(Tensor, _disturbed, results)


def _start(model: FlatModel) -> None:
    global _model
    _model = model
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    torch.set_grad_enabled(False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.disable()


def _run(arrays: Sequence[Any], is_disturbed: bool) -> list[Any]:
    with intercepting(_run_disturbed) if is_disturbed else nullcontext():
        return [x.numpy(force=True) for x in _model(*map(torch.tensor, arrays))]


class Reference:
    def __init__(self, model: FlatModel) -> None:
        self._model = model
        self._process = self._new_process()

    def _new_process(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _start, (self._model,))

    def close(self) -> None:
        self._process.shutdown()

    def outputs_for(self, request: Request, is_disturbed: bool = False) -> list[Tensor] | None:
        """None if the model refuses the request. A disturbance changes the inputs and the results
        of the converted layers slightly, and at random.
        """
        result = self._process.submit(_run, [x.numpy() for x in request.values()], is_disturbed)
        if isinstance(error := result.exception(), BrokenProcessPool):
            self._process = self._new_process()
        return None if error else list(map(torch.tensor, result.result()))
