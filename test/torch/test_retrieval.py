"""`top_k`, and the product of queries with a converted table."""

import copy
import pickle

import pytest
import torch
from serving import REFUSAL, outputs_in, session_for
from torch import nn
from torch.nn.functional import linear

from quantjit.torch import convert, export_onnx, make_live, top_k

ROWS, DIM = 5000, 64


class TwoTowers(nn.Module):
    def __init__(self):
        super().__init__()
        self.items, self.user = nn.Embedding(ROWS, DIM), nn.Linear(DIM, DIM)

    def query(self, history):
        return self.user(self.items(history).mean(1))

    def forward(self, history, allow):
        return top_k(self.items, self.query(history), 10, allow=allow, exclude=history)


class AllScores(TwoTowers):
    def forward(self, history):
        return self.query(history) @ self.items.weight.T


def request(batch=4, length=3):
    return torch.randint(ROWS, (batch, length)), torch.rand(ROWS) < 0.5


def assert_is_top_10(model, weight, history, allow, found):
    scores = model.query(history) @ weight.T
    expected = scores.masked_fill(~allow, -torch.inf).scatter(1, history, -torch.inf).topk(10)
    torch.testing.assert_close(tuple(found), tuple(expected), rtol=1e-4, atol=1e-4)


def values_of(table):
    return torch.from_numpy(table.plan.table.dequantize())


@torch.no_grad()
def test_searches_a_table_that_is_converted_or_not():
    model, inputs = TwoTowers(), request()
    assert_is_top_10(model, model.items.weight, *inputs, model(*inputs))
    converted = convert(model)
    assert converted.items.plan.table.format == "int8"
    for twin in (converted, copy.deepcopy(converted), pickle.loads(pickle.dumps(converted))):
        assert_is_top_10(converted, values_of(converted.items), *inputs, twin(*inputs))


def test_only_an_unconverted_table_gives_gradients():
    table, queries = nn.Embedding(50, 8), torch.randn(3, 8, requires_grad=True)
    found = top_k(table, queries, 60)[0][:, :5], (queries @ table.weight.T).topk(5).values
    ours, theirs = (torch.autograd.grad(x.square().sum(), [queries, table.weight]) for x in found)
    torch.testing.assert_close(ours, theirs)
    with pytest.raises(RuntimeError, match="cannot be differentiated"):
        top_k(convert(table), queries, 5)[0].sum().backward()


@pytest.mark.parametrize("precision", ["int8", None])
@torch.no_grad()
def test_compiles_into_one_graph(precision):
    converted, inputs = convert(TwoTowers(), precision={"items": precision}), request()
    compiled = torch.compile(converted, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*inputs), converted(*inputs), rtol=0, atol=0)


@torch.no_grad()
def test_a_search_and_a_product_follow_a_table_that_becomes_live():
    converted, query = convert(TwoTowers()), torch.ones(DIM)
    assert top_k(converted.items, query, 1)[1] != 7 != (query @ converted.items.weight.T).argmax()
    make_live(converted)["items"].update([7], 10 * query[None])
    assert top_k(converted.items, query, 1)[1] == 7 == (query @ converted.items.weight.T).argmax()


def test_a_budget_measures_what_a_search_returns():
    model, example = TwoTowers(), request(64)
    with torch.no_grad():
        rows = convert(model, example_inputs=example)(*example)[1]
        assert (rows != model(*example)[1]).float().mean() <= 0.02
        assert (convert(model)(*example)[1] != model(*example)[1]).float().mean() > 0.02


def test_searches_a_table_of_a_collection():
    torchrec = pytest.importorskip("torchrec")
    config = torchrec.EmbeddingBagConfig(100, 16, "ads", feature_names=["clicks"])
    model, queries = torchrec.EmbeddingBagCollection([config]), torch.randn(2, 16)
    converted = convert(model, precision={"*": "float32"})
    ours, theirs = (top_k(m.embedding_bags["ads"], queries, 5) for m in (converted, model))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("precision", ["int8", None])
@torch.no_grad()
def test_exports_with_one_copy_of_the_table(precision, tmp_path):
    converted = convert(TwoTowers(), precision={"items": precision})
    export_onnx(converted, request(), tmp_path / "model.onnx")
    table_bytes = ROWS * (DIM + 8 if precision else 4 * DIM)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 1.2 * table_bytes
    session, (history, allow) = session_for(tmp_path / "model.onnx"), request(9, 7)
    found = tuple(outputs_in(session, history, allow).values())
    torch.testing.assert_close(found, converted(history, allow), rtol=1e-4, atol=1e-4)
    with pytest.raises(REFUSAL, match="allow"):
        outputs_in(session, history, allow[1:])


@pytest.mark.parametrize(
    "product",
    [
        lambda x, weight: x @ weight.T,
        lambda x, weight: x[0] @ weight.t(),
        lambda x, weight: torch.matmul(x.view(2, 3, -1), weight.transpose(0, 1)),
        lambda x, weight: torch.mm(x, weight.mT),
        lambda x, weight: linear(x, weight, torch.ones(ROWS)),
        lambda x, weight: x[:0] @ weight.T,
    ],
)
@pytest.mark.filterwarnings("error:the weight of")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_a_product_with_a_table_does_not_unpack_it(product, mode):
    table, x = convert(nn.Embedding(ROWS, DIM)), torch.randn(6, DIM)
    with mode():
        result = product(x, table.weight)
    torch.testing.assert_close(result, product(x, values_of(table)))
    assert result.is_contiguous()


@pytest.mark.filterwarnings("ignore:the weight of")
def test_other_uses_of_the_transposed_weight_read_its_values():
    table = convert(nn.Embedding(8, 8), precision={"*": "int8"})
    x, values = torch.randn(3, 8), values_of(table)
    for use in (lambda w: x @ w, lambda w: linear(x, w.T), lambda w: w.T[1:], lambda w: w @ w.T):
        torch.testing.assert_close(use(table.weight).clone(), use(values))


@torch.no_grad()
def test_a_product_exports_without_a_float_copy(tmp_path):
    converted = convert(AllScores())
    export_onnx(converted, request()[0], tmp_path / "model.onnx")
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 1.2 * ROWS * (DIM + 8)
    history = request(19)[0]
    (scores,) = outputs_in(session_for(tmp_path / "model.onnx"), history).values()
    torch.testing.assert_close(scores, converted(history), rtol=1e-4, atol=1e-4)


def test_a_compiled_search_takes_another_k():
    table, queries = convert(nn.Embedding(50, 8)), torch.randn(3, 8)
    compiled = torch.compile(
        lambda k: top_k(table, queries, k), backend="aot_eager", fullgraph=True
    )
    for k in (5, 10, 7):
        assert torch.equal(compiled(k)[1], top_k(table, queries, k)[1])


def test_a_row_that_is_not_found_adds_nothing_to_the_gradient():
    table, queries = nn.Embedding(3, 4), torch.randn(1, 4, requires_grad=True)
    table.weight.data[0] = torch.nan
    scores, rows = top_k(table, queries, 5)
    scores[:, 0].sum().backward()
    assert torch.equal(queries.grad, table.weight[rows[:, 0]])


class Product(nn.Module):
    def __init__(self):
        super().__init__()
        self.items = nn.Embedding(ROWS, DIM)

    def forward(self, queries):
        return linear(queries, weight=self.items.weight, bias=None)


def test_a_query_that_is_not_finite_spoils_only_its_own_product(tmp_path):
    converted, queries = convert(Product()), torch.randn(4, DIM)
    export_onnx(converted, queries, tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size < ROWS
    queries[1, 2], queries[2, 5] = torch.nan, torch.inf
    (found,) = outputs_in(session_for(tmp_path / "model.onnx"), queries).values()
    torch.testing.assert_close(found, converted(queries), equal_nan=True, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("product", [linear, lambda x, w: x @ w.T, lambda x, w: x.mm(w.t())])
def test_a_compiled_product_does_not_unpack_the_table(product):
    table, queries = convert(nn.Embedding(ROWS, DIM)), torch.randn(4, DIM)
    compiled = torch.compile(
        lambda x: product(x, table.weight), backend="aot_eager", fullgraph=True
    )
    result = compiled(queries)
    assert type(result) is torch.Tensor and not table._binding.target.parameters
    torch.testing.assert_close(result, queries @ values_of(table).T, atol=1e-4, rtol=1e-4)
