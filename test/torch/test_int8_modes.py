import pytest
import torch
from torch import nn

import quantjit as qj

FAST = {"*": {"int8_mode": "fast"}}


def make_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.EmbeddingBag(50, 64), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 8))


def modes_in(path):
    file = qj.load(path)
    return [file.linear(name).int8_mode for name in ("1", "3")]


def test_a_mode_for_all_layers_passes_tables_by_and_is_saved(tmp_path):
    model, ids = make_model(), torch.arange(40).view(10, 4)
    converted = qj.torch.convert(model, precision=FAST | {"3": {"int8_mode": "balanced"}})
    assert qj.torch.unconverted(converted) == {}
    assert torch.equal(converted[0](ids), qj.torch.convert(model)[0](ids))
    assert (converted(ids) - model(ids)).norm() < 0.03 * model(ids).norm()
    qj.torch.save(converted, tmp_path / "model")
    assert modes_in(tmp_path / "model") == ["fast", "balanced"]
    assert torch.equal(qj.torch.load(make_model(), tmp_path / "model")(ids), converted(ids))


def test_a_mode_does_not_make_an_unfit_layer_an_error():
    model = make_model()
    model[0].weight.data[3, 0] = float("nan")
    assert list(qj.torch.unconverted(qj.torch.convert(model, precision=FAST))) == ["0"]


@pytest.mark.filterwarnings("ignore")
def test_quantized_layers_take_the_mode(tmp_path):
    model = torch.ao.quantization.quantize_dynamic(make_model(), {nn.Linear})
    qj.torch.save(qj.torch.convert(model, precision=FAST), tmp_path / "model")
    assert modes_in(tmp_path / "model") == ["fast", "fast"]


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"int8_mode of '\*' is 'quick'"):
        qj.torch.convert(make_model(), precision={"*": {"int8_mode": "quick"}})
    with pytest.raises(ValueError, match="0: this layer has no option 'int8_mode'"):
        qj.torch.convert(make_model(), precision={"0": {"int8_mode": "fast"}})
