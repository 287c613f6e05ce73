"""References and state in unusual places: each is carried over, or named."""

import enum
import functools
import threading
import types
from collections import OrderedDict, defaultdict, deque

import pytest
import torch
from models import EXACT, error
from torch import nn

from quantjit.torch import convert, load, save

X = torch.randn(3, 8)
Level = enum.IntEnum("Level", "LOW HIGH")


class Model(nn.Module):
    def __init__(self, set_up, compute):
        super().__init__()
        self.fc, self.compute = nn.Linear(8, 8), compute
        self.held = set_up(self)

    def forward(self, x):
        return self.compute(self, x)


def reloaded(model, architecture, folder):
    save(convert(model, precision=EXACT), folder / "model")
    return load(architecture, folder / "model")


def patch_forward(model):
    old = model.forward
    model.forward = types.MethodType(lambda _, x: 2 * old(x), model)
    return lambda _: model.fc


@pytest.mark.parametrize(
    "holder",
    [
        patch_forward,
        lambda m: functools.cache(lambda _: m.fc),
        lambda m: {0: m.fc}.get,
        lambda m: types.MappingProxyType({0: m.fc}).get,
    ],
)
def test_a_holder_leads_to_the_loaded_layer(holder, tmp_path):
    model, architecture = (Model(holder, lambda m, x: m.held(0)(x)) for _ in range(2))
    assert error(reloaded(model, architecture, tmp_path)(X), model(X)) < 1e-6


def in_thread_local(model):
    local = threading.local()
    local.layer = model.fc
    return local


@pytest.mark.parametrize("holder", [in_thread_local, lambda m: m._modules.values()])
def test_a_holder_that_cannot_be_copied_is_named(holder):
    with pytest.raises(TypeError, match="held cannot be copied"):
        convert(Model(holder, None))


@pytest.mark.parametrize(
    ("make", "change", "read"),
    [
        (lambda m: None, lambda m: setattr(m.fc, "gain", 3), lambda m: getattr(m.fc, "gain", 1)),
        (lambda m: OrderedDict(a=1), lambda m: m.held.update(a=3), lambda m: m.held["a"]),
        (
            lambda m: defaultdict(int),
            lambda m: m.held.update({1: 3}),
            lambda m: m.held[1] + m.held[2],
        ),
        (lambda m: set(), lambda m: m.held.update([1, 2]), lambda m: len(m.held)),
        (lambda m: ["a", "bcd"], lambda m: m.held.reverse(), lambda m: len(m.held[0])),
        (lambda m: deque(maxlen=2), lambda m: m.held.append(torch.tensor(3)), lambda m: m.held[0]),
        (lambda m: Level.LOW, lambda m: setattr(m, "held", Level.HIGH), lambda m: m.held.value),
        (
            lambda m: types.SimpleNamespace(t=1),
            lambda m: setattr(m.held, "t", 3),
            lambda m: m.held.t,
        ),
        (lambda m: {"f": abs, "t": 1}, lambda m: m.held.update(t=3), lambda m: m.held["t"]),
        (
            lambda m: {},
            lambda m: m.held.update((i, i) for i in range(9000)),
            lambda m: m.held[7],
        ),
        (
            lambda m: (gains := [1], setattr(m, "gain", lambda: gains[0]))[0],
            lambda m: m.held.insert(0, 3),
            lambda m: m.gain(),
        ),
        (
            lambda m: m.register_buffer("cache", torch.ones(1), False),
            lambda m: setattr(m, "cache", torch.rand(8)),
            lambda m: m.cache,
        ),
    ],
)
def test_what_is_set_after_the_constructor_is_restored(make, change, read, tmp_path):
    model, architecture = (Model(make, lambda m, x: m.fc(x) * read(m)) for _ in range(2))
    change(model)
    assert error(reloaded(model, architecture, tmp_path)(X), model(X)) < 1e-6


@pytest.mark.parametrize(
    ("saved", "rebuilt", "message"),
    [
        (nn.Tanh(), nn.ReLU(), "held was saved as a Tanh"),
        (torch.tanh, None, "held was saved as a function"),
        (torch.eye(3).to_sparse(), torch.ones(3, 3).to_sparse(), "held is sparse"),
    ],
)
def test_what_the_constructor_has_not_rebuilt_is_named(saved, rebuilt, message, tmp_path):
    model = Model(lambda _: saved, lambda m, x: m.fc(x))
    assert error(reloaded(model, model, tmp_path)(X), model(X)) < 1e-6
    with pytest.raises(ValueError, match=message):
        reloaded(model, Model(lambda _: rebuilt, model.compute), tmp_path)


def test_an_object_left_by_a_call_loads_only_unchecked(tmp_path):
    model, architecture = (Model(lambda _: None, lambda m, x: m.fc(x)) for _ in range(2))
    model.held = torch.distributions.Categorical(logits=X)
    save(convert(model), path := tmp_path / "saved")
    with pytest.raises(ValueError, match="held was saved as a Categorical"):
        load(architecture, path)
    assert error(load(architecture, path, unchecked=["held"])(X), model(X)) < 1e-6


def test_a_saved_setting_wins_with_a_warning(tmp_path):
    model, architecture = (nn.Sequential(nn.Linear(2, 2), nn.ELU(alpha)) for alpha in (0.5, 2))
    with pytest.warns(RuntimeWarning, match="alpha gets its saved value"):
        assert reloaded(model, architecture, tmp_path)[1].alpha == 0.5


def test_ties_and_writes_through_data():
    model = nn.Sequential(nn.Embedding(8, 8), nn.Linear(8, 8), nn.Linear(8, 8))
    model[1].weight = model[0].weight
    converted = convert(model)
    assert converted[0].weight is converted[1].weight is not converted[2].weight
    with pytest.raises(RuntimeError, match="read-only"):
        converted[2].weight.data = torch.zeros(8, 8)


@pytest.mark.parametrize(
    "option", [{"range_method": "typo"}, {"weight_scales": "typo"}, {"weight_group": 33}]
)
def test_a_value_that_no_layer_can_take_is_an_error(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        convert(nn.Sequential(nn.Linear(8, 8)), precision={"*": option})
