"""DotInteraction against PyTorch's bmm and gather, on the shapes of DLRM."""

from functools import partial
from itertools import product

import torch
from timing import compare, report, use_one_thread_and_small_pages
from torch import Tensor

import quantjit as qj


def with_bmm(rows: Tensor, columns: Tensor, x: Tensor) -> Tensor:
    return torch.bmm(x, x.transpose(1, 2))[:, rows, columns]


def with_flat_gather(positions: Tensor, x: Tensor) -> Tensor:
    return torch.bmm(x, x.transpose(1, 2)).flatten(1).index_select(1, positions)


def main() -> None:
    use_one_thread_and_small_pages()
    cases = {}
    for (features, dim), batch in product([(27, 32), (27, 128), (9, 64), (100, 64)], (1, 32, 500)):
        x, plan = torch.randn(batch, features, dim), qj.DotInteraction(features, dim)
        rows, columns = torch.triu_indices(features, features, 1)
        peers = {
            "index": partial(with_bmm, rows, columns),
            "index_select": partial(with_flat_gather, rows * features + columns),
        }
        if not torch.allclose(torch.from_numpy(plan(x)), peers["index"](x), atol=1e-4):
            raise SystemExit("the products differ from PyTorch's")
        speed = compare(plan, peers, x.detach)
        cases[f"{features}x{dim} batch={batch}"] = {
            "x PyTorch": speed.ratio,
            "us": 1000 * speed.milliseconds,
        }
    report("interaction", "interaction", cases)


if __name__ == "__main__":
    main()
