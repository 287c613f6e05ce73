"""Batch norms are folded in a Sequential and in named pairs, and nowhere else."""

import copy
import pickle

import pytest
import torch
from models import INT8, Around, error, on_meta, round_trip, trained
from torch import nn

from quantjit.torch import convert

pytestmark = pytest.mark.filterwarnings("ignore:the weight of")
IMAGES = torch.randn(16, 3, 4, 4)


def layers_run(model, x):
    with torch.profiler.profile() as profile:
        model(x)
    names = (event.name for event in profile.events())
    return [name.split()[0][9:-1] for name in names if name.startswith("quantjit.")]


def block():
    return trained(nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), nn.ReLU()))


def pair(wiring=lambda m, x: m.norm(m.conv(x))):
    return trained(Around(wiring, conv=nn.Conv2d(3, 3, 1, bias=False), norm=nn.BatchNorm2d(3)))


class Unit(nn.Sequential):
    def __init__(self):
        super().__init__(*block())

    def width(self):
        return 3


class Doubling(Unit):
    def forward(self, x):
        return self[1](2 * self[0](x))


@pytest.mark.parametrize(("make", "runs"), [(block, 1), (Unit, 1), (Doubling, 2), (pair, 2)])
def test_only_a_sequential_proves_a_fold(make, runs, tmp_path):
    converted = convert(model := make().eval())
    copies = (
        copy.deepcopy(converted),
        pickle.loads(pickle.dumps(converted)) if make is not pair else converted,
    )
    for each in (converted, *copies, round_trip(converted, on_meta(make), tmp_path)):
        assert len(layers_run(each, IMAGES)) == runs and isinstance(each, type(model))
        assert error(each(IMAGES), model(IMAGES)) < 1e-6
    assert len(layers_run(convert(model, fold_batch_norms=False), IMAGES)) == 2


def test_each_module_of_a_fold_still_gives_its_own_result():
    converted, seen = convert(model := block()), []
    for old, new in zip(model[:2], converted[:2], strict=True):
        assert max(error(new(IMAGES), old(IMAGES)), error(new.weight, old.weight)) < 1e-6
    assert error(converted[:1](IMAGES), model[0](IMAGES)) < 1e-6
    with converted[1].register_forward_pre_hook(lambda _, given: seen.extend(given)):
        assert error(converted(IMAGES), model(IMAGES)) < 1e-6
    assert error(seen[0], model[0](IMAGES)) < 1e-6
    for each in (model, converted):
        each.insert(1, nn.Tanh())
    assert error(converted(IMAGES), model(IMAGES)) < 1e-6


@pytest.mark.parametrize(
    ("precision", "tolerance"), [(None, 1e-6), (INT8, 0.02), ({"0": "int4"}, 0.2)]
)
def test_a_linear_layer_runs_folded_on_matrices_only(precision, tolerance):
    model = trained(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU()))
    model[1].weight.data[0] *= -1
    converted = convert(model, precision=precision)
    for x, runs in (
        (torch.randn(9, 4), ["Linear"]),
        (torch.randn(9, 4, 4), ["Linear", "FoldedBatchNorm"]),
    ):
        assert layers_run(converted, x) == runs and error(converted(x), model(x)) < tolerance


def test_a_channel_without_a_scale_prevents_folding():
    model = block()
    model[1].weight.data[1] = 0
    assert error(convert(model)[0](IMAGES), model[0](IMAGES)) < 1e-6


def test_a_named_pair_is_folded(tmp_path):
    converted = convert(model := pair(), fold_batch_norms=[("conv", "norm")])
    for each in (
        converted,
        copy.deepcopy(converted),
        round_trip(converted, on_meta(pair), tmp_path),
    ):
        assert layers_run(each, IMAGES) == ["Conv2d"]
        assert error(each(IMAGES), model(IMAGES)) < 1e-6
        with each.conv.register_forward_hook(lambda _, __, y: 2 * y):
            assert error(each(IMAGES), model.norm(2 * model.conv(IMAGES))) < 1e-6


@pytest.mark.parametrize(
    "pairs", [[("norm", "conv")], [("conv", "bn")], ["conv"], [("conv", "norm")] * 2]
)
def test_what_is_no_pair_is_refused(pairs):
    with pytest.raises(ValueError, match="a pair must name"):
        convert(pair(), fold_batch_norms=pairs)


@pytest.mark.parametrize("precision", [None, INT8])
def test_an_example_exposes_a_wrong_pair(precision):
    layers, x = {"fc": nn.Linear(8, 8), "norm": nn.BatchNorm1d(8)}, torch.randn(99, 8)
    model = trained(Around(lambda m, x: m.norm(y := m.fc(x)) + y, **layers))
    with pytest.raises(ValueError, match="a pair in fold_batch_norms is wrong"):
        convert(model, precision=precision, fold_batch_norms=[("fc", "norm")], example_inputs=x)


def test_a_free_function_beside_a_batch_norm():
    layers = {"fc": nn.Linear(8, 8), "norm": nn.BatchNorm1d(8)}
    model = trained(Around(lambda m, x: m.norm(m.fc(x)) + torch.pow(x, 2), **layers))
    x = torch.randn(50, 8)
    assert error(convert(model, example_inputs=x)(x), model(x)) < 0.02
