"""Ordinary recommendation models, and random ones, serve requests of any size."""

import random
from itertools import pairwise

import pytest
import torch
from models import Around, collection, features
from serving import Served
from torch import nn
from torchrec import EmbeddingCollection, EmbeddingConfig, KeyedTensor
from torchrec.modules.feature_processor_ import (
    PositionWeightedModule,
    PositionWeightedModuleCollection,
)
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection
from torchrec.modules.regroup import KTRegroupAsDict

pytestmark = pytest.mark.filterwarnings("ignore")


def mlp(*sizes):
    layers = [m for pair in pairwise(sizes) for m in (nn.Linear(*pair), nn.PReLU())]
    return nn.Sequential(*layers[:-1])


class Din(nn.Module):
    """Weighs each item of a padded history by how it relates to the candidate."""

    def __init__(self):
        super().__init__()
        self.items = nn.Embedding(50, 8, padding_idx=0)
        self.attention, self.top = mlp(32, 16, 1), mlp(16, 16, 1)

    def forward(self, candidate, history, lengths):
        keys, item = self.items(history), self.items(candidate)
        query = item.unsqueeze(1).expand_as(keys)
        scores = self.attention(torch.cat([query, keys, query - keys, query * keys], -1)).squeeze(
            -1
        )
        is_padding = torch.arange(history.shape[1]) >= lengths[:, None]
        interest = scores.masked_fill(is_padding, -1e9).softmax(-1).unsqueeze(1) @ keys
        return self.top(torch.cat([interest.squeeze(1), item], -1)).sigmoid()


def test_a_din(tmp_path):
    def request(batch, length):
        history, lengths = torch.randint(1, 50, (batch, length)), torch.randint(length + 1, [batch])
        history[torch.arange(length) >= lengths[:, None]] = 0
        return torch.randint(1, 50, [batch]), history, lengths

    served = Served(Din(), request(4, 6), tmp_path)
    for sizes in [(1, 1), (1, 40), (33, 2), (6, 6)]:
        served.assert_right(*request(*sizes))


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.items, self.user, self.top = nn.Embedding(50, 8), mlp(13, 16, 8), mlp(24, 16, 1)

    def forward(self, profile, history, candidates):
        user = self.user(torch.cat([profile, self.items(history).mean(1)], 1))
        items = self.items(candidates)
        return self.top(torch.cat([user.expand_as(items), items, user * items], 1)).squeeze(1)


def test_a_bert4rec(tmp_path):
    def forward(self, history):
        return self.encoder(self.items(history), src_key_padding_mask=history == 0)[:, 0]

    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)
    model = Around(forward, items=nn.Embedding(9, 8), encoder=encoder)
    served = Served(model, torch.tensor([[3, 4, 0], [1, 2, 5]]), tmp_path)
    for history in ([[7]], [[1, 0, 0, 0], [1, 2, 3, 0], [5, 6, 7, 8]]):
        served.assert_right(torch.tensor(history))


def test_one_user_and_many_candidates(tmp_path):
    def request(length, count):
        return torch.randn(1, 5), torch.randint(50, (1, length)), torch.randint(50, [count])

    served = Served(Ranker(), request(6, 10), tmp_path)
    for sizes in [(1, 1), (20, 500), (3, 2)]:
        served.assert_right(*request(*sizes))


def assert_serves_any_batch(model, folder, weighted=False, **options):
    served = Served(model, features(5, weighted=weighted), folder, **options)
    for batch in (1, 1, 1, 2, 40):
        served.assert_right(features(batch, weighted=weighted))
    return served


def test_a_torchrec_sequence_model(tmp_path):
    def forward(self, x):
        history = self.tables(x)["a"]
        padded = history.to_padded_dense(6)
        is_padding = torch.arange(6) >= history.lengths().clamp(min=1)[:, None]
        encoded = self.encoder(padded, src_key_padding_mask=is_padding)
        longest = self.tables(x)["c"].to_padded_dense(padding_value=2).sum(1)
        return self.top(encoded[:, 0]), x["b"].lengths(), x["b"].to_padded_dense(2, -1), longest

    tables = EmbeddingCollection([EmbeddingConfig(30, 8, "t", feature_names=["c", "a"])])
    encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model = Around(forward, tables=tables, encoder=encoder, top=nn.Linear(8, 1))
    assert_serves_any_batch(model, tmp_path)


def test_regrouped_features(tmp_path):
    def forward(self, x):
        pooled = [self.tables(x), KeyedTensor(["n"], [1], x["b"].lengths().float()[:, None])]
        groups = [["c", "n"], ["b", "c"]]
        return *self.regroup(pooled).values(), *KeyedTensor.regroup(pooled, groups)

    regroup = KTRegroupAsDict([["n", "b"], ["c", "b", "a@ta"]], ["user", "item"])
    assert_serves_any_batch(Around(forward, tables=collection(), regroup=regroup), tmp_path)


@pytest.mark.parametrize("is_collection", [False, True])
def test_position_weighted_features(is_collection, tmp_path):
    weights = {key: PositionWeightedModule(20) for key in "abc"}
    if is_collection:
        weights = PositionWeightedModuleCollection(dict.fromkeys("abc", 20))
    tables = FeatureProcessedEmbeddingBagCollection(collection(weighted=True), weights)
    for name, weight in tables.named_parameters():
        if "position" in name:
            weight.data.normal_()
    assert_serves_any_batch(
        Around(lambda self, x: self.tables(x).values(), tables=tables), tmp_path
    )


def test_permuted_features_and_sums_of_lengths(tmp_path):
    def forward(_, x):
        moved, fbgemm = x.permute([2, 0, 2]), torch.ops.fbgemm
        sums = fbgemm.asynchronous_exclusive_cumsum(x.lengths()), moved.offsets()
        per_key = fbgemm.segment_sum_csr(x.stride(), torch.arange(4).int(), x.lengths().int())
        return moved.values(), moved.weights(), moved.lengths(), *sums, per_key

    assert_serves_any_batch(Around(forward), tmp_path, weighted=True, precision=None)


# Each takes and gives (batch, length, 8).
BLOCKS = [
    lambda: mlp(8, 20, 8),
    lambda: nn.LayerNorm(8),
    lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
    lambda: Around(lambda self, x: self.rnn(x)[0], rnn=nn.GRU(8, 8, batch_first=True)),
    lambda: Around(lambda self, x: self.conv(x.mT).mT, conv=nn.Conv1d(8, 8, 3, padding=1)),
    lambda: Around(lambda self, x: self.norm(x.flatten(0, 1)).view_as(x), norm=nn.BatchNorm1d(8)),
    lambda: Around(lambda self, x: x * self.gate(x[:, -1:, 2:5]), gate=nn.Linear(3, 8)),
    lambda: Around(lambda _, x: x[:, -4:]),
    lambda: Around(lambda _, x: x[:, ::2]),
    lambda: Around(lambda _, x: torch.cat([x.mean(1, True), x], 1)),
    lambda: Around(lambda _, x: x.cumsum(1).flip(1) / x.shape[1]),
    lambda: Around(lambda _, x: (x @ x.mT).softmax(-1) @ x),
    lambda: Around(
        lambda _, x: nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
    ),
]
IDS = [
    lambda x: x % 40,
    lambda x: x.clamp(0, 39),
    lambda x: (x >> 20) & 31,
    lambda x: x // 2**58 + 8,
]
POOLING = [lambda x: x.sum(1), lambda x: x.amax(1), lambda x: x[:, -1], lambda x: x.flatten(1)]


@pytest.mark.parametrize("seed", range(8))
def test_a_random_model(seed, tmp_path):
    choose = random.Random(seed)
    to_rows, pool = choose.choice(IDS), choose.choice(POOLING)

    def forward(self, ids, dense):
        return pool(self.blocks(self.items(to_rows(ids)) + self.dense(dense)[:, None]))

    def request(least):
        batch, length = (choose.choice([least, 2, 3, choose.randint(4, 40)]) for _ in range(2))
        return torch.randint(-(2**40), 2**62, (batch, length)), torch.randn(batch, 5)

    blocks = nn.Sequential(*(make() for make in choose.choices(BLOCKS, k=3)))
    model = Around(forward, items=nn.Embedding(40, 8), dense=nn.Linear(5, 8), blocks=blocks)
    served = Served(model, request(least=2), tmp_path)
    for _ in range(20):
        served.assert_right(*request(least=1))
