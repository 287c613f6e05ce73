"""Parameters that a model reads, and folded batch norms, under the compiler and the exporter."""

import pytest
import torch
from models import Around, error, trained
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


def test_an_exported_program_follows_a_live_table():
    model, ids = reader(), torch.arange(4)
    table, program = qj.torch.make_live(model)["table"], exported(model, ids)
    table.update([7], torch.ones(1, 8))
    assert error(program(ids), model(ids)) < 1e-6


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: x + self.table(torch.tensor([1, 2])),
        lambda self, x: x + self.table.weight[1:3],
    ],
)
def test_a_frozen_graph_reads_the_current_rows_at_constant_ids(forward):
    model, x = reader(forward), torch.zeros(2, 8)
    table = qj.torch.make_live(model)["table"]
    with torch.no_grad(), torch._inductor.config.patch(freezing=True):
        frozen = compiled(model, backend="inductor")
        frozen(x)
        table.update([1, 2], torch.ones(2, 8))
        assert torch.equal(frozen(x), torch.ones(2, 8))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("is_named", [False, True])
def test_a_traced_fold_is_one_operator(mode, is_named):
    conv, norm = nn.Conv2d(3, 3, 3), nn.BatchNorm2d(3)
    pair = Around(lambda self, x: self.norm(self.conv(x)), conv=conv, norm=norm)
    model, x = trained(pair if is_named else nn.Sequential(conv, norm)), torch.randn(2, 3, 5, 5)
    converted = convert(model, fold_batch_norms=[("conv", "norm")] if is_named else True)
    with mode():
        for traced in (compiled(converted), exported(converted, x)):
            assert operators_run(traced, x) == ["quantjit::conv2d"]
            assert error(traced(x), model(x)) < 1e-5
