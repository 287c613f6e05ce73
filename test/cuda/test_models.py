"""PyTorch's tensors and converted models on a real GPU."""

import copy
import pickle
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn

import quantjit as qj

pytestmark = pytest.mark.filterwarnings("ignore:the weight of")
INT8 = {"*": "int8"}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def mlp(*sizes):
    pairs = pairwise(sizes)
    return nn.Sequential(*(part for pair in pairs for part in (nn.Linear(*pair), nn.ReLU())))


class Dcn(nn.Module):
    """DLRM-DCNv2, with tables of `rows` rows."""

    def __init__(self, tables=26, rows=1000, dim=128, rank=512):
        super().__init__()
        width = (tables + 1) * dim
        self.tables = nn.ModuleList(nn.EmbeddingBag(rows, dim, mode="sum") for _ in range(tables))
        self.bottom = mlp(13, 512, 256, dim)
        self.down = nn.ModuleList(nn.Linear(width, rank, bias=False) for _ in range(3))
        self.up = nn.ModuleList(nn.Linear(rank, width) for _ in range(3))
        self.top = nn.Sequential(mlp(width, 1024, 1024, 512, 256), nn.Linear(256, 1))

    def forward(self, dense, ids):
        pooled = [table(ids[i]) for i, table in enumerate(self.tables)]
        x = x0 = torch.cat([self.bottom(dense), *pooled], 1)
        for down, up in zip(self.down, self.up, strict=True):
            x = x0 * up(down(x)) + x
        return self.top(x)


def request(tables=26, batch=300):
    return torch.randn(batch, 13), torch.randint(1000, (tables, batch, 7))


def on_gpu(inputs):
    return [tensor.cuda() for tensor in inputs]


def test_a_dcn_has_the_same_logits_on_the_gpu(tmp_path):
    model, inputs = Dcn().eval(), request()
    converted = qj.torch.convert(model, precision=INT8)
    expected = converted(*inputs)
    moved = copy.deepcopy(converted).to("cuda")
    qj.torch.save(moved, tmp_path / "model")
    others = [
        qj.torch.convert(model, precision=INT8, device="cuda"),
        qj.torch.load(model, tmp_path / "model", device="cuda", memory="pinned"),
        pickle.loads(pickle.dumps(moved)),
        qj.torch.convert(
            model.cuda(), precision=INT8, device="cuda", example_inputs=tuple(on_gpu(inputs))
        ),
    ]
    assert others[1].tables[0].plan.table.is_pinned
    for each in (moved, *others):
        assert torch.equal(each(*on_gpu(inputs)).cpu(), expected)
    assert len(expected.unique()) == len(expected)
    assert torch.equal(converted(*inputs), expected)
    assert torch.equal(moved.cpu()(*inputs), expected)


def test_torchrecs_models_have_the_same_logits_on_the_gpu():
    torchrec = pytest.importorskip("torchrec")
    from torchrec.models.dlrm import DLRM, DLRM_DCN

    names = ["a", "b", "c"]
    lengths = torch.randint(5, (3 * 40,))
    ids = torchrec.KeyedJaggedTensor(
        names[::-1], torch.randint(50, (int(lengths.sum()),)), lengths=lengths
    )
    ordered, dense = ids.permute([2, 1, 0]), torch.randn(40, 13)
    for kind, more in ((DLRM, ()), (DLRM_DCN, (2, 16))):
        configs = [
            torchrec.EmbeddingBagConfig(
                name=n, embedding_dim=32, num_embeddings=50, feature_names=[n]
            )
            for n in names
        ]
        model = kind(torchrec.EmbeddingBagCollection(configs), 13, [64, 32], [64, 1], *more).eval()
        converted = qj.torch.convert(model, precision=INT8)
        expected = converted(dense, ordered)
        assert torch.equal(converted.cuda()(dense.cuda(), ordered.to("cuda")).cpu(), expected)


def test_a_convolutional_model_with_folds_and_ties():
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.BatchNorm2d(16),
        nn.Flatten(),
        nn.Linear(64, 5),
    )
    model(torch.randn(9, 3, 4, 4))
    converted, x = qj.torch.convert(model.eval()), torch.randn(6, 3, 4, 4)
    expected, unfolded, weight = converted(x), converted[0](x), converted[5].weight.clone()
    converted.cuda()
    assert torch.equal(converted(x.cuda()).cpu(), expected)
    assert torch.equal(converted[0](x.cuda()).cpu(), unfolded)
    assert converted[5].weight.is_cuda and torch.equal(converted[5].weight.cpu(), weight)
    assert qj.torch.compare(model.cuda(), converted, x.cuda())[-1].total < 0.05


def test_a_model_that_has_come_back_needs_no_gpu():
    converted = qj.torch.convert(nn.Sequential(nn.Conv2d(3, 8, 1), nn.BatchNorm2d(8)).eval())
    assert b"cuda" not in pickle.dumps(converted.cuda().cpu())


def test_a_model_is_captured_compiled_and_exported():
    converted, inputs = (
        qj.torch.convert(Dcn(2, dim=32, rank=16).eval(), device="cuda"),
        on_gpu(request(2)),
    )
    expected = converted(*inputs)
    assert torch.equal(
        torch.compile(converted, fullgraph=True, backend="aot_eager")(*inputs), expected
    )
    assert torch.equal(torch.export.export(converted, tuple(inputs)).module()(*inputs), expected)
    graph, status = torch.cuda.CUDAGraph(), qj.DeviceStatus()
    with status, torch.cuda.graph(graph):
        result = converted(*inputs)
    inputs[1][1, 5, 0] = 1000
    graph.replay()
    with pytest.raises(IndexError, match=r"bag 5: index 1000 is outside \[0, 1000\)"):
        status.collect()
    inputs[1].copy_(request(2)[1])
    graph.replay()
    status.collect()
    assert torch.equal(result, converted(*inputs))
    with pytest.raises(ValueError, match="DeviceStatus"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        converted(*inputs)


def test_calls_follow_the_current_stream():
    layer, x = qj.Linear(torch.randn(64, 256, device="cuda"), device="cuda"), torch.randn(99, 256)
    expected, late = layer.to("cpu")(x), torch.zeros(99, 256, device="cuda")
    source = x.cuda()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        result = layer(late.copy_(source))
        assert not torch.cuda.current_stream().query()
        assert np.array_equal(result.cpu(), expected)


def test_tensors_of_any_layout_and_type():
    layer, wide = qj.Linear(torch.randn(7, 20), out_dtype="bfloat16"), torch.randn(20, 30)
    moved = layer.to("cuda")
    for view in (
        lambda t: t[:, 1:21],
        lambda t: t.T,
        lambda t: t.T.double(),
        lambda t: t.T[:0].half(),
    ):
        assert np.array_equal(moved(view(wide.cuda())).float().cpu(), layer(view(wide)).astype("f"))
    bag = qj.EmbeddingBag(qj.EmbeddingTable.quantize(wide, device="cuda"))
    indices = torch.randint(20, (4, 6), dtype=torch.int16)
    assert np.array_equal(bag(indices.cuda().T).cpu(), bag.to("cpu")(indices.T))
    with pytest.raises(TypeError, match="not on a GPU, but the plan runs on cuda:0"):
        moved(wide.T)
    with pytest.raises(TypeError, match="must hold integers"):
        bag(wide.cuda())
    with pytest.raises(ValueError, match="live table stays on the CPU"):
        converted = qj.torch.convert(nn.Sequential(nn.Embedding(9, 32)))
        qj.torch.make_live(converted)
        converted.cuda()


class SideStreamArray:
    """Another library's array, which is still being filled on a stream of its own."""

    def __init__(self, values):
        self.stream, self.tensor = torch.cuda.Stream(), torch.zeros_like(values)
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            torch.cuda._sleep(500_000_000)
            self.tensor.copy_(values)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, **options):
        with torch.cuda.stream(self.stream):
            return self.tensor.__dlpack__(**{"stream": -1} | options)


def test_a_call_waits_for_a_producer_on_a_side_stream():
    layer, x = qj.Linear(torch.randn(5, 12), device="cuda"), torch.randn(3, 12).cuda()
    expected = layer(x)
    assert torch.equal(torch.from_dlpack(layer(SideStreamArray(x))), expected)


@torch.no_grad()
def test_a_table_is_searched_and_multiplied_on_the_gpu():
    table, queries, allow = nn.Embedding(3000, 32), torch.randn(5, 32), torch.rand(3000) < 0.5
    for module in (table, qj.torch.convert(table)):
        expected = *qj.torch.top_k(module, queries, 9, allow=allow), queries @ module.weight.T
        module.cuda()
        found = qj.torch.top_k(module, queries.cuda(), 9, allow=allow.cuda())
        torch.testing.assert_close([x.cpu() for x in found], list(expected[:2]), rtol=0, atol=0)
        torch.testing.assert_close((queries.cuda() @ module.weight.T).cpu(), expected[2])
