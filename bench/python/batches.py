"""How far a sentence's logits move when other sentences share its batch."""

from typing import Any

import torch
from minilm import QCONFIGS, SENTENCES
from timing import converted, report, use_one_thread_and_small_pages
from torch import nn
from torch.ao import quantization
from transformers import AutoModelForSequenceClassification, AutoTokenizer

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def movement(model: nn.Module, tokens: Any) -> float:
    """The padding stays as it is, so nothing changes but the batch."""
    ids, mask = tokens["input_ids"], tokens["attention_mask"]
    alone = [model(ids[i : i + 1], mask[i : i + 1]).logits for i in range(len(ids))]
    return float((torch.cat(alone) - model(ids, mask).logits).abs().max())


def main() -> None:
    use_one_thread_and_small_pages()
    model = AutoModelForSequenceClassification.from_pretrained(MODEL).eval()
    tokens = AutoTokenizer.from_pretrained(MODEL)(SENTENCES, padding=True, return_tensors="pt")
    models = {"float32": model}
    models |= {f"quantjit, {mode}": converted(model, mode) for mode in ("accurate", "fast")}
    for name, qconfig in QCONFIGS.items():
        models[name] = quantization.quantize_dynamic(model, {nn.Linear: qconfig})
    cases = {name: {"movement": movement(each, tokens)} for name, each in models.items()}
    report("batches", "batches", cases)


if __name__ == "__main__":
    main()
