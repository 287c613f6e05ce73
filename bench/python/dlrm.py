"""TorchRec's DLRM_DCN in the MLPerf shape, with random weights, against PyTorch's int8."""

import argparse
from functools import partial
from typing import Any

import int8_peers
import torch
from timing import Counters, compare, report, use_one_thread
from torch import Tensor, nn
from torch.ao.quantization import default_dynamic_qconfig, per_channel_dynamic_qconfig
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.models.dlrm import DLRM_DCN

import quantjit as qj

HUGE = 40_000_000
ROWS = [HUGE, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, HUGE, 3067956, 405282, 10]
ROWS += [2209, 11938, 155, 4, 976, 14, HUGE, HUGE, HUGE, 590152, 12973, 108, 36]
LOOKUPS = [3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1]
FEATURES = [f"cat_{i}" for i in range(len(ROWS))]


def make_model(rows: list[int]) -> nn.Module:
    tables = [
        EmbeddingBagConfig(count, 128, name=f"t_{feature}", feature_names=[feature])
        for count, feature in zip(rows, FEATURES, strict=True)
    ]
    top = [1024, 1024, 512, 256, 1]
    return DLRM_DCN(EmbeddingBagCollection(tables), 13, [512, 256, 128], top, 3, 512).eval()


def make_request(rows: list[int], batch: int) -> tuple[Tensor, KeyedJaggedTensor]:
    indices = [torch.randint(n, (batch * k,)) for n, k in zip(rows, LOOKUPS, strict=True)]
    lengths = torch.tensor(LOOKUPS).repeat_interleave(batch)
    features = KeyedJaggedTensor.from_lengths_sync(FEATURES, torch.cat(indices), lengths)
    features.offsets()  # The peers need them, and should not pay for them.
    return torch.rand(batch, 13), features


def score(model: nn.Module, request: Any) -> Tensor:
    return model(*request)


def errors(exact: nn.Module, ours: nn.Module, peers: list[nn.Module], requests: Any) -> Counters:
    """Of the logits, as a percentage of how far they spread. The best peer counts."""

    def logits(model: nn.Module) -> Tensor:
        return torch.cat([score(model, request) for request in requests])

    right = logits(exact)
    own, *theirs = (
        float(100 * (logits(model) - right).square().mean().sqrt() / right.std())
        for model in (ours, *peers)
    )
    return {"error": own, "their error": min(theirs), "error ratio": own / min(theirs)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-rows", type=int, default=1_000_000)
    rows = [min(count, parser.parse_args().max_rows) for count in ROWS]
    use_one_thread()
    torch.manual_seed(0)
    model = make_model(rows)
    ours = qj.torch.convert(model)
    peers = {
        "PyTorch": int8_peers.with_pytorch_tables(model, default_dynamic_qconfig),
        "TorchRec": int8_peers.with_torchrec_tables(model, default_dynamic_qconfig),
    }
    most_exact = int8_peers.with_pytorch_tables(model, per_channel_dynamic_qconfig)
    cases = {}
    for batch in (1, 32, 256):
        requests = [make_request(rows, batch) for _ in range(max(512 // batch, 2))]
        rivals = {name: partial(score, peer) for name, peer in peers.items()}
        cases[f"DLRM_DCN batch={batch}"] = compare(
            partial(score, ours), rivals, partial(make_request, rows, batch)
        ) | errors(model, ours, [*peers.values(), most_exact], requests)
    report("dlrm", "TorchRec", cases)


if __name__ == "__main__":
    main()
