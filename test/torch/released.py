"""The models of the files that releases wrote into test/data. They must never change."""

from pathlib import Path

import torch
from torch import nn
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.modules.mlp import MLP

import quantjit as qj

DATA = Path(__file__).parents[1] / "data"
# What release 0.2 gave for `shop_request`, before and after its delta.
SHOP_SCORES = torch.tensor(
    [
        [-5.926720, -4.328952, -6.394791, -5.702624],
        [-5.941308, -3.293926, -6.569366, -4.622343],
        [-6.143785, -4.601635, -6.379739, -6.265150],
    ]
)
UPDATED_SCORES = SHOP_SCORES.index_put(
    (torch.tensor(1),), torch.tensor([-5.890676, -3.205725, -6.595011, -4.489989])
)


class Shop(nn.Module):
    """It has folds inside and outside a Sequential, a tie, a TorchRec MLP and settings in text."""

    def __init__(self, activation=torch.relu):
        super().__init__()
        self.items, self.head = nn.Embedding(12, 8), nn.Linear(8, 12)
        self.head.weight = self.items.weight
        config = EmbeddingBagConfig(10, 8, "t", feature_names=["a", "b"])
        self.tables = EmbeddingBagCollection([config], device=torch.get_default_device())
        self.mlp = MLP(16, [8], activation=activation)
        self.stack = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.ReLU())
        self.fc, self.norm = nn.Linear(8, 8), nn.BatchNorm1d(8)
        self.merge, self.boosts, self.offsets = "sum", {}, {"late": torch.zeros(8)}

    def forward(self, ids, sparse):
        x = self.items(ids) + self.mlp(self.tables(sparse).values()) + self.offsets["late"]
        scores = self.head(self.norm(self.fc(self.stack(x))))
        return scores * self.boosts.get("sale", 1) / (2 if self.merge == "mean" else 1)


def shop_request():
    lengths = torch.tensor([1, 2, 0, 3, 1, 1])
    return torch.tensor([3, 11, 0]), KeyedJaggedTensor(["a", "b"], torch.arange(8), None, lengths)


class Finder(nn.Module):
    """Release 0.3 saved and exported it, with a keyed table and an int8 layer."""

    def __init__(self):
        super().__init__()
        self.items, self.head = nn.Embedding(6, 8, padding_idx=1), nn.Linear(8, 8)
        self.merge = "sum"

    def forward(self, history):
        rows = self.items(history) * (history != self.items.padding_idx)[..., None]
        user = self.head(rows.sum(1) if self.merge == "sum" else rows.mean(1))
        return qj.torch.top_k(self.items, user, 2, exclude=history)


FINDER_KEYS = torch.arange(6) * 2**40 - 5
FINDER_HISTORY = FINDER_KEYS.view(2, 3)
# The scores and keys that release 0.3 gave for that history, before and after its delta.
FOUND = (
    torch.tensor([[5.121459, -0.712731], [0.284758, 0]]),
    FINDER_KEYS[torch.tensor([[3, 4], [0, 1]])],
)
FOUND_LATER = (
    torch.tensor([[5.121459, 4.775150], [0.930234, 0.343742]]),
    torch.tensor([[FINDER_KEYS[3], 77], [FINDER_KEYS[0], FINDER_KEYS[2]]]),
)
