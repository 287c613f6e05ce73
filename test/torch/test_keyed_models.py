import copy
import os
import pickle
import subprocess

import pytest
import torch
from serving import outputs_of
from torch import nn
from torchrec import (
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    EmbeddingCollection,
    EmbeddingConfig,
    KeyedJaggedTensor,
)
from torchrec.modules import mc_embedding_modules, mc_modules

import quantjit as qj
from quantjit.torch import convert, export_onnx, make_keyed

EXACT = {"*": "float32"}
KNOWN = torch.randint(-(2**62), 2**62, (20,), generator=torch.Generator().manual_seed(1))


def features(values):
    lengths = torch.full((len(values) // 2,), 2)
    return KeyedJaggedTensor(["user", "item", "seen"], values, lengths=lengths)


def request(count=24):
    """Half of the ids are unknown."""
    ids = KNOWN[torch.randint(len(KNOWN), (count,))]
    return features(ids + torch.arange(count) % 2)


class Managed(nn.Module):
    def __init__(self, pools=True, hash_ids=None, gives_rows=False):
        super().__init__()
        kind = EmbeddingBagConfig if pools else EmbeddingConfig
        configs = [
            kind(name=name, num_embeddings=32, embedding_dim=8, feature_names=names)
            for name, names in (("users", ["user"]), ("goods", ["item", "seen"]))
        ]
        mappers = {
            config.name: mc_modules.MCHManagedCollisionModule(
                32,
                torch.device("cpu"),
                mc_modules.LFU_EvictionPolicy(),
                2,
                input_hash_func=hash_ids,
            )
            for config in configs
        }
        mapping = mc_modules.ManagedCollisionCollection(mappers, configs)
        if pools:
            tables = EmbeddingBagCollection(configs)
            make = mc_embedding_modules.ManagedCollisionEmbeddingBagCollection
        else:
            tables = EmbeddingCollection(configs)
            make = mc_embedding_modules.ManagedCollisionEmbeddingCollection
        self.sparse, self.pools = make(tables, mapping, gives_rows), pools

    def forward(self, batch):
        found, _ = self.sparse(batch)
        return found.values() if self.pools else torch.cat([x.values() for x in found.values()])

    def trained(self):
        for _ in range(8):
            self(features(KNOWN[torch.randint(len(KNOWN), (60,))]))
        return self.eval()


def halved(ids, _):
    return ids // 2


@pytest.mark.parametrize("options", [{}, {"pools": False}, {"hash_ids": halved}])
def test_managed_collisions_become_keyed_tables(options, tmp_path):
    model, batch, other = Managed(**options).trained(), request(), request(42)
    converted = convert(model, precision=EXACT)
    tables = qj.torch.make_live(converted)
    assert [type(table) for table in tables.values()] == [qj.KeyedTable] * 2
    assert all(10 < len(table) <= 20 for table in tables.values())
    torch.testing.assert_close(converted(batch), model(batch))
    assert "hash_ids" in options or sum(qj.torch.skipped(converted).values()) >= 12
    assert all(row.own < 1e-6 for row in qj.torch.compare(model, converted, batch))

    qj.torch.save(converted, tmp_path / "saved")
    loaded = qj.torch.load(Managed(**options), tmp_path / "saved")
    for twin in (loaded, copy.deepcopy(converted), pickle.loads(pickle.dumps(converted))):
        assert torch.equal(twin(batch), converted(batch))
    export_onnx(converted, batch, tmp_path / "model.onnx")
    torch.testing.assert_close(outputs_of(tmp_path / "model.onnx", other)["output"], model(other))


def test_an_example_of_raw_ids_chooses_the_precision():
    model, batch = Managed().trained(), request(600)
    converted = convert(model, example_inputs=batch, ids="signed_modulo")
    assert {table.format for table in qj.torch.make_live(converted).values()} == {"int8"}
    torch.testing.assert_close(converted(batch), model(batch), atol=0.01, rtol=0)


def test_the_mapping_stays_if_the_model_may_see_row_numbers():
    asking, aliased, batch = Managed(gives_rows=True).trained(), Managed().trained(), request()
    aliased.tables = aliased.sparse._embedding_module
    for model, reason in ((asking, "asks for the row numbers"), (aliased, "another way")):
        converted = convert(model, precision=EXACT)
        assert reason in qj.torch.unconverted(converted)["sparse._managed_collision_collection"]
        torch.testing.assert_close(converted(batch), model(batch))


class Retriever(nn.Module):
    def __init__(self):
        super().__init__()
        self.items = nn.EmbeddingBag(6, 4, padding_idx=1)

    def forward(self, history, allowed):
        return qj.torch.top_k(self.items, self.items(history), 3, allow=allowed, exclude=history)


def test_a_keyed_embedding_is_searched_saved_and_exported(tmp_path):
    model, keys = Retriever(), torch.arange(6) * 2**40 - 5
    converted = convert(model, precision=EXACT)
    history, allowed = torch.tensor([[0, 1], [2, 3]]), torch.arange(6) != 4
    scores, rows = converted(history, allowed)
    table, inputs = make_keyed(converted.items, keys, default=0), (keys[history], keys[allowed])
    qj.torch.save(converted, tmp_path / "saved")
    export_onnx(converted, inputs, tmp_path / "model.onnx")
    for found in (
        converted(*inputs),
        qj.torch.load(Retriever(), tmp_path / "saved")(*inputs),
        torch.compile(converted, backend="aot_eager", fullgraph=True)(*inputs),
        list(outputs_of(tmp_path / "model.onnx", *inputs).values()),
    ):
        assert torch.equal(found[0], scores) and torch.equal(found[1], keys[rows])
    table.update([77], torch.ones(1, 4))
    assert converted(inputs[0], torch.tensor([77]))[1].tolist() == [[77, -1, -1]] * 2
    with pytest.raises(AttributeError, match="items is keyed and can grow, so it has no weight"):
        keys % converted.items.weight.shape[0]
    with pytest.raises(ValueError, match="different key for each"):
        make_keyed(convert(model).items, [1] * 6)
    qj.torch.make_live(live := convert(model))
    with pytest.raises(ValueError, match="live or keyed already"):
        make_keyed(live.items, keys)


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.items = nn.Embedding(6, 4, padding_idx=1)

    def forward(self, ids):
        return (self.items(ids) + 1) * (ids != self.items.padding_idx)[..., None]


@pytest.mark.filterwarnings("error")
def test_a_keyed_embedding_tells_its_padding_as_a_key_and_has_no_size(tmp_path):
    model, keys, rows = Masked(), torch.arange(6) * 2**40 - 5, torch.tensor([0, 1, 2])
    converted = convert(model, precision=EXACT)
    assert converted.items.num_embeddings == 6
    make_keyed(converted.items, keys, default=0)
    qj.torch.save(converted, tmp_path / "saved")
    for keyed in (converted, qj.torch.load(Masked(), tmp_path / "saved")):
        assert torch.equal(keyed(keys[rows]), model(rows))
        with pytest.raises(AttributeError, match="has no num_embeddings"):
            keys % keyed.items.num_embeddings


def test_a_delta_of_tables_only_suits_a_model_with_other_layers(tmp_path):
    models = [nn.Sequential(nn.EmbeddingBag(50, 16), nn.Linear(16, 2)) for _ in range(2)]
    old, new = (convert(model) for model in models)
    paths = [tmp_path / name for name in ("old", "new", "delta")]
    for model, path in zip((old, new), paths, strict=False):
        qj.torch.save(model, path)
    tool = os.environ["QUANTJIT_TOOL"]
    report = subprocess.check_output([tool, "diff", "--tables-only", *paths], text=True)
    assert "Left out: 1.weight" in report
    qj.apply_delta(paths[2], qj.torch.make_live(old))
    subprocess.run([tool, "patch", paths[0], paths[2]], check=True)
    ids = torch.randint(50, (3, 4))
    assert torch.equal(old(ids), old[1](new[0](ids)))
    assert torch.equal(qj.torch.load(models[0], paths[0])(ids), old(ids))
