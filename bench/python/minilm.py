"""MiniLM's sentence embeddings, converted, against PyTorch's quantize_dynamic."""

from functools import partial
from itertools import product
from typing import Any

import torch
from timing import compare, report, use_one_thread
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

import quantjit as qj

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CLAUSES = [
    "the night train to Vienna was an hour late",
    "the recipe wants two eggs whisked until smooth",
    "these running shoes are no good for flat feet",
    "shares fell by 4% after the quarterly report",
    "a cache miss costs about a hundred nanoseconds",
    "she has played the cello since she was six",
    "heavy rain is expected along the coast on Thursday",
    "the jacket that I ordered does not fit",
    "the council voted to close the old bridge",
    "octopuses can taste with their arms",
    "our goalkeeper broke his wrist in training",
    "the museum is free on Sundays",
]
FRAMES = ["{}.", "Is it true that {}?", "According to a message from this morning, {} after all."]
SENTENCES = [frame.format(clause) for clause, frame in product(CLAUSES, FRAMES)]


def embed(model: nn.Module, batches: Any) -> Tensor:
    """The sum of each sentence's tokens. A cosine does not see that it is not their mean."""
    hidden = [model(**b).last_hidden_state * b["attention_mask"][..., None] for b in batches]
    return torch.cat([tokens.sum(1) for tokens in hidden])


def distance(model: nn.Module, exact: Tensor, batches: Any) -> float:
    return float(1 - torch.cosine_similarity(embed(model, batches).double(), exact).mean())


def main() -> None:
    use_one_thread()
    model = AutoModel.from_pretrained(MODEL).eval()
    tokenize = partial(AutoTokenizer.from_pretrained(MODEL), padding=True, return_tensors="pt")
    ours = qj.torch.convert(model)
    theirs = torch.ao.quantization.quantize_dynamic(model, {nn.Linear})
    cases = {}
    for size in (1, len(SENTENCES)):
        batches = [tokenize(SENTENCES[i : i + size]) for i in range(0, len(SENTENCES), size)]
        exact = embed(model, batches).double()
        own, their = (distance(m, exact, batches) for m in (ours, theirs))
        speed = compare(partial(embed, ours), {"PyTorch": partial(embed, theirs)}, batches.copy)
        distances = {"distance": own, "their distance": their, "distance ratio": own / their}
        cases[f"all-MiniLM-L6-v2 batch={size}"] = speed | distances
    report("minilm", "MiniLM", cases)


if __name__ == "__main__":
    main()
