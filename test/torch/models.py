"""Small models and requests that several tests use."""

import torch
from torch import nn
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor, PoolingType
from torchrec.models.deepfm import SimpleDeepFMNN
from torchrec.models.dlrm import DLRM, DLRM_DCN

from quantjit.torch import chosen_precision, load, save

EXACT = {"*": "float32"}
INT8 = {"*": "int8"}
INLINE = {"*": "int8_inline"}
ROWS = {"a": 30, "b": 500, "c": 7}


def error(result, expected):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    return float(
        (result.detach().double() - expected.detach()).norm() / expected.detach().double().norm()
    )


def spread_error(result, expected):
    """The error of the worst column, relative to that column's spread over the rows."""
    errors = (result - expected).detach().double().square().mean(0).sqrt()
    return float((errors / expected.detach().double().std(0, correction=0)).max())


def formats(converted):
    return {
        name: setting and setting["format"] for name, setting in chosen_precision(converted).items()
    }


def on_meta(make):
    with torch.device("meta"):
        return make()


def round_trip(converted, architecture, folder, **options):
    save(converted, folder / "model")
    return load(architecture, folder / "model", **options)


def trained(model):
    """Gives its batch norms statistics and weights that matter."""
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            for tensor in (module.running_mean, module.running_var, module.weight, module.bias):
                if tensor is not None:
                    tensor.data.uniform_(0.5, 2)
    return model.eval()


class Around(nn.Module):
    """Runs `function` as its method, with these layers."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x, *others):
        return self.function(self, x, *others)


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


def equal_tables():
    tables = [
        EmbeddingBagConfig(n, 16, f"t{9 - i}", feature_names=[k])
        for i, (k, n) in enumerate(ROWS.items())
    ]
    return EmbeddingBagCollection(tables, device=torch.get_default_device())


def dlrm():
    return DLRM_DCN(equal_tables(), 13, [32, 16], [48, 24, 1], 2, 8).eval()


def dot_dlrm(bottom=(32, 16), top=(48, 24, 1)):
    return DLRM(equal_tables(), 13, list(bottom), list(top)).eval()


def deepfm():
    return SimpleDeepFMNN(13, equal_tables(), 24, 5).eval()


class TwoTowers(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables, self.items = collection(weighted=True), nn.EmbeddingBag(50, 24, mode="mean")
        self.user = nn.Sequential(nn.Linear(72, 32), nn.ReLU(), nn.Linear(32, 24))

    def forward(self, user, items):
        query = nn.functional.normalize(self.user(self.tables(user).values()))
        return {"score": (query * self.items(items)).sum(1), "query": query}


def tower_request(batch):
    return features(batch, "cba", weighted=True), torch.randint(50, (batch, 3))


class SASRec(nn.Module):
    def __init__(self):
        super().__init__()
        self.items, self.places = nn.Embedding(60, 32, padding_idx=0), nn.Embedding(20, 32)
        layer = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
        self.blocks = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, history):
        places = torch.arange(history.shape[1])
        future = places[None] > places[:, None]
        hidden = self.blocks(self.items(history) + self.places(places), future, is_causal=True)
        return hidden[:, -1] @ self.items.weight.T


def history(batch):
    return (torch.randint(1, 60, (batch, 3 + batch)),)


def small_convnet():
    layers = [nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.BatchNorm2d(4)]
    return trained(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)))


def images(batch):
    return (torch.randn(batch, 3, 9, 8),)


def dlrm_request(batch):
    return torch.rand(batch, 13), features(batch)


# Each model with a function that makes its arguments for a batch.
WHOLE_MODELS = {
    "dlrm": (dot_dlrm, dlrm_request),
    "dlrm_dcn": (dlrm, dlrm_request),
    "deepfm": (deepfm, dlrm_request),
    "two_towers": (TwoTowers, tower_request),
    "sasrec": (SASRec, history),
    "convnet": (small_convnet, images),
}
