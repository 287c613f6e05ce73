"""What each format costs a trained model: a small DLRM, on clicks with a planted signal."""

import int8_peers
import torch
from timing import Counters, report, use_one_thread_and_small_pages
from torch import Tensor, nn
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.models.dlrm import DLRM

import quantjit as qj

FEATURES = [f"cat_{i}" for i in range(8)]
ROWS, DIM, DENSE = 1000, 32, 13
STEPS, BATCH, TEST_SAMPLES = 1500, 512, 200_000
TABLES = "sparse_arch"
Inputs = tuple[Tensor, KeyedJaggedTensor]


class Clicks:
    """Each id has a bias and a vector. A logit sums biases, pairs' products and dense terms."""

    def __init__(self) -> None:
        self._biases = 0.35 * torch.randn(len(FEATURES), ROWS)
        self._vectors = 0.6 * torch.randn(len(FEATURES), ROWS, 4)
        self._weights = 0.3 * torch.randn(DENSE)

    def draw(self, count: int) -> tuple[Inputs, Tensor]:
        ids = (torch.rand(len(FEATURES), count) ** 3 * ROWS).long()  # A few ids are most of them.
        dense, tables = torch.randn(count, DENSE), torch.arange(len(FEATURES))[:, None]
        vectors = self._vectors[tables, ids]
        pairs = (vectors[0::2] * vectors[1::2]).sum((0, 2))
        logits = self._biases[tables, ids].sum(0) + pairs + dense.tanh() @ self._weights - 1.5
        sparse = KeyedJaggedTensor(FEATURES, ids.flatten(), lengths=torch.ones_like(ids).flatten())
        return (dense, sparse), torch.bernoulli(logits.sigmoid())


def trained_model(clicks: Clicks) -> nn.Module:
    tables = [EmbeddingBagConfig(ROWS, DIM, f"t_{name}", feature_names=[name]) for name in FEATURES]
    model = DLRM(EmbeddingBagCollection(tables), DENSE, [64, DIM], [128, 64, 1])
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    with torch.enable_grad():
        for _ in range(STEPS):
            inputs, labels = clicks.draw(BATCH)
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(model(*inputs)[:, 0], labels).backward()
            optimizer.step()
    return model.eval()


def quality(model: nn.Module, batches: list[tuple[Inputs, Tensor]]) -> Counters:
    logits = torch.cat([model(*inputs)[:, 0] for inputs, _ in batches]).double()
    labels = torch.cat([labels for _, labels in batches]).double()
    ranks = logits.argsort().argsort().double() + 1
    hits, misses = labels.sum(), (1 - labels).sum()
    auc = (ranks @ labels - hits * (hits + 1) / 2) / (hits * misses)
    loss = nn.functional.binary_cross_entropy_with_logits(logits, labels)
    return {"AUC": f"{auc:.5f}", "log-loss": f"{loss:.5f}"}


def main() -> None:
    use_one_thread_and_small_pages()
    torch.manual_seed(0)
    clicks = Clicks()
    model = trained_model(clicks)
    variants = {"float32": model}
    for format in (
        "float16",
        "bfloat16",
        "int8",
        "int8_inline",
        "float8_e4m3",
        "float8_e5m2",
        "int4",
        "int2",
    ):
        variants[f"tables {format}"] = qj.torch.convert(
            model, precision={"*": "float32", TABLES: format}
        )
    for mode in ("accurate", "balanced", "fast"):
        variants[f"all int8, {mode}"] = qj.torch.convert(
            model, precision={"*": {"int8_mode": mode}}
        )
    peers = int8_peers.int8_models(model)
    variants |= {f"all int8, {name}": peer for name, peer in peers.items() if "PyTorch" in name}
    batches = [clicks.draw(500) for _ in range(TEST_SAMPLES // 500)]
    report(
        "accuracy",
        "clicks",
        {name: quality(variant, batches) for name, variant in variants.items()},
    )


if __name__ == "__main__":
    main()
