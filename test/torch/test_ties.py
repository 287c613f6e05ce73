"""Tensors that share memory, in `convert`, `save`, `load` and `make_live`."""

import copy

import pytest
import torch
from models import EXACT, INT8, Around, error, on_meta, round_trip
from torch import nn

import quantjit as qj
from quantjit.torch import convert, make_live, unconverted

IDS = torch.arange(32) % 20


def untied(**options):
    table = nn.Embedding(20, 8, **options)
    return Around(lambda m, x: m.head(m.table(x)), table=table, head=nn.Linear(8, 20, bias=False))


def by_identity(model):
    model.head.weight = model.table.weight


def by_memory(model):
    model.head.weight = nn.Parameter(model.table.weight)


def by_assignment(model):
    by_identity(model)
    model.load_state_dict(model.state_dict(), assign=True)


def by_a_slice(model):
    model.head.weight = nn.Parameter(model.table.weight[5:])
    model.head.out_features = 15


def by_a_transpose(model):
    model.head.weight = nn.Parameter(model.table.weight.view(8, 20).T)


TIES = [by_identity, by_memory, by_assignment, by_a_slice, by_a_transpose]


def tied(tie, **options):
    tie(model := untied(**options))
    return model


@pytest.mark.parametrize("precision", [None, INT8, {"head": None}, {"head": "int4"}])
@pytest.mark.parametrize("tie", TIES)
def test_a_table_with_a_tied_head_cannot_be_live(tie, precision, tmp_path):
    converted = convert(tied(tie), precision=precision)
    architecture = on_meta(lambda: tied(tie) if tie is by_a_slice else untied())
    loaded = round_trip(converted, architecture, tmp_path)
    assert torch.equal(loaded(IDS), converted(IDS))
    for each in (converted, loaded):
        with pytest.raises(ValueError, match="table cannot be live: head has a copy"):
            make_live(each)


def test_an_array_is_tied_like_a_tensor():
    model = untied()
    model.rows = model.table.weight.detach().numpy()[3:]
    with pytest.raises(ValueError, match="rows has a copy"):
        make_live(convert(model))


def test_neighbours_in_one_storage_are_not_tied():
    model, storage = untied(), torch.randn(40, 8)
    model.table.weight, model.head.weight = map(nn.Parameter, storage.split(20))
    assert list(make_live(convert(model))) == ["table"]


@pytest.mark.parametrize("tie", TIES)
def test_a_head_that_max_norm_rewrites_stays_on_pytorch(tie, tmp_path):
    model = tied(tie, max_norm=1.0)
    before = model.table.weight.clone()
    converted = convert(model, example_inputs=IDS)
    assert list(unconverted(converted)) == ["head", "table"]
    assert torch.equal(model.table.weight, before)
    loaded = round_trip(converted, on_meta(lambda: tied(tie, max_norm=1.0)), tmp_path)
    assert max(error(each(IDS), model(IDS)) for each in (converted, loaded)) < 1e-6


def test_what_shares_memory_is_stored_once(tmp_path):
    model = tied(by_memory)
    model.columns, model.same = model.table.weight.detach().T, model.table.weight.detach()
    loaded = round_trip(convert(model, precision=EXACT), copy.deepcopy(model), tmp_path)
    assert len(qj.load(tmp_path / "model")) == 1
    assert torch.equal(loaded.columns, model.columns) and error(loaded(IDS), model(IDS)) < 1e-6
