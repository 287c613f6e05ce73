import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import quantjit as qj

FORMATS = {"int8": 0.02, "int4": 0.3, "int2": 1.3, "float16": 0.002, "bfloat16": 0.02, "float32": 0}
INDICES, OFFSETS = np.array([3, 7, 7, 49, 0]), np.array([0, 2, 2])


def pooled(rows, reduce):
    return [reduce(rows[[3, 7]], axis=0), np.zeros(rows.shape[1]), reduce(rows[[7, 49, 0]], axis=0)]


@pytest.mark.parametrize("layout", ["pytorch", "tbe"])
@pytest.mark.parametrize("format", FORMATS)
def test_tables_round_trip(floats, isa, format, layout):
    weight = floats(50, 20)
    table = qj.EmbeddingTable.quantize(weight, format, layout=layout, isa=isa)
    assert (table.shape, table.format, table.layout) == ((50, 20), format, layout)
    assert_allclose(table.dequantize(isa=isa), weight, atol=FORMATS[format], rtol=0)
    dim = 20 if layout == "tbe" else None
    again = qj.EmbeddingTable.from_packed(table.packed, format, dim=dim, layout=layout)
    assert np.shares_memory(again.packed, table.packed)
    assert_array_equal(again.clone().dequantize(), table.dequantize())


@pytest.mark.parametrize("row_stride", [0, 64])
@pytest.mark.parametrize("dim", [32, 45])
def test_inline_rows(floats, isa, dim, row_stride):
    weight = floats(50, dim)
    table = qj.EmbeddingTable.quantize(weight, "int8_inline", row_stride=row_stride, isa=isa)
    assert (table.format, table.packed.shape) == ("int8_inline", (50, dim))
    rows = table.dequantize(isa=isa)
    assert np.linalg.norm(rows - weight) < 0.011 * np.linalg.norm(weight)
    again = qj.EmbeddingTable.from_packed(table.packed, "int8_inline")
    assert again.shape == (50, dim) and np.shares_memory(again.packed, table.packed)
    bag = qj.EmbeddingBag(again, isa=isa)
    assert_allclose(bag(INDICES, OFFSETS), pooled(rows, np.sum), atol=1e-5)


@pytest.mark.parametrize(
    ("format", "dtype"),
    [("float8_e4m3", ml_dtypes.float8_e4m3fn), ("float8_e5m2", ml_dtypes.float8_e5m2)],
)
def test_float8_rows_are_those_of_ml_dtypes(floats, isa, format, dtype):
    weight = floats(50, 37)
    rounded = weight.astype(dtype)
    table = qj.EmbeddingTable.quantize(weight, format, isa=isa)
    assert_array_equal(table.packed, rounded.view(np.uint8))
    borrowed = qj.EmbeddingTable.from_packed(rounded, format)
    assert np.shares_memory(borrowed.packed, rounded)
    assert_array_equal(borrowed.dequantize(isa=isa), rounded.astype(np.float32))


def test_another_kind_of_float8_is_refused():
    for dtype in (ml_dtypes.float8_e4m3, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2):
        with pytest.raises(TypeError, match=f"packed is {np.dtype(dtype)}.* or float8_e4m3fn"):
            qj.EmbeddingTable.from_packed(np.zeros((2, 4), dtype), "float8_e4m3")


def test_inline_rows_are_refused_with_the_cause(floats):
    with pytest.raises(ValueError, match="dim is 31, but int8_inline needs at least 32"):
        qj.EmbeddingTable.quantize(floats(2, 31), "int8_inline")
    with pytest.raises(ValueError, match="dim is 31, but int8_inline needs at least 32"):
        qj.EmbeddingTable.from_packed(np.zeros((2, 31), np.uint8), "int8_inline")
    with pytest.raises(ValueError, match="row 1 cannot be stored as int8_inline"):
        qj.EmbeddingTable.quantize([[1.0] * 32, [1e38] * 32], "int8_inline")


@pytest.mark.parametrize(("mode", "reduce"), [("sum", np.sum), ("mean", np.mean), ("max", np.max)])
def test_pooling(table, isa, mode, reduce):
    bag = qj.EmbeddingBag(table, mode=mode, isa=isa)
    assert (bag.isa, bag.mode) == (isa, mode)
    assert bag.isa_reason != qj.EmbeddingBag(table).isa_reason
    assert_allclose(bag(INDICES, OFFSETS), pooled(table.dequantize(), reduce), atol=1e-5)


def test_forms_of_offsets_agree(table):
    expected = qj.EmbeddingBag(table)([1, 2, 3, 4], [0, 2])
    for options, offsets in [
        ({}, [0, 2]),
        ({"include_last_offset": True}, [0, 2, 4]),
        ({"use_lengths": True}, [2, 2]),
    ]:
        bag = qj.EmbeddingBag(table, **options)
        assert_array_equal(bag([1, 2, 3, 4], offsets), expected)
        assert_array_equal(bag([[1, 2], [3, 4]]), expected)
        assert_array_equal(bag(np.empty((3, 0), np.int64)), np.zeros((3, 20)))


def test_weights_padding_and_pruning(table):
    rows = table.dequantize()

    def look_up(indices, weights=None, **options):
        return qj.EmbeddingBag(table, **options)([indices], None, weights)[0]

    assert_allclose(look_up([1, 2], [[2, -1]]), 2 * rows[1] - rows[2], atol=1e-5)
    assert_allclose(look_up([1, 49], mode="mean", padding_idx=-1), rows[1], atol=1e-6)
    assert_allclose(look_up([1, -1], mode="mean", pruning="minus_one"), rows[1] / 2, atol=1e-6)
    assert_allclose(look_up([0, 1], row_map=[-1, 9]), rows[9], atol=1e-6)


def test_positional_weights(table):
    bag = qj.EmbeddingBag(table, weights="positional")
    expected = qj.EmbeddingBag(table)(INDICES, OFFSETS, [2, 3, 2, 3, 5])
    assert_array_equal(bag(INDICES, OFFSETS, [2, 3, 5]), expected)
    assert_array_equal(bag(INDICES, OFFSETS, [[2, 3, 5]]), expected)
    assert_array_equal(bag(INDICES, OFFSETS, []), bag(INDICES, OFFSETS))
    with pytest.raises(ValueError, match="2 positional"):
        bag(INDICES, OFFSETS, [2, 3])


def test_bad_indices_may_be_skipped(table):
    bag = qj.EmbeddingBag(table, mode="mean", on_bad_index="skip")
    pruned = qj.EmbeddingBag(table, mode="mean", pruning="minus_one")
    assert_array_equal(bag([[1, 50, -7, 2]]), pruned([[1, -1, -1, 2]]))


def test_rows_may_be_padded(floats):
    weight = floats(5, 20)
    padded = qj.EmbeddingTable.quantize(weight, row_stride=32)
    plain = qj.EmbeddingTable.quantize(weight)
    assert padded.packed.strides == (32, 1)
    assert_array_equal(padded.packed, plain.packed)
    assert_array_equal(padded.dequantize(), plain.dequantize())
    with pytest.raises(ValueError, match="row stride is 27"):
        qj.EmbeddingTable.quantize(weight, row_stride=27)


@pytest.mark.parametrize("rows", [0, 1, 5])
@pytest.mark.parametrize("format", ["int8", "int4", "float16"])
def test_padding_is_not_taken_for_values(floats, format, rows):
    padded = qj.EmbeddingTable.quantize(floats(rows, 20), format, row_stride=64)
    for table in padded, padded.clone(), qj.EmbeddingBag(padded).table:
        again = qj.EmbeddingTable.from_packed(table.packed, format)
        assert again.shape == (rows, 20)
        assert_array_equal(again.dequantize(), padded.dequantize())


def test_tbe_rows_show_their_padding(floats):
    weight = floats(5, 20)
    padded = qj.EmbeddingTable.quantize(weight, layout="tbe", row_stride=32)
    plain = qj.EmbeddingTable.quantize(weight, layout="tbe")
    assert_array_equal(padded.packed, np.pad(plain.packed, [(0, 0), (0, 8)]))


def test_huge_page_bytes():
    table = qj.EmbeddingTable.from_packed(np.ones((4096, 512), np.float32), "float32").clone()
    assert 0 <= table.huge_page_bytes() <= table.packed.nbytes


def test_no_pooling_keeps_the_shape(table):
    bag = qj.EmbeddingBag(table, mode="none")
    indices = np.arange(24).reshape(2, 3, 4)
    assert_allclose(bag(indices), table.dequantize()[indices], atol=1e-6)
    assert bag(5).shape == (20,)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_output_is_rounded_once(table, dtype):
    result = qj.EmbeddingBag(table, out_dtype=dtype)(INDICES, OFFSETS)
    assert result.dtype.name == dtype
    assert result.tobytes() == qj.EmbeddingBag(table)(INDICES, OFFSETS).astype(dtype).tobytes()


def test_scaled_output_saturates(table):
    bag = qj.EmbeddingBag(table, out_dtype=np.float16, out_scale_log2=30, saturate=True)
    assert set(np.abs(bag([[1]])).flat) == {65504}


def test_collection_puts_tables_side_by_side(table, floats):
    bags = [
        qj.EmbeddingBag(table),
        qj.EmbeddingBag(qj.EmbeddingTable.quantize(floats(9, 4), "int4")),
    ]
    both = qj.EmbeddingBagCollection(bags)
    assert (both.dim, len(both.bags)) == (24, 2)
    expected = np.hstack([bags[0]([1, 2, 3], [0, 1]), bags[1]([8], [0, 1])])
    assert_array_equal(both([1, 2, 3, 8], [0, 1, 3, 4]), expected)
    with pytest.raises(IndexError, match="table 1, bag 0: index 9"):
        both([1, 9], [0, 1])
    with pytest.raises(ValueError, match="tables"):
        both([1, 2, 3], [0, 1, 2])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([50], [0]), IndexError, r"index 50 is outside \[0, 50\)"),
        (([-1], [0]), IndexError, "index -1"),
        (([2**63], [0]), IndexError, "beyond int64"),
        (([1, 2**70], [0]), IndexError, "beyond int64"),
        ((np.array([2**32 + 1], np.uint64), [0]), IndexError, "4294967297"),
        (([1.0], [0]), TypeError, "indices must hold integers"),
        (([True], [0]), TypeError, "indices must hold integers"),
        ((None, [0]), TypeError, "indices is None"),
        (([[1], [1, 2]],), ValueError, "indices is not an array"),
        (([1, 2],), ValueError, "no offsets"),
        (([[1, 2]], [0]), ValueError, "a vector"),
        (([1, 2], [0, 3]), ValueError, "offset"),
        (([1, 2], [0], [1.0]), ValueError, "per_sample_weights has the shape"),
        (([1, 2], [0], []), ValueError, "per_sample_weights has the shape"),
    ],
)
def test_bad_requests(table, arguments, error, message):
    with pytest.raises(error, match=message):
        qj.EmbeddingBag(table)(*arguments)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"mode": "median"}, ValueError),
        ({"mode": 0}, TypeError),
        ({"padding_idx": 50}, ValueError),
        ({"padding_idx": 1.0}, TypeError),
        ({"padding_idx": True}, TypeError),
        ({"padding_idx": 2**63}, ValueError),
        ({"out_scale_log2": 61}, ValueError),
        ({"out_scale_log2": 2**40}, ValueError),
        ({"out_dtype": "float64"}, ValueError),
        ({"include_last_offset": "no"}, TypeError),
        ({"include_last_offset": True, "use_lengths": True}, ValueError),
        ({"row_map": [2**40]}, ValueError),
        ({"isa": "mmx"}, ValueError),
    ],
)
def test_bad_options_are_named(table, options, error):
    name, value = next(iter(options.items()))
    with pytest.raises(error, match=f"{name}|{value}"):
        qj.EmbeddingBag(table, **options)


def test_bad_tables(table):
    with pytest.raises(ValueError, match="row 1"):
        qj.EmbeddingTable.quantize([[1, 2], [np.nan, 0]])
    with pytest.raises(ValueError, match="needs dim"):
        qj.EmbeddingTable.from_packed(table.packed, layout="tbe")
    with pytest.raises(ValueError, match="too few for int8"):
        qj.EmbeddingTable.from_packed(table.packed[:, :8])
    with pytest.raises(ValueError, match="dim 16 needs 24"):
        qj.EmbeddingTable.from_packed(table.packed, dim=16)
    with pytest.raises(ValueError, match="contiguous"):
        qj.EmbeddingTable.from_packed(np.asfortranarray(table.packed))
    with pytest.raises(TypeError, match="uint8"):
        qj.EmbeddingTable.from_packed(table.dequantize())
