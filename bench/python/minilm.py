"""MiniLM's sentence embeddings, converted, against the fastest int8 peer."""

from collections.abc import Mapping
from functools import partial
from itertools import product
from typing import Any

import onnx_peers
import torch
from numpy.linalg import norm
from onnx_peers import Session
from onnxruntime.transformers.optimizer import optimize_model
from timing import Counters, compare, converted, report, use_one_thread_and_small_pages
from torch import Tensor, nn
from torch.ao import quantization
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
INPUTS = ["input_ids", "attention_mask", "token_type_ids"]
QCONFIGS = {
    "PyTorch, per tensor": quantization.default_dynamic_qconfig,
    "PyTorch, per channel": quantization.per_channel_dynamic_qconfig,
}
TABLE_FORMATS: list[Any] = ["int8_inline", "int8"]
Batch = Mapping[str, Tensor]


def load(attention: str) -> Any:
    model = AutoModel.from_pretrained(MODEL, attn_implementation=attention).eval()
    model.pooler = None  # A sentence's embedding does not use it.
    return model


def encode(model: Any, batch: Batch) -> Tensor:
    return model(**batch).last_hidden_state


def fuse_attention(path: str) -> None:
    optimized = optimize_model(path, "bert", opt_level=0)
    if not optimized.get_fused_operator_statistics()["Attention"]:
        raise SystemExit("ONNX Runtime did not fuse the attention, so it would not be at its best")
    optimized.save_model_to_file(path)


def int8_encoders(model: Any, example: Batch) -> dict[str, Session]:
    """All of them leave the embeddings in fp32."""
    inputs = {name: example[name] for name in INPUTS}
    axes = {name: {0: "sentences", 1: "tokens"} for name in INPUTS}
    # ONNX Runtime recognizes attention only where it is spelled out.
    encoders = onnx_peers.int8_sessions(load("eager"), inputs, axes, fuse_attention)
    for name, qconfig in QCONFIGS.items():
        encoders[name] = partial(encode, quantization.quantize_dynamic(model, {nn.Linear: qconfig}))
    return encoders


def embed(encoder: Session, batches: list[Batch]) -> Tensor:
    """The sum of each sentence's tokens. A cosine does not see that it is not their mean."""
    return torch.cat([(encoder(b) * b["attention_mask"][..., None]).sum(1) for b in batches])


def distance(encoder: Session, exact: Tensor, batches: list[Batch]) -> float:
    return float(1 - torch.cosine_similarity(embed(encoder, batches).double(), exact).mean())


def table_errors(weights: Tensor) -> Counters:
    """The relative L2 errors of the two 8-bit formats on trained rows, in percent."""
    exact = weights.detach().numpy()
    inline, int8 = (
        float(
            100 * norm(qj.EmbeddingTable.quantize(exact, name).dequantize() - exact) / norm(exact)
        )
        for name in TABLE_FORMATS
    )
    return {"error": inline, "int8's error": int8, "error ratio": inline / int8}


def main() -> None:
    use_one_thread_and_small_pages()
    model = load("sdpa")
    tokenize = partial(AutoTokenizer.from_pretrained(MODEL), padding=True, return_tensors="pt")
    ours: dict[str, Session] = {}
    for mode in ("accurate", "fast"):
        ours[f"eager {mode}"] = partial(encode, tuned := converted(model, mode))
        ours[f"exported {mode}"] = onnx_peers.exported_session(tuned, dict(tokenize(SENTENCES[:2])))
    peers = int8_encoders(model, tokenize(SENTENCES[:2]))
    cases = {}
    for size in (1, len(SENTENCES)):
        batches = [tokenize(SENTENCES[i : i + size]) for i in range(0, len(SENTENCES), size)]
        exact = embed(partial(encode, model), batches).double()
        errors = {name: distance(peer, exact, batches) for name, peer in peers.items()}
        runs = {name: partial(embed, peer) for name, peer in peers.items()}
        for mode, encoder in ours.items():
            speed = compare(partial(embed, encoder), runs, batches.copy)
            cases[f"{mode} batch={size}"] = speed.counters(
                errors, distance(encoder, exact, batches)
            )
    report("minilm", "MiniLM", cases)
    words = table_errors(model.embeddings.word_embeddings.weight)
    report("minilm_table", "MiniLM table", {"words int8_inline": words})


if __name__ == "__main__":
    main()
