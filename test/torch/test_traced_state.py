"""Parameters that a model reads, and folded batch norms, under the compiler and the exporter."""

import pytest
import torch
from models import EXACT, Around, error, trained
from torch import nn

import quantjit as qj
from quantjit.torch import convert

pytestmark = pytest.mark.filterwarnings("ignore")


def compiled(model, **options):
    torch.compiler.reset()
    return torch.compile(model, **{"fullgraph": True, "backend": "aot_eager"} | options)


def exported(model, *example):
    return torch.export.export(model, example).module()


def operators_run(model, *inputs):
    model(*inputs)
    with torch.profiler.profile() as profile:
        model(*inputs)
    return [event.name for event in profile.events() if event.name.startswith("quantjit::")]


def reads_parameters(self, ids):
    hidden = nn.functional.linear(self.table(ids), self.layer.weight, self.layer.bias)
    return hidden @ self.layer.weight @ self.table.weight.T


def reader(forward=reads_parameters):
    return convert(Around(forward, table=nn.Embedding(9, 8), layer=nn.Linear(8, 6)))


def test_models_that_share_compiled_code_read_their_own_parameters():
    first, second, ids = reader(), reader(), torch.arange(4)
    assert error(compiled(first)(ids), first(ids)) < 1e-6
    shared = torch.compile(second, fullgraph=True, backend="aot_eager")
    with torch.compiler.set_stance("fail_on_recompile"):
        assert error(shared(ids), second(ids)) < 1e-6
    qj.torch.make_live(second)["table"].update([7], torch.ones(1, 8))
    assert error(shared(ids), second(ids)) < 1e-6


def test_a_write_to_the_operators_result_spares_later_calls():
    layer = convert(nn.Linear(4, 3))
    arguments = layer._binding.key, 0, [3, 4], torch.float32
    torch.ops.quantjit.parameter(*arguments).zero_()
    assert torch.equal(torch.ops.quantjit.parameter(*arguments), layer.weight + 0)


def test_a_program_may_return_a_weight():
    model, ids = reader(lambda self, ids: (self.table(ids), self.table.weight)), torch.arange(4)
    for traced in (compiled(model), exported(model, ids)):
        assert torch.equal(traced(ids)[1], model.table.weight)


def test_a_weights_type_and_shape_unpack_nothing(monkeypatch):
    def forward(self, ids):
        weight = self.table.weight
        return self.table(ids).to(weight.device, weight.dtype) / weight.shape[0] / weight.size(1)

    model, ids = reader(forward), torch.arange(4)
    monkeypatch.delattr(qj.EmbeddingTable, "dequantize")
    for traced in (compiled(model), exported(model, ids)):
        assert torch.equal(traced(ids), model(ids))


def folded(self, x):
    y = self.conv(x)
    extra = self.meddle(self, y)
    return self.norm(y).mul_(2) + (0 if extra is None else extra(y))


def folded_pair(meddle=None):
    """The meddling starts after `convert`, which would otherwise not fold."""
    model = trained(Around(folded, conv=nn.Conv2d(3, 3, 3), norm=nn.BatchNorm2d(3)))
    model.meddle = lambda *_: None
    converted = convert(model, precision=EXACT)
    assert type(converted.conv).__name__ == "FoldedConv2d"
    model.meddle = converted.meddle = meddle or model.meddle
    return model, converted


def writes(_, y):
    y += 1


def writes_to_a_view(_, y):
    y[:, 1].mul_(2)


def writes_to_data(_, y):
    y.data.clamp_(-0.1, 0.1)


def writes_between_graphs(_, y):
    torch.compiler.disable(writes)(_, y)


def normalizes_twice(self, _):
    return self.norm


def reads_parameters_and_output(self, _):
    return lambda y: y + self.conv.weight.sum() + self.conv.bias[0] + self.norm.running_var[1]


@pytest.mark.parametrize(
    "meddle",
    [writes, writes_to_a_view, writes_to_data, normalizes_twice, reads_parameters_and_output],
)
def test_a_traced_fold_follows_other_uses_of_the_output(meddle):
    (model, converted), x = folded_pair(meddle), torch.randn(2, 3, 5, 5)
    for traced in (compiled(converted), exported(converted, x)):
        assert error(traced(x), model(x)) < 1e-5


def test_a_fold_follows_a_write_between_two_graphs():
    (model, converted), x = folded_pair(writes_between_graphs), torch.randn(2, 3, 5, 5)
    assert error(compiled(converted, fullgraph=False)(x), model(x)) < 1e-5


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_traced_fold_is_one_operator(mode):
    (_, converted), x = folded_pair(), torch.randn(2, 3, 5, 5)
    with mode():
        for traced in (compiled(converted), exported(converted, x)):
            assert operators_run(traced, x) == ["quantjit::conv2d"]


def test_an_exported_fold_may_return_the_layers_output():
    (model, converted), x = folded_pair(), torch.randn(2, 3, 5, 5)
    model.function = converted.function = lambda self, x: (self.norm(y := self.conv(x)), y)
    assert max(map(error, exported(converted, x)(x), model(x))) < 1e-5
