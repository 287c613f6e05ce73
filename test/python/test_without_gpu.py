"""Asking for a GPU where there is none. test/cuda has the rest."""

import numpy as np
import pytest

import quantjit as qj

MATRIX = np.ones((4, 8), np.float32)
REQUESTS = [
    lambda device: qj.Linear(MATRIX, device=device),
    lambda device: qj.Linear(MATRIX).to(device),
    lambda device: qj.EmbeddingTable.quantize(MATRIX, device=device),
    lambda device: qj.EmbeddingBag(qj.EmbeddingTable.quantize(MATRIX), device=device),
    lambda device: qj.Conv2d(MATRIX[..., None, None], layout="nhwc", device=device),
    lambda device: qj.BatchNorm(MATRIX[0], MATRIX[0], device=device),
    lambda device: qj.DotInteraction(3, 4, device=device),
    qj.DeviceStatus,
]


@pytest.mark.parametrize("request_for", REQUESTS)
def test_a_missing_gpu_is_an_error_and_no_fall_back(request_for):
    with pytest.raises(ValueError, match=r"there is no (GPU to use|cuda:)"):
        request_for(f"cuda:{len(qj.cuda_devices())}")
    with pytest.raises(ValueError, match="must be 'cpu', 'cuda' or 'cuda:N'"):
        request_for("gpu")
    with pytest.raises(TypeError, match="device must be a string"):
        request_for(0)
