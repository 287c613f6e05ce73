"""diff, patch and bench."""

import json
import resource
from pathlib import Path

import numpy as np
import pytest
from running import gaussians, result_of, run
from safetensors import safe_open
from safetensors.numpy import load_file, save_file


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_model(name, bits="8", items=(), users=(), bias=0):
    tensors = {"item_emb": gaussians(100, 40), "user_emb": gaussians(9, 32)}
    tensors |= {"fc.weight": gaussians(4, 72), "fc.bias": gaussians(4) + bias}
    tensors["item_emb"][list(items)] *= -1
    tensors["user_emb"][list(users)] *= -1
    save_file(tensors, "floats", {"name": name})
    result_of("quantize", "floats", name, "--bits", bits, "--linear", "fc.weight")


def refusal(*arguments):
    process = run(*arguments)
    assert process.returncode == 1
    return process.stderr


@pytest.mark.parametrize("bits", ["8", "int8_inline", "4", "2", "16", "bf16", "float8_e5m2"])
def test_patch_gives_the_new_file(bits):
    write_model("old", bits)
    write_model("new", bits, items=[0, 7, 99])
    report = result_of("diff", "old", "new", "delta")
    assert [table["changed_rows"] for table in report["tables"]] == [3, 0]
    delta = load_file("delta")
    assert delta["item_emb.ids"].tolist() == [0, 7, 99] and len(delta) == 2
    assert np.array_equal(delta["item_emb.rows"], load_file("new")["item_emb"][[0, 7, 99]])
    assert result_of("patch", "old", "delta", "patched")["tables"] == report["tables"]
    assert "changed" in run("patch", "old", "delta").stdout
    assert Path("old").read_bytes() == Path("patched").read_bytes() == Path("new").read_bytes()


def test_a_delta_knows_its_base():
    write_model("v0")
    write_model("v1", items=[1])
    write_model("v2", items=[1], users=[2])
    write_model("other", bias=1)
    result_of("diff", "v0", "v1", "d1")
    result_of("diff", "v1", "v2", "d2")
    before = Path("v0").read_bytes()
    assert "skipped" in refusal("patch", "v0", "d2")
    assert "already applied" in refusal("patch", "v1", "d1")
    assert "repeated" in refusal("patch", "v2", "d1")
    assert "another model" in refusal("patch", "other", "d1")
    assert "not a delta" in refusal("patch", "v0", "v1")
    assert "would replace" in refusal("patch", "v0", "d1", "d1")
    damaged = bytearray(Path("d1").read_bytes())
    damaged[-20] ^= 1
    Path("damaged").write_bytes(damaged)
    assert "damaged" in refusal("patch", "v0", "damaged")
    assert Path("v0").read_bytes() == before


def test_diff_refuses_other_changes_than_rows():
    write_model("old")
    write_model("dense", bias=1)
    write_model("narrow", "4")
    assert "differ in 'fc.bias'" in refusal("diff", "old", "dense", "delta")
    assert "differ in 'item_emb'" in refusal("diff", "old", "narrow", "delta")
    assert "would replace" in refusal("diff", "old", "old", "old")
    assert not Path("delta").exists()


def test_flipped_signs_change_the_digest():
    rows = gaussians(4, 8)
    save_file({"t": rows}, "old")
    rows[3, 1:4] *= -1
    save_file({"t": rows}, "new")
    result_of("diff", "old", "new", "delta")
    assert "already applied" in refusal("patch", "new", "delta")


def test_both_commands_stream():
    def limit_private_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (48 << 20,) * 2)

    rows = np.zeros((400_000, 64), np.float32)
    save_file({"t": rows}, "old")
    rows[1:, 3] = 1
    save_file({"t": rows}, "new")
    for arguments in (["diff", "old", "new", "delta"], ["patch", "old", "delta"]):
        assert run(*arguments, preexec_fn=limit_private_memory).returncode == 0
    assert np.array_equal(load_file("old")["t"], rows)


def test_bench_times_every_kind_of_entry():
    path = Path(__file__).parents[1] / "data/version1.safetensors"
    plans = [e["name"] for e in result_of("inspect", path)["entries"] if e["kind"] != "tensor"]
    report = result_of("bench", path, "--seconds=0", "--batch=3", "--image=9")
    assert [entry["name"] for entry in report["entries"]] == plans and report["threads"] == 1
    for entry in [*report["entries"], report["total"]]:
        assert entry["samples_per_second"] == pytest.approx(3e6 / entry["median_us"])
        assert entry.get("resident_bytes") == entry.get("bytes")
    assert "samples/s" in run("bench", path, "--seconds=0", "--batch=1").stdout
    save_file({"vector": gaussians(3)}, "bare")
    assert "no tables or layers" in refusal("bench", "bare")


def test_metadata_of_14_megabytes_travels_in_a_delta():
    rows, notes = gaussians(5, 4), {"vocabulary": json.dumps(["a"] * 2_000_000)}
    save_file({"t": rows}, "old", notes)
    save_file({"t": -rows}, "new", notes)
    assert Path("old").stat().st_size > 14_000_000
    result_of("diff", "old", "new", "delta")
    result_of("patch", "old", "delta")
    with safe_open("old", "np") as patched:
        assert patched.metadata() == notes and np.array_equal(patched.get_tensor("t"), -rows)


def test_tables_only_leaves_the_dense_layers_out_and_says_so():
    write_model("old")
    write_model("new", items=[3], bias=1)
    write_model("expected", items=[3])
    assert "--tables-only" in refusal("diff", "old", "new", "delta")
    report = result_of("diff", "old", "new", "delta", "--tables-only")
    assert report["left_out"] == ["fc.bias"]
    assert result_of("patch", "old", "delta")["rows_version"] == report["rows_version"]
    patched, expected = load_file("old"), load_file("expected")
    assert all(np.array_equal(patched[name], expected[name]) for name in expected)
    write_model("other", "4")
    assert "only the rows of a table" in refusal("diff", "old", "other", "delta", "--tables-only")
    assert "only plain tensors" in refusal("diff", "floats", "floats", "delta", "--tables-only")


def write_keyed(name, keys, changed=(), default=0):
    keys = np.array(sorted(keys), np.int64)
    rows = (keys + 0.5 * np.isin(keys, changed)).astype(np.float32)[:, None]
    record = {"kind": "keyed_table", "rows": 0, "dim": 1, "format": "float32", "layout": "pytorch"}
    tensors = {"t": rows.view(np.uint8), "t.keys": keys}
    tensors["t.default"] = np.float32([default]).view(np.uint8)
    save_file(
        tensors, name, {"quantjit.version": "3", "quantjit.layout": json.dumps({"t": record})}
    )


@pytest.mark.parametrize("old", [[], range(-50, 50, 2), range(0, 600_000, 2)])
@pytest.mark.parametrize("new", [[], range(-60, 400_000, 3)])
def test_deltas_carry_inserts_and_erasures(old, new):
    write_keyed("old", old)
    write_keyed("new", new, changed=[6], default=1)
    (table,) = result_of("diff", "old", "new", "delta")["tables"]
    assert table["erased_keys"] == len(set(old) - set(new))
    assert table["changed_rows"] == len(set(new) - (set(old) - {6}))
    assert result_of("patch", "old", "delta")["tables"] == [table]
    patched, expected = load_file("old"), load_file("new")
    assert all(np.array_equal(patched[name], expected[name]) for name in expected)


def test_bench_looks_up_the_keys_of_a_keyed_table():
    write_keyed("model", [-(2**60), 5])
    assert "keyed_table float32" in run("bench", "model", "--seconds", 0.01).stdout
