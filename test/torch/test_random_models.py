"""Properties of convert, save, load and make_live, on models that are put together at random.

With float32 precision, every method gives the original's output to rounding, before and after a
round trip through a file. With an example, the output is within the budget. After an update of a
live table it is the updated original's, unless `make_live` has refused the table.
"""

import os
import random
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from models import EXACT, spread_error, trained
from torch import nn

from quantjit.torch import convert, load, make_live, save

WIDTH, ROWS = 6, 41
TOLERANCES = {torch.float32: 1e-4, torch.float64: 1e-4, torch.float16: 0.02, torch.bfloat16: 0.15}
METHODS = ("forward", "last_step", "each_layer", "read_weights")


class RandomModel(nn.Module):
    """The seed decides its structure, but not its values. Each step keeps the shape."""

    def __init__(self, seed):
        super().__init__()
        self.random = choices = random.Random(seed)
        self.dtype = choices.choice([torch.float32] * 4 + list(TOLERANCES))
        self.table = nn.Embedding(ROWS, WIDTH, dtype=self.dtype)
        self.parts, self.gain, self.has_copy_of_table = nn.ModuleDict(), 1.0, False
        makers = [getattr(self, name) for name in dir(type(self)) if name.startswith("_make_")]
        self.steps = [choices.choice(makers)() for _ in range(choices.randint(1, 6))]
        del self.random
        self.to(self.dtype)

    def _keep(self, module):
        self.parts[f"part{len(self.parts)}"] = module
        return module

    def _linear(self):
        """A new layer, or an earlier one, or a new one with an earlier one's weight."""
        earlier = [
            m
            for m in self.modules()
            if isinstance(m, nn.Linear) and m.weight.shape == (WIDTH, WIDTH)
        ]
        layer, style = nn.Linear(WIDTH, WIDTH, self.random.random() < 0.7), self.random.random()
        if earlier and style < 0.25:
            return self.random.choice(earlier)
        if earlier and style < 0.5:
            weight = self.random.choice(earlier).weight
            layer.weight = self._tied(weight) if style < 0.4 else nn.Parameter(weight.T)
        return layer

    def _tied(self, weight):
        return weight if self.random.random() < 0.5 else nn.Parameter(weight)

    def _tensor(self, *shape):
        return torch.randn(shape, dtype=self.dtype)

    def _make_raw_features(self):
        """A layer that has learnt to undo the scales of its input, from a second table or not."""
        scales = torch.logspace(-1, 3, WIDTH, dtype=self.dtype)
        layer, table = self._keep(nn.Linear(WIDTH, WIDTH)), self._keep(nn.Embedding(ROWS, WIDTH))
        layer.weight.data /= scales
        table.weight.data *= scales
        if self.random.random() < 0.5:
            return lambda x: layer(x.tanh() * scales)
        return lambda x: x + layer(table(torch.arange(len(x)) % ROWS))

    def _make_slice_of_the_table(self):
        rows, self.has_copy_of_table = self.table.weight.detach()[2:5], True
        return lambda x: x + rows.mean(0)

    def _make_free_function(self):
        layer, norm = self._keep(self._linear()), self._keep(nn.BatchNorm1d(WIDTH))
        function = self.random.choice([partial(torch.pow, exponent=2), torch.cos, torch.zeros_like])
        return lambda x: norm(layer(x)) + function(x.tanh())

    def _make_container(self):
        return self._keep(nn.Sequential(self._linear(), nn.Tanh(), nn.Sequential(self._linear())))

    def _make_closure(self):
        layer, offset = self._keep(self._linear()), self._tensor(WIDTH)
        return lambda x: layer(x) * self.gain + offset

    def _make_partial(self):
        return partial(lambda layer, x: layer(x).sin(), self._keep(self._linear()))

    def _make_hook(self):
        other, layer = self._keep(self._linear()), self._keep(nn.Linear(WIDTH, WIDTH))
        layer.register_forward_hook(lambda _, __, y: other(y))
        return layer

    def _make_tied_head(self):
        head = self._keep(nn.Linear(WIDTH, ROWS))
        head.weight, self.has_copy_of_table = self._tied(self.table.weight), True
        return lambda x: head(x).softmax(1) @ self.table.weight

    def _make_bag(self):
        bag = self._keep(
            nn.EmbeddingBag(ROWS, WIDTH, mode=self.random.choice(["sum", "mean", "max"]))
        )
        if self.random.random() < 0.5:
            bag.weight = self._tied(self.table.weight)
        return lambda x: x + bag(torch.arange(2 * len(x)).view(-1, 2) % ROWS)

    def _make_odd_attributes(self):
        box = SimpleNamespace(
            matrices={"m": (self._tensor(WIDTH, WIDTH),)}, array=np.random.rand(WIDTH)
        )
        setattr(self, f"box{len(vars(self))}", box)
        return lambda x: x @ box.matrices["m"][0] / 3 + torch.from_numpy(box.array).to(x)

    def _make_unregistered(self):
        return nn.Linear(WIDTH, WIDTH, dtype=self.dtype)

    def _make_other_layer(self):
        return self._keep(self.random.choice([nn.PReLU, partial(nn.GRUCell, WIDTH, WIDTH)])())

    def _make_type_test(self):
        layers = self._keep(nn.ModuleList([self._linear(), nn.Identity()]))
        return lambda x: sum(layer(x) for layer in layers if isinstance(layer, nn.Linear))

    def _make_empty_layers(self):
        down, up = self._keep(nn.Linear(WIDTH, 0)), self._keep(nn.Linear(0, WIDTH))
        return lambda x: x + up(down(x))

    def _make_normalized(self):
        conv, norm = self._keep(nn.Conv2d(WIDTH, WIDTH, 1)), self._keep(nn.BatchNorm2d(WIDTH))
        is_reused = self.random.random() < 0.5

        def step(x):
            y = conv(x[:, :, None, None])
            return (norm(y) + (y if is_reused and self.gain != 1 else 0)).flatten(1)

        return step

    def _make_normalized_linear(self):
        return self._keep(nn.Sequential(self._linear(), nn.BatchNorm1d(WIDTH)))

    def _make_memory(self):
        self.kept = []

        def step(x):
            self.kept[:] = [x]
            return x

        return step

    def forward(self, ids):
        x = self.table(ids)
        for step in self.steps:
            x = step(x)
        return x

    def last_step(self, ids):
        return self.steps[-1](self.table(ids))

    def each_layer(self, ids):
        x = self.table(ids)
        layers = [m for m in self.modules() if isinstance(m, nn.Linear) and m.in_features == WIDTH]
        return torch.cat([x, *(layer(x) for layer in layers)], 1)

    def read_weights(self, ids):
        parts = [getattr(m, name, None) for m in self.modules() for name in ("weight", "bias")]
        return torch.cat([part.flatten() for part in parts if torch.is_tensor(part)])


def assert_same(model, original):
    for method in METHODS:
        for ids in (torch.randint(ROWS, (5,)), torch.zeros(0, dtype=torch.long)):
            result, expected = (getattr(m, method)(ids) for m in (model, original))
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype), method
            difference = (result.double() - expected.double()).norm()
            assert difference <= TOLERANCES[original.dtype] * expected.double().norm(), method


SEEDS = range(int(100 * float(os.environ.get("QUANTJIT_FUZZ_SCALE", 1))))
pytestmark = [
    pytest.mark.filterwarnings("ignore:the weight of", "ignore:Initializing zero-element"),
    pytest.mark.parametrize("seed", SEEDS),
]


def random_model(seed):
    torch.manual_seed(seed)
    np.random.seed(seed)
    return trained(RandomModel(seed))


def test_every_method_survives(seed, tmp_path):
    """None of these models gives cause for an error, so the test allows none."""
    original, ids = random_model(seed), torch.arange(4)
    original(ids)
    converted = convert(original, precision=EXACT)
    original.gain = converted.gain = 1 + seed % 3
    assert_same(converted, original)
    save(converted, tmp_path / "model")
    with torch.device("meta" if seed % 4 < 2 else "cpu"):
        architecture = RandomModel(seed)
    assert_same(load(architecture, tmp_path / "model"), original)


def test_the_output_is_within_the_budget(seed):
    original, ids, max_error = random_model(seed), torch.arange(ROWS), [None, 0.1, 0.003][seed % 3]
    is_narrow = original.dtype.itemsize == 2
    max_error = max_error or (0.02 if is_narrow else None)  # There the default only warns.
    try:
        converted = convert(original, example_inputs=ids, max_error=max_error)
    except ValueError as error:
        # PyTorch's own rounding of 16-bit floats may be more than the budget.
        assert is_narrow and "the least error" in str(error)
        return
    rounding = 4 * torch.finfo(original.dtype).eps * (expected := original(ids).detach()).abs()
    result = converted(ids).where((converted(ids) - expected).abs() > rounding, expected)
    assert spread_error(result, expected) <= 1.01 * (max_error or 0.02)


def test_a_live_update_is_followed_or_refused(seed, tmp_path):
    original, ids = random_model(seed), torch.arange(ROWS)
    converted = convert(original, precision=EXACT)
    if seed % 2:
        save(converted, tmp_path / "model")
        converted = load(RandomModel(seed), tmp_path / "model")
    try:
        table = make_live(converted, ["table"])["table"]
    except ValueError as error:
        is_copied = "has a copy of its weight" in str(error) and original.has_copy_of_table
        assert is_copied or original.dtype == torch.float64  # Such a table stays on PyTorch.
        return
    table.update(ids, original.table.weight.data.neg_())
    assert_same(converted, original)
