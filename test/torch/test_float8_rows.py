"""The float8 formats against PyTorch's own types."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import quantjit as qj
from quantjit.torch import convert, load, save, unconverted

TYPES = {"float8_e4m3": torch.float8_e4m3fn, "float8_e5m2": torch.float8_e5m2}
pytestmark = pytest.mark.parametrize(("format", "dtype"), TYPES.items())


def every_code(dtype):
    return torch.arange(256).to(torch.uint8).reshape(8, 32).view(dtype)


def make_model():
    return nn.Sequential(nn.EmbeddingBag(20, 33, mode="max"), nn.Linear(33, 4))


def test_the_quantizer_gives_the_bytes_of_pytorch(format, dtype):
    halves = torch.arange(2**16).to(torch.int16).view(torch.float16).float()
    values = torch.cat([halves, *(halves.nextafter(halves * side) for side in (0, 2))])
    values = values[values.abs() <= torch.finfo(dtype).max][None]
    for isa in qj.available_isas():
        table = qj.EmbeddingTable.quantize(values, format, isa=isa)
        assert np.array_equal(table.packed, values.to(dtype).view(torch.uint8))


def test_a_tensor_is_used_in_place(format, dtype):
    rows = every_code(dtype)
    table = qj.EmbeddingTable.from_packed(rows, format)
    assert table.packed.ctypes.data == rows.data_ptr()
    assert np.array_equal(table.dequantize(), rows.float(), equal_nan=True)
    (other,) = set(TYPES) - {format}
    with pytest.raises(TypeError, match=f"packed is {dtype}, but the format is {other}"):
        qj.EmbeddingTable.from_packed(rows, other)


def test_a_live_table_takes_such_rows(format, dtype):
    live = qj.LiveTable(qj.EmbeddingTable.quantize(np.zeros((3, 32)), format))
    row = every_code(dtype)[1:2]
    live.update_packed([2], row)
    assert np.array_equal(live.dequantize()[2:], row.float())


def test_a_checkpoint_from_pytorch_loads_as_a_table(format, dtype, tmp_path):
    save_file({"items": every_code(dtype)}, tmp_path / "checkpoint")
    table = qj.load(tmp_path / "checkpoint").table("items")
    assert table.format == format
    assert np.array_equal(table.dequantize(), every_code(dtype).float(), equal_nan=True)


def test_convert_gives_them_to_tables_only(format, dtype, tmp_path):
    model, indices = make_model(), torch.randint(20, (9, 3))
    converted = convert(model, precision={"*": format})
    assert unconverted(converted) == {}
    assert torch.equal(converted[0](indices), model[0](indices).to(dtype).float())
    save(converted, tmp_path / "model")
    assert [entry.format for entry in qj.load(tmp_path / "model").values()] == [format, "float32"]
    assert torch.equal(load(make_model(), tmp_path / "model")(indices), converted(indices))
    with pytest.raises(ValueError, match=format):
        convert(model, precision={"1": format})
