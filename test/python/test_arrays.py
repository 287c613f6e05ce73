"""How data gets in and out."""

import copy
import gc
import inspect
import pickle
import subprocess
import sys
import threading
import tracemalloc
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import quantjit as qj


class Foreign:
    """Speaks DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


DISGUISES = {
    "list": np.ndarray.tolist,
    "read-only": read_only,
    "DLPack": Foreign,
    "read-only DLPack": lambda a: Foreign(read_only(a)),
    "strided DLPack": lambda a: Foreign(np.repeat(a, 2, -1)[..., ::2]),
    "other width": lambda a: a.astype(np.float64 if a.dtype.kind == "f" else np.uint8),
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "Fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, -1)[..., ::2],
    "rows apart": lambda a: np.repeat(a, 2, 0)[::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "misaligned": misaligned,
}


@pytest.mark.parametrize("disguise", DISGUISES.values(), ids=DISGUISES)
def test_no_form_of_array_is_misread(floats, table, disguise):
    calls = [
        (lambda w: qj.EmbeddingTable.quantize(w).packed, floats(4, 6)),
        (qj.EmbeddingBag(table), np.array([4, 5, 6]), np.array([0, 1]), floats(3)),
        (qj.EmbeddingBag(table), np.arange(6).reshape(2, 3)),
        (lambda w, b, x: qj.Linear(w, b)(x), floats(3, 5), floats(3), floats(2, 5)),
        (qj.batch_norm, floats(4, 3, 2), floats(3), floats(3) ** 2, floats(3), floats(3)),
        (lambda w, x: qj.Conv2d(w, layout="nhwc")(x), floats(2, 3, 2, 2), floats(2, 4, 4, 3)),
    ]
    for call, *arrays in calls:
        assert_array_equal(call(*map(disguise, arrays)), call(*arrays))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_inputs(floats, dtype):
    layer, x = qj.Linear(floats(3, 8)), floats(2, 16).astype(dtype)
    for view in (x[:, :8], x[:, ::2]):
        assert_array_equal(layer(view), layer(view.astype(np.float32)))


@pytest.mark.parametrize(
    ("x", "error"),
    [([1j], TypeError), (["1"], TypeError), ([1e300], ValueError), (np.ma.ones(1), TypeError)],
)
def test_what_has_no_float32_value_is_refused(x, error):
    with pytest.raises(error, match=r"^x |masked"):
        qj.Linear([[1.0]])(x)


@pytest.mark.parametrize("wrap", [np.asarray, read_only, Foreign])
def test_inputs_are_not_copied(floats, wrap):
    layer, x = qj.Linear(floats(1, 1000)), wrap(floats(1000, 1000))
    tracemalloc.start()
    layer(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100_000


def test_a_mapped_table_is_used_in_place(table, tmp_path):
    np.save(tmp_path / "rows.npy", table.packed)
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    mapped = qj.EmbeddingTable.from_packed(rows)
    assert np.shares_memory(mapped.packed, rows)
    assert_array_equal(qj.EmbeddingBag(mapped)([[1, 2]]), qj.EmbeddingBag(table)([[1, 2]]))


@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
def test_borrowed_memory_lives_as_long_as_its_last_plan(table, wrap):
    rows = table.packed.copy()
    alive = weakref.ref(rows)
    plan = qj.EmbeddingBagCollection([qj.EmbeddingBag(qj.EmbeddingTable.from_packed(wrap(rows)))])
    del rows
    gc.collect()
    assert alive() is not None
    assert_array_equal(plan([[1, 2]]), qj.EmbeddingBag(table)([[1, 2]]))
    del plan
    assert alive() is None


def test_out(table):
    bag, wide = qj.EmbeddingBag(table), np.zeros((2, 30), np.float32)
    out = wide[:, 5:25]
    assert bag([[1], [2]], out=out) is out
    assert_array_equal(wide, np.pad(bag([[1], [2]]), [(0, 0), (5, 5)]))
    for bad in (wide, out.astype(float), read_only(out), Foreign(read_only(out)), out[::-1], []):
        with pytest.raises((ValueError, TypeError), match=r"^out "):
            bag([[1], [2]], out=bad)


def test_other_threads_run_during_a_call(floats):
    layer, x = qj.Linear(floats(512, 512), isa="reference"), floats(512, 512)
    events = []
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # So the worker gives up the GIL only if the call does.
    worker = threading.Thread(target=lambda: (layer(x), events.append("returned")))
    worker.start()
    events.append("ran")
    worker.join()
    sys.setswitchinterval(interval)
    assert events == ["ran", "returned"]


def test_threads_change_no_bit(floats):
    layer, x = qj.Linear(floats(512, 512)), floats(200, 512)
    results = []
    for count in (1, 3):
        qj.set_num_threads(count)
        assert qj.get_num_threads() == count
        results.append(layer(x))
    qj.set_num_threads(0)
    assert_array_equal(*results)


def test_plans_are_shared_and_not_pickled(table):
    assert copy.deepcopy(table) is table
    with pytest.raises(TypeError, match=r"quantjit\.save"):
        pickle.dumps(table)


def test_numpy_is_all_that_it_imports():
    code = "import sys, quantjit; assert not {'torch', 'ml_dtypes'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("name", qj.__all__)
def test_public_names_have_docstrings(name):
    item = getattr(qj, name)
    members = [getattr(item, n) for n in vars(item) if not n.startswith("_")]
    assert all(inspect.getdoc(part) for part in [item, *members])
