"""TopK on real embeddings, MiniLM's word table, beside Faiss's IVF at the same recall."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import faiss
import numpy as np
import torch
from minilm import MODEL
from timing import Counters, compare, report, use_one_thread_and_small_pages
from transformers import AutoModel

import quantjit as qj

K, QUERIES, CLUSTERS = 100, 256, 128


def recall_of(found: Any, right: Any) -> float:
    return float(np.mean([np.isin(a, b).mean() for a, b in zip(right, found, strict=True)]))


def in_clusters(search: qj.TopK, centers: Any, masks: Any, probes: int, x: Any) -> Any:
    """The manual's recipe. `masks` has each cluster's rows, as bits."""
    nearest = np.argpartition(-(x @ centers.T), probes - 1, axis=1)[:, :probes]
    return search(x, K, allow=np.bitwise_or.reduce(masks[nearest], axis=1))


def in_ivf(index: Any, probes: int, x: Any) -> Any:
    index.nprobe = probes
    return index.search(x, K)


def cases(weights: Any, x: Any) -> Iterator[tuple[str, Counters]]:
    index = faiss.index_factory(weights.shape[1], f"IVF{CLUSTERS},SQ8", faiss.METRIC_INNER_PRODUCT)
    index.train(weights)
    centers = index.quantizer.reconstruct_n(0, CLUSTERS)
    clusters = (weights @ centers.T).argmax(1)
    weights, clusters = weights[clusters.argsort()], np.sort(clusters)
    index.add(weights)
    right = np.argsort(-(x @ weights.T), axis=1)[:, :K]
    theirs = {n: recall_of(in_ivf(index, n, x)[1], right) for n in range(1, CLUSTERS + 1)}
    masks = np.packbits(clusters == np.arange(CLUSTERS)[:, None], axis=1, bitorder="little")
    int8 = qj.TopK(qj.EmbeddingTable.quantize(weights, "int8"))
    int4 = qj.TopK(qj.EmbeddingTable.quantize(weights, "int4"))
    searches: dict[str, Any] = {"int8": partial(int8, k=K), "int4": partial(int4, k=K)}
    for probes in (32, 8):
        searches[f"int8, {probes} clusters"] = partial(in_clusters, int8, centers, masks, probes)
    for (name, ours), batch in product(searches.items(), (1, QUERIES)):
        recall = recall_of(ours(x)[1], right)
        # Where Faiss cannot reach our recall, it gets the fewest probes that come near its best.
        wanted = min(recall, max(theirs.values())) - 0.001
        probes = min(n for n, reached in theirs.items() if reached >= wanted)
        draw = partial(lambda count: x[torch.randperm(QUERIES)[:count].numpy()], batch)
        speed = compare(ours, {"IVF": partial(in_ivf, index, probes)}, draw, rounds=11)
        counters = {"x IVF": speed.ratio, "recall": recall, "its recall": theirs[probes]}
        yield f"{name} batch={batch}", counters | {"its probes": probes}


def main() -> None:
    use_one_thread_and_small_pages()
    faiss.omp_set_num_threads(1)
    torch.manual_seed(0)
    words = AutoModel.from_pretrained(MODEL).get_input_embeddings().weight.detach()
    words = words[torch.randperm(len(words))].numpy()
    report("recall", "recall", dict(cases(words[QUERIES:], words[:QUERIES])))


if __name__ == "__main__":
    main()
