import numpy as np
import pytest

import quantjit as qj


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def floats(rng):
    return lambda *shape: rng.standard_normal(shape, dtype=np.float32)


@pytest.fixture
def table(floats):
    return qj.EmbeddingTable.quantize(floats(50, 20))


@pytest.fixture(params=qj.available_isas())
def isa(request):
    return request.param
