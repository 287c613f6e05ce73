"""Which layers `convert` gives the format "int8_inline", and what becomes of the others."""

import pytest
import torch
from models import INLINE, collection, error, features
from torch import nn

import quantjit as qj
from quantjit.torch import compare, convert, load, save, unconverted


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(20, 32)
        self.bag = nn.EmbeddingBag(20, 45)
        self.narrow = nn.EmbeddingBag(20, 31)
        self.tables = collection(device=torch.get_default_device(), dims=(32, 16, 44))
        self.top = nn.Linear(32 + 45 + 31, 40)

    def forward(self, matrix, sparse):
        parts = [self.words(matrix).sum(1), self.bag(matrix), self.narrow(matrix)]
        return torch.cat([self.top(torch.cat(parts, 1)), self.tables(sparse).values()], 1)


def request():
    return torch.randint(20, (9, 3)), features(9)


def test_a_pattern_gives_the_default_to_what_cannot_be_inline():
    model, inputs = Mixed(), request()
    converted = convert(model, precision=INLINE)
    assert unconverted(converted) == {}
    assert 0 < error(converted(*inputs), model(*inputs)) < 0.02
    rows = compare(model, converted, inputs)
    formats = {row.name.rpartition(".")[2]: row.format for row in rows[:-1]}
    inline = dict.fromkeys(["words", "bag", "ta", "tc"], "int8_inline")
    assert formats == inline | dict.fromkeys(["narrow", "tb"], "int8") | {"top": "float32"}
    assert len({len(line) for line in str(rows).splitlines()}) == 1


def test_the_name_of_a_collection_covers_its_tables_like_a_pattern():
    bags = convert(Mixed(), precision={"tables": "int8_inline"}).tables.bags
    assert [bag.table.format for bag in bags.values()] == ["int8_inline", "int8", "int8_inline"]


@pytest.mark.parametrize("name", ["narrow", "tables.embedding_bags.tb", "top"])
def test_a_layer_that_is_named_in_full_must_take_it(name):
    with pytest.raises(ValueError, match=name) as raised:
        convert(Mixed(), precision={name: "int8_inline"})
    assert "int8_inline" in str(raised.value)


def test_it_is_saved_and_loaded(tmp_path):
    converted, inputs = convert(Mixed(), precision={"bag": "int8_inline"} | INLINE), request()
    save(converted, tmp_path / "model")
    assert qj.load(tmp_path / "model")["bag"].format == "int8_inline"
    with torch.device("meta"):
        empty = Mixed()
    assert torch.equal(load(empty, tmp_path / "model")(*inputs), converted(*inputs))
