import copy
import os
import subprocess
import sys

import pytest
import torch
from models import EXACT, INT8, error, spread_error, trained
from torch import nn
from torch.ao import quantization
from torch.nn.utils import prune

import quantjit as qj
from quantjit.torch import compare, convert, unconverted

INDICES, STARTS = torch.tensor([3, 0, 7, 7, 19, 0]), torch.tensor([0, 2, 2, 5])


def kinds(model):
    return [module._get_name().removeprefix("quantjit.") for module in model.modules()]


def convert_fully(model, **options):
    converted = convert(model, **options)
    assert unconverted(converted) == {}
    assert sum(weight.numel() for weight in converted.parameters()) == 0
    return converted


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("padding_idx", [None, 0, -1])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bag(mode, padding_idx, last):
    bag = nn.EmbeddingBag(20, 12, mode=mode, padding_idx=padding_idx, include_last_offset=last)
    bag.weight.data.normal_()
    calls = [(INDICES, torch.tensor([0, 2, 2, 5, 6]) if last else STARTS), (INDICES.view(2, 3),)]
    if mode == "sum":
        calls.append((*calls[0], torch.rand(6)))
    for arguments in calls:
        assert error(convert_fully(bag, precision=EXACT)(*arguments), bag(*arguments)) < 1e-6
        assert 0 < error(convert_fully(bag)(*arguments), bag(*arguments)) < 0.01


def test_embedding_returns_its_padding_row():
    table = nn.Embedding(20, 12, padding_idx=0)
    table.weight.data.normal_()
    indices = INDICES.view(2, 3).T
    assert torch.equal(convert_fully(table, precision=EXACT)(indices), table(indices))
    with pytest.raises(IndexError, match="20"):
        convert(table)(torch.tensor(20))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_types_are_kept(dtype):
    model = trained(nn.Sequential(nn.Embedding(20, 32), nn.Linear(32, 9), nn.BatchNorm1d(9)))
    model = model.to(dtype)
    assert error(convert_fully(model, precision=INT8)(INDICES), model(INDICES)) < 0.02


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    "options",
    [{"stride": (2, 1), "padding": (1, 2)}, {"padding": "same", "dilation": 3}, {"groups": 4}],
)
def test_conv_and_norm(options, layout):
    x = torch.randn(2, 4, 9, 10, requires_grad=True).contiguous(memory_format=layout)
    for layer in (nn.Conv2d(4, 8, (3, 2), **options), trained(nn.BatchNorm2d(4, affine=False))):
        result = convert_fully(layer)(x)
        assert error(result, layer(x)) < 1e-6
        assert result.is_contiguous(memory_format=layout)


@pytest.mark.parametrize(
    "qconfig",
    [
        quantization.float_qparams_weight_only_qconfig,
        quantization.float_qparams_weight_only_qconfig_4bit,
    ],
)
def test_quantized_tables_keep_their_values(qconfig):
    model = nn.ModuleList([nn.Embedding(20, 16), nn.EmbeddingBag(20, 16, mode="mean")])
    theirs = quantization.quantize_dynamic(model, {nn.Embedding: qconfig, nn.EmbeddingBag: qconfig})
    ours = convert_fully(theirs)
    assert error(ours[0](INDICES), theirs[0].weight().dequantize()[INDICES]) < 1e-3
    assert error(ours[1](INDICES, STARTS), theirs[1](INDICES, STARTS)) < 1e-6


@pytest.mark.parametrize(
    "qconfig",
    [
        quantization.default_dynamic_qconfig,
        quantization.per_channel_dynamic_qconfig,
        quantization.float16_dynamic_qconfig,
    ],
)
def test_quantized_linear_keeps_its_weights(qconfig):
    theirs = quantization.quantize_dynamic(nn.Sequential(nn.Linear(40, 9)), {nn.Linear: qconfig})
    expected = theirs[0].weight().dequantize().T + theirs[0].bias()
    assert error(convert_fully(theirs)(torch.eye(40)), expected) < 1e-6


def test_slices_give_the_layout_that_pytorch_gives():
    x = torch.randn(2, 4, 5, 6)
    last = x.contiguous(memory_format=torch.channels_last)
    for layer in (nn.Conv2d(4, 3, 1), nn.BatchNorm2d(4).eval()):
        for view in (x[..., :5], x.transpose(2, 3), last[..., :5]):
            assert convert(layer)(view).stride() == layer(view).stride()


def test_mixed_precision_batch_norm():
    norm, x = trained(nn.BatchNorm1d(4)), torch.randn(3, 4).bfloat16()
    assert error(convert(norm)(x), norm(x)) < 0.01


def test_the_original_is_untouched():
    model = trained(nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.PReLU())).train()
    before = copy.deepcopy(model.state_dict())
    x = torch.randn(16, 3, 4, 4)
    converted = convert(model, example_inputs=x)
    compare(model, converted, x)
    converted[2].weight.zero_()
    assert all(module.training for module in model.modules())
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert all(weight.requires_grad for weight in model.parameters())
    with pytest.raises(RuntimeError, match="inference only"):
        converted.train()(x)


def test_precision_by_name():
    model = nn.Sequential(nn.Sequential(*(nn.Linear(64, 64) for _ in range(3))), nn.Linear(64, 2))
    precision = {"0.1": {"weight_type": "float16"}, "0": "int4", "*.2": None, "*": "int8"}
    converted = convert(model, precision=precision)
    layers = [converted[0][0], converted[0][1], converted[1]]
    assert [layer.plan.weight_type for layer in layers] == ["int4", "float16", "int8"]
    assert list(unconverted(converted)) == ["0.2"]
    for bad, message in [
        ({"2": "int8"}, "no layer"),
        ({"1": "int2"}, "^1: "),
        ({"1": {"x": 1}}, "'x'"),
    ]:
        with pytest.raises(ValueError, match=message):
            convert(model, precision=bad)


def test_the_entry_nearest_a_layer_wins():
    encoder = nn.ModuleDict({"fc": nn.Linear(2, 2), "conv": nn.Conv2d(1, 1, 1)})
    model = nn.ModuleDict({"encoder": encoder})
    converted = convert(model, precision={"*.fc": "float16", "encoder": "int4", "*": "int8"})
    assert converted.encoder.fc.plan.weight_type == "float16"
    with pytest.raises(ValueError, match=r"encoder\.conv: .* float32"):
        convert(model, precision={"encoder.conv": "int4"})


class Doubling(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def test_what_cannot_be_converted_is_left_and_listed():
    hooked, broken = nn.Linear(2, 2), nn.Embedding(2, 4)
    hooked.register_forward_hook(lambda *_: None)
    broken.weight.data[1] = torch.nan
    attached = nn.Linear(2, 2)
    attached.register_buffer("mask", torch.ones(2))
    layers = {
        "Doubling": Doubling(2, 2),
        "hooks": hooked,
        "row 1": broken,
        "float64": nn.Linear(2, 2).double(),
        "max_norm": nn.EmbeddingBag(2, 2, max_norm=1),
        "reflect": nn.Conv2d(1, 1, 1, padding_mode="reflect"),
        "statistics": nn.BatchNorm1d(2, track_running_stats=False),
        "LayerNorm": nn.LayerNorm(2),
        "of its own": attached,
        "it has": prune.l1_unstructured(nn.Linear(2, 2), "weight", 0.5),
    }
    converted = convert(nn.ModuleDict(layers))
    assert kinds(converted) == kinds(nn.ModuleDict(layers))
    reasons = {name.split(".")[0]: why for name, why in unconverted(converted).items()}
    assert all(name in reasons[name] for name in layers)


def test_a_shared_layer_stays_shared():
    layer = nn.Linear(4, 4)
    converted = convert_fully(nn.Sequential(layer, nn.ReLU(), layer))
    assert converted[0] is converted[2]
    assert copy.deepcopy(converted)[0].plan is converted[0].plan


def test_transformer_encoder():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 2, 64, batch_first=True), 2).eval()
    x, mask = torch.randn(2, 5, 32), torch.zeros(2, 5, dtype=torch.bool)
    converted = convert(model, precision=INT8)
    with torch.inference_mode():
        assert 0 < error(converted(x, src_key_padding_mask=mask), model(x)) < 0.01


def test_what_would_lose_the_converted_layers_is_refused():
    with pytest.raises(TypeError, match=r"quantjit\.torch\.save"):
        convert(nn.Linear(2, 2)).state_dict()
    with pytest.raises(RuntimeError, match="traced"):
        torch.jit.trace(convert(nn.Linear(2, 2)), torch.ones(1, 2))


def test_compare_finds_the_coarse_layer():
    layers = [nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU(inplace=True)]
    model = trained(nn.Sequential(*layers, nn.Linear(64, 64), nn.Linear(64, 8)))
    x = torch.randn(16, 64)
    converted = convert(model, precision={**EXACT, "3": "int4"})
    rows = compare(model, converted, x)
    first, coarse, last, output = rows
    assert [row.name for row in rows] == ["0", "3", "4", "(output)"]
    assert max(first.own, first.total, last.own) < 1e-6 < 0.01 < min(coarse.own, last.total)
    assert output.total == pytest.approx(spread_error(converted(x), model(x)))
    assert "int4" in str(rows)


def test_tensors_are_read_as_pytorch_reads_them():
    layer, x = qj.Linear(torch.randn(3, 8)), torch.randn(6, 16)
    for view in (x[2:, 8:], x[:, ::2], x[:1, :1].expand(4, 8), x[:0, :8], x[:, :8].bfloat16()):
        assert (layer(view) == layer(view.float().numpy().copy())).all()
    negated = torch.view_as_complex(x.view(6, 8, 2)).conj().imag
    for odd in (negated, x[:, :8].to_sparse(), x[:, :8].to("meta")):
        with pytest.raises((TypeError, ValueError)):
            layer(odd)


@pytest.mark.parametrize("order", ["torch, quantjit", "quantjit, torch"])
def test_either_order_of_imports(order):
    code = f"import {order}; print(quantjit.torch.convert(torch.nn.Linear(2, 3)).plan.isa)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.strip() == qj.available_isas()[-1], result.stderr


def test_pytorch_may_pin_the_main_thread_without_shrinking_the_pool():
    code = "import torch, quantjit; torch.ones(999, 999).exp(); print(quantjit.get_num_threads())"
    variables = {k: v for k, v in os.environ.items() if not k.endswith("NUM_THREADS")}
    free, pinned = (
        subprocess.check_output([sys.executable, "-c", code], env=variables | more)
        for more in ({}, {"OMP_PROC_BIND": "close"})
    )
    assert pinned == free
