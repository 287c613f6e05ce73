"""An export runs its graph beside the model, and the graph refuses the sizes that it gets wrong."""

from collections import namedtuple

import pytest
import torch
from models import Around
from serving import REFUSAL, Served, outputs_of, session_for
from torch import nn
from torch.export import Dim
from torch.nn.functional import scaled_dot_product_attention as attention
from torch.nn.utils.rnn import pack_padded_sequence

from quantjit.torch import compare, convert, export_onnx
from quantjit.torch._onnx.translations import indexing

pytestmark = pytest.mark.filterwarnings("ignore")


def after_a_layer(function, width=4, **layers):
    return Around(
        lambda self, x, *rest: function(self.layer(x), *rest), layer=nn.Linear(width, 4), **layers
    )


def test_a_branch_on_a_size_becomes_a_check(tmp_path):
    model = after_a_layer(lambda h: (h[:, -8:] if h.shape[1] > 8 else h).mean(1))
    with pytest.warns(RuntimeWarning, match=r"takes only requests with x.size\(1\) <= 8"):
        served = Served(model, torch.randn(3, 5, 4), tmp_path)
    with pytest.raises(REFUSAL, match=r"needs x.size\(1\) <= 8, but x has the shape \(2, 30, 4\)"):
        served(torch.randn(2, 30, 4))
    served.assert_right(torch.randn(1, 8, 4))
    with pytest.raises(REFUSAL):
        served(torch.randn(1, 9, 4))


def test_the_graph_and_python_agree_on_a_condition(tmp_path):
    def holds(rows, length):
        return (
            rows * length // 3 + torch.sym_min(rows, 4) - length
        ) % 5 != 1 and length / rows < 2.5

    model = after_a_layer(lambda h: h if holds(h.shape[0], h.shape[1]) else -h)
    served, outcomes = Served(model, torch.randn(3, 4, 4), tmp_path), set()
    for sizes in [(rows, length) for rows in (2, 3) for length in range(2, 12)]:
        outcomes.add(holds(*sizes))
        if holds(*sizes):
            served.assert_right(torch.randn(*sizes, 4))
        else:
            with pytest.raises(REFUSAL, match="this graph needs"):
                served(torch.randn(*sizes, 4))
    assert outcomes == {False, True}


def test_a_branch_for_a_batch_of_one_is_not_forgotten(tmp_path):
    model = after_a_layer(lambda h: h + 1 if h.shape[0] == 1 else h)
    with pytest.warns(RuntimeWarning, match="takes only requests"):
        served = Served(model, torch.randn(3, 4), tmp_path)
    with pytest.raises(REFUSAL, match=r"x has the shape \(1, 4\)"):
        served(torch.randn(1, 4))


def segment_means(h, segments):
    places = segments[:, None].expand(-1, 4)
    means = (
        h.new_ones(3, 4).scatter_reduce(0, places, h, "mean", include_self=s) for s in (False, True)
    )
    return tuple(means)


def test_a_scattered_mean_is_right(tmp_path):
    example = torch.randn(5, 4), torch.tensor([0, 0, 2, 2, 2])
    served = Served(after_a_layer(segment_means), example, tmp_path)
    served.assert_right(torch.randn(9, 4), torch.randint(3, [9]))


def test_a_graph_that_is_wrong_on_the_example_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(indexing, "translations", dict)
    example = torch.randn(5, 4), torch.tensor([0, 0, 2, 2, 2])
    with pytest.raises(
        RuntimeError, match=r"wrong for x \(5, 4\), input0 \(5,\): output.0 differs"
    ):
        Served(after_a_layer(segment_means), example, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_graph_that_is_wrong_for_other_sizes_is_not_written(tmp_path):
    model = after_a_layer(lambda h: h.sum(1) / (7 if torch.compiler.is_exporting() else h.shape[1]))
    with pytest.raises(RuntimeError, match=r"wrong for x \(2, [123], 4\): output differs"):
        Served(model, torch.randn(2, 7, 4), tmp_path)


def test_the_end_of_a_history_may_be_longer_or_shorter_than_its_slice(tmp_path):
    served = Served(after_a_layer(lambda h: h[:, -8:].flatten(1)), torch.randn(3, 5, 4), tmp_path)
    for length in (1, 8, 30):
        served.assert_right(torch.randn(2, length, 4))


def test_a_small_fault_is_found_behind_int8_layers(tmp_path):
    def forward(self, x):
        scores = self.layers(x.tanh())
        return scores * 1.03 if torch.compiler.is_exporting() else scores

    layers = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 8))
    converted = convert(Around(forward, layers=layers), precision={"*": "int8"})
    with pytest.raises(RuntimeError, match="output differs"):
        export_onnx(converted, torch.randn(64, 64), tmp_path / "model.onnx")


def test_rounding_in_deep_int8_layers_and_ties_are_no_fault(tmp_path):
    def forward(self, x):
        scores = self.layers(x)
        return scores, scores.sum(1).argsort()

    blocks = [m for _ in range(6) for m in (nn.Linear(256, 256), nn.LayerNorm(256), nn.GELU())]
    converted = convert(Around(forward, layers=nn.Sequential(*blocks)), precision={"*": "int8"})
    # A code flips in about one row of 150. Which ones depends on the CPU, so there must be many.
    export_onnx(converted, x := torch.randn(4000, 256), tmp_path / "model.onnx")
    gaps = (outputs_of(tmp_path / "model.onnx", x)["output.0"] - converted(x)[0]).abs()
    assert 2e-3 < gaps.max() < 0.2 and gaps.median() < 1e-5


ATTENTION = {
    "causal": lambda q, k: attention(q, k, k, is_causal=True),
    "mask of keys": lambda q, k: attention(q, k, k, k[:, :1, None, :, 0] > -0.5),
    "added mask": lambda q, k: attention(q, k, k, k[0, 0, None, :, 1], scale=0.3),
    "no heads": lambda q, k: attention(q[:, 0], k[:, 0], k[:, 1]),
    "no batch": lambda q, k: attention(q[0, 0], k[0, 0], k[0, 1]),
    "five axes": lambda q, k: attention(q[:, :, None], k[:, None], k[:, None]),
    "shared keys": lambda q, k: attention(q, k[:1], k[:1]),
    "grouped": lambda q, k: attention(q, k[:, :1], k[:, :1], enable_gqa=True),
}


def test_attention_is_right_in_every_form(tmp_path):
    model = after_a_layer(lambda q, k: tuple(form(q, k) for form in ATTENTION.values()))
    example, shape = (torch.randn(3, 2, 5, 4), torch.randn(3, 2, 6, 4)), {0: Dim.AUTO, 2: Dim.AUTO}
    served = Served(model, example, tmp_path, dynamic_shapes=[shape, shape])
    for batch, queries, keys in [(2, 1, 7), (1, 9, 4), (4, 3, 3)]:
        served.assert_right(torch.randn(batch, 2, queries, 4), torch.randn(batch, 2, keys, 4))


def recurrent_model():
    def forward(self, x):
        return self.layer(self.gru(x)[0][:, -1])

    return Around(forward, gru=nn.GRU(4, 6, batch_first=True), layer=nn.Linear(6, 2))


def test_a_gru_takes_any_length_and_survives_a_request_of_no_rows(tmp_path):
    served = Served(recurrent_model(), torch.randn(3, 5, 4), tmp_path)
    for sizes in [(1, 1), (2, 11)]:
        served.assert_right(torch.randn(*sizes, 4))
    with pytest.raises(REFUSAL, match=r"needs x.size\(0\) >= 1, but x has the shape \(0, 5, 4\)"):
        served(torch.randn(0, 5, 4))


def test_every_recurrent_layer_is_right(tmp_path):
    def forward(self, x):
        output, (state, cell) = self.lstm(x)
        return output, state, cell, *self.gru(x), *self.relu(x[:, 0]), *self.tanh(x)

    layers = {"lstm": nn.LSTM(4, 3, 2, bidirectional=True), "gru": nn.GRU(4, 5, 3, bias=False)}
    layers |= {"relu": nn.RNN(4, 2, 1, "relu"), "tanh": nn.RNN(4, 2, bidirectional=True)}
    served = Served(Around(forward, **layers), torch.randn(5, 3, 4), tmp_path, precision=None)
    served.assert_right(torch.randn(9, 2, 4))


def test_sizes_of_0_and_1_in_the_example_may_vary(tmp_path):
    def forward(self, ids, flags, history):
        return self.items(ids.squeeze(1)) * flags + self.items(history).sum(1)

    def request(batch, length):
        return torch.randint(9, (batch, 1)), torch.rand(batch, 1), torch.randint(9, (batch, length))

    served = Served(Around(forward, items=nn.Embedding(9, 7)), request(1, 0), tmp_path)
    served.assert_right(*request(5, 3))


def test_a_request_that_is_all_padding_gets_an_answer_or_an_error(tmp_path):
    def pooled(self, ids):
        rows = self.items(ids[ids != 0])
        return (rows * rows).sum(-1), rows.mean(0).nan_to_num(7), (ids[:, 1:] != 0).any(1)

    served = Served(Around(pooled, items=nn.Embedding(9, 4)), torch.ones(2, 3).long(), tmp_path)
    for shape in [(2, 3), (0, 3), (2, 1)]:
        served.assert_right(torch.zeros(shape).long())

    layers = {"items": nn.Embedding(9, 4), "gru": nn.GRU(4, 2, batch_first=True)}
    model = Around(lambda self, ids: self.gru(self.items(ids[ids.any(1)]))[1], **layers)
    with pytest.raises(REFUSAL, match="recurrent layer got no sequences"):
        Served(model, torch.ones(2, 3).long(), tmp_path)(torch.zeros(2, 3).long())


def test_small_and_exact_results_of_float_functions_survive(tmp_path):
    def forward(_, x):
        functions = torch.sigmoid, nn.functional.logsigmoid, nn.functional.softplus, torch.expm1
        buckets = x.abs().clamp(min=1).log2().long(), x.abs().clamp(min=1).log10().long()
        return *(f(x) for f in functions), x.abs().log1p(), *buckets, x % 24, x % -0.75, x // 60

    served = Served(Around(forward), torch.randn(5), tmp_path, precision=None)
    powers = [2.0**n for n in range(-40, 40)] + [10.0**n for n in range(10)] + [12, 17, 20, 1.7e9]
    x = torch.tensor([*powers, *(-power for power in powers)])
    torch.testing.assert_close(served(x), list(forward(None, x)), rtol=1e-5, atol=1e-30)


WITH_NAN = [
    "y.scatter_reduce(1, torch.zeros_like(x).long(), x, 'amax')",
    "y.scatter_reduce(0, torch.zeros_like(x).long(), x, 'amin', include_self=False)",
    *("x.amax(1)", "x.amin(0)", "x.amax((0, 1), True)", "x.max()", "x.min()", "x.max(1).values"),
    *("x.min(1).values", "x.max(0).indices", "x.argmax(1)", "x.argmin(1, True)", "x.argmax()"),
    *("x.maximum(y)", "x.minimum(y)", "x.relu()", "x.clamp(-1, 1)", "x.clamp(min=y)"),
    *("x.sign()", "x.softmax(1)", "x.sigmoid()", "x.tanh()", "F.relu6(x)", "F.leaky_relu(x)"),
    *(
        "F.max_pool2d(x[None], 3, 1, 1)",
        "F.adaptive_avg_pool1d(x[None], 1)",
        "x.sum(1)",
        "x.double().amax(1)",
    ),
    *("x.topk(1).values", "x.topk(1, largest=False).values", "x.sort().values", "F.gelu(x)"),
    *("x.sort(descending=True).values", "F.hardsigmoid(x)", "x.norm(torch.inf, 1)"),
]


def test_a_nan_goes_where_it_goes_in_pytorch(tmp_path):
    def forward(_, x, y):
        names = {"x": x, "y": y, "F": nn.functional, "torch": torch}
        return tuple(eval(text, names) for text in WITH_NAN)

    served = Served(Around(forward), (torch.randn(4, 5), torch.randn(4, 5)), tmp_path, None)
    wrong = set()
    for width in (3, 5, 40):
        x, y = torch.randn(2, width + 1, width)
        x.diagonal().fill_(torch.nan)
        y[0] = torch.nan
        for text, got, wanted in zip(WITH_NAN, served(x, y), forward(None, x, y), strict=True):
            if not torch.allclose(got, wanted, rtol=1e-4, atol=1e-5, equal_nan=True):
                wrong.add(text)
    assert not wrong, "; ".join(sorted(wrong))


def test_a_nan_sorts_above_infinity_and_that_above_the_largest_float(tmp_path):
    served = Served(Around(lambda _, x: x.sort().values), torch.randn(5), tmp_path, None)
    ordered = torch.tensor([-torch.inf, 1, torch.finfo().max, torch.inf, torch.nan])
    torch.testing.assert_close(served(ordered.flip(0)), [ordered], equal_nan=True)


def test_pooled_images_may_have_any_size(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.MaxPool2d(2))
    Served(model, torch.randn(2, 3, 8, 8), tmp_path).assert_right(torch.randn(3, 3, 11, 14))


def test_a_size_that_became_fixed_is_an_error_unless_it_is_wanted(tmp_path):
    model, x = after_a_layer(lambda h: h.view(len(h), -1)), torch.randn(30, 2, 4)
    with pytest.raises(ValueError, match=r"fixes x.size\(0\).*len\(x\)"):
        Served(model, x, tmp_path)
    for shapes in ({"x": {1: Dim.AUTO}}, ([None, Dim("length", max=6), Dim.STATIC],)):
        served = Served(model, x, tmp_path, dynamic_shapes=shapes)
        served.assert_right(torch.randn(30, 5, 4))
        with pytest.raises(REFUSAL, match="input: x"):
            served(torch.randn(29, 5, 4))
    with pytest.raises(REFUSAL, match=r"x.size\(1\) <= 6"):
        served(torch.randn(30, 7, 4))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [({"y": None}, "names y"), ({"x": {2: Dim.AUTO}}, "axis 2"), ((None, None), "each argument")],
)
def test_bad_dynamic_shapes_are_named(shapes, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        Served(after_a_layer(torch.relu), torch.randn(3, 4), tmp_path, dynamic_shapes=shapes)


def test_a_layer_takes_a_slice_of_the_columns(tmp_path):
    def forward(self, x):
        return self.layer(x[:, 1:3]) + self.items(x[:, 0].long())

    def request(batch):
        return torch.cat([torch.randint(9, (batch, 1)), torch.randn(batch, 4)], 1)

    model = Around(forward, layer=nn.Linear(2, 3), items=nn.Embedding(9, 3))
    served = Served(model, request(4), tmp_path)
    for batch in (1, 7):
        served.assert_right(request(batch))


Batch = namedtuple("Batch", ["age", "price"])


@pytest.mark.parametrize("kind", [Batch, dict])
def test_an_example_may_be_one_argument_with_names(kind, tmp_path):
    def forward(self, batch):
        age, price = batch if kind is Batch else batch.values()
        return self.layer(age) * price

    model = Around(forward, layer=nn.Linear(4, 4))
    example = kind(age=torch.randn(64, 4), price=torch.randn(64, 4))
    export_onnx(converted := convert(model, example_inputs=example), example, tmp_path / "m.onnx")
    assert [x.name for x in session_for(tmp_path / "m.onnx").get_inputs()] == ["x.age", "x.price"]
    assert compare(model, converted, example) is not None


def test_a_packed_sequence_is_named(tmp_path):
    def forward(self, x, lengths):
        return self.gru(pack_padded_sequence(x, lengths, True, False))[1]

    example = torch.randn(2, 3, 4), torch.tensor([3, 1])
    with pytest.raises(NotImplementedError, match="pack_padded_sequence cannot be exported"):
        Served(Around(forward, gru=nn.GRU(4, 2, batch_first=True)), example, tmp_path)
