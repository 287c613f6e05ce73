"""The Python package on a GPU or on the emulator, with plain DLPack arrays."""

import asyncio
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import quantjit as qj
from quantjit import _core

RANDOM = np.random.default_rng(0)


def gaussians(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def up(values):
    return _core.upload(np.ascontiguousarray(values), device_kind="cuda")


def down(array):
    return _core.download(array, device_kind="cuda")


TABLE = qj.EmbeddingTable.quantize(gaussians(30, 8))
INDICES, OFFSETS = np.array([3, 1, 4, 1, 5, 9]), np.array([0, 2, 2], np.int32)
LAYERS = {
    "linear": (qj.Linear, [gaussians(5, 12), gaussians(5)], {"activation": "relu"}, (2, 3, 12)),
    "conv2d": (qj.Conv2d, [gaussians(4, 3, 2, 2)], {"layout": "nhwc"}, (2, 4, 5, 3)),
    "local_conv2d": (
        qj.LocalConv2d,
        [gaussians(2, 2, 4, 3, 2, 2)],
        {"layout": "nhwc", "image_size": 3},
        (2, 3, 3, 3),
    ),
    "batch_norm": (qj.BatchNorm, [gaussians(3), gaussians(3) ** 2], {}, (4, 3, 5)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_the_same_bits_however_it_got_to_the_gpu(name, tmp_path):
    kind, weights, options, shape = LAYERS[name]
    on_cpu, x = kind(*weights, **options), gaussians(*shape)
    made = kind(*map(up, weights), **options, device="cuda")
    qj.save(tmp_path / "model", {"layer": made})
    loaded = getattr(qj.load(tmp_path / "model", device="cuda:0"), name)("layer")
    for layer in (made, on_cpu.to("cuda"), loaded):
        assert layer.device == "cuda:0" and "device='cuda:0'" in repr(layer)
        assert np.array_equal(down(layer(up(x))), on_cpu(x))
    assert made.to("cuda") is made
    assert np.array_equal(made.to("cpu")(x), on_cpu(x))
    out = up(np.zeros_like(on_cpu(x)))
    assert made(up(x), out=out) is out and np.array_equal(down(out), on_cpu(x))
    with pytest.raises(TypeError, match="in the host's memory, but the plan runs on cuda:0"):
        made(x)
    with pytest.raises(TypeError, match="not in the CPU's memory"):
        on_cpu(up(x))


def test_cross_layers_and_interactions():
    layer, pairs = qj.Linear(gaussians(12, 12)), qj.DotInteraction(4, 4, first_feature="prepend")
    x, first = gaussians(3, 12), gaussians(3, 4)
    assert np.array_equal(down(layer.to("cuda").cross(up(x), up(x), up(x))), layer.cross(x, x, x))
    assert np.array_equal(down(pairs.to("cuda")(up(x), first=up(first))), pairs(x, first=first))


def test_batch_norm_runs_where_its_input_is():
    x, weight, running = gaussians(6, 3, 5), gaussians(3), [np.ones(3, np.float32) for _ in "mv"]
    there = [up(values) for values in running]
    actual = qj.batch_norm(up(x), *there, up(weight), training=True, return_stats=True)
    expected = qj.batch_norm(x, *running, weight, training=True, return_stats=True)
    for ours, theirs in zip([*actual, *there], [*expected, *running], strict=True):
        assert np.array_equal(down(ours), theirs)
    assert np.array_equal(down(qj.batch_norm(up(x), *there)), qj.batch_norm(x, *running))


@pytest.mark.parametrize("form", [{}, {"include_last_offset": True}, {"use_lengths": True}])
def test_a_matrix_of_indices_needs_no_offsets(form):
    bag, indices = qj.EmbeddingBag(TABLE, **form), INDICES.reshape(2, 3)
    assert np.array_equal(down(bag.to("cuda")(up(indices))), bag(indices))


def test_tables_lie_on_the_gpu_or_stay_pinned(tmp_path):
    qj.save(tmp_path / "model", {"t": TABLE.to("cuda")})
    file = qj.load(tmp_path / "model", device="cuda")
    borrowed = qj.EmbeddingTable.from_packed(up(TABLE.packed))
    homes = {
        "cuda:0": [file.table("t"), borrowed],
        "cpu": [TABLE.pin(), file.table("t", memory="pinned")],
    }
    for home, tables in homes.items():
        for table in tables:
            bag = qj.EmbeddingBag(table, device="cuda")
            assert bag.table.device == home and bag.table._core.address == table._core.address
            assert np.array_equal(table.packed, TABLE.packed)
            expected = qj.EmbeddingBag(TABLE)(INDICES, OFFSETS)
            assert np.array_equal(down(bag(up(INDICES), up(OFFSETS))), expected)
    assert qj.EmbeddingBag(borrowed).device == "cuda:0"
    with pytest.raises(ValueError, match="live table stays on the CPU"):
        qj.EmbeddingBag(qj.LiveTable(TABLE), device="cuda")


def test_a_moved_collection_still_shares_its_table():
    tables = qj.EmbeddingBagCollection(qj.EmbeddingBag(TABLE, mode=m) for m in ("sum", "mean"))
    moved = tables.to("cuda")
    assert len({bag.table._core.address for bag in moved.bags}) == 1
    assert np.array_equal(down(moved(up(INDICES.reshape(2, 3)))), tables(INDICES.reshape(2, 3)))


def test_a_bad_index_is_raised_at_once_on_each_thread():
    bag = qj.EmbeddingBag(TABLE, device="cuda")

    def request(index):
        try:
            return down(bag(up([[0, index]]))).shape
        except IndexError as error:
            return str(error)

    indices = [1, 30, 2, -4] * 5
    with ThreadPoolExecutor(3) as pool:
        outcomes = list(pool.map(request, indices))
    assert outcomes == [
        (1, 8) if 0 <= i < 30 else f"bag 0: index {i} is outside [0, 30)" for i in indices
    ]


def test_a_status_holds_errors_and_counts_until_it_is_collected():
    strict, lenient = (
        qj.EmbeddingBag(TABLE, on_bad_index=x, device="cuda") for x in ("fail", "skip")
    )
    skipped, bad = np.zeros(1, np.int64), up([[0, 31, 32]])
    lenient(bad, skipped=skipped)
    assert skipped == [2]
    with qj.DeviceStatus() as status:
        strict(bad)
        for _ in range(2):
            lenient(bad, skipped=skipped)
    with pytest.raises(IndexError, match="index 31 is outside"):
        status.collect()
    status.collect()
    assert skipped == [6]


def test_tasks_have_statuses_of_their_own():
    bag = qj.EmbeddingBag(TABLE, device="cuda")

    async def later():
        await asyncio.sleep(0)
        bag(up([[77]]))

    async def request(index):
        with qj.DeviceStatus() as status:
            await asyncio.sleep(0)
            bag(up([[index]]))
            outliving = asyncio.ensure_future(later())
        with pytest.raises(IndexError, match="index 77"):
            await outliving
        status.collect()

    async def both():
        return await asyncio.gather(request(31), request(1), return_exceptions=True)

    assert list(map(str, asyncio.run(both()))) == ["bag 0: index 31 is outside [0, 30)", "None"]


def test_the_tool_shows_the_gpu():
    info = json.loads(subprocess.check_output([os.environ["QUANTJIT_TOOL"], "info", "--json"]))
    assert info["gpus"] == [vars(gpu) for gpu in qj.cuda_devices()] != []


def test_a_producer_is_told_which_stream_will_read_its_array():
    class Producer:
        def __init__(self, array):
            self.array, self.streams = array, []

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

        def __dlpack__(self, *, stream=None, **options):
            self.streams.append(stream)
            return self.array.__dlpack__(**options)

    layer, x = qj.Linear(gaussians(5, 12)), gaussians(3, 12)
    assert np.array_equal(down(layer.to("cuda")(producer := Producer(up(x)))), layer(x))
    assert producer.streams == [1]  # The protocol's name for the default stream.


def test_a_search_gives_the_cpus_results_and_errors():
    on_cpu, queries = qj.TopK(TABLE), gaussians(2, 3, 8)
    filters = {"allow": RANDOM.random(30) < 0.5, "exclude": RANDOM.integers(-1, 30, (2, 3, 4))}
    search = on_cpu.to("cuda")
    found = search(up(queries), 20, **{name: up(x) for name, x in filters.items()})
    for own, expected in zip(found, on_cpu(queries, 20, **filters), strict=True):
        np.testing.assert_array_equal(down(own), expected)
    queries[1, 0, 2] = np.inf
    with pytest.raises(ValueError, match="query 3: its value 2 is inf"):
        search(up(queries), 1)
