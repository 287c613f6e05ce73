"""Runs exported models in ONNX Runtime."""

import os
import subprocess

import onnxruntime
import torch
from models import EXACT
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument
from safetensors.torch import save_file

import quantjit as qj
from quantjit.torch import convert, export_onnx

REFUSAL = (InvalidArgument, Fail)


def session_for(path, threads=2, options=None):
    options = options or onnxruntime.SessionOptions()
    options.register_custom_ops_library(qj.onnx_library())
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    return onnxruntime.InferenceSession(path, options)


def feeds_for(session, inputs):
    tensors = []
    for value in inputs:
        tensors += (
            [value]
            if torch.is_tensor(value)
            else [value.values(), value.lengths(), value.weights_or_none()]
        )
    given = [tensor.numpy() for tensor in tensors if tensor is not None]
    return dict(zip((x.name for x in session.get_inputs()), given, strict=True))


def scored_in_cpp(model, request):
    """The words that the example prints."""
    save_file(request, path := model.with_name("request"))
    command = [os.environ["QUANTJIT_SCORE_ONNX"], qj.onnx_library(), model, path]
    return subprocess.check_output(command, text=True).split()


def outputs_of(path, *inputs):
    return outputs_in(session_for(path), *inputs)


def outputs_in(session, *inputs):
    results = map(torch.from_numpy, session.run(None, feeds_for(session, inputs)))
    return dict(zip((output.name for output in session.get_outputs()), results, strict=True))


class Served:
    """A model that is converted without loss, exported, and loaded into a session."""

    def __init__(self, model, example, folder, precision=EXACT, **options):
        self.model = model.eval()
        export_onnx(convert(model, precision=precision), example, folder / "model.onnx", **options)
        self.session = session_for(folder / "model.onnx")

    def __call__(self, *inputs):
        return list(outputs_in(self.session, *inputs).values())

    def assert_right(self, *inputs):
        with torch.no_grad():
            expected = self.model(*inputs)
        expected = [expected] if torch.is_tensor(expected) else list(expected)
        torch.testing.assert_close(self(*inputs), expected, rtol=1e-4, atol=1e-5)
