import json
import os
import shutil
import subprocess
import threading

import numpy as np
import pytest
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import RuntimeException
from released import DATA, FINDER_HISTORY, FOUND, FOUND_LATER, Finder
from safetensors.torch import save_file
from serving import REFUSAL, outputs_in, session_for
from torch import nn

import quantjit as qj
from quantjit.torch import convert, export_onnx


class TwoTables(nn.Module):
    """`history` and `items` are one table, read in two ways."""

    def __init__(self):
        super().__init__()
        self.history = nn.EmbeddingBag(10, 2, mode="sum", padding_idx=9)
        self.items, self.users = nn.Embedding(10, 2), nn.Embedding(3, 2)
        self.unread = nn.Embedding(4, 2)
        self.items.weight = self.history.weight
        for table in (self.history, self.users):
            nn.init.ones_(table.weight)

    def forward(self, ids, user):
        return self.history(ids), self.items(ids), self.users(user)


class Export:
    def __init__(self, folder):
        self.graph, self.file = folder / "model.onnx", folder / "model.onnx.safetensors"
        self.control, self.delta = folder / "model.control.onnx", folder / "delta"

    def next_delta(self, writer, value):
        writer.update("history", [3], [[value, value]])
        writer.update("users", [2**50 + value], [[value, value]])
        return writer.write(self.delta)

    def apply(self, control):
        return control.run(None, {"delta": np.fromfile(self.delta, np.uint8)})

    def patch(self):
        subprocess.run([os.environ["QUANTJIT_TOOL"], "patch", self.file, self.delta], check=True)


def exported(folder):
    converted = convert(TwoTables(), precision={"*": "float32"}, on_bad_index="skip")
    qj.torch.make_keyed(converted.users, [100, 200, 300], default=0)
    example = torch.randint(10, (4, 3)), torch.tensor([100, 300, 200, 5])
    export_onnx(converted, example, folder / "model.onnx", live=True)
    return Export(folder)


@pytest.fixture
def export(tmp_path):
    return exported(tmp_path / "export")


def served(session, value, ids=(3, 9)):
    """What the three readers give."""
    outputs = session.run(None, {"ids": [ids], "user": [2**50 + value]})
    return [output.flat[0] for output in outputs]


def test_a_delta_reaches_every_session_and_every_reader(export, tmp_path):
    sessions = [session_for(export.graph) for _ in range(2)]
    control, elsewhere = session_for(export.control), session_for(exported(tmp_path).graph)
    assert json.loads(control.get_modelmeta().custom_metadata_map["quantjit.tables"]) == [
        "history",
        "unread",
        "users",
    ]
    version, skipped = control.run(None, {"delta": np.empty(0, np.uint8)})
    assert (version, skipped.tolist()) == (qj.load(export.file).rows_version(), [0, 0, 0])
    assert served(sessions[0], 5, (3, 77)) == [1, 1, 1]
    expected = export.next_delta(qj.DeltaWriter(export.file), 5)
    version, skipped = export.apply(control)
    assert (version, skipped.tolist()) == (expected, [2, 0, 1])
    for session in (*sessions, session_for(export.graph)):
        assert served(session, 5) == [5, 5, 5]
    assert served(elsewhere, 5) == [1, 1, 1]


def test_a_bad_delta_is_refused_and_changes_nothing(export):
    session, control = session_for(export.graph), session_for(export.control)
    writer = qj.DeltaWriter(export.file)
    for value in (2, 3):
        export.next_delta(writer, value)
    with pytest.raises(REFUSAL, match="skipped or repeated"):
        export.apply(control)
    with pytest.raises(REFUSAL, match="the delta"):
        control.run(None, {"delta": np.frombuffer(bytes(export.delta), np.uint8)})
    assert served(session, 3) == [1, 1, 1]


def test_a_new_session_on_a_patched_file_is_the_way_back(export):
    first, control = session_for(export.graph), session_for(export.control)
    writer = qj.DeltaWriter(export.file)
    export.next_delta(writer, 2)
    export.apply(control)
    export.patch()
    writer.update("history", [3], [[1, 1]])  # This delta is missed, and undoes the first.
    writer.erase("users", [2**50 + 2])
    writer.write(export.delta)
    export.patch()
    assert served(session_for(export.graph), 2) == served(first, 2) == [1, 1, 1]
    version = export.next_delta(writer, 5)
    assert export.apply(control)[0] == version


def test_a_copy_of_an_export_shares_its_tables_unless_it_has_other_rows(export, tmp_path):
    session, copy = session_for(export.graph), Export(tmp_path / "copy")
    shutil.copytree(export.graph.parent, copy.graph.parent)
    writer = qj.DeltaWriter(copy.file)
    for value in (2, 3):
        copy.next_delta(writer, value)
        if value == 2:
            copy.apply(session_for(copy.control))
        copy.patch()
    with pytest.raises(RuntimeException, match="another copy"):
        session_for(copy.graph)
    assert served(session, 2) == [2, 2, 2]


def test_a_control_graph_that_reaches_no_session_says_so(export):
    control = session_for(export.control)
    session = session_for(exported(export.graph.parent).graph)
    export.next_delta(qj.DeltaWriter(export.file), 2)
    with pytest.raises(REFUSAL, match="no session"):
        export.apply(control)
    assert served(session, 2) == [1, 1, 1]


def test_requests_go_on_during_deltas(export):
    session, control = session_for(export.graph), session_for(export.control)
    writer, stop, rows = qj.DeltaWriter(export.file), threading.Event(), []

    def serve():
        while not stop.is_set() or not rows:
            rows.append(session.run(None, {"ids": [[3]], "user": [100]})[0][0])

    (reader := threading.Thread(target=serve)).start()
    for value in range(2, 40):
        export.next_delta(writer, value)
        export.apply(control)
    stop.set()
    reader.join()
    rows = np.array(rows)
    assert (rows[:, 0] == rows[:, 1]).all() and (np.diff(rows[:, 0]) >= 0).all()


def test_the_cpp_example_serves_and_refreshes(export):
    version = export.next_delta(qj.DeltaWriter(export.file), 6)
    request = export.graph.with_name("request")
    save_file({"ids": torch.tensor([[3]]), "user": torch.tensor([2**50 + 6])}, request)
    command = [os.environ["QUANTJIT_SCORE_ONNX"], qj.onnx_library(), export.graph, request]
    words = subprocess.check_output([*command, export.delta], text=True).split()
    assert words[:2] == ["version:", version] and words.count("6") == 6


class ReadsItsWeight(nn.Module):
    def __init__(self):
        super().__init__()
        self.items = nn.Embedding(10, 4)

    def forward(self, ids):
        return self.items(ids) + self.items.weight.sum(0)


def test_what_would_go_stale_is_refused(tmp_path):
    tied, ids = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 10)), torch.randint(10, (3, 5))
    tied[1].weight = tied[0].weight
    for model, words in ((ReadsItsWeight(), "could not update"), (tied, "would not be updated")):
        with pytest.raises(ValueError, match=words):
            export_onnx(convert(model), ids, tmp_path / "model.onnx", live=True)
    assert not list(tmp_path.iterdir())


def test_the_files_of_release_0_3_serve_and_take_their_delta():
    model, delta = (
        qj.torch.load(Finder(), DATA / "version3_torch.safetensors"),
        DATA / "live_delta.safetensors",
    )
    session, control = session_for(DATA / "live.onnx"), session_for(DATA / "live.control.onnx")

    def assert_finds(expected):
        for found in (model(FINDER_HISTORY), tuple(outputs_in(session, FINDER_HISTORY).values())):
            torch.testing.assert_close(found, expected)

    assert_finds(FOUND)
    qj.apply_delta(delta, qj.torch.make_live(model))
    assert control.run(None, {"delta": np.fromfile(delta, np.uint8)})[0] == "86e6ae00530a803"
    assert_finds(FOUND_LATER)
