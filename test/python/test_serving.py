"""Live tables, raw ids, counts of bad indices and resident tables."""

import os
import threading
from pathlib import Path

import numpy as np
import pytest

import quantjit as qj
from quantjit._table import ROW_FORMATS

WEIGHTS = np.random.default_rng(0).standard_normal((11, 40), dtype=np.float32)
TABLE = qj.EmbeddingTable.quantize(WEIGHTS)


@pytest.mark.parametrize("row_stride", [0, 192])
@pytest.mark.parametrize("format", ROW_FORMATS)
def test_updates_reach_plans_and_files(format, row_stride, tmp_path):
    old, new = (
        qj.EmbeddingTable.quantize(w, format, row_stride=row_stride) for w in (WEIGHTS, -WEIGHTS)
    )
    live = qj.LiveTable(old)
    bags, snapshot = qj.EmbeddingBagCollection([qj.EmbeddingBag(live)] * 2), live.packed
    live.update([0, 2, 4], -WEIGHTS[0:5:2])
    bags.bags[0].table.update_packed([1, 3], new.packed[1:5:2])
    expected = np.concatenate([new.dequantize()[:5], old.dequantize()[5:]])
    qj.save(tmp_path / "model", {"t": live})
    assert np.array_equal(bags([[3], [7]]), [np.concatenate(expected[[3, 7]])])
    assert np.array_equal(qj.load(tmp_path / "model").table("t").dequantize(), expected)
    assert np.array_equal(snapshot, old.packed) and type(live.clone()) is qj.EmbeddingTable


@pytest.mark.parametrize(
    ("update", "error", "message"),
    [
        (lambda t: t.update([0, 11], WEIGHTS[1:3]), IndexError, r"ids\[1\] is 11"),
        (lambda t: t.update([2**64 - 1], WEIGHTS[:1]), IndexError, "beyond"),
        (lambda t: t.update([0.5], WEIGHTS[:1]), TypeError, "integers"),
        (lambda t: t.update([0, 1], WEIGHTS[1:3].T), ValueError, r"not \(2, 40\)"),
        (lambda t: t.update([0, 1], WEIGHTS[1:3] * [[1], [np.inf]]), ValueError, "row 1"),
        (lambda t: t.update_packed([0], TABLE.packed[1:2, 1:]), ValueError, r"not \(1, 48\)"),
        (lambda t: t.update_packed([0], WEIGHTS[:1]), TypeError, "uint8"),
    ],
)
def test_a_bad_update_changes_nothing(update, error, message):
    live = qj.LiveTable(TABLE)
    with pytest.raises(error, match=message):
        update(live)
    live.update([], [])
    assert np.array_equal(live.packed, TABLE.packed)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_updates_its_own_copy():
    live, stop = qj.LiveTable(TABLE), threading.Event()
    bag = qj.EmbeddingBag(live, mode="none")

    def serve():
        while not stop.is_set():
            live.update([0], WEIGHTS[:1])
            bag(np.zeros(5000, int))

    (thread := threading.Thread(target=serve)).start()
    if (child := os.fork()) == 0:
        live.update([1], np.full((1, 40), 3))
        os._exit(int(bag([1])[0, 0]))
    stop.set()
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
    assert np.array_equal(live.packed, TABLE.packed)


@pytest.mark.parametrize(
    "ids",
    [
        [2**64 - 1, -1, 2**63, 5],
        np.array([2**64 - 1, 2**63 + 7, 3], np.uint64)[::-1],
        np.array([-(2**63), -5, 2**62]),
        np.array([-5, 2**31 - 1], np.int32),
        np.array([2**32 - 1], np.uint32),
    ],
)
def test_raw_ids_of_any_integer_type(ids):
    rows = [int(id) % 2**64 % 11 for id in ids]
    live = qj.LiveTable(TABLE)
    bag = qj.EmbeddingBag(live, mode="none", ids="modulo")
    assert np.array_equal(bag(ids), TABLE.dequantize()[rows])
    live.update(ids, np.zeros((len(ids), 40)), id_mapping="modulo")
    assert set(np.flatnonzero(~live.dequantize().any(1))) == set(rows)
    with pytest.raises(IndexError, match="beyond"):
        bag([2**64])


def test_skipped_indices_are_counted_for_each_table(tmp_path):
    qj.save(tmp_path / "model", {"t": qj.EmbeddingBag(TABLE)})
    bag = qj.load(tmp_path / "model").embedding_bag("t", on_bad_index="skip", memory="resident")
    tables, counts = qj.EmbeddingBagCollection([bag, bag]), np.zeros(2, np.int64)
    for _ in range(2):
        pooled = tables([[1, 2**63], [-1, 11]], skipped=counts)
    assert counts.tolist() == [2, 4] and bag.table.resident_bytes() == TABLE.packed.size
    assert np.array_equal(pooled[0], [*TABLE.dequantize()[1], *np.zeros(40)])
    with pytest.raises(ValueError, match="skipped has the shape"):
        bag([[1]], skipped=counts)


def test_a_delta_applies_to_the_tables_that_it_names():
    delta = Path(__file__).parents[1] / "data/delta1.safetensors"
    fixed = qj.EmbeddingTable.quantize(np.arange(6).reshape(3, 2), "float32")
    live = qj.LiveTable(fixed)
    for tables, error, message in [
        ({}, ValueError, "changes 't'"),
        ({"t": live, "u": live}, ValueError, "no table 'u'"),
        ({"t": qj.LiveTable(TABLE)}, ValueError, "does not start from"),
        ({"t": fixed}, TypeError, "LiveTable"),
    ]:
        with pytest.raises(error, match=message):
            qj.apply_delta(delta, tables)
    qj.apply_delta(delta, {"t": None})
    qj.apply_delta(delta, {"t": live})
    live.update([1], [[2, 3]])  # The digest follows, so the table is at the delta's base again.
    qj.apply_delta(delta, {"t": live})
    assert live.dequantize()[1].tolist() == [-1, -2]


def test_a_delta_that_is_overwritten_while_it_applies_changes_nothing(tmp_path):
    (path := tmp_path / "delta").write_bytes(
        (Path(__file__).parents[1] / "data/delta1.safetensors").read_bytes()
    )
    live = qj.LiveTable(qj.EmbeddingTable.quantize(np.arange(6).reshape(3, 2), "float32"))
    opened = qj._core.Delta(os.fsencode(path))
    path.write_bytes(b"")
    with pytest.raises(OSError, match="overwritten"):
        opened.apply({"t": live._core})
    assert live.dequantize()[1].tolist() == [2, 3]
