"""Memory and work grow no faster than the job. Work is counted in function calls, not in time."""

import cProfile
import ctypes
import pstats
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from models import Around, formats, on_meta, spread_error
from torch import nn
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig

import quantjit as qj
from quantjit.torch import convert, export_onnx, load, make_live, save

MB = 1 << 20


def peak_growth(action):
    def bytes_in(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = bytes_in("VmRSS")
    action()
    return bytes_in("VmHWM") - before


def calls_made(action):
    with cProfile.Profile() as profile:
        action()
    return pstats.Stats(profile).total_calls


@pytest.fixture(scope="module")
def large_table():
    """256 MB in float32, and 68 MB in int8."""
    return nn.EmbeddingBag.from_pretrained(torch.rand(1 << 19, 128), mode="sum")


def test_saving_and_exporting_copy_no_live_table(large_table, tmp_path):
    ids, small = torch.tensor([[1, 2]]), convert(nn.EmbeddingBag(3, 8))
    export_onnx(small, ids, tmp_path / "warm.onnx")
    make_live(converted := convert(large_table))
    assert peak_growth(lambda: save(converted, tmp_path / "model")) < 20 * MB
    assert peak_growth(lambda: export_onnx(converted, ids, tmp_path / "model.onnx")) < 20 * MB


@pytest.mark.parametrize("memory", ["huge_pages", "live"])
def test_loading_takes_the_memory_of_one_copy(large_table, memory, tmp_path):
    def serve():
        loaded = load(
            on_meta(lambda: nn.EmbeddingBag(1 << 19, 128, mode="sum")), path, memory=memory
        )
        assert memory != "live" or make_live(loaded)

    save(convert(large_table), path := tmp_path / "model")
    assert 60 * MB < peak_growth(serve) < 90 * MB


def test_saving_copies_no_array(large_table, tmp_path):
    rows = large_table.weight.numpy()
    for array in (rows, rows.T, rows[:, ::2], rows.view(np.uint16)[:, :64]):
        assert peak_growth(lambda: qj.save(tmp_path / "file", {"array": array})) < 20 * MB  # noqa: B023


def test_max_error_makes_no_float_copy_of_a_table(large_table):
    ids = torch.randint(1 << 19, (100, 3))
    assert peak_growth(lambda: convert(large_table, example_inputs=ids, max_error=0.01)) < 100 * MB


@pytest.mark.filterwarnings("error")
def test_reading_a_bias_unpacks_no_weight():
    for norms in ([], [nn.BatchNorm1d(4096).eval()]):
        layer = nn.Linear(4096, 4096)
        converted = convert(nn.Sequential(layer, *norms))[0]
        assert peak_growth(lambda: converted.bias + 0) < 8 * MB  # noqa: B023
        assert torch.equal(converted.bias, layer.bias)


def many_tables(count):
    def forward(self, ids):
        return sum(table(ids) for table in self.tables)

    return Around(forward, tables=nn.ModuleList(nn.Embedding(40, 32) for _ in range(count)))


def test_max_error_finds_the_one_table_that_matters_among_many():
    model, ids = many_tables(100), torch.arange(40)
    model.tables[77].weight.data *= 100
    converted = convert(model, example_inputs=ids, max_error=0.003)
    assert spread_error(converted(ids), model(ids)) <= 0.003
    assert [name for name, format in formats(converted).items() if "float" in format] == [
        "tables.77"
    ]


def search(count, _):
    model = many_tables(count // 4)
    return lambda: convert(model, example_inputs=torch.arange(40), max_error=0.02)


def name_layers(count, _):
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(count)))
    return lambda: convert(model, precision={str(i): "int8" for i in range(count)})


def load_live(count, folder):
    def make():
        configs = [EmbeddingBagConfig(4, 8, f"t{i}", feature_names=[f"f{i}"]) for i in range(count)]
        return EmbeddingBagCollection(configs, device=torch.get_default_device())

    save(convert(make()), folder / "model")
    architecture = on_meta(make)
    return lambda: qj.torch.skipped(model := load(architecture, folder / "model")) and make_live(
        model
    )


@pytest.mark.parametrize("job", [search, name_layers, load_live])
def test_ten_times_the_layers_take_about_ten_times_the_work(job, tmp_path):
    assert calls_made(job(1000, tmp_path)) < 16 * calls_made(job(100, tmp_path))
