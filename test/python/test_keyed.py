import copy
import threading

import numpy as np
import pytest

import quantjit as qj


def scalars(keys, values, default=None):
    return qj.KeyedTable.quantize(keys, np.float32(values)[:, None], "float32", default=default)


def read(table, keys, **options):
    return qj.EmbeddingBag(table, mode="none")(keys, **options)[:, 0].tolist()


def test_keys_are_inserted_replaced_and_erased():
    table = scalars([5, -1], [1, 2], default=[-9])
    table.update(np.array([2**63 + 1, 5], np.uint64), [[3], [4]])
    table.erase([-1, 77])
    unknown = np.zeros(1, np.int64)
    assert read(table, [5, -1, 1 - 2**63], skipped=unknown) == [4, -9, 3]
    assert (unknown[0], len(table), table.shape) == (1, 2, (2, 1))
    assert 2**63 + 1 in table and -1 not in table and 2**64 + 5 not in table
    keys, rows, default = table.contents()
    assert keys.tolist() == [1 - 2**63, 5]
    assert (rows.dequantize().tolist(), default.dequantize().tolist()) == ([[3], [4]], [[-9]])


def test_without_a_default_an_unknown_key_is_a_bad_index():
    table = scalars([], [])
    with pytest.raises(IndexError, match="key 8"):
        read(table, [8])
    assert qj.EmbeddingBag(table, on_bad_index="skip")([[8]]).tolist() == [[0]]


def test_a_deep_copy_has_rows_of_its_own():
    tables = [scalars([1], [value]) for value in (1, 2)]
    bags = copy.deepcopy([qj.EmbeddingBag(table) for table in (*tables, tables[0])])
    bags[0].table.update([1], [[7]])
    assert [bag([[1]])[0, 0] for bag in bags] == [7, 2, 7]
    assert read(tables[0], [1]) == [1]


def test_what_needs_row_numbers_is_refused():
    table = scalars([1], [1])
    for attempt in (table.dequantize, table.clone, lambda: table.packed):
        with pytest.raises(ValueError, match="contents"):
            attempt()
    with pytest.raises(ValueError, match="default has the shape"):
        scalars([1], [1], default=[1, 2])
    with pytest.raises(TypeError, match="allow"):
        qj.TopK(table)([1.0], 1, allow=np.array([True]))


def test_a_search_takes_and_gives_keys():
    search = qj.TopK(scalars([10, 20, 30, 40], [1, 2, 3, 4], default=[100]))
    search.table.erase([40])
    queries = np.ones((2, 1))
    assert search(queries, 2, exclude=[[30], [99]])[1].tolist() == [[20, 10], [30, 20]]
    assert search(queries, 2, allow=[10, 40, 30])[1].tolist() == [[30, 10]] * 2
    assert search(queries, 2, allow=[[10, -1], [20, 10]])[1].tolist() == [[10, -1], [20, 10]]
    assert search(queries, 1, allow=np.empty(0, np.int64))[1].tolist() == [[-1]] * 2


def test_signed_modulo_is_pythons_remainder(tmp_path):
    table = qj.LiveTable(qj.EmbeddingTable.quantize(np.arange(7.0)[:, None], "float32"))
    ids = [-1, -7, -(2**63), 2**63 - 1, 9]
    qj.save(tmp_path / "m", {"t": qj.EmbeddingBag(table, mode="none", ids="signed_modulo")})
    assert qj.load(tmp_path / "m").embedding_bag("t")(ids)[:, 0].tolist() == [i % 7 for i in ids]
    table.update([-2], [[50]], id_mapping="signed_modulo")
    assert table.dequantize()[5, 0] == 50


def test_deltas_from_a_trainer_and_the_way_back(tmp_path):
    model, delta = tmp_path / "model", tmp_path / "delta"
    qj.save(model, {"t": scalars([1, 2], [1, 2], default=[0]), "dense": np.ones((2, 2))})
    file, writer = qj.load(model), qj.DeltaWriter(model)
    tables = {"t": file.keyed_table("t")}
    writer.update("t", [3], [[30]])
    writer.erase("t", [1])
    writer.update_default("t", [-1])
    version = writer.write(delta)
    tables["t"].update([2], [[5]])
    with pytest.raises(ValueError, match="Restore"):
        qj.apply_delta(delta, tables)
    file.restore(tables)
    assert qj.rows_version(tables) == file.rows_version() != version
    qj.apply_delta_bytes(delta.read_bytes(), tables)
    assert (read(tables["t"], [1, 2, 3]), qj.rows_version(tables)) == ([-1, 2, 30], version)
    with pytest.raises(ValueError, match="not a keyed_table"):
        file.keyed_table("dense")


def test_a_file_that_is_saved_during_updates_is_whole(tmp_path):
    table, stop = scalars([], []), threading.Event()

    def write():
        first = 0
        while not stop.is_set():
            table.update(keys := np.arange(first, first + 100), np.float32(keys % 1000)[:, None])
            table.erase(keys - 1000)
            first += 100

    (writer := threading.Thread(target=write)).start()
    try:
        for _ in range(10):
            qj.save(tmp_path / "m", {"t": table})
            keys, rows, _ = qj.load(tmp_path / "m").keyed_table("t").contents()
            assert len(keys) % 100 == 0 and (rows.dequantize()[:, 0] == keys % 1000).all()
    finally:
        stop.set()
        writer.join()
