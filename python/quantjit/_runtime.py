"""Instruction sets and threads."""

from pathlib import Path

from quantjit import _core, _options


def available_isas() -> list[str]:
    """The instruction sets that this process can run, from "reference" up to the fastest.

    Each is a valid `isa` for any operator, and all give the same bits.
    """
    return _core.available_isas()


def set_num_threads(n: int) -> None:
    """Sets how many threads a call may use: 1 to 1024, or 0 for as many as at the start.

    That is QUANTJIT_NUM_THREADS, or else OMP_NUM_THREADS, or else one per CPU within the quota.
    Results do not depend on it. It is independent of `torch.set_num_threads`.
    """
    _core.set_num_threads(_options.size(n, "n"))


def get_num_threads() -> int:
    """How many threads a call may use."""
    return _core.num_threads()


def onnx_library() -> str:
    """The path to give ONNX Runtime's `SessionOptions.register_custom_ops_library`."""
    return str(Path(_core.__file__).with_name("libquantjit_onnxruntime.so"))
