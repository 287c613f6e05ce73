"""A converted layer does what PyTorch's does, or refuses at that moment."""

import copy

import pytest
import torch
from models import EXACT, Around, collection, error, features, trained
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torchrec import DataType, EmbeddingBagCollection, EmbeddingBagConfig, EmbeddingConfig
from torchrec.inference.modules import quantize_inference_model
from torchrec.modules.crossnet import LowRankCrossNet
from torchrec.modules.mlp import Perceptron
from torchrec.quant.embedding_modules import EmbeddingCollection

from quantjit.torch import convert, unconverted

pytestmark = pytest.mark.filterwarnings("ignore:the weight of")
IDS = torch.tensor([[1, 2], [3, 1]])
# Each layer with a function that gives it floats, and the shape of those.
CALLS = {
    "linear": (lambda: nn.Linear(4, 4), lambda m, x: x + m.layer(x), (2, 4)),
    "conv": (lambda: nn.Conv2d(2, 2, 1), lambda m, x: x + m.layer(x), (1, 2, 3, 3)),
    "norm": (lambda: nn.BatchNorm1d(4), lambda m, x: x + m.layer(x), (2, 4)),
    "bag": (
        lambda: nn.EmbeddingBag(5, 2, mode="sum"),
        lambda m, x: x + m.layer(IDS, None, x),
        (2, 2),
    ),
    "cross": (lambda: LowRankCrossNet(4, 2, 2), lambda m, x: m.layer(x), (2, 4)),
}


@pytest.fixture(params=CALLS)
def case(request):
    make, forward, shape = CALLS[request.param]
    model = trained(Around(forward, layer=make()))
    return model, convert(model, precision=EXACT), torch.randn(shape)


def test_a_gradient_through_a_layer_is_an_error(case):
    model, converted, x = case
    for each in (converted, torch.export.export(converted, (x,)).module()):
        result = each(x.requires_grad_())
        assert error(result, model(x)) < 1e-6
        with pytest.raises(RuntimeError, match=r"layer.* cannot be differentiated"):
            result.sum().backward()
    with pytest.raises(RuntimeError):
        torch.func.grad(lambda x: converted(x).sum())(x)


def test_a_tangent_through_a_layer_is_an_error(case):
    _, converted, x = case
    with pytest.raises(RuntimeError, match="cannot be differentiated"):
        torch.func.jvp(converted, (x,), (x,))
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="cannot be differentiated"):
        converted(forward_ad.make_dual(x, x))


@pytest.mark.parametrize("options", [{}, {"pre_dispatch": True}])
def test_make_fx_and_vmap_see_the_layer(case, options):
    model, converted, x = case
    assert error(make_fx(converted, **options)(x)(2 * x), model(2 * x)) < 1e-6
    assert error(torch.vmap(converted)(torch.stack([x, -x]))[1], model(-x)) < 1e-6


def test_a_gradient_beside_the_layers_is_pytorchs():
    model = Around(lambda m, x: m.fc(x) @ m.mixing, fc=nn.Linear(4, 4))
    model.mixing, x = nn.Parameter(torch.randn(4, 4)), torch.randn(3, 4)
    converted = convert(model)
    for each in (model, converted):
        each(x).square().sum().backward()
    assert error(converted.mixing.grad, model.mixing.grad) < 1e-6


def test_a_plain_parameter_keeps_pytorchs_fast_product():
    def products(model):
        with torch.no_grad(), torch.profiler.profile() as profile:
            model(torch.randn(5, 6, 4))
        return {event.name for event in profile.events()} & {"aten::mm", "aten::bmm"}

    model = Around(lambda m, x: x.transpose(0, 1) @ m.weight)
    model.weight = nn.Parameter(torch.randn(4, 4))
    assert products(convert(model)) == products(model) == {"aten::mm"}


@pytest.mark.parametrize(
    ("layer", "name", "value"),
    [
        (nn.EmbeddingBag(4, 4), "mode", "sum"),
        (nn.EmbeddingBag(4, 4), "padding_idx", 0),
        (nn.Embedding(4, 4), "max_norm", 1.0),
        (nn.Conv2d(1, 1, 1), "stride", (2, 2)),
        (nn.BatchNorm1d(4), "eps", 1.0),
        (collection(), "_is_weighted", True),
    ],
)
def test_a_changed_setting_is_an_error(layer, name, value):
    for converted in (convert(layer), copy.deepcopy(convert(layer))):
        setattr(converted, name, getattr(layer, name))
        with pytest.raises(AttributeError, match=f"{name} is read-only"):
            setattr(converted, name, value)
        with pytest.raises(AttributeError, match=f"{name} is read-only"):
            delattr(converted, name)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.requires_grad_(True),
        lambda m: m[0].weight.requires_grad_(),
        lambda m: setattr(m[0].weight, "requires_grad", True),
        lambda m: [setattr(weight, "requires_grad", True) for weight in m.parameters()],
        lambda m: [weight.data.add_(1) for weight in m.parameters()],
        lambda m: [nn.init.zeros_(weight) for weight in m.parameters()],
        lambda m: sum(weight.norm() for weight in m.parameters()),
    ],
)
def test_the_parameters_cannot_be_trained_or_summed_up(change):
    converted = convert(nn.Sequential(nn.Linear(2, 2))).requires_grad_(False)
    assert (next(converted.parameters()).dtype, next(converted.parameters()).is_cpu) == (
        torch.float32,
        True,
    )
    with pytest.raises(RuntimeError, match="converted"):
        change(converted)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_half_model_can_be_widened(dtype):
    bag = nn.EmbeddingBag.from_pretrained(torch.full((5, 4), 4e4), mode="sum")
    layers = [nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.BatchNorm1d(4), nn.Linear(4, 4)]
    model = trained(nn.Sequential(bag, *layers)).half()
    model[1].weight.data.fill_(1)
    converted, model = convert(model).to(dtype), model.to(dtype)
    assert error(converted(IDS), model(IDS)) < (2e-3 if dtype == torch.float32 else 0.02)
    assert error(converted[1](bag(IDS)), model[1](bag(IDS))) < 0.01


def test_types_that_pytorch_or_the_plan_cannot_take_are_errors():
    with pytest.raises(ValueError, match=r"0: .* cannot compute in torch.float64"):
        convert(nn.Sequential(nn.Linear(2, 2))).double()
    for layer in (nn.Linear(2, 2), nn.BatchNorm1d(2)):
        with pytest.raises(TypeError, match=r"the input is torch.float64, not torch.float32"):
            convert(layer)(torch.ones(2, 2).double())


def test_a_mask_that_contradicts_is_causal_is_an_error():
    model, x = nn.MultiheadAttention(8, 2).eval(), torch.randn(5, 2, 8)
    options = {"need_weights": False, "is_causal": True}
    for future in (torch.ones(5, 5).triu(1).bool(), torch.full((5, 5), -1e9).triu(1)):
        result, expected = (
            m(x, x, x, attn_mask=future, **options)[0] for m in (convert(model), model)
        )
        assert error(result, expected) < 1e-5
    with pytest.raises(ValueError, match="not the causal mask"):
        convert(model)(x, x, x, attn_mask=torch.zeros(5, 5), **options)


def test_a_hook_in_a_perceptron_sees_the_values_before_the_relu():
    model, x, seen = Perceptron(8, 8), torch.randn(9, 8), []
    converted = convert(model)
    with torch.profiler.profile() as profile:
        assert error(converted(x), result := model._linear(x).clamp(min=0)) < 1e-6
    assert "aten::relu" not in {event.name for event in profile.events()}
    converted._linear.register_forward_hook(lambda *call: seen.append(call[2]))
    assert error(converted(x), result) < 1e-6 and error(seen[0], model._linear(x)) < 1e-6


def test_quantized_sequences_come_in_torchrecs_order():
    types = {"a": DataType.INT8, "b": DataType.FP16, "c": DataType.INT8}
    configs = [
        EmbeddingConfig(500, 8, f"t{k}", data_type=t, feature_names=[k]) for k, t in types.items()
    ]
    theirs, request = EmbeddingCollection(configs, torch.device("cpu")), features(3)
    assert list(convert(theirs)(request)) == list(theirs(request)) == ["a", "c", "b"]


def test_a_collection_that_remaps_its_indices_stays_as_it_is():
    tables = EmbeddingBagCollection([EmbeddingBagConfig(30, 8, "t", feature_names=["a"])])
    theirs, request = quantize_inference_model(nn.Sequential(tables)), features(5, "a")
    before = theirs(request).values()
    mapping = torch.arange(30, dtype=torch.int32).flip(0)
    theirs[0]._emb_modules[0].set_index_remappings_array([mapping])
    converted = convert(theirs)
    assert "remap" in unconverted(converted)["0"] and not torch.equal(
        theirs(request).values(), before
    )
    assert torch.equal(converted(request).values(), theirs(request).values())


def test_a_quantized_layers_weight_is_no_float_tensor():
    theirs = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 3)))[0]
    ours = convert(theirs)
    assert error(ours.weight().dequantize(), theirs.weight().dequantize()) < 1e-6
    assert torch.equal(ours.bias(), theirs.bias()) and not torch.is_tensor(ours.weight())
