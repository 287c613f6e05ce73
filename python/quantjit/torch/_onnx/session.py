"""Runs a graph in ONNX Runtime, in another process, since a request may make that abort."""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from quantjit import onnx_library
from quantjit.torch._onnx.inputs import Request

ABORTED = "ONNX Runtime aborts"


class Session:
    def __init__(self) -> None:
        self._process: Any = None
        self._graph: tuple[str, bytes, str] | None = None
        self._start()  # It gets ready while the model is traced.

    def _start(self) -> None:
        program = Path(__file__).with_name("session_process.py").read_text()
        self._process = subprocess.Popen(
            [sys.executable, "-c", program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )

    def close(self) -> None:
        self._process.kill()
        with suppress(BrokenPipeError):
            self._process.__exit__(None, None, None)

    def _ask(self, message: Any) -> Any:
        try:
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            self.close()
            self._start()
            return ABORTED

    def _load(self) -> None:
        if error := self._ask(self._graph):
            raise RuntimeError(f"ONNX Runtime cannot load the exported graph: {error}")

    def load(self, graph: bytes, folder: Path) -> None:
        self._graph = (onnx_library(), graph, str(folder))
        self._load()

    def run(self, request: Request) -> list[Tensor] | str:
        """The outputs, or what went wrong."""
        answer = self._ask({name: tensor.numpy() for name, tensor in request.items()})
        if answer == ABORTED:
            self._load()
        return answer if isinstance(answer, str) else list(map(torch.tensor, answer))
