import errno

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

import quantjit as qj


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_plans_come_back_on_any_instruction_set(floats, table, path, isa):
    image = floats(1, 3, 3, 2)
    cases = {
        "embedding_bag": (qj.EmbeddingBag(table, mode="mean", row_map=[4, -1, 2]), [[0, 1, 2]]),
        "linear": (qj.Linear(floats(3, 40), floats(3), activation="relu"), floats(2, 40)),
        "conv2d": (qj.Conv2d(floats(4, 2, 2, 2), layout="nhwc", padding=1), image),
        "local_conv2d": (
            qj.LocalConv2d(floats(2, 2, 4, 2, 2, 2), layout="nhwc", image_size=3),
            image,
        ),
        "batch_norm": (qj.BatchNorm(floats(2), floats(2) ** 2, channel_axis=-1), image),
    }
    qj.save(path, {name: plan for name, (plan, _) in cases.items()})
    file = qj.load(path, isa=isa)
    assert sorted(file) == sorted(cases)
    for name, (plan, x) in cases.items():
        loaded = getattr(file, name)(name)
        assert loaded.isa == isa
        assert_array_equal(loaded(x), plan(x))


def test_tables_and_tensors(floats, table, path):
    tensors = {"f": floats(2, 3), "h": floats(4).astype(np.float16), "i": np.array(2**40)}
    qj.save(path, {"t": table, "none": np.empty((0, 2), np.int32), **tensors})
    file = qj.load(path)
    assert file["t"] == qj.ModelEntry("table", "int8", (50, 20), table.packed.nbytes)
    assert file.tensor("none").shape == (0, 2)
    assert_array_equal(file.table("t", memory="huge_pages").packed, table.packed)
    for name, values in tensors.items():
        assert_array_equal(file.tensor(name), values)
        assert_array_equal(load_file(path)[name], values, strict=True)


@pytest.mark.parametrize("memory", ["huge_pages", "mapped", "live"])
def test_float64_is_saved_whole_and_rounded_only_as_a_table(path, memory):
    times = 1.7e9 + np.arange(6).reshape(3, 2) / 7
    qj.save(path, {"times": times, "huge": [1e300]})
    file = qj.load(path)
    assert_array_equal(file.tensor("times"), times, strict=True)
    assert file.tensor("huge") == 1e300
    assert_array_equal(file.table("times", memory=memory).dequantize(), times.astype(np.float32))


@pytest.mark.parametrize("dtype", [np.longdouble, np.complex64, str])
def test_an_array_that_would_lose_its_values_is_refused(path, dtype):
    with pytest.raises(TypeError, match="values is"):
        qj.save(path, {"values": np.ones(3, dtype)})


def test_inline_tables_start_on_a_cache_line(floats, path):
    tables = {f"t{n}": qj.EmbeddingTable.quantize(floats(3, n), "int8_inline") for n in (33, 35)}
    qj.save(path, tables)
    file = qj.load(path)
    assert list(file) == list(tables) and file["t33"].format == "int8_inline"
    for name, table in tables.items():
        assert file.table(name).packed.ctypes.data % 64 == 0
        assert_array_equal(file.table(name).dequantize(), table.dequantize())
        assert_array_equal(load_file(path)[name], table.packed)


def test_a_plain_checkpoint_opens_as_a_table(floats, path):
    weight = floats(5, 4)
    save_file({"weight": weight}, path)
    assert_array_equal(qj.load(path.parent).table("weight").dequantize(), weight)


def test_errors(table, path):
    with pytest.raises(FileNotFoundError):
        qj.load(path)
    with pytest.raises(OSError, match="missing"):
        qj.save(path.parent / "missing" / "file", {"t": table})
    qj.save(path, {"t": table})
    with pytest.raises(ValueError, match="other"):
        qj.load(path).table("other")
    with pytest.raises(ValueError, match="table"):
        qj.load(path).linear("t")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match=path.name):
        qj.load(path)


@pytest.mark.parametrize("dtype", ["float64", "int8", "uint8", "int16", "uint64", "bool"])
def test_other_types_are_read_as_they_are(path, dtype):
    values = (np.arange(6).reshape(2, 3) / 3).astype(dtype)
    save_file({"values": values, "none": values[:0]}, path)
    assert_array_equal(qj.load(path).tensor("values"), values, strict=True)
    assert qj.load(path).tensor("none").shape == (0, 3)


def test_rows_that_another_program_packed_are_used_in_place(table, path):
    save_file({"rows": table.packed.copy()}, path)
    rows = qj.load(path).tensor("rows")
    assert not rows.flags.owndata and not rows.flags.writeable
    assert_array_equal(qj.EmbeddingTable.from_packed(rows).dequantize(), table.dequantize())


def test_a_slice_is_saved_without_its_surroundings(floats, path):
    big = floats(1000, 20)
    for rows in (big[:, :16], big[::100]):
        qj.save(path, {"t": qj.EmbeddingTable.from_packed(rows, "float32")})
        assert load_file(path)["t"].tobytes() == rows.tobytes()


def test_errors_of_the_system_have_their_number(table, path):
    for name, number in [
        ("x" * 300, errno.ENAMETOOLONG),
        ("no/file", errno.ENOENT),
        ("", errno.EISDIR),
    ]:
        with pytest.raises(OSError) as raised:
            qj.save(path.parent / name, {"t": table})
        assert raised.value.errno == number
