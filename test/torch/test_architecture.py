"""What `save` keeps out of a file, and how `load` notices another architecture."""

from collections import namedtuple
from enum import Enum
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from models import Around, error, on_meta, round_trip
from released import DATA, SHOP_SCORES, UPDATED_SCORES, Shop, shop_request
from torch import nn
from torchrec import (
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    EmbeddingCollection,
    EmbeddingConfig,
)
from torchrec.modules.mlp import MLP

import quantjit as qj
from quantjit.torch import convert, load, make_live

SECRET = "hunter2"
Settings = namedtuple("Settings", "temperature")


def holding(value):
    model = nn.Sequential(nn.Linear(2, 2))
    model.held = value
    return model


@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: text,
        lambda text: text.encode(),
        lambda text: [1, (text,), {text}] + 20000 * [2.5],
        lambda text: {text: 1},
        lambda text: {text: torch.ones(1), "other": abs},
        lambda text: {text: nn.Linear(1, 1)},
        lambda text: SimpleNamespace(login={"password": text}),
    ],
)
def test_no_text_is_written_but_a_difference_is_noticed(wrap, tmp_path):
    loaded = round_trip(convert(holding(wrap(SECRET))), holding(wrap(SECRET)), tmp_path)
    assert SECRET.encode() not in (tmp_path / "model").read_bytes() and SECRET in repr(loaded.held)
    with pytest.raises(ValueError, match=r"held.* had other text"):
        load(holding(wrap("changed")), tmp_path / "model")
    assert "changed" in repr(
        load(holding(wrap("changed")), tmp_path / "model", unchecked=["held"]).held
    )


@pytest.mark.parametrize("value", [SECRET, SimpleNamespace(scale=2)])
def test_what_the_architecture_lacks_is_refused_unless_it_is_unchecked(value, tmp_path):
    architecture = nn.Sequential(nn.Linear(2, 2))
    with pytest.raises(ValueError, match="held was saved as a"):
        round_trip(convert(holding(value)), architecture, tmp_path)
    assert not hasattr(load(architecture, tmp_path / "model", unchecked=["held"]), "held")


def test_extra_state_keeps_its_text(tmp_path):
    class Named(nn.Module):
        def __init__(self):
            super().__init__()
            self.name = ""

        def get_extra_state(self):
            return {"name": self.name}

        def set_extra_state(self, state):
            self.name = state["name"]

    (model := Named()).name = "ranker"
    assert round_trip(convert(model), Named(), tmp_path).name == "ranker"


def test_a_value_that_many_modules_hold_is_stored_once(tmp_path):
    model, shared = nn.Sequential(*(nn.Tanh() for _ in range(50))), dict.fromkeys(range(2000), 1)
    for module in model:
        module.shared = shared
    assert round_trip(convert(model), model, tmp_path)[7].shared == shared
    assert (tmp_path / "model").stat().st_size < 100_000


def transformer(activation):
    return nn.TransformerEncoderLayer(8, 2, 8, activation=activation)


def pooled(names):
    return EmbeddingBagCollection([EmbeddingBagConfig(5, 8, "t", feature_names=names)])


def sequences(names):
    return EmbeddingCollection(
        [EmbeddingConfig(5, 8, f"t{i}", feature_names=[n]) for i, n in enumerate(names)]
    )


@pytest.mark.parametrize(
    ("make", "saved", "other", "message"),
    [
        (
            transformer,
            "gelu",
            "relu",
            "activation was saved as the function gelu, and is the function relu",
        ),
        (transformer, nn.GELU(), "relu", "activation was saved as a GELU"),
        (transformer, nn.GELU(), nn.GELU("tanh"), "activation.approximate had other text"),
        (partial(MLP, 4, [4], True), torch.relu, torch.tanh, "saved with the activation relu"),
        (partial(MLP, 4, [4], True), torch.tanh, torch.relu, "the function tanh"),
        (holding, [abs, min, min], [abs, min, abs], r"held\[2\] was saved as the function min"),
        (holding, lambda x: x.tanh(), lambda x: x.relu(), "lambda of .'tanh'"),
        (
            holding,
            partial(torch.add, alpha=2),
            partial(torch.add, alpha=3),
            "held was saved with other constants",
        ),
        (holding, Around(abs), Shop(), "held was saved as a Around|lacks held"),
        (lambda n: nn.Sequential(nn.Linear(2, 2), *n * [nn.Tanh()]), 1, 0, "1 was saved as a Tanh"),
        (holding, partial(torch.clamp, min=0), partial(torch.clamp, max=0), "other constants"),
        (lambda t: holding(lambda y: y / t), 0.05, 1.0, "held was saved with other constants"),
        (holding, slice(0, 4), slice(4, 8), "held had other text or constants"),
        (holding, Settings(0.05), Settings(1.0), "held had other text or constants"),
        (holding, nn.ReLU, nn.GELU, "held had other text or constants"),
        (holding, np.array(["a", "b"]), np.array(["b", "a"]), "held had other text or constants"),
        (lambda names: holding(Enum("Mode", names)(1)), "A B", "B", "which its enum lacks"),
        (lambda keys: nn.ModuleDict({k: nn.Tanh() for k in keys}), "ab", "ba", "another order"),
        (
            lambda n: nn.Sequential(nn.Linear(2, 2), *n * [nn.Tanh()]),
            1,
            2,
            "2 was saved as no module",
        ),
        (pooled, ["a", "b"], ["b", "a"], "other feature_names"),
        (sequences, ["a", "b"], ["b", "a"], "feature_names had other text"),
    ],
)
def test_another_architecture_is_refused(make, saved, other, message, tmp_path):
    round_trip(convert(make(saved)), make(saved), tmp_path)
    with pytest.raises(ValueError, match=message):
        load(make(other), tmp_path / "model")


def test_a_lacking_hook_is_refused_unless_it_is_unchecked(tmp_path):
    (model := holding(None)).register_forward_hook(lambda _, __, y: 2 * y)
    with pytest.raises(ValueError, match="the model had 1 hooks"):
        round_trip(convert(model), holding(None), tmp_path)
    assert load(holding(None), tmp_path / "model", unchecked=[""]).held is None


def test_a_model_that_release_0_2_saved_loads_whole(tmp_path):
    loaded = load(on_meta(Shop), DATA / "version2_torch.safetensors")
    assert (loaded.merge, loaded.boosts) == ("mean", {"sale": 1.5})
    architecture = Shop()
    architecture.merge, architecture.boosts = "mean", {"sale": 0}
    for each in (loaded, round_trip(loaded, architecture, tmp_path)):
        assert error(each(*shop_request())[:, :4], SHOP_SCORES) < 1e-6
        unfolded = torch.tensor([-0.174254, -0.956707, 0.245200, 0.490537])
        assert error(each.fc(torch.ones(1, 8))[0, :4], unfolded) < 1e-5
    with pytest.raises(ValueError, match="saved with the activation relu"):
        load(Shop(torch.tanh), DATA / "version2_torch.safetensors")


def test_a_delta_of_release_0_2_applies():
    architecture = Shop()
    architecture.head.weight = nn.Parameter(torch.zeros(12, 8))  # Only the file has the tie.
    loaded = load(architecture, DATA / "version2_torch.safetensors")
    with pytest.raises(ValueError, match="items cannot be live: head has a copy"):
        make_live(loaded)
    qj.apply_delta(DATA / "delta1_torch.safetensors", make_live(loaded, ["tables.0.t"]))
    assert error(loaded(*shop_request())[:, :4], UPDATED_SCORES) < 1e-6
