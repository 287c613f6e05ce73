"""Converted models with live tables, raw ids and bad indices."""

import copy
import os
import subprocess

import pytest
import torch
from models import dlrm, dlrm_request
from safetensors.torch import save_file
from torch import nn

import quantjit as qj
from quantjit.torch import convert, load, make_live, save, skipped


def test_a_delta_makes_a_served_model_the_new_one(tmp_path):
    model, request = dlrm(), dlrm_request(40)
    save(convert(model), tmp_path / "old")
    for table in model.sparse_arch.embedding_bag_collection.embedding_bags.values():
        table.weight.data[::2] *= -1
    save(new := convert(model), tmp_path / "new")
    subprocess.run(
        [os.environ["QUANTJIT_TOOL"], "diff", "old", "new", "delta"], cwd=tmp_path, check=True
    )
    served = load(dlrm(), tmp_path / "old", memory="resident")
    make_live(served)
    assert not torch.equal(served(*request), new(*request))
    qj.apply_delta(tmp_path / "delta", make_live(served))
    assert torch.equal(served(*request), new(*request))
    save(served, tmp_path / "served")
    assert (tmp_path / "served").read_bytes() == (tmp_path / "new").read_bytes()


def tied_tables():
    model = nn.ModuleDict(
        {"a": nn.Embedding(9, 8), "b": nn.EmbeddingBag(9, 8), "c": nn.Embedding(4, 8)}
    )
    model["b"].weight = model["a"].weight
    return model


def test_tied_tables_are_updated_together(tmp_path):
    converted, ids = convert(tied_tables(), precision={"b": {"ids": "modulo"}}), torch.tensor([[3]])
    tables = make_live(converted)
    tables["a"].update(torch.tensor([3]), torch.ones(1, 8))
    save(converted, tmp_path / "model")
    assert list(tables) == ["a", "c"] and "b" not in qj.load(tmp_path / "model")
    for model in (converted, load(tied_tables(), tmp_path / "model")):
        assert model["a"](ids).sum() == model["b"](ids + 9).sum() == 8


def test_a_delta_knows_the_names_that_the_tool_gives(tmp_path):
    def tool(*arguments):
        subprocess.run([os.environ["QUANTJIT_TOOL"], *arguments], cwd=tmp_path, check=True)

    models = {name: nn.ModuleDict({"emb": nn.Embedding(9, 8)}) for name in ("old", "new")}
    for name, model in models.items():
        save_file(model.state_dict(), tmp_path / "floats")
        tool("quantize", "floats", name)
    tool("diff", "old", "new", "delta")
    served, new = (load(model, tmp_path / name) for name, model in models.items())
    qj.apply_delta(tmp_path / "delta", make_live(served))
    assert torch.equal(served["emb"](torch.arange(9)), new["emb"](torch.arange(9)))
    for name, temperature in (("old", 1), ("new", 2)):
        new.temperature = temperature
        save(new, tmp_path / name)
    with pytest.raises(subprocess.CalledProcessError):
        tool("diff", "old", "new", "delta")


def test_a_table_that_an_option_cannot_reach_is_a_warning():
    with pytest.warns(RuntimeWarning, match="1 is not converted by this call"):
        convert(nn.Sequential(nn.Embedding(3, 8), nn.Embedding(3, 8, max_norm=1)), ids="modulo")


@pytest.mark.parametrize("precision", [None, {"head": "int4"}])
def test_a_table_that_a_linear_layer_shares_cannot_be_live(precision):
    model = tied_tables()
    model["head"] = nn.Linear(8, 9)
    model["head"].weight = model["a"].weight
    converted = convert(model, precision=precision)
    with pytest.raises(ValueError, match="a cannot be live: head has a copy"):
        make_live(converted)
    with pytest.raises(ValueError, match="no table 'd'"):
        make_live(converted, ["d"])
    assert list(make_live(converted, ["c"])) == ["c"]


def test_raw_ids_in_a_collection(tmp_path):
    model, (dense, sparse) = dlrm(), dlrm_request(20)
    save(plain := convert(model), tmp_path / "model")
    expected = plain(dense, sparse)
    sparse.values().add_(30 * 500 * 7 * 10**12)
    for raw in (convert(model, ids="modulo"), load(model, tmp_path / "model", ids="modulo")):
        assert torch.equal(raw(dense, sparse), expected)
    bag = convert(nn.Embedding(7, 4), ids="modulo")
    assert torch.equal(bag(torch.tensor([2**64 - 1], dtype=torch.uint64)), bag(torch.tensor([1])))


def test_one_bad_id_does_not_fail_the_others(tmp_path):
    model, (dense, sparse) = dlrm(), dlrm_request(50)
    save(plain := convert(model), tmp_path / "model")
    expected = plain(dense, sparse)
    sparse["b"].values()[0] = 10**9
    for served in (
        convert(model, on_bad_index="skip"),
        load(model, tmp_path / "model", on_bad_index="skip"),
    ):
        assert (served(dense, sparse) != expected).sum() <= 1
        assert [name[-2:] for name, count in skipped(served).items() if count == 1] == ["t8"]
        assert sum(skipped(served).values()) == 1
    single = convert(nn.EmbeddingBag(3, 4), on_bad_index="skip")
    assert not single(torch.tensor([[3, 4]])).any() and skipped(single) == {"model": 2}
    with pytest.raises(ValueError, match="on_bad_index is 'ignore'"):
        convert(model, on_bad_index="ignore")


def test_a_deep_copy_of_a_live_model_has_rows_of_its_own():
    for model, inputs in ((dlrm(), dlrm_request(20)), (nn.Embedding(3, 16), [torch.arange(3)])):
        make_live(converted := convert(model))
        other, before = copy.deepcopy(converted), converted(*inputs)
        for table in make_live(other).values():
            table.update(torch.arange(3), torch.ones(3, 16))
        assert torch.equal(converted(*inputs), before) and not torch.equal(other(*inputs), before)


@pytest.mark.parametrize("precision", [None, {"1": None}])
@pytest.mark.parametrize("other", [(1, nn.Linear(8, 2)), (2, nn.ReLU()), (2, nn.ELU(2.0))])
def test_the_delta_of_a_model_with_other_layers_is_refused(precision, other, tmp_path):
    ours = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 2), nn.ELU())
    theirs = copy.deepcopy(ours)
    theirs[other[0]] = other[1]
    save(convert(ours, precision=precision), tmp_path / "served")
    served = [convert(ours, precision=precision), load(ours, tmp_path / "served")]
    for name, model in (("theirs", theirs), ("ours", ours)):
        save(convert(model, precision=precision), tmp_path / "old")
        model[0].weight.data[3] = 1
        save(convert(model, precision=precision), tmp_path / "new")
        command = [os.environ["QUANTJIT_TOOL"], "diff", "old", "new", name]
        subprocess.run(command, cwd=tmp_path, check=True)
    for model in served:
        with pytest.raises(ValueError, match="other layers differ"):
            qj.apply_delta(tmp_path / "theirs", make_live(model))
        qj.apply_delta(tmp_path / "ours", make_live(model))
        assert model[0](torch.tensor(3)).sum() == 8
