"""TopK on a million int8 rows, against Faiss and PyTorch, and against itself as a search changes.

usage: top_k.py [GROUP...]
"""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import product
from typing import Any

import faiss
import numpy as np
import torch
from timing import Counters, Run, compare, report, use_one_thread_and_small_pages
from torch import Tensor, nn

import quantjit as qj

ROWS, K, DIMS, BATCHES = 1_000_000, 100, (64, 128), (1, 16, 64, 256)
Cases = Iterator[tuple[str, Counters]]


@cache
def weights(dim: int) -> Tensor:
    return torch.randn(ROWS, dim)


@cache
def search(dim: int) -> qj.TopK:
    return qj.TopK(qj.EmbeddingTable.quantize(weights(dim), "int8"))


def queries(batch: int, dim: int) -> Callable[[], Tensor]:
    return partial(torch.randn, batch, dim)


def in_faiss(index: Any, x: Tensor) -> object:
    """Faiss takes BLAS only from 20 queries on, unless it is told otherwise."""
    faiss.cvar.distance_compute_blas_threshold = 2
    return index.search(x.numpy(), K)


def in_pytorch(table: Tensor, x: Tensor) -> object:
    """Blocks whose scores stay in the cache are faster than one large product."""
    rows = max((1 << 22) // len(x), K)
    found = [(x.to(table.dtype) @ block.T).topk(K, sorted=False) for block in table.split(rows)]
    scores, places = torch.cat([values for values, _ in found], 1).topk(K)
    return scores, torch.cat([at + i * rows for i, (_, at) in enumerate(found)], 1).gather(
        1, places
    )


def peers_for(dim: int) -> dict[str, Run]:
    peers: dict[str, Run] = {}
    for name in ("Flat", "SQ8"):
        index = faiss.index_factory(dim, name, faiss.METRIC_INNER_PRODUCT)
        index.train(weights(dim)[:50_000].numpy())
        index.add(weights(dim).numpy())
        peers[f"Faiss {name}"] = partial(in_faiss, index)
    peers["PyTorch fp32"] = partial(in_pytorch, weights(dim))
    peers["PyTorch bf16"] = partial(in_pytorch, weights(dim).bfloat16())
    return peers


def read(rows: Any, _: object = None) -> object:
    return rows.reshape(-1).view(np.int32).max()


def against_peers() -> Cases:
    for dim in DIMS:
        peers, ours = peers_for(dim), partial(search(dim), k=K)
        x = queries(20, dim)()
        found = zip(ours(x)[1], (x @ weights(dim).T).topk(K).indices.numpy(), strict=True)
        recall = float(np.mean([np.isin(right, own).mean() for own, right in found]))
        for batch in BATCHES:
            # SQ8 takes as long for each query at any batch size, and is far behind from 16 on.
            rivals = {name: run for name, run in peers.items() if batch <= 16 or "SQ8" not in name}
            speed = compare(ours, rivals, queries(batch, dim), rounds=5)
            counters = {"x peer": speed.ratio, "ms a query": speed.milliseconds / batch}
            yield f"dim={dim} batch={batch}", counters | {"recall": recall, "peer": speed.peer}


def relative(changed: Run, plain: Run, batch: int, dim: int) -> Counters:
    speed = compare(plain, {"changed": changed}, queries(batch, dim), rounds=9)
    return {"time": speed.ratio, "ms a query": speed.ratio * speed.milliseconds / batch}


def changes_to(dim: int) -> dict[str, Run]:
    plain = partial(search(dim), k=K)
    runs = (torch.rand(ROWS // 1000) < 0.05).repeat_interleave(1000).numpy()
    masks = {"half allowed": (torch.rand(ROWS) < 0.5).numpy(), "5% allowed in runs": runs}
    tenfold = qj.EmbeddingTable.from_packed(np.tile(search(dim).table.packed, (10, 1)), "int8")
    return {
        "k=1000": partial(search(dim), k=1000),
        **{name: partial(plain, allow=np.packbits(x, -1, "little")) for name, x in masks.items()},
        "10M rows": partial(qj.TopK(tenfold.clone()), k=K),
    }


def against_itself() -> Cases:
    for dim in DIMS:
        plain = partial(search(dim), k=K)
        only_reading = partial(read, search(dim).table.packed)
        yield f"only reading dim={dim} batch=1", relative(only_reading, plain, 1, dim)
        for (name, changed), batch in product(changes_to(dim).items(), (1, 64)):
            yield f"{name} dim={dim} batch={batch}", relative(changed, plain, batch, dim)


def on_two_threads() -> Cases:
    def run(threads: int, dim: int, x: Tensor) -> None:
        qj.set_num_threads(threads)
        search(dim)(x, K)

    with ThreadPoolExecutor(2) as pool:
        for dim, batch in product(DIMS, (1, 64)):
            rows, x = search(dim).table.packed, queries(batch, dim)
            halves = partial(lambda parts, _: list(pool.map(read, parts)), np.array_split(rows, 2))
            reading = compare(halves, {"one": partial(read, rows)}, x)
            speed = compare(partial(run, 2, dim), {"one": partial(run, 1, dim)}, x)
            yield f"dim={dim} batch={batch}", {"gain": speed.ratio, "of reading": reading.ratio}
    qj.set_num_threads(1)


def on_straining_tables() -> Cases:
    """The yardstick takes two queries at a time, and so scores every row of an ordinary table."""
    noise, direction = weights(128), torch.randn(128)
    tables = {
        "far from zero": noise + 1000,
        "norms over 12 decades": noise * 10 ** (12 * torch.rand(ROWS, 1) - 6),
        "near duplicates": direction + 1e-3 * noise,
        "rising scores": torch.linspace(0, 1, ROWS)[:, None] * direction + 1e-3 * noise,
    }
    for name, rows in tables.items():
        strained = partial(qj.TopK(qj.EmbeddingTable.quantize(rows, "int8")), k=K)
        every_row = {"every row": lambda x: [search(128)(part, K) for part in x.split(2)]}
        speed = compare(strained, every_row, lambda: direction + 0.1 * torch.randn(64, 128), 5)
        yield name, {"time": 1 / speed.ratio, "ms a query": speed.milliseconds / 64}


def products() -> Cases:
    for (rows, dim), batch in product([(10_000, 64), (100_000, 64), (ROWS, 128)], (1, 16, 256)):
        table = nn.Embedding.from_pretrained(weights(dim)[:rows])
        runs = [partial(lambda t, x: x @ t.weight.T, t) for t in (qj.torch.convert(table), table)]
        speed = compare(runs[0], {"original": runs[1]}, queries(batch, dim), rounds=7)
        counters = {"x original": speed.ratio, "ms": speed.milliseconds}
        yield f"{rows}x{dim} batch={batch}", counters


def main() -> None:
    use_one_thread_and_small_pages()
    faiss.omp_set_num_threads(1)
    torch.manual_seed(0)
    groups = {
        "peers": against_peers,
        "changes": against_itself,
        "threads": on_two_threads,
        "strains": on_straining_tables,
        "products": products,
    }
    for group in sys.argv[1:] or groups:
        report(f"top_k_{group}", f"top-k {group}", dict(groups[group]()))


if __name__ == "__main__":
    main()
