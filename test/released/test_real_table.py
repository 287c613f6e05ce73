"""Runs the released real_table example on random weights, as its real ones are a download."""

import os
import subprocess

import torch


def test_real_table_agrees_with_pytorch(tmp_path):
    torch.manual_seed(0)
    rows, dim = 100, 32
    weights = torch.randn(rows, dim)
    indices, offsets = torch.randint(rows, (200,)), torch.arange(0, 200, 20)
    table = torch.ops.quantized.embedding_bag_byte_prepack(weights)
    pooled = torch.ops.quantized.embedding_bag_byte_rowwise_offsets(table, indices, offsets)
    names = ["weights.f32", "table.u8", "indices.i64", "offsets.i64", "pooled.f32"]
    for name, tensor in zip(names, [weights, table, indices, offsets, pooled], strict=True):
        tensor.numpy().tofile(tmp_path / name)
    subprocess.run([os.environ["QUANTJIT_REAL_TABLE"], tmp_path, str(dim)], check=True)
