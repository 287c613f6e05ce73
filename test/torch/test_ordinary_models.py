"""Things that ordinary models do, and that a conversion must not get in the way of."""

import copy
import subprocess
import sys
import threading
import weakref

import pytest
import torch
from models import EXACT, error, trained
from torch import nn

import quantjit as qj
from quantjit.torch import compare, convert, unconverted

pytestmark = pytest.mark.filterwarnings("ignore:the weight of", "ignore:The PyTorch API of nested")
IDS = torch.tensor([3, 0, 7])
AT_THE_END = torch.arange(5) > IDS[:2, None]


class Retriever(nn.Module):
    def __init__(self):
        super().__init__()
        self.items, self.head = nn.Embedding(9, 16), nn.Linear(16, 16)

    def forward(self, ids):
        if ids is None:
            return torch.zeros(1, device=self.head.weight.device)
        return self.head(self.items(ids))

    def scores(self, ids):
        return self(ids) @ self.items.weight[1:].T + self.head.bias[0]


def test_any_method_may_read_a_weight():
    model = Retriever()
    converted = convert(model, precision=EXACT)
    assert unconverted(converted) == {}
    with pytest.warns(RuntimeWarning, match="the weight of items is unpacked"):
        assert error(converted.scores(IDS), model.scores(IDS)) < 1e-6
    with torch.inference_mode():
        assert 0 < error(convert(model).scores(IDS), model.scores(IDS)) < 0.02


@pytest.mark.filterwarnings("error")
def test_a_weight_is_not_unpacked_for_its_shape_or_type():
    weight = convert(nn.Linear(3, 2).half()).weight
    assert (weight.shape, weight.dtype, weight.device.type) == ((2, 3), torch.float16, "cpu")
    with torch.inference_mode():
        assert weight.new_zeros(1).dtype == torch.ones(1).type_as(weight).dtype == torch.float16


@pytest.mark.parametrize(
    "write",
    [
        lambda layer: layer.weight.zero_(),
        lambda layer: layer.weight.data.mul_(2),
        lambda layer: layer.weight.T[0].fill_(1),
        lambda layer: torch.add(torch.ones(2), 1, out=layer.bias),
        lambda layer: layer.weight.numpy().fill(0),
        lambda layer: setattr(layer, "bias", nn.Parameter(torch.ones(2))),
        lambda layer: layer.load_state_dict(nn.Linear(2, 2).state_dict(), strict=False),
    ],
)
def test_a_write_to_a_weight_is_never_lost(write):
    with pytest.raises(Exception, match=r"read-only|is converted"):
        write(convert(nn.Linear(2, 2)))


def test_a_layer_passes_for_its_class():
    layers = nn.ModuleList([nn.Linear(2, 2), nn.Embedding(2, 4), nn.BatchNorm2d(2)])
    for old, new in zip(layers, copy.deepcopy(convert(layers)), strict=True):
        assert isinstance(new, type(old)) and type(new) is not type(old)


def test_references_to_the_model_lead_to_the_copy():
    model, seen = Retriever(), []
    model.by_closure = lambda ids: model.items(ids)
    model.by_default = lambda ids, table=model.items: table(ids)
    model.by_global = eval("lambda ids: net.items(ids)", {"net": model})
    model.weak = weakref.ref(model)
    model.lock = threading.Lock()
    model.kept = [model(IDS)]
    model.register_forward_hook(lambda _, __, y: seen.append(y))
    converted = convert(model)
    for call in (converted.by_closure, converted.by_default, converted.by_global):
        assert torch.equal(call(IDS), converted.items(IDS))
    assert converted.weak() is converted and converted(IDS) is seen[0]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize(
    "padding", [AT_THE_END, AT_THE_END.flip(1), -3.0 * AT_THE_END, -3.0 * AT_THE_END.flip(1)]
)
def test_a_transformer_treats_padding_as_pytorch_does(mode, norm_first, padding):
    layer = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True, norm_first=norm_first)
    model = nn.TransformerEncoder(layer, 2, nn.LayerNorm(32), not norm_first).eval()
    model.norm.bias.data.normal_()
    # PyTorch's fused layer takes any float for minus infinity, and a hook keeps it off that path.
    for layer in model.layers:
        layer.norm1.register_forward_hook(lambda *_: None)
    inputs = {"src": torch.randn(2, 5, 32), "src_key_padding_mask": padding}
    converted = convert(model, precision=EXACT)
    with mode():
        assert error(converted(**inputs), model(**inputs)) < 1e-5
    assert max(row.total for row in compare(model, converted, inputs)) < 1e-5


def test_a_pattern_leaves_the_layers_that_it_does_not_suit():
    converted = convert(Retriever(), precision={"*": "int2"})
    assert converted.items.plan.table.format == "int2" and "int2" in unconverted(converted)["head"]


def test_a_compiled_model_is_unwrapped():
    model = Retriever()
    expected = convert(model, precision={"head": "int8"})(IDS)
    model.head = torch.compile(model.head)
    for compiled in (model, torch.compile(model)):
        assert torch.equal(convert(compiled, precision={"head": "int8"})(IDS), expected)


def test_types_follow_the_model():
    layers = [
        nn.Conv2d(3, 4, 1),
        nn.BatchNorm2d(4),
        nn.Linear(2, 2),
        nn.LayerNorm(2),
        nn.Linear(2, 5),
    ]
    model, x = trained(nn.Sequential(*layers)), torch.randn(2, 3, 2, 2)
    with torch.autocast("cpu"):
        assert convert(model)(x).dtype == model(x).dtype == torch.bfloat16
    for dtype in (torch.bfloat16, torch.float16):
        assert convert(model).to(dtype)(x.to(dtype)).dtype == dtype
        assert convert(Retriever()).to(dtype).scores(IDS).dtype == dtype
    with pytest.raises(ValueError, match="CPU only"):
        convert(model).to("meta")


def test_jagged_tensors():
    ids = torch.nested.nested_tensor([IDS, IDS[:1]], layout=torch.jagged)
    model, bag = Retriever(), nn.EmbeddingBag(9, 4)
    result, expected = convert(model, precision=EXACT)(ids), model(ids)
    assert error((result + expected).values(), 2 * expected.values()) < 1e-6
    assert error(convert(bag, precision=EXACT)(ids), bag(ids)) < 1e-6


@pytest.mark.parametrize(
    ("dim", "dtype", "format"),
    [(2, torch.float32, "float32"), (3, torch.float32, "int8"), (7, torch.float16, "float16")],
)
def test_no_table_grows_by_default(dim, dtype, format):
    table = nn.Embedding(5, dim, dtype=dtype)
    assert convert(table).plan.table.format == format
    assert convert(table, precision={"*": "int8"}).plan.table.format == "int8"


def test_an_error_names_its_layer():
    with pytest.raises(IndexError, match=r"^0\.items: .*index 9"):
        convert(nn.Sequential(Retriever()))(torch.tensor([9]))


class Hollow(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *_):
        raise NotImplementedError


def test_a_tensor_without_its_memory_is_refused():
    hollow = torch.Tensor._make_wrapper_subclass(Hollow, (2, 4), (4, 1), storage_offset=4)
    freed, shrunk = torch.ones(3, 4)[1:], torch.ones(3, 4)[1:]
    freed.untyped_storage().resize_(0)
    shrunk.untyped_storage().resize_(44)
    for tensor in (hollow, freed, shrunk):
        with pytest.raises(TypeError):
            qj.Linear(torch.ones(1, 4))(tensor)


def test_pytorchs_quantization_may_be_absent():
    code = """
import sys, torch
for name in [*(n for n in sys.modules if n.startswith("torch.ao")), "torch.ao.quantization"]:
    sys.modules[name] = None
del torch.ao
import quantjit.torch
print(quantjit.torch.convert(torch.nn.Linear(2, 3))(torch.ones(2)).shape)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.strip() == "torch.Size([3])", result.stderr


def test_layers_quantized_by_torchao(tmp_path):
    from torchao import quantization

    for config in (
        quantization.Int8WeightOnlyConfig,
        quantization.Int8DynamicActivationInt8WeightConfig,
    ):
        model = Retriever()
        quantization.quantize_(model, config())
        converted = convert(model)
        assert unconverted(converted) == {} and error(converted(IDS), model(IDS)) < 0.02
        qj.torch.save(converted, tmp_path / "model")
        assert torch.equal(qj.torch.load(model, tmp_path / "model")(IDS), converted(IDS))
