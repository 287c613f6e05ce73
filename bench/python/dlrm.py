"""TorchRec's DLRM_DCN in the MLPerf shape, with random weights, against the fastest int8 peer."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import int8_peers
import onnx_peers
import torch
from timing import MODES, compare, converted, report, use_one_thread_and_small_pages
from torch import Tensor, nn
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.models.dlrm import DLRM_DCN

from quantjit.torch._torchrec import CrossNet

HUGE = 40_000_000
ROWS = [HUGE, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, HUGE, 3067956, 405282, 10]
ROWS += [2209, 11938, 155, 4, 976, 14, HUGE, HUGE, HUGE, 590152, 12973, 108, 36]
LOOKUPS = [3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1]
FEATURES = [f"cat_{i}" for i in range(len(ROWS))]
DIM = 128


class Request(NamedTuple):
    """The same lookups in the form that each side takes, so that none pays for converting them."""

    dense: Tensor
    features: KeyedJaggedTensor
    matrix: Tensor  # A sample to a row. It counts the rows of all tables in one sequence.


Scorer = Callable[[Request], Tensor]


def make_model(rows: list[int]) -> nn.Module:
    tables = [
        EmbeddingBagConfig(count, DIM, name=f"t_{feature}", feature_names=[feature])
        for count, feature in zip(rows, FEATURES, strict=True)
    ]
    top = [1024, 1024, 512, 256, 1]
    return DLRM_DCN(EmbeddingBagCollection(tables), 13, [512, 256, DIM], top, 3, 512).eval()


def make_request(rows: list[int], batch: int) -> Request:
    indices = [torch.randint(n, (batch, k)) for n, k in zip(rows, LOOKUPS, strict=True)]
    values = torch.cat([part.flatten() for part in indices])
    lengths = torch.tensor(LOOKUPS).repeat_interleave(batch)
    features = KeyedJaggedTensor.from_lengths_sync(FEATURES, values, lengths)
    features.offsets()  # The peers need them, and should not pay for them.
    matrix = torch.cat([part + sum(rows[:table]) for table, part in enumerate(indices)], 1)
    return Request(torch.rand(batch, 13), features, matrix)


def score(model: nn.Module, request: Request) -> Tensor:
    return model(request.dense, request.features)


class Exportable(nn.Module):
    """The model for ONNX, which has no embedding bag: it gathers int8 rows, and sums them.

    A table has one scale, as ONNX Runtime's quantizer would give it. The codes are an input, read
    in place, since an ONNX file holds only 2 GB.
    """

    def __init__(self, model: nn.Module, scales: list[float]) -> None:
        super().__init__()
        self.bottom, self.top = model.dense_arch, model.over_arch
        self.cross = CrossNet(model.inter_arch.crossnet)
        self.scales = scales

    def forward(self, dense: Tensor, matrix: Tensor, codes: Tensor) -> Tensor:
        bags = zip(matrix.split(LOOKUPS, 1), self.scales, strict=True)
        pooled = [nn.functional.embedding(bag, codes).float().sum(1) * scale for bag, scale in bags]
        return self.top(self.cross(torch.cat([self.bottom(dense), *pooled], 1)))


def onnx_scorers(model: nn.Module, rows: list[int]) -> dict[str, Scorer]:
    tables = [
        bag.weight for bag in model.sparse_arch.embedding_bag_collection.embedding_bags.values()
    ]
    scales = [float(max(table.max(), -table.min())) / 127 for table in tables]
    codes = torch.empty(sum(rows), DIM, dtype=torch.int8)
    for part, table, scale in zip(codes.split(rows), tables, scales, strict=True):
        part.copy_((table / scale).round_())

    def inputs(request: Request) -> dict[str, Tensor]:
        return {"dense": request.dense, "matrix": request.matrix, "codes": codes}

    def run(session: onnx_peers.Session, request: Request) -> Tensor:
        return session(inputs(request))

    example = inputs(make_request(rows, 2))
    axes = {name: {0: "batch"} for name in ("dense", "matrix")}
    sessions = onnx_peers.int8_sessions(Exportable(model, scales), example, axes)
    return {name: partial(run, session) for name, session in sessions.items()}


def error(scorer: Scorer, requests: list[Request], exact: Tensor) -> float:
    """Of the logits, as a percentage of how far they spread."""
    logits = torch.cat([scorer(request) for request in requests])
    return float(100 * (logits - exact).square().mean().sqrt() / exact.std())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-rows", type=int, default=1_000_000)
    rows = [min(count, parser.parse_args().max_rows) for count in ROWS]
    use_one_thread_and_small_pages()
    torch.manual_seed(0)
    model = make_model(rows)
    ours = {mode: partial(score, converted(model, mode)) for mode in MODES}
    peers = onnx_scorers(model, rows)
    peers |= {name: partial(score, peer) for name, peer in int8_peers.int8_models(model).items()}
    cases = {}
    for batch in (1, 32, 256):
        requests = [make_request(rows, batch) for _ in range(512 // batch)]
        exact = torch.cat([score(model, request) for request in requests])
        errors = {name: error(peer, requests, exact) for name, peer in peers.items()}
        fresh = partial(make_request, rows, batch)
        for mode, scorer in ours.items():
            counters = compare(scorer, peers, fresh).counters(
                errors, error(scorer, requests, exact)
            )
            cases[f"{mode} batch={batch}"] = counters
    # This takes the last batch size.
    torchrec = {name: peer for name, peer in peers.items() if name.startswith("TorchRec")}
    counters = compare(ours["fast"], torchrec, fresh).counters(
        {name: errors[name] for name in torchrec}, error(ours["fast"], requests, exact)
    )
    cases[f"fast, against TorchRec alone, batch={batch}"] = counters
    report("dlrm", "DLRM", cases)


if __name__ == "__main__":
    main()
