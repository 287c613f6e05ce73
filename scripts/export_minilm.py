"""Writes MiniLM's word embeddings, PyTorch's packing of them and its pooled bags as raw files."""

import argparse
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BAGS = 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    weights = load_file(hf_hub_download(MODEL, "model.safetensors"))[
        "embeddings.word_embeddings.weight"
    ]
    table = torch.ops.quantized.embedding_bag_byte_prepack(weights)

    torch.manual_seed(0)
    lengths = torch.randint(0, 200, (BAGS,))
    offsets = lengths.cumsum(0) - lengths
    indices = torch.randint(0, len(weights), (int(lengths.sum()),))
    pooled = torch.ops.quantized.embedding_bag_byte_rowwise_offsets(table, indices, offsets)

    directory.mkdir(parents=True, exist_ok=True)
    files = {
        "weights.f32": weights,
        "table.u8": table,
        "indices.i64": indices,
        "offsets.i64": offsets,
        "pooled.f32": pooled,
    }
    for name, tensor in files.items():
        tensor.numpy().tofile(directory / name)


if __name__ == "__main__":
    main()
