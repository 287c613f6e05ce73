import os
import subprocess

import pytest
import torch
from models import dlrm, dlrm_request, trained
from safetensors.torch import save_file
from torch import nn

from quantjit.torch import convert, load, save, unconverted


def mixed():
    layers = [nn.Conv2d(3, 4, 3, groups=1), nn.BatchNorm2d(4), nn.PReLU(), nn.BatchNorm2d(4)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 8), nn.LayerNorm(8), nn.Linear(8, 2))
    model.register_buffer("fine", torch.rand((), dtype=torch.float64), persistent=False)
    model.register_buffer("mask", torch.rand(9) > 0.5)
    return model


def test_round_trip_into_a_model_without_weights(tmp_path):
    converted = convert(trained(mixed()), precision={"7": None})
    save(converted, tmp_path / "model")
    with torch.device("meta"):
        empty = mixed()
    loaded = load(empty, tmp_path / "model", isa="reference")
    x = torch.randn(2, 3, 4, 4)
    assert torch.equal(loaded(x), converted(x))
    assert torch.equal(loaded.fine, converted.fine) and torch.equal(loaded.mask, converted.mask)
    assert list(unconverted(loaded)) == list(unconverted(converted)) == ["2", "6", "7"]


def test_another_models_file_is_refused(tmp_path):
    save(convert(nn.Linear(3, 4)), tmp_path / "model")
    with pytest.raises(ValueError, match=r"has the shape \(4, 3\)"):
        load(nn.Linear(4, 3), tmp_path / "model")
    with pytest.raises(ValueError, match="no place"):
        load(nn.ReLU(), tmp_path / "model")
    with pytest.raises(ValueError, match="lacks"):
        load(mixed(), tmp_path / "model")


def test_the_cpp_example_gives_the_same_scores(tmp_path):
    converted, (dense, sparse) = convert(dlrm()), dlrm_request(20)
    save(converted, tmp_path / "model")
    request = {"dense": dense, "lengths": sparse.lengths(), "indices": sparse.values()}
    save_file(request, tmp_path / "request")
    command = [os.environ["QUANTJIT_DLRM"], tmp_path / "model", "--score", tmp_path / "request"]
    printed = subprocess.check_output(command).split()
    expected = converted(dense, sparse)
    assert torch.equal(torch.tensor([[float(logit)] for logit in printed]), expected)
    with torch.device("meta"):
        empty = dlrm()
    assert torch.equal(load(empty, tmp_path / "model")(dense, sparse), expected)
