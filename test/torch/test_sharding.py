"""Two processes on loopback. Each runs this file as a script, and reports the steps that passed."""

import datetime
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from models import INLINE, collection, features
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import quantjit as qj
from quantjit.torch import chosen_precision, convert, load, save


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = collection(weighted=True, device=torch.get_default_device())
        self.bag = nn.EmbeddingBag(300, 16, mode="mean", include_last_offset=True)
        self.words = nn.Embedding(100, 3)
        self.top = nn.Linear(72 + 16 + 3, 2)

    def forward(self, sparse, matrix, fail=False):
        assert not fail, "told to fail"
        parts = [self.tables(sparse).values(), self.bag(matrix), self.words(matrix).sum(1)]
        return self.top(torch.cat(parts, 1))


def seeded(seed, make=Model):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return make()


def raise_timeout(*_):
    raise TimeoutError


def request(batch):
    return features(batch, weighted=True), torch.randint(100, (batch, 3))


class Rank:
    def __init__(self, rank, folder):
        self.rank, self.folder = rank, folder
        torch.manual_seed(0)
        model = Model()
        self.whole, self.sharded = convert(model), convert(model, process_group=dist.group.WORLD)
        torch.manual_seed(1 + rank)

    def same_bits(self, model=None):
        for batch in (5 + self.rank, 3 * self.rank):
            inputs = request(batch)
            assert torch.equal((model or self.sharded)(*inputs), self.whole(*inputs))

    def maps_only_its_own_tables(self):
        path = self.folder / f"shard{self.rank}"
        save(self.sharded, path)
        with torch.device("meta"):
            empty = Model()
        self.same_bits(loaded := load(empty, path, process_group=dist.group.WORLD))
        tables = [name for name, entry in qj.load(path).items() if entry.kind == "table"]
        assert (
            tables == [["tables.1.tb"], ["bag", "tables.0.ta", "tables.2.tc", "words"]][self.rank]
        )
        maps = Path("/proc/self/maps").read_text()
        assert loaded and path.name in maps and f"shard{1 - self.rank}" not in maps
        with pytest.raises(ValueError, match="one of 2 shards"):
            load(empty, path)
        save(self.whole, path)
        self.same_bits(load(empty, path, process_group=dist.group.WORLD))

    def inline_tables_give_the_same_bits(self):
        group, path = dist.group.WORLD, self.folder / f"inline{self.rank}"
        with torch.random.fork_rng():
            torch.manual_seed(0)
            tables = collection(dims=(32, 16, 44))
        whole, sparse = convert(tables, precision=INLINE), features(4 + self.rank)
        sharded = convert(tables, precision=INLINE, process_group=group)
        save(sharded, path)
        for model in (sharded, load(tables, path, process_group=group)):
            assert torch.equal(model(sparse).values(), whole(sparse).values())
        with pytest.raises(ValueError, match="tb: its dim is 16"):
            convert(tables, precision={"embedding_bags.tb": "int8_inline"}, process_group=group)

    def bad_requests_fail_everywhere(self):
        for spoil, kind, message in [
            (
                lambda s, m: (s["b"].values().fill_(500), (s, m))[1],
                IndexError,
                "rank 1: tables: feature b",
            ),
            (lambda s, m: (s, m, True), (AssertionError, RuntimeError), "told to fail"),
            (lambda s, m: (s, m + 100), IndexError, "rank 1: .* outside"),
            (lambda s, m: (s, m.float()), TypeError, "integers"),
            (lambda s, m: (features(9, "ab", True), m), ValueError, "lacks"),
        ]:
            inputs = request(9)
            with pytest.raises(kind, match=message):
                self.sharded(*(spoil(*inputs) if self.rank == 1 else inputs))
            self.same_bits()

    def gradients_and_tracers_are_refused(self):
        sparse, matrix = request(4)
        sparse.weights().requires_grad_()
        result = self.sharded(sparse, matrix)
        assert torch.equal(result, self.whole(sparse, matrix))
        with pytest.raises(RuntimeError, match="cannot be differentiated"):
            self.sharded.tables(sparse).values().sum().backward()
        with pytest.raises(RuntimeError, match="cannot be traced"):
            make_fx(self.sharded.bag)(matrix)
        self.same_bits()

    def every_rank_knows_the_chosen_precision(self):
        assert chosen_precision(self.sharded) == chosen_precision(self.whole)

    def a_half_table_can_be_widened(self):
        table = nn.EmbeddingBag.from_pretrained(torch.full((2, 2), 6e4).half(), mode="sum")
        widened = convert(table, process_group=dist.group.WORLD).float()
        assert widened(torch.tensor([[0, 1]])).tolist() == [[12e4, 12e4]]

    def threads_may_share_it(self):
        requests = [request(batch) for batch in range(1, 13)]
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(lambda inputs: self.sharded(*inputs), requests))
        assert all(map(torch.equal, results, [self.whole(*inputs) for inputs in requests]))

    def ranks_out_of_step_fail(self):
        with pytest.raises(RuntimeError, match="out of step"):
            (self.sharded.bag, self.sharded.words)[self.rank](torch.tensor([[1]]))
        self.same_bits()

    def models_work_at_once(self):
        requests = [request(batch) for batch in range(1, 15)]
        models = [seeded(seed) for seed in (5, 6, 7)]
        groups = [dist.group.WORLD, dist.group.WORLD, dist.new_group()]
        sharded = [convert(m, process_group=group) for m, group in zip(models, groups, strict=True)]
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(lambda model: [model(*inputs) for inputs in requests], sharded))
        for whole, outputs in zip(map(convert, models), results, strict=True):
            assert all(map(torch.equal, outputs, [whole(*inputs) for inputs in requests]))

    def an_interrupted_call_leaves_the_model_usable(self):
        dist.barrier()
        if self.rank == 0:
            signal.signal(signal.SIGALRM, raise_timeout)
            signal.setitimer(signal.ITIMER_REAL, 0.3)
        else:
            time.sleep(2)
        with pytest.raises(
            (TimeoutError, RuntimeError)[self.rank], match=(None, "rank 0: Timeout")[self.rank]
        ):
            self.sharded(*request(4))
        self.same_bits()

    def different_models_are_refused_at_set_up(self):
        group, path = dist.group.WORLD, self.folder / f"version{self.rank}"
        versions = [seeded(0), seeded(0)]
        versions[1].words.weight.data[77, 1] += 1
        sharded = [convert(version, process_group=group) for version in versions]
        for saved in (convert(versions[self.rank]), sharded[self.rank]):
            save(saved, path)
            with pytest.raises(ValueError, match="weights or format of the table words"):
                load(Model(), path, process_group=group)
        with pytest.raises(ValueError, match="precision of the table bag"):
            convert(seeded(0), precision={"bag": ("int8", "int4")[self.rank]}, process_group=group)
        with pytest.raises(ValueError, match="the layer top"):
            convert(seeded(self.rank), process_group=group)
        scaled = seeded(0)
        scaled.register_buffer("scale", torch.tensor(self.rank))
        with pytest.raises(ValueError, match="the buffer scale"):
            convert(scaled, process_group=group)
        versions[1].bag.mode = "sum"
        with pytest.raises(ValueError, match="mode of the table bag: mean, but sum on rank 1"):
            convert(versions[self.rank], process_group=group)
        with pytest.raises((RuntimeError, OSError)[self.rank], match="missing"):
            load(Model(), (path, self.folder / "missing")[self.rank], process_group=group)
        self.same_bits()

    def tied_weights_give_the_same_bits(self):
        def tied():
            model = nn.Sequential(nn.Embedding(20, 8), nn.Linear(8, 20))
            model[1].weight = model[0].weight
            return model

        group, path, ids = dist.group.WORLD, self.folder / f"tied{self.rank}", torch.arange(5)
        save(whole := convert(seeded(0, tied)), path)
        for model in (
            convert(seeded(0, tied), process_group=group),
            load(tied(), path, process_group=group),
        ):
            assert torch.equal(model(ids), whole(ids))

    def live_tables_take_raw_ids(self):
        model = convert(seeded(0), process_group=dist.group.WORLD, ids="modulo")
        tables = qj.torch.make_live(model)
        assert (tables["words"] is None) == (self.rank == 0)
        if tables["words"] is not None:
            tables["words"].update([15], torch.ones(1, 3))
        assert model.words(torch.tensor([2**64 - 1], dtype=torch.uint64)).tolist() == [[1, 1, 1]]

    def a_dead_rank_is_an_error(self):
        if self.rank == 1:
            print("a_dead_rank_is_an_error", flush=True)
            os._exit(0)
        with pytest.raises(RuntimeError, match="dead"):
            self.sharded(*request(2))


STEPS = [name for name in vars(Rank) if not name.startswith("_")]


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    options = {
        "stdout": subprocess.PIPE,
        "text": True,
        "env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    }
    ranks = [subprocess.Popen([sys.executable, __file__, rank, folder], **options) for rank in "01"]
    try:  # Far less than the group's own timeout, so waiting for that counts as a hang.
        return [rank.communicate(timeout=200)[0].split() for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()


@pytest.mark.parametrize("step", STEPS)
def test_two_ranks(reports, step):
    assert all(step in passed for passed in reports)


LEAVING = """
import atexit, signal, sys, time, torch, torch.distributed as dist
rank, folder = int(sys.argv[1]), sys.argv[2]
# This runs after quantjit's own handler, and lets the other rank answer while Python exits.
atexit.register(lambda: open(f"{folder}/exiting{rank}", "w").close())
import os, quantjit as qj
dist.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
model = qj.torch.convert(torch.nn.EmbeddingBag(20, 8), process_group=dist.group.WORLD)
if rank == 0:
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(0))
    signal.setitimer(signal.ITIMER_REAL, 0.2)
while rank == 1 and not os.path.exists(f"{folder}/exiting0"):
    time.sleep(0.01)
time.sleep(0.05 * rank)
try:
    model(torch.tensor([[1]]))
except RuntimeError:
    sys.exit(3)
"""


def test_a_rank_may_exit_while_it_waits(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen([sys.executable, "-c", LEAVING, rank, tmp_path], env=environment)
        for rank in "01"
    ]
    try:
        assert [rank.wait(timeout=200) for rank in ranks] == [0, 3]
    finally:
        for rank in ranks:
            rank.kill()


def main(rank, folder):
    hour = datetime.timedelta(hours=1)
    dist.init_process_group("gloo", f"file://{folder}/store", hour, world_size=2, rank=rank)
    steps = Rank(rank, folder)
    for step in STEPS:
        getattr(steps, step)()
        print(step, flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
