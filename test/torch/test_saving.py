import os
import subprocess
from pathlib import Path

import pytest
import torch
from models import EXACT, INT8, dlrm, dlrm_request, error, on_meta, round_trip, trained
from safetensors.torch import load_file, save_file
from torch import nn

import quantjit as qj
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


def test_a_dlrm_loads_onto_the_meta_device(tmp_path):
    converted, request = convert(dlrm()), dlrm_request(20)
    assert torch.equal(
        round_trip(converted, on_meta(dlrm), tmp_path)(*request), converted(*request)
    )


@pytest.mark.filterwarnings("ignore")
def test_packed_weights_of_pytorch_are_listed_and_refused(tmp_path):
    model = nn.ModuleDict({"rnn": nn.LSTM(4, 4), "head": nn.Linear(4, 2)})
    converted = convert(torch.ao.quantization.quantize_dynamic(model))
    assert list(unconverted(converted)) == ["rnn"]
    with pytest.raises(TypeError, match="rnn cannot be saved"):
        save(converted, tmp_path / "model")


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.mixing, self.device = (
            nn.Linear(4, 4),
            torch.randn(4, 4),
            torch.empty(0).device,
        )
        self.hidden, self.temperature, self.offsets = [nn.Linear(4, 4)], 1.0, None
        self.register_buffer("cache", None)
        gains = {"a": torch.randn(4)}
        self.project = lambda x: self.fc(x) * gains["a"]

    def fit(self):
        self.temperature, self.offsets, self.cache = 0.5, [torch.randn(4)], torch.randn(4)
        return self

    def forward(self, x):
        y = self.hidden[0](self.project(x.to(self.device)) @ self.mixing)
        return y / self.temperature + self.offsets[0] + self.cache


def test_state_outside_the_state_dict(tmp_path):
    model, x = Odd().fit(), torch.randn(3, 4)
    converted = convert(model, precision=EXACT)
    assert list(unconverted(converted)) == ["hidden[0]"]
    for architecture in (Odd(), on_meta(Odd)):
        assert error(round_trip(converted, architecture, tmp_path)(x), model(x)) < 1e-6


def test_nothing_stays_on_the_meta_device(tmp_path):
    architecture = nn.Sequential(nn.Linear(2, 2))
    architecture.mixing = torch.eye(2, device="meta")
    with pytest.raises(ValueError, match="mixing, which is on the meta device"):
        round_trip(convert(nn.Sequential(nn.Linear(2, 2))), architecture, tmp_path)


class Counting(nn.Module):
    state = None

    def get_extra_state(self):
        return self.state and {"count": self.state[0] + 0}

    def set_extra_state(self, state):
        self.state = (state["count"],)


def test_extra_state(tmp_path):
    model = Counting()
    model.state = (torch.tensor(3),)
    assert round_trip(convert(model), Counting(), tmp_path).state == (3,)


def test_every_type_is_saved_as_itself(tmp_path):
    names = [
        "float64",
        "float16",
        "bfloat16",
        "int8",
        "uint8",
        "int16",
        "uint32",
        "bool",
        "complex64",
        "float8_e4m3fn",
    ]
    model = nn.Module()
    for name in names:
        model.register_buffer(f"of_{name}", torch.arange(3).to(getattr(torch, name)))
    loaded = round_trip(convert(model), model, tmp_path)
    for copy in (dict(loaded.named_buffers()), load_file(tmp_path / "model")):
        for name, buffer in model.named_buffers():
            assert (copy[name].dtype, copy[name].tolist()) == (buffer.dtype, buffer.tolist())
    model.register_buffer("graph", torch.eye(2).to_sparse())
    with pytest.raises(TypeError, match="graph cannot be saved: it is sparse"):
        save(convert(model), tmp_path / "model")


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.again = nn.Embedding(500, 64), nn.EmbeddingBag(500, 64)
        self.head = nn.Linear(64, 500)
        self.again.weight = self.head.weight = self.words.weight

    def forward(self, ids):
        return self.head(self.words(ids).sum(1) + self.again(ids))


@pytest.mark.parametrize(
    ("precision", "bytes_per_weight"), [(INT8, 1.125), (None, 4), (EXACT, 4), ({"head": None}, 4)]
)
def test_tied_weights_are_stored_once(tmp_path, precision, bytes_per_weight):
    model, ids = Tied(), torch.randint(500, (3, 2))
    converted = convert(model, precision=precision)
    loaded = round_trip(round_trip(converted, on_meta(Tied), tmp_path), Tied(), tmp_path)
    assert (tmp_path / "model").stat().st_size < 500 * 64 * bytes_per_weight + 5000
    assert torch.equal(loaded(ids), converted(ids)) and error(loaded(ids), model(ids)) < 0.02


def test_a_tie_whose_leader_has_changed_is_saved_in_full(tmp_path):
    converted, ids = convert(Tied(), precision={"head": None}), torch.randint(500, (3, 2))
    converted.head.weight.data.zero_()
    assert torch.equal(round_trip(converted, Tied(), tmp_path).words(ids), converted.words(ids))


def test_the_output_of_the_tool_loads(tmp_path):
    model, request = dlrm(), dlrm_request(5)
    save_file(model.state_dict(), tmp_path / "checkpoint")
    patterns = ["-m", "*.t8.weight", "-m", "*V_kernels.0", "--linear", "over_arch.*.weight"]
    subprocess.run(
        [
            os.environ["QUANTJIT_TOOL"],
            "quantize",
            tmp_path / "checkpoint",
            tmp_path / "model",
            *patterns,
        ],
        check=True,
    )
    loaded = load(on_meta(dlrm), tmp_path / "model")
    assert 0 < error(loaded(*request), model(*request)) < 0.02
    assert not any(name.startswith(("sparse_arch", "over_arch")) for name in unconverted(loaded))


def test_a_model_that_release_0_1_saved_loads():
    path = Path(__file__).parents[1] / "data/version1_torch.safetensors"
    loaded = load(on_meta(mixed), path)
    assert qj.load(path)["fine"].format == "I64" and "Folded" in loaded[1]._get_name()
    assert (loaded.fine.item(), loaded.mask.dtype) == (0.1, torch.bool)
    expected = torch.tensor([[0.873376, -0.671223]])
    assert error(loaded(torch.arange(48.0).view(1, 3, 4, 4).sin()), expected) < 1e-5


def test_a_loaded_model_survives_cp(tmp_path):
    def make():
        return nn.Sequential(nn.Embedding(5000, 16), nn.LayerNorm(16), nn.Linear(16, 2))

    save(converted := convert(make()), tmp_path / "model")
    loaded, ids = load(make(), tmp_path / "model"), torch.arange(5000)
    (tmp_path / "model").write_bytes(b"")
    assert torch.equal(loaded(ids), converted(ids))


@pytest.mark.parametrize("rows", [slice(None), slice(5, None)])
def test_a_table_outlives_the_move_of_its_tensor_to_shared_memory(rows):
    packed = torch.ones(100_000, 16)
    table = qj.EmbeddingTable.from_packed(packed if rows.start is None else packed[rows], "float32")
    packed.share_memory_()
    assert (table.dequantize() == 1).all()
