"""TorchRec's DLRMs against the fastest int8 peer, each at its best setting with no more error."""

import argparse
import copy
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import int8_peers
import onnx_peers
import torch
from dlrm_models import ROWS, SHAPES, Request, Shape, score
from timing import Counters, compare, converted, fastest, report, use_one_thread_and_small_pages
from torch import Tensor, nn

import quantjit as qj
from quantjit.torch._layers.torchrec_models import CrossNet

Scorer = Callable[[Request], Tensor]


class Exportable(nn.Module):
    """The model for ONNX, which has no embedding bag: it gathers int8 rows, and sums them.

    A table has one scale, as ONNX Runtime's quantizer would give it. The codes are an input, read
    in place, since an ONNX file holds only 2 GB.
    """

    def __init__(self, model: Any, lookups: list[int], scales: list[float]) -> None:
        super().__init__()
        self.bottom, self.top = model.dense_arch, model.over_arch
        self.interaction = copy.deepcopy(model.inter_arch)
        if hasattr(self.interaction, "crossnet"):
            self.interaction.crossnet = CrossNet(self.interaction.crossnet)
        self.lookups, self.scales = lookups, torch.tensor(scales)[:, None]

    def forward(self, dense: Tensor, matrix: Tensor, codes: Tensor) -> Tensor:
        if set(self.lookups) == {1}:
            sums = nn.functional.embedding(matrix, codes).float()
        else:
            bags = matrix.split(self.lookups, 1)
            sums = torch.stack(
                [nn.functional.embedding(bag, codes).float().sum(1) for bag in bags], 1
            )
        return self.top(self.interaction(self.bottom(dense), sums * self.scales))


def onnx_scorers(model: Any, shape: Shape, rows: list[int]) -> dict[str, Scorer]:
    tables = [
        bag.weight for bag in model.sparse_arch.embedding_bag_collection.embedding_bags.values()
    ]
    scales = [float(max(table.max(), -table.min())) / 127 for table in tables]
    codes = torch.empty(sum(rows), shape.dim, dtype=torch.int8)
    for part, table, scale in zip(codes.split(rows), tables, scales, strict=True):
        part.copy_((table / scale).round_())

    def inputs(request: Request) -> dict[str, Tensor]:
        return {"dense": request.dense, "matrix": request.matrix, "codes": codes}

    def run(session: onnx_peers.Session, request: Request) -> Tensor:
        return session(inputs(request))

    axes = {name: {0: "batch"} for name in ("dense", "matrix")}
    example = inputs(shape.request(rows, 2))
    sessions = onnx_peers.int8_sessions(Exportable(model, shape.lookups, scales), example, axes)
    return {name: partial(run, session) for name, session in sessions.items()}


def exported_scorer(model: Any, example: Request, live: bool = False) -> Scorer:
    session = onnx_peers.exported_session(model, (example.dense, example.features), live=live)

    def run(request: Request) -> Tensor:
        sparse = {
            "sparse_features.values": request.features.values(),
            "sparse_features.lengths": request.features.lengths(),
        }
        return session({"dense_features": request.dense} | sparse)

    if not torch.equal(run(example), score(model, example)):
        raise SystemExit("the exported model's logits differ from the eager ones")
    return run


def error(scorer: Scorer, requests: list[Request], exact: Tensor) -> float:
    """Of the logits, as a percentage of how far they spread."""
    logits = torch.cat([scorer(request) for request in requests])
    return float(100 * (logits - exact).square().mean().sqrt() / exact.std())


class Race:
    """One model, on every side."""

    def __init__(self, shape: Shape, rows: list[int]) -> None:
        self._request = partial(shape.request, rows)
        self._model = model = shape.model(rows)
        self._fast = partial(score, fast := converted(model, "fast"))
        self._compiled = partial(score, torch.compile(fast, fullgraph=True))
        self._peers = onnx_scorers(model, shape, rows)
        self._peers |= {
            name: partial(score, peer) for name, peer in int8_peers.int8_models(model).items()
        }

    def at_batch(self, batch: int) -> Counters:
        fresh = partial(self._request, batch)
        requests = [fresh() for _ in range(500 // batch)]
        exact = torch.cat([score(self._model, request) for request in requests])
        errors = {name: error(peer, requests, exact) for name, peer in self._peers.items()}
        peer = fastest(self._peers, fresh)
        ours, own = self._within(errors[peer], requests, exact)
        rival = {peer: self._peers[peer]}
        return {
            "x peer, eager": compare(partial(score, ours), rival, fresh).ratio,
            "compiled x eager": compare(self._compiled, {"": self._fast}, fresh).ratio,
            **compare(exported_scorer(ours, self._request(64)), rival, fresh).counters(errors, own),
        }

    def _within(
        self, limit: float, requests: list[Request], exact: Tensor
    ) -> tuple[nn.Module, float]:
        """The fastest conversion with no more error than `limit`. It is chosen on other samples."""
        example = self._request(256)[:2]
        budget = limit / 100
        while True:
            ours = qj.torch.convert(
                self._model,
                precision={"sparse_arch": "int8"},
                example_inputs=example,
                max_error=budget,
            )
            if (own := error(partial(score, ours), requests, exact)) <= limit:
                print(Counter(map(str, qj.torch.chosen_precision(ours).values())))
                return ours, own
            budget *= 0.95 * limit / own

    def against_torchrec(self, batch: int) -> Counters:
        """The eager model in the mode "fast", whatever the errors."""
        requests = [self._request(batch) for _ in range(2)]
        exact = torch.cat([score(self._model, request) for request in requests])
        peers = {name: peer for name, peer in self._peers.items() if name.startswith("TorchRec")}
        errors = {name: error(peer, requests, exact) for name, peer in peers.items()}
        speed = compare(self._fast, peers, partial(self._request, batch))
        accurate = error(partial(score, converted(self._model, "accurate")), requests, exact)
        return {
            "accurate's error": accurate,
            **speed.counters(errors, error(self._fast, requests, exact)),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-rows", type=int, default=1_000_000)
    rows = [min(count, parser.parse_args().max_rows) for count in ROWS]
    use_one_thread_and_small_pages()
    torch.manual_seed(0)
    cases: dict[str, Counters] = {}
    for name, shape in SHAPES.items():
        torch.compiler.reset()
        race = Race(shape, rows)
        cases |= {f"{name} batch={batch}": race.at_batch(batch) for batch in (1, 32, 500)}
        if shape.cross_layers:
            report(
                "dlrm_torchrec",
                "DLRM against TorchRec",
                {f"{name} batch=256": race.against_torchrec(256)},
            )
        del race
    report("dlrm", "DLRM", cases)


if __name__ == "__main__":
    main()
