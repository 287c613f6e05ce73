import copy

import numpy as np
import pytest

import quantjit as qj

RNG = np.random.default_rng(0)
# Small integers make every product exact, and many scores equal.
WEIGHTS = RNG.integers(-8, 8, (1003, 12)).astype(np.float32)
QUERIES = RNG.integers(-3, 4, (6, 12)).astype(np.float32)
SEARCH = qj.TopK(qj.EmbeddingTable.quantize(WEIGHTS, "float16"))


def assert_found(result, k, allowed=True):
    scores = np.where(allowed, QUERIES @ WEIGHTS.T, -np.inf)
    rows = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    best = np.take_along_axis(scores, rows, 1)
    assert (result[0].dtype, result[1].dtype) == (np.float32, np.int64)
    np.testing.assert_array_equal(result[0], best)
    np.testing.assert_array_equal(result[1], np.where(best == -np.inf, -1, rows))


def test_finds_the_best_rows_in_order():
    assert_found(SEARCH(QUERIES, 20), 20)
    assert_found(SEARCH(QUERIES.astype(np.float16), np.int32(3)), 3)
    assert_found(SEARCH(QUERIES.tolist(), 1003), 1003)


@pytest.mark.parametrize("shape", [(1003,), (6, 1003)])
def test_takes_masks_of_bool_and_of_bits(shape):
    mask = RNG.random(shape) < 0.01
    assert_found(SEARCH(QUERIES, 15, allow=mask), 15, mask)
    assert_found(SEARCH(QUERIES, 15, allow=np.asfortranarray(mask)), 15, mask)
    assert_found(SEARCH(QUERIES, 15, allow=np.packbits(mask, -1, "little")), 15, mask)


def test_takes_lists_that_are_padded_or_flat():
    seen = SEARCH(QUERIES, 4)[1]
    seen[::2, 1] = -1
    allowed = (np.arange(1003) != seen[..., None]).all(1)
    assert_found(SEARCH(QUERIES, 9, exclude=seen), 9, allowed)
    offsets = np.cumsum([0, *(seen >= 0).sum(1)])
    for starts in (offsets, offsets[:-1]):
        assert_found(
            SEARCH(QUERIES, 9, exclude=seen[seen >= 0], exclude_offsets=starts), 9, allowed
        )


def test_keeps_the_leading_axes_of_the_queries():
    rows = SEARCH(QUERIES, 5)[1]
    np.testing.assert_array_equal(SEARCH(QUERIES.reshape(2, 3, 12), 5)[1], rows.reshape(2, 3, 5))
    np.testing.assert_array_equal(SEARCH(QUERIES[0], 4, exclude=rows[0, :1])[1], rows[0, 1:])
    assert SEARCH(QUERIES[:0], 5)[0].shape == (0, 5) and SEARCH(QUERIES, 0)[1].shape == (6, 0)


def test_sees_the_updates_of_a_live_table_and_a_copy_does_not():
    table = qj.LiveTable(qj.EmbeddingTable.quantize(WEIGHTS, "int8"))
    search = qj.TopK(table)
    before = copy.deepcopy(search)
    table.update([77], 100 * QUERIES[:1])
    assert search(QUERIES[0], 1)[1] == [77] != before(QUERIES[0], 1)[1]


@pytest.mark.parametrize(
    "error, message, arguments",
    [
        (ValueError, r"query 1: its value 0 is nan", {"queries": QUERIES[:2] * [[1], [np.nan]]}),
        (ValueError, r"shape \(6, 11\), but the table's rows have 12", {"queries": QUERIES[:, 1:]}),
        (ValueError, r"k is -1, outside", {"k": -1}),
        (ValueError, r"k is 1099511627776, outside", {"k": 1 << 40}),
        (TypeError, r"k must be an integer", {"k": 2.0}),
        (TypeError, r"allow must hold bool, or bits", {"allow": np.arange(1003)}),
        (ValueError, r"need \(1003,\) or \(6, 1003\)", {"allow": np.ones((1003, 6), bool)}),
        (ValueError, r"need \(1003,\)", {"allow": np.ones(0, bool)}),
        (ValueError, r"eight rows in each byte", {"allow": np.ones(1003, np.uint8)}),
        (ValueError, r"a list for each", {"exclude": np.arange(6)}),
        (IndexError, r"query 5: the excluded row 1003", {"exclude": np.arange(998, 1004)[:, None]}),
        (ValueError, r"without exclude", {"exclude_offsets": [0] * 6}),
        (ValueError, r"exclude_offsets is empty", {"exclude": [1] * 6, "exclude_offsets": []}),
    ],
)
def test_errors_name_their_cause(error, message, arguments):
    with pytest.raises(error, match=message):
        SEARCH(**{"queries": QUERIES, "k": 3} | arguments)
