"""Small models and requests that several tests use."""

import torch
from torch import nn
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor, PoolingType
from torchrec.models.dlrm import DLRM_DCN

EXACT = {"*": "float32"}
INLINE = {"*": "int8_inline"}
ROWS = {"a": 30, "b": 500, "c": 7}


def error(result, expected):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    return float((result.double() - expected.detach()).norm() / expected.detach().double().norm())


def trained(model):
    """Gives its batch norms statistics and weights that matter."""
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            for tensor in (module.running_mean, module.running_var, module.weight, module.bias):
                if tensor is not None:
                    tensor.data.uniform_(0.5, 2)
    return model.eval()


def collection(weighted=False, device=None, dims=(8, 16, 24)):
    """Its last table serves two features, one of which another table has too."""
    middle = PoolingType.SUM if weighted else PoolingType.MEAN
    tables = [
        EmbeddingBagConfig(ROWS["a"], dims[0], "ta", feature_names=["a"]),
        EmbeddingBagConfig(ROWS["b"], dims[1], "tb", feature_names=["b"], pooling=middle),
        EmbeddingBagConfig(ROWS["a"], dims[2], "tc", feature_names=["c", "a"]),
    ]
    return EmbeddingBagCollection(tables, weighted, device)


def features(batch, keys="abc", weighted=False):
    lengths = torch.randint(4, (len(keys), batch))
    values = [torch.randint(ROWS[k], (int(n.sum()),)) for k, n in zip(keys, lengths, strict=True)]
    weights = torch.rand(int(lengths.sum())) if weighted else None
    return KeyedJaggedTensor(list(keys), torch.cat(values), weights, lengths.flatten())


def dlrm():
    tables = [
        EmbeddingBagConfig(n, 16, f"t{9 - i}", feature_names=[k])
        for i, (k, n) in enumerate(ROWS.items())
    ]
    bags = EmbeddingBagCollection(tables, device=torch.get_default_device())
    return DLRM_DCN(bags, 13, [32, 16], [48, 24, 1], 2, 8).eval()


def dlrm_request(batch):
    return torch.rand(batch, 13), features(batch)
