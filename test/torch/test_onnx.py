"""Exported models in ONNX Runtime, from Python and from C++."""

import gc
import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from models import EXACT, WHOLE_MODELS, Around, dlrm_request, dot_dlrm, error, features
from released import DATA, SHOP_SCORES, shop_request
from serving import REFUSAL, feeds_for, outputs_of, scored_in_cpp, session_for
from torch import nn
from torchrec import EmbeddingCollection, EmbeddingConfig
from torchrec.inference.modules import quantize_embeddings

import quantjit as qj
from quantjit.torch import convert, export_onnx

pytestmark = pytest.mark.filterwarnings("ignore")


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
    name, *logits = scored_in_cpp(tmp_path / "moved/model.onnx", request)
    assert name == "output:" and torch.equal(
        torch.tensor([[float(x)] for x in logits]), converted(dense, sparse)
    )


def test_a_query_with_no_keys_gives_zeros(tmp_path):
    def left_padded(self, ids):
        places, x = torch.arange(ids.shape[1]), self.items(ids)
        future = places[None] > places[:, None]
        for attention in (self.converted, self.kept):
            x = x + attention(x, x, x, ids == 0, False, future)[0]
        heads, allowed = x[:, None], (~future & (ids != 0)[:, None])[:, None]
        return x + nn.functional.scaled_dot_product_attention(heads, heads, heads, allowed)[:, 0]

    first, second = (nn.MultiheadAttention(8, 2, batch_first=True) for _ in range(2))
    second.register_forward_hook(lambda *_: None)
    model = Around(left_padded, items=nn.Embedding(9, 8), converted=first, kept=second).eval()
    export_onnx(convert(model, precision=EXACT), torch.ones(2, 3).long(), tmp_path / "model.onnx")
    ids = torch.tensor([[0, 0, 3, 4], [1, 2, 3, 4], [0, 0, 0, 0]])
    assert error(outputs_of(tmp_path / "model.onnx", ids)["output"], model(ids)) < 1e-5


def test_each_output_keeps_its_name(tmp_path):
    def forward(self, x):
        y = self.layer(x).relu()
        aliases = {"a": y, "b": y, "given": x, "weight": self.layer.weight}
        return aliases | {"x": y + 1, "relu": y > 0, "nothing": None, "cache": object()}

    converted, x = convert(Around(forward, layer=nn.Linear(4, 2))), torch.randn(3, 4)
    with pytest.warns(RuntimeWarning) as caught:
        export_onnx(converted, x, tmp_path / "model.onnx")
    assert ["output.x" in str(caught[0].message), "lacks cache" in str(caught[1].message)] == [1, 1]
    results = outputs_of(tmp_path / "model.onnx", x)
    assert list(results) == ["a", "b", "given", "weight", "output.x", "relu"]
    assert all(map(torch.equal, results.values(), converted(x).values()))
    flags = scored_in_cpp(tmp_path / "model.onnx", {"x": x})[-6:]
    assert list(map(int, flags)) == results["relu"].flatten().tolist()


@pytest.mark.parametrize(
    ("forward", "message"),
    [(lambda _, x: {"a.b": x, "a": {"b": x}}, "be called a.b"), (lambda *_: 3, "no tensors")],
)
def test_outputs_that_a_graph_cannot_have_are_an_error(forward, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        export_onnx(convert(Around(forward)), torch.ones(2), tmp_path / "model.onnx")


@pytest.mark.parametrize("is_quantized", [False, True])
def test_sequences_come_out_as_values_and_lengths(is_quantized, tmp_path):
    tables = EmbeddingCollection([EmbeddingConfig(30, 8, "t", feature_names=["c", "a"])])
    model = Around(lambda self, x: self.tables(x), tables=tables)
    converted = convert(quantize_embeddings(model, torch.qint8, False) if is_quantized else model)
    export_onnx(converted, features(3), tmp_path / "model.onnx")
    results = outputs_of(tmp_path / "model.onnx", request := features(5))
    for key, expected in converted(request).items():
        assert torch.equal(results[f"{key}.values"], expected.values())
        assert torch.equal(results[f"{key}.lengths"], expected.lengths())
    notes = session_for(tmp_path / "model.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(notes["quantjit.features"])["tables"] == {"tables.embeddings.t": ["a", "c"]}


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
        (
            {"sparse_features.values": values + 1000},
            "embedding_bag_collection.*feature a, bag .* outside",
        ),
        ({"sparse_features.lengths": np.append(lengths[:-1], 99)}, "length 99"),
        ({"sparse_features.lengths": lengths[1:]}, "one length for each key"),
        ({"dense_features": feeds["dense_features"][1:]}, r"shapes \(8, 16\) and \(9, "),
    ]:
        with pytest.raises(REFUSAL, match=message):
            session.run(None, feeds | spoiled)
    assert np.array_equal(session.run(None, feeds)[0], converted(*request))


def test_the_graph_holds_no_weights_and_few_nodes(exported):
    graph = onnx.load(exported[0] / "model.onnx", load_external_data=False)
    assert sum(len(tensor.raw_data) for tensor in graph.graph.initializer) < 200
    assert b".py" not in graph.SerializeToString()
    operators = sorted(node.op_type for node in graph.graph.node if node.op_type != "Identity")
    assert operators == ["DotInteraction", "EmbeddingBagCollection", "LinearChain", "LinearChain"]


def test_a_chain_ends_where_another_reader_sees_a_result(tmp_path):
    def forward(self, x):
        shown = self.layers[1](self.layers[0](x))
        shared = self.layers[2](shown)
        return shown, self.layers[5](self.layers[4](self.layers[3](shared))), shared.relu()

    sizes = [5, 40, 3, 9, 33, 7, 2]
    converted = convert(Around(forward, layers=nn.ModuleList(map(nn.Linear, sizes, sizes[1:]))))
    export_onnx(converted, torch.randn(2, 3, 5), path := tmp_path / "model.onnx")
    nodes = onnx.load(path, load_external_data=False).graph.node
    ours = [node.op_type for node in nodes if node.domain == "ai.quantjit"]
    assert ours == ["LinearChain", "Linear", "LinearChain"]
    for x in (torch.randn(257, 3, 5), torch.randn(0, 3, 5)):
        assert all(map(torch.equal, outputs_of(path, x).values(), converted(x)))


def test_readers_of_one_table_share_its_entry_and_its_memory(tmp_path):
    def forward(self, ids):
        return self.first(ids) + self.second(ids + 1) + self.first(ids + 2)

    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    model = Around(forward, first=nn.Embedding(1 << 18, 248), second=nn.Embedding(1, 248))
    model.second.weight, model.second.num_embeddings = model.first.weight, 1 << 18
    converted, ids, table_bytes = convert(model), torch.tensor([5, 7]), 1 << 26
    export_onnx(converted, ids, path := tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx.safetensors").stat().st_size < 1.1 * table_bytes
    gc.collect()
    before, session = resident_bytes(), session_for(path)
    assert resident_bytes() - before < 1.5 * table_bytes
    assert np.array_equal(session.run(None, {"x": ids.numpy()})[0], converted(ids))


def test_a_layer_in_a_branch_is_an_error(tmp_path):
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda y: self.layer(y), lambda y: y + 1, (x,))

    converted = convert(Around(forward, layer=nn.Linear(4, 4)))
    with pytest.raises(ValueError, match=r"inside torch\.cond"):
        export_onnx(converted, torch.ones(2, 4), tmp_path / "model.onnx")


def test_a_missing_or_mismatched_file_is_an_error_at_load(exported, tmp_path):
    shutil.copy(exported[0] / "model.onnx", tmp_path)
    with pytest.raises(Exception, match=r"model\.onnx\.safetensors"):
        session_for(tmp_path / "model.onnx")
    qj.torch.save(exported[1], tmp_path / "model.onnx.safetensors")
    with pytest.raises(Exception, match="exported together"):
        session_for(tmp_path / "model.onnx")


def test_what_cannot_be_exported_is_named(tmp_path):
    with pytest.raises(TypeError, match="0 must take and give float32"):
        export_onnx(
            convert(nn.Sequential(nn.Linear(2, 2).half())),
            torch.ones(2, 2).half(),
            tmp_path / "model.onnx",
        )
    assert not list(tmp_path.iterdir())


def test_a_half_model_exports_once_it_is_widened(tmp_path):
    model, x = nn.Linear(2, 2).half(), torch.full((3, 2), 1e6)
    export_onnx(convert(model).float(), x, tmp_path / "model.onnx")
    assert error(outputs_of(tmp_path / "model.onnx", x)["output"], model.float()(x)) < 1e-6


def test_an_export_of_release_0_2_serves():
    results = outputs_of(DATA / "domain1.onnx", *shop_request())
    assert error(results["output"][:, :4], SHOP_SCORES) < 1e-6
