"""Exported models in ONNX Runtime, from Python and from C++."""

import json
import os
import shutil
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from models import EXACT, WHOLE_MODELS, dlrm_request, dot_dlrm, error
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument
from safetensors.torch import save_file
from torch import nn

import quantjit as qj
from quantjit.torch import convert, export_onnx

pytestmark = pytest.mark.filterwarnings("ignore")


def session_for(path, threads=2):
    options = onnxruntime.SessionOptions()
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


@pytest.mark.parametrize("name", ["deepfm", "two_towers", "sasrec", "convnet"])
def test_a_model_runs_at_any_batch(name, tmp_path):
    make, request = WHOLE_MODELS[name]
    converted = convert(make(), precision=EXACT)
    export_onnx(converted, request(3), tmp_path / "model.onnx")
    session = session_for(tmp_path / "model.onnx")
    for inputs in map(request, (1, 8)):
        expected = converted(*inputs)
        expected = expected if isinstance(expected, dict) else {"output": expected}
        results = session.run(list(expected), feeds_for(session, inputs))
        assert (
            max(
                error(torch.from_numpy(x), y)
                for x, y in zip(results, expected.values(), strict=True)
            )
            < 1e-5
        )
    if name == "two_towers":
        recorded = json.loads(session.get_modelmeta().custom_metadata_map["quantjit.features"])
        assert recorded["keys"] == {"user": ["c", "b", "a"]}
        assert recorded["tables"]["tables.2.tc"] == ["a", "c"]


@pytest.mark.parametrize("name", ["dlrm", "dlrm_dcn"])
def test_python_and_cpp_give_the_same_bits(name, tmp_path):
    converted = convert(WHOLE_MODELS[name][0](), precision={"*": {"int8_mode": "fast"}})
    export_onnx(converted, dlrm_request(1), tmp_path / "first/model.onnx")
    shutil.move(tmp_path / "first", tmp_path / "moved")
    dense, sparse = dlrm_request(700)
    request = {
        "dense_features": dense,
        "sparse_features.values": sparse.values(),
        "sparse_features.lengths": sparse.lengths(),
    }
    save_file(request, tmp_path / "request")
    command = [
        os.environ["QUANTJIT_SCORE_ONNX"],
        qj.onnx_library(),
        tmp_path / "moved/model.onnx",
        tmp_path / "request",
    ]
    name, *logits = subprocess.check_output(command, text=True).split()
    assert name == "output:" and torch.equal(
        torch.tensor([[float(x)] for x in logits]), converted(dense, sparse)
    )


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder, converted = tmp_path_factory.mktemp("onnx"), convert(dot_dlrm())
    export_onnx(converted, dlrm_request(2), folder / "model.onnx")
    return folder, converted


def test_a_bad_request_fails_alone(exported):
    folder, converted = exported
    session, request = session_for(folder / "model.onnx"), dlrm_request(9)
    feeds = feeds_for(session, request)
    values, lengths = feeds["sparse_features.values"], feeds["sparse_features.lengths"]
    for spoiled, message in [
        ({"sparse_features.values": values + 1000}, "table 0, bag .* outside"),
        ({"sparse_features.lengths": np.append(lengths[:-1], 99)}, "length 99"),
        ({"sparse_features.lengths": lengths[1:]}, "one length for each key"),
        ({"dense_features": feeds["dense_features"][1:]}, "batch"),
    ]:
        with pytest.raises((InvalidArgument, Fail), match=message):
            session.run(None, feeds | spoiled)
    assert np.array_equal(session.run(None, feeds)[0], converted(*request))


def test_the_tables_stay_in_the_mapped_file(exported):
    graph = onnx.load(exported[0] / "model.onnx", load_external_data=False)
    assert sum(len(tensor.raw_data) for tensor in graph.graph.initializer) < 200
    assert b".py" not in graph.SerializeToString()
    operators = {node.op_type for node in graph.graph.node if node.domain == "ai.quantjit"}
    assert operators == {"Linear", "EmbeddingBagCollection", "DotInteraction"}


def test_a_missing_or_mismatched_file_is_an_error_at_load(exported, tmp_path):
    shutil.copy(exported[0] / "model.onnx", tmp_path)
    with pytest.raises(Exception, match=r"model\.onnx\.safetensors"):
        session_for(tmp_path / "model.onnx")
    qj.torch.save(exported[1], tmp_path / "model.onnx.safetensors")
    with pytest.raises(Exception, match="not exported together"):
        session_for(tmp_path / "model.onnx")


def test_what_cannot_be_exported_is_named(tmp_path):
    with pytest.raises(TypeError, match="0 must take and give float32"):
        export_onnx(
            convert(nn.Sequential(nn.Linear(2, 2).half())),
            torch.ones(2, 2).half(),
            tmp_path / "model.onnx",
        )
    assert not list(tmp_path.iterdir())
