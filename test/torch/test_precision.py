"""Which precision `convert` chooses: without an example, with one, and with `max_error`."""

from itertools import pairwise

import pytest
import torch
from models import (
    EXACT,
    INT8,
    Around,
    dlrm,
    dlrm_request,
    formats,
    on_meta,
    round_trip,
    spread_error,
)
from torch import nn
from torchrec.inference.modules import quantize_embeddings

from quantjit.torch import chosen_precision, compare, convert

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:the weight of")
# An age, an income, a rate and a count.
MEANS, SPREADS = torch.tensor([[40, 5e4, 0.02, 3], [12, 2e4, 0.01, 2]]).repeat(1, 4)


def mlp(*sizes):
    parts = (p for pair in pairwise(sizes) for p in (nn.Linear(*pair), nn.ReLU()))
    return nn.Sequential(*list(parts)[:-1])


def auc(scores, labels):
    ranks = scores.flatten().argsort().argsort()[labels].double()
    return float((ranks.mean() - (len(ranks) - 1) / 2) / (~labels).sum())


@pytest.fixture(scope="module")
def ranker():
    """A trained MLP whose first layer takes raw features, with features and labels for it."""
    torch.manual_seed(0)
    standard, model = torch.randn(2000, 16), mlp(16, 32, 32, 1)
    labels = standard[:, 0] + standard[:, 2] - standard[:, 3] + torch.randn(2000) > 0
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(30):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(
            model(standard)[:, 0], labels.float()
        ).backward()
        optimizer.step()
    model[0].weight.data /= SPREADS
    model[0].bias.data -= model[0].weight.data @ MEANS
    return model, MEANS + SPREADS * standard, labels


@pytest.mark.parametrize("example", ["none", "real", "made up"])
def test_raw_features_keep_the_auc(ranker, example):
    model, x, labels = ranker
    inputs = {"none": None, "real": x[:200], "made up": torch.randn(200, 16)}[example]
    converted = convert(model, example_inputs=inputs)
    assert auc(convert(model, precision=INT8)(x), labels) < 0.6 < 0.85 < auc(model(x), labels)
    assert auc(converted(x), labels) == pytest.approx(auc(model(x), labels), abs=0.002)
    assert formats(converted)["0"] == "float32"
    assert formats(converted)["2"] == ("float32" if inputs is None else "int8")


@pytest.mark.parametrize("has_example", [False, True])
def test_a_table_of_raw_features_stays_float(ranker, has_example):
    (top, x, labels), ids = ranker, torch.arange(2000)
    model = nn.Sequential(nn.Embedding.from_pretrained(x), top)
    converted = convert(model, example_inputs=ids if has_example else None)
    assert auc(converted(ids), labels) == pytest.approx(auc(top(x), labels), abs=0.002)
    assert formats(converted)["0"] == "float32"


def test_a_few_large_rows_do_not_hide_a_swamped_column():
    rows = torch.randn(1000, 8) * torch.tensor([1e3, 1, 1, 1, 1, 1, 1, 1])
    rows[::100, 1:] *= 1e3
    assert formats(convert(nn.Embedding.from_pretrained(rows))) == {"": "float32"}
    rows = torch.randn(1000, 8)
    rows[:, 3] = 1  # A constant column has nothing to lose.
    assert formats(convert(nn.Embedding.from_pretrained(rows))) == {"": "int8"}


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_without_an_example_linear_layers_keep_their_type(dtype):
    model = nn.Sequential(nn.Embedding(50, 32), nn.Linear(32, 8)).to(getattr(torch, dtype))
    assert formats(convert(model)) == {"0": "int8", "1": dtype}
    assert formats(convert(model, precision={"*": {"int8_mode": "fast"}}))["1"] == "int8"


def test_with_an_example_layers_are_raised_from_int8_until_the_output_fits():
    model, x = mlp(64, 64, 64, 4), torch.randn(200, 64)
    assert set(formats(convert(model[:1], example_inputs=x)).values()) == {"int8"}
    model[0].bias.data[:2] = 300  # Two outliers in the input of the next layer.
    converted = convert(model, example_inputs=x)
    assert spread_error(converted(x), model(x)) <= 0.02
    assert chosen_precision(converted)["0"] == {"format": "int8"}
    assert formats(converted)["2"].startswith("float")


@pytest.mark.parametrize(
    ("example", "reason"),
    [
        (torch.randn(15, 8), "fewer than 16"),
        (torch.ones(100, 8), "fewer than 16"),
        (torch.randn(100, 5), "cannot be multiplied"),
    ],
)
def test_an_example_that_shows_nothing_counts_as_none(example, reason):
    with pytest.warns(RuntimeWarning, match=f"counts as none.*{reason}"):
        assert formats(convert(nn.Linear(8, 8), example_inputs=example)) == {"": "float32"}
    with pytest.raises(ValueError, match=reason):
        convert(nn.Linear(8, 8), example_inputs=example, max_error=0.1)


@pytest.mark.parametrize("outputs", [lambda y: (y, y.argmax(1)), lambda y: y.argmax(1)])
def test_integer_outputs_do_not_make_a_dummy_example_count(outputs):
    model = Around(lambda self, x: outputs(self.fc(x)), fc=nn.Linear(8, 8))
    with pytest.warns(RuntimeWarning, match="counts as none"):
        assert formats(convert(model, example_inputs=torch.zeros(32, 8))) == {"fc": "float32"}


def test_a_layer_that_the_example_hardly_reaches_stays_float():
    layers = {name: nn.Linear(8, 8) for name in ("items", "user", "unused")}
    model = Around(lambda self, x: self.items(x) + self.user(x[0]), **layers)
    chosen = formats(convert(model, example_inputs=torch.randn(50, 8)))
    assert chosen == {"items": "int8", "user": "float32", "unused": "float32"}


@pytest.mark.parametrize(
    "hide",
    [
        lambda y: y.index_fill(1, torch.tensor([0]), -1e9),
        lambda y: y.masked_fill(torch.eye(*y.shape).bool(), -1e9),
        lambda y: y - 1e9 * torch.eye(*y.shape),
        lambda y: y.masked_fill(torch.eye(*y.shape).bool(), -torch.inf),
        lambda y: y + 100,
        lambda y: (y + 5 * torch.arange(8)).T,
        lambda y: (y + 5 * torch.arange(8)).flatten(),
        lambda y: (torch.rand(len(y)), torch.distributions.Normal(y, 1)),
        lambda y: (torch.rand(len(y)), y.numpy()),
        lambda y: y.tolist(),
        lambda y: torch.cat([y, 1e6 * torch.rand(len(y), 1)], 1),
        lambda y: {"small": y, "large": 1e6 * torch.rand(len(y), 50)},
    ],
)
def test_a_mask_an_offset_or_a_large_output_hides_nothing(hide):
    scorer, x = mlp(64, 64, 64, 8), torch.randn(200, 64)
    model = Around(lambda self, x: hide(self.scorer(x)), scorer=scorer)
    converted = convert(model, example_inputs=x, max_error=0.01)
    assert 0 < spread_error(converted.scorer(x)[8:, 1:], scorer(x)[8:, 1:]) < 0.0105


def test_predicted_classes_count_by_the_share_that_changes():
    model = Around(lambda self, x: self.scorer(x).argmax(1), scorer=mlp(64, 64, 100))
    converted = convert(model, example_inputs=(x := torch.randn(2000, 64)), max_error=0.002)
    assert (converted(x) != model(x)).float().mean() <= 0.002


@pytest.mark.parametrize(
    ("budget", "setting"),
    [(0.2, {"format": "int8", "int8_mode": "fast"}), (1e-5, {"format": "float32"})],
)
def test_max_error_picks_the_fastest_settings_that_keep_it(budget, setting):
    model, x = mlp(64, 64, 8), torch.randn(200, 64)
    converted = convert(model, example_inputs=x, max_error=budget)
    assert spread_error(converted(x), model(x)) <= budget
    assert chosen_precision(converted) == {"0": setting, "2": setting}


@pytest.mark.parametrize(
    ("forward", "used"),
    [
        (lambda self, x: self.layer.forward(x), "layer"),
        (lambda self, x: x @ self.layer.weight.T, "layer"),
        (lambda self, x: x @ self.table.weight.T, "table"),
        (lambda self, x: x @ self.table.weight.T + 0 * self.table(torch.tensor(0)).sum(), "table"),
    ],
)
def test_max_error_counts_every_use_of_a_layer(forward, used):
    model, x = Around(forward, layer=nn.Linear(8, 8), table=nn.Embedding(30, 8)), torch.randn(50, 8)
    converted = convert(model, example_inputs=x, max_error=1e-3)
    assert spread_error(converted(x), model(x)) <= 1e-3
    assert formats(converted) == {"layer": "float32", "table": "int8", used: "float16"}


def test_max_error_keeps_what_is_given():
    model, request = dlrm(), dlrm_request(50)
    given = {"over_arch": "float16", "*.t8": {"ids": "modulo"}, "*": {"int8_mode": "balanced"}}
    converted = convert(model, precision=given, example_inputs=request, max_error=0.05)
    chosen = chosen_precision(converted)
    assert spread_error(converted(*request), model(*request)) <= 0.05
    assert chosen["over_arch.model.1"] == {"format": "float16"}
    assert chosen["sparse_arch.embedding_bag_collection.embedding_bags.t8"]["ids"] == "modulo"
    assert {x["int8_mode"] for x in chosen.values() if "int8_mode" in x} == {"balanced"}
    with pytest.raises(ValueError, match="the least error"):
        convert(model, precision=given, example_inputs=request, max_error=1e-9)
    with pytest.raises(ValueError, match="needs example_inputs"):
        convert(model, max_error=0.1)


def test_a_given_format_that_breaks_the_default_budget_is_a_warning():
    with pytest.warns(RuntimeWarning, match="formats that convert may not change"):
        convert(mlp(64, 64, 8), precision={"0": "int4"}, example_inputs=torch.randn(99, 64))


def test_a_model_that_differs_even_in_float_is_refused():
    model = Around(
        lambda self, x: self.fc(x) if type(self.fc) is nn.Linear else x, fc=nn.Linear(8, 8)
    )
    with pytest.raises(ValueError, match="even in float32"):
        convert(model, example_inputs=torch.randn(99, 8))


def test_chosen_precision_gives_the_same_model_again(tmp_path):
    model, request = dlrm(), dlrm_request(50)
    given = {"dense_arch": None, "*.t8": {"format": "int4", "range_method": "min_error"}}
    converted = convert(model, precision=given, example_inputs=request, max_error=0.3, ids="modulo")
    chosen = chosen_precision(converted)
    assert chosen["dense_arch.model._mlp.0._linear"] is None and len(chosen) == 12
    assert torch.equal(convert(model, precision=chosen)(*request), converted(*request))
    assert formats(round_trip(converted, on_meta(dlrm), tmp_path)) == formats(converted)


@pytest.mark.parametrize("lookups", [{"ids": "modulo"}, {"on_bad_index": "skip"}])
def test_an_example_may_hold_the_ids_that_the_converted_model_takes(lookups):
    model, ids = (
        nn.Sequential(nn.EmbeddingBag(50, 8), nn.Linear(8, 8)),
        torch.randint(2**40, (200, 3)),
    )
    ids[:, 0] %= 50
    exact = convert(model, precision=EXACT, **lookups)
    for options in (lookups, {"precision": {"0": lookups}}):
        converted = convert(model, example_inputs=ids, max_error=1e-3, **options)
        assert spread_error(converted(ids), exact(ids)) <= 1e-3


@pytest.mark.parametrize("is_quantized", [False, True])
def test_a_collections_example_may_hold_raw_ids(is_quantized):
    model, request = dlrm(), dlrm_request(20)
    model = quantize_embeddings(model, torch.qint8, False) if is_quantized else model
    request[1].values().add_(2**40)
    converted = convert(model, ids="modulo", example_inputs=request, max_error=1e-3)
    assert compare(model, converted, request)[-1].total <= 1e-3


def test_the_example_leaves_no_trace():
    def forward(self, x):
        calls.add_(1)
        self.seen += 1
        return self.fc(x.pop("x").mul_(2)) + torch.rand(8)

    calls, x = torch.zeros(()), torch.randn(50, 8)
    model, given, state = Around(forward, fc=nn.Linear(8, 8)), x.clone(), torch.get_rng_state()
    model.seen = 0
    converted = convert(model, example_inputs=({"x": given},))
    assert calls == model.seen == converted.seen == 0
    assert torch.equal(given, x) and torch.equal(torch.get_rng_state(), state)
