"""Attention, Conv1D and fused epilogues."""

import itertools

import pytest
import torch
from models import EXACT, INT8, SASRec, dlrm, dlrm_request, error, history
from safetensors.torch import save_file
from torch import nn

from quantjit.torch import convert, load, save, unconverted

pytestmark = pytest.mark.filterwarnings("ignore:the weight of", "ignore:Support for mismatched")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_first": True},
        {"bias": False},
        {"add_bias_kv": True, "add_zero_attn": True},
        {"kdim": 6, "vdim": 10},
    ],
)
def test_attention_equals_pytorchs(options, tmp_path):
    model = nn.MultiheadAttention(16, 4, dropout=0.5, **options).eval()
    for weight in model.parameters():
        weight.data.normal_(std=0.3)
    save(convert(model, precision=EXACT), tmp_path / "model")
    converted = load(nn.MultiheadAttention(16, 4, **options, device="meta"), tmp_path / "model")
    q, k, v = torch.randn(3, 5, 16), torch.randn(3, 7, model.kdim), torch.randn(3, 7, model.vdim)
    batched = [x if model.batch_first else x.transpose(0, 1) for x in (q, k, v)]
    padding = torch.arange(7) >= torch.tensor([[7], [2], [5]])
    masks = [None, torch.ones(5, 7).triu(1).bool(), torch.randn(12, 5, 7)]
    calls = [
        (*batched, p, w, m, w)
        for p, w, m in itertools.product([None, padding], [True, False], masks)
    ]
    for arguments in [*calls, (*batched, None, True, None, False), (q[0], k[0], v[0], padding[1])]:
        for result, expected in zip(converted(*arguments), model(*arguments), strict=True):
            assert result is expected is None or error(result, expected) < 1e-5
    assert (
        isinstance(converted, nn.MultiheadAttention)
        and error(converted.out_proj.weight, model.out_proj.weight) == 0
    )
    assert (converted.in_proj_weight is None) == (model.in_proj_weight is None)
    assert all("keeps only its" in reason for reason in unconverted(converted).values())


def test_a_transformer_is_converted_and_its_float_files_still_load(tmp_path):
    model, inputs = SASRec().eval(), history(4)
    converted = convert(model, precision=INT8)
    assert all("norm" in name for name in unconverted(converted))
    assert 0 < error(converted(*inputs), model(*inputs)) < 0.05
    save_file(model.state_dict(), tmp_path / "floats")
    assert error(load(SASRec(), tmp_path / "floats")(*inputs), model(*inputs)) < 1e-5


@pytest.fixture
def conv1d():
    """Stands in for Hugging Face's class, which is known by its name."""

    class Conv1D(nn.Module):
        def __init__(self, nf, nx):
            super().__init__()
            self.nf, self.nx = nf, nx
            self.weight, self.bias = (
                nn.Parameter(torch.randn(nx, nf)),
                nn.Parameter(torch.randn(nf)),
            )

        def forward(self, x):
            return x @ self.weight + self.bias

    Conv1D.__module__, Conv1D.__qualname__ = "transformers.pytorch_utils", "Conv1D"
    return Conv1D


def test_conv1d(conv1d, tmp_path):
    model, x = nn.Sequential(conv1d(6, 4), conv1d(6, 6)), torch.randn(2, 3, 4)
    save(convert(model, precision={"0": "float32", "1": None}), tmp_path / "model")
    loaded = load(model, tmp_path / "model")
    assert error(loaded(x), model(x)) < 1e-6 and list(unconverted(loaded)) == ["1"]
    assert torch.equal(loaded[0].weight + 0, model[0].weight)
    read = torch.compile(lambda: loaded[0].weight + loaded[0].bias, fullgraph=True, backend="eager")
    assert torch.equal(read(), model[0].weight + model[0].bias)


def test_a_relu_is_fused_only_where_nothing_else_sees_its_input():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3)), torch.randn(4, 8)
    converted, seen = convert(model, precision=EXACT), []
    with torch.profiler.profile() as profile:
        result = converted(x)
    assert error(result, model(x)) < 1e-6
    assert "aten::relu" not in {event.name for event in profile.events()}
    assert converted[0](x).min() < 0 and converted[:1](x).min() < 0
    with converted[0].register_forward_hook(lambda *call: seen.append(call[2].min())):
        assert error(converted(x), model(x)) < 1e-6 and seen[0] < 0
    converted[1] = model[1] = nn.Tanh()
    assert error(converted(x), model(x)) < 1e-6


def test_patches_and_global_hooks_get_the_calls_that_a_fusion_would_change():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.ReLU()), torch.randn(4, 8)
    converted, seen = convert(model, precision=EXACT), []
    with nn.modules.module.register_module_forward_pre_hook(lambda m, _: seen.append(m)):
        converted(x)
    assert seen == [converted, *converted]
    torch.compiler.reset()
    compiled = torch.compile(converted, fullgraph=True, backend="eager")
    compiled(x)
    converted[1].forward = model[1].forward = torch.tanh
    assert error(converted(x), model(x)) < 1e-6 and error(compiled(x), model(x)) < 1e-6
    del converted[1].forward
    converted[0].forward = lambda x, inner=converted[0].forward: -inner(x)
    assert error(converted(x), (-model[0](x)).relu()) < 1e-6


def test_the_cross_epilogue_keeps_the_bits():
    converted, request = convert(dlrm(), precision=INT8), dlrm_request(7)
    fused = converted(*request)
    for layer in converted.inter_arch.crossnet.W_kernels:
        layer.register_forward_hook(lambda *_: None)
    assert torch.equal(converted(*request), fused)
    assert torch.equal(torch.compile(converted, fullgraph=True, backend="eager")(*request), fused)
