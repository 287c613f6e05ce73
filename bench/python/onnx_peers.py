"""PyTorch modules in ONNX Runtime: under its own dynamic int8 quantization, or under ours."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import onnxruntime
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import Tensor, nn

import quantjit as qj

Session = Callable[[Mapping[str, Tensor]], Tensor]

# Without VNNI, products with signed 8-bit weights saturate. These are ONNX Runtime's two remedies.
SETTINGS = {
    "ONNX Runtime, 7-bit weights": {"weight_type": QuantType.QInt8, "reduce_range": True},
    "ONNX Runtime, unsigned weights": {"weight_type": QuantType.QUInt8},
}


def _run(session: Any, inputs: Mapping[str, Tensor]) -> Tensor:
    return torch.from_numpy(session.run(None, {k: v.numpy() for k, v in inputs.items()})[0])


def exported_session(converted: nn.Module, example: Any, live: bool = False) -> Session:
    """A converted model in ONNX Runtime, on one thread. Like the peers, it maps no file."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.register_custom_ops_library(qj.onnx_library())
    with TemporaryDirectory() as directory:
        qj.torch.export_onnx(converted, example, path := Path(directory, "model.onnx"), live=live)
        return partial(_run, onnxruntime.InferenceSession(path, options))


def int8_sessions(
    module: nn.Module,
    example: Mapping[str, Tensor],
    varying_axes: Mapping[str, Mapping[int, str]],
    fuse: Callable[[str], None] | None = None,
) -> dict[str, Session]:
    """One for each setting, per channel and on one thread. `fuse` rewrites the exported file."""
    logging.disable(logging.WARNING)  # The quantizer gives advice on every call.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions: dict[str, Session] = {}
    with TemporaryDirectory() as directory:
        exported, quantized = (str(Path(directory, name)) for name in ("fp32.onnx", "int8.onnx"))
        torch.onnx.export(
            module.eval(),
            tuple(example.values()),
            exported,
            input_names=list(example),
            dynamic_axes=varying_axes,
            opset_version=17,
            dynamo=False,
        )
        if fuse:
            fuse(exported)
        for name, setting in SETTINGS.items():
            quantize_dynamic(
                exported,
                quantized,
                ["MatMul", "Attention"],
                per_channel=True,
                extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
                **setting,
            )
            sessions[name] = partial(_run, onnxruntime.InferenceSession(quantized, options))
    return sessions
