"""An export's two files stay together, and nothing outside a session changes its answers."""

import os
import resource
import shutil
import subprocess
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch
from models import Around
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from serving import outputs_in, outputs_of, session_for
from torch import nn

import quantjit as qj
from quantjit.torch import convert, export_onnx

pytestmark = pytest.mark.filterwarnings("ignore")

IDS = torch.arange(0, 5000, 70)
MODEL_FILE = "model.onnx.safetensors"


def shop(table_seed=0, seed=0, eps=1e-5):
    """Its layer `kept` stays in the graph, and is large enough to move to the model file."""
    torch.manual_seed(seed)
    layers = {
        "top": nn.Linear(16, 600),
        "norm": nn.BatchNorm1d(600, eps),
        "kept": nn.Linear(600, 500),
    }
    torch.manual_seed(table_seed)
    model = Around(
        lambda self, ids: self.kept(self.norm(self.top(self.items(ids))))
        + self.kept.weight[0, :500],
        items=nn.Embedding(5000, 16),
        **layers,
    )
    return convert(model.eval(), precision={"kept": None})


def assert_serves(session, converted):
    result = outputs_in(session, IDS)["output"]
    torch.testing.assert_close(result, converted(IDS), rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    for name, model in {"old": shop(), "new_rows": shop(1), "new": shop(1, 1)}.items():
        export_onnx(model, IDS, folder / name / "model.onnx")
    return folder


@pytest.fixture
def path(exports, tmp_path):
    return Path(shutil.copytree(exports / "old", tmp_path / "served")) / "model.onnx"


def test_a_session_survives_cp(exports, path):
    session = session_for(path)
    shutil.copytree(exports / "new", path.parent, dirs_exist_ok=True)
    assert_serves(session, shop())
    assert_serves(session_for(path), shop(1, 1))
    path.with_name(MODEL_FILE).write_bytes(b"")
    assert_serves(session, shop())


def test_a_new_option_gives_a_new_export(path):
    session, old_graph = session_for(path), path.read_bytes()
    export_onnx(shop(eps=0.5), IDS, path)
    assert_serves(session_for(path), shop(eps=0.5))
    assert_serves(session, shop())
    path.write_bytes(old_graph)
    with pytest.raises(Exception, match="exported together"):
        session_for(path)


def test_a_patched_file_serves_with_the_old_graph(exports, path):
    session, tool, file = session_for(path), os.environ["QUANTJIT_TOOL"], path.with_name(MODEL_FILE)
    delta = path.with_name("delta")
    subprocess.run([tool, "diff", file, exports / "new_rows" / MODEL_FILE, delta], check=True)
    subprocess.run([tool, "patch", file, delta, file], check=True)
    assert_serves(session_for(path), shop(1))
    assert_serves(session, shop())


def test_a_file_whose_tensors_have_moved_is_refused(path):
    file = path.with_name(MODEL_FILE)
    with safe_open(file, "pt") as opened:
        notes = opened.metadata() | {"comment": "x" * 5000}
    save_file({name: x.clone() for name, x in load_file(file).items()}, file, notes)
    with pytest.raises(Exception, match="rewritten after the export"):
        session_for(path)


def test_a_failure_to_write_either_file_leaves_the_old_export(path):
    large_graph = convert(nn.Sequential(*(nn.LayerNorm(40_000) for _ in range(4))))
    for weight in large_graph.parameters():
        weight.data.normal_()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for model, example in [(shop(1, 1), IDS), (large_graph, torch.randn(2, 40_000))]:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
        try:
            with pytest.raises(OSError, match="too large"):
                export_onnx(model, example, path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert sorted(os.listdir(path.parent)) == [path.name, MODEL_FILE]
        assert_serves(session_for(path), shop())


def test_a_second_export_keeps_the_rights(path):
    for file in path.parent.iterdir():
        file.chmod(0o600)
    export_onnx(shop(), IDS, path)
    assert [file.stat().st_mode & 0o777 for file in path.parent.iterdir()] == [0o600, 0o600]


def test_sessions_start_while_an_equal_file_is_renamed_over_theirs(exports, path):
    loop = 'while cp "$0" "$1.new" && mv "$1.new" "$1"; do :; done'
    files = [exports / "old" / MODEL_FILE, path.with_name(MODEL_FILE)]
    with subprocess.Popen(["sh", "-c", loop, *files]) as renaming:
        try:
            sessions = [session_for(path, threads=1) for _ in range(30)]
        finally:
            renaming.kill()
    assert_serves(sessions[-1], shop())


@pytest.mark.parametrize("is_external", [False, True])
def test_a_graph_that_onnx_has_saved_again_serves(is_external, path, tmp_path):
    onnx.save(onnx.load(path), copy := tmp_path / "copy.onnx", save_as_external_data=is_external)
    shutil.rmtree(path.parent)
    assert_serves(session_for(copy), shop())


@pytest.mark.parametrize("name", ["optimized.onnx", "optimized.ort"])
def test_a_graph_that_onnx_runtime_has_optimized_serves(name, path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(path.with_name(name))
    session_for(path, options=options)
    assert_serves(session_for(path.with_name(name)), shop())


def test_both_files_may_come_from_memory(path):
    graph, contents = path.read_bytes(), path.with_name(MODEL_FILE).read_bytes()
    shutil.rmtree(path.parent)
    options = onnxruntime.SessionOptions()
    options.add_external_initializers_from_files_in_memory(
        [MODEL_FILE], [contents], [len(contents)]
    )
    assert_serves(session_for(graph, options=options), shop())


def test_large_weights_lie_in_the_model_file(path):
    assert path.stat().st_size < 50_000 < 600 * 500 * 4 < path.with_name(MODEL_FILE).stat().st_size


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def test_a_session_opens_its_model_file_once(tmp_path):
    def forward(self, x):
        for layer in self.layers:
            x = layer(x).sin()
        return x

    model = convert(Around(forward, layers=nn.ModuleList(nn.Linear(2, 2) for _ in range(60))))
    export_onnx(model, x := torch.ones(3, 2), path := tmp_path / "model.onnx")
    session_for(path)
    maps, before = len(Path("/proc/self/maps").read_bytes()), bytes_read()
    torch.testing.assert_close(outputs_of(path, x)["output"], model(x))
    assert bytes_read() - before < 3 * (maps + sum(f.stat().st_size for f in tmp_path.iterdir()))


@pytest.mark.parametrize("memory", ["huge_pages", "mapped"])
def test_only_a_mapped_table_sees_a_change_of_its_file(memory, tmp_path):
    model = convert(nn.Embedding(5000, 16))
    export_onnx(model, IDS, path := tmp_path / "model.onnx", memory=memory)
    session, file = session_for(path), path.with_name(MODEL_FILE)
    with file.open("r+b") as opened:
        opened.seek(-qj.load(file)["model"].nbytes, os.SEEK_END)
        opened.write(bytes(24))
    assert outputs_in(session, IDS)["output"][0].any() == (memory == "huge_pages")
