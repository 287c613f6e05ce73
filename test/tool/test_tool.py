"""The command-line tool, on files that the safetensors package writes."""

import json
import os
import pty
import resource
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from running import TOOL, gaussians, result_of, run
from safetensors import safe_open
from safetensors.numpy import load_file, save_file


def dequantize_int8(rows):
    terms = rows[:, -8:].copy().view(np.float32)
    return rows[:, :-8] * terms[:, :1].astype(np.float64) + terms[:, 1:]


def test_selftest_gives_one_digest():
    report = result_of("selftest", "--threads", 3)
    assert sorted(report["digests"]) == sorted(result_of("info")["available_isas"])
    assert set(report["digests"].values()) == {report["recorded"]}


def test_selftest_takes_instruction_sets_by_name():
    assert list(result_of("selftest", "--isa", "reference")["digests"]) == ["reference"]
    assert "lacks" in run("selftest", "--isa", "neon", "avx2").stderr


def test_selftest_names_a_case_that_differs(tmp_path):
    digest = int(result_of("selftest")["cases"]["conv2d grouped"], 16).to_bytes(8, "little")
    program = tmp_path / "quantjit"
    program.write_bytes(TOOL.read_bytes().replace(digest, bytes(8)))
    program.chmod(0o755)
    process = run("selftest", program=program)
    failures = [line for line in process.stdout.splitlines() if "FAILED" in line]
    assert process.returncode == 1
    assert failures[0].endswith("'conv2d grouped' on reference differs from the recorded digest")
    assert all("conv2d grouped" in line for line in failures)


@pytest.fixture
def checkpoint(tmp_path):
    tensors = {
        "user_emb.weight": gaussians(300, 24),
        "item_emb.weight": gaussians(50, 16).astype(np.float16),
        "tag_emb.weight": gaussians(9, 7).astype(ml_dtypes.bfloat16),
        "emb.ids": np.arange(6).reshape(2, 3),
        "dense.weight": gaussians(4, 4),
    }
    save_file(tensors, tmp_path / "in.safetensors", {"format": "pt"})
    return tmp_path / "in.safetensors"


def test_info_says_what_was_chosen_and_why():
    info = result_of("info")
    assert info["isa"] == info["available_isas"][-1] and info["code_generation"]
    assert (
        "reference (set by QUANTJIT_ISA)" in run("info", env={"QUANTJIT_ISA": "reference"}).stdout
    )


def test_quantize_picks_tensors_and_passes_the_others_through(checkpoint):
    out = checkpoint.with_name("out.safetensors")
    report = result_of("quantize", "-m", "item*=4", "-m", "*emb*", checkpoint, out)
    tables = {table["name"][:4]: table for table in report["tables"]}
    assert {name: table["format"] for name, table in tables.items()} == {
        "item": "int4",
        "tag_": "int8",
        "user": "int8",
    }
    assert (report["tensors_copied"], report["bytes"]) == (2, out.stat().st_size)

    before, after = load_file(checkpoint), load_file(out)
    assert all(np.array_equal(before[name], after[name]) for name in ("emb.ids", "dense.weight"))
    difference = dequantize_int8(after["user_emb.weight"]) - before["user_emb.weight"]
    error = np.linalg.norm(difference) / np.linalg.norm(before["user_emb.weight"])
    assert tables["user"]["relative_error"] == pytest.approx(error, rel=1e-3) and error < 0.01
    with safe_open(out, "np") as file:
        assert (file.metadata()["format"], file.metadata()["quantjit.version"]) == ("pt", "1")

    again = checkpoint.with_name("again.safetensors")
    result_of("quantize", out, again, "-m", "dense*", "--bits", "2", "--tbe", "--min-error")
    formats = {entry["name"]: entry["format"] for entry in result_of("inspect", again)["entries"]}
    assert (formats["item_emb.weight"], formats["dense.weight"], formats["emb.ids"]) == (
        "int4",
        "int2 tbe",
        "I64",
    )


def test_quantize_tells_tables_from_linear_layers(tmp_path):
    tensors = {"emb.weight": gaussians(9, 8).astype(np.float64), "fc.weight": gaussians(4, 40)}
    save_file(tensors | {"fc.bias": gaussians(4)}, tmp_path / "in")
    paths = ("quantize", tmp_path / "in", tmp_path / "out")
    assert "fc.weight is now an embedding table" in run(*paths, "-m", "*.weight").stdout
    report = result_of(*paths, "--linear", "fc.*=fast")
    assert (report["notes"], report["tensors_copied"]) == ([], 0)
    assert all(0 < x["relative_error"] < 0.01 for x in report["tables"] + report["linear_layers"])
    kinds = {entry["name"]: entry["kind"] for entry in result_of("inspect", paths[2])["entries"]}
    assert kinds == {"emb.weight": "table", "fc": "linear"}
    modes = [entry.get("int8_mode") for entry in result_of("inspect", paths[2])["entries"]]
    assert modes == [None, "fast"] and "int8 fast" in run("inspect", paths[2]).stdout
    assert np.array_equal(load_file(paths[2])["fc.bias"], gaussians(4))


def dequantize_inline(rows):
    halves = np.packbits(rows[:, :32] & 1, axis=1, bitorder="little")
    terms = halves.view(ml_dtypes.bfloat16).astype(np.float64)
    return rows * terms[:, :1] + terms[:, 1:]


def starts_of_matrices(path):
    contents = path.read_bytes()
    data = 8 + int.from_bytes(contents[:8], "little")
    tensors = json.loads(contents[8:data]).values()
    return [data + t["data_offsets"][0] for t in tensors if len(t.get("shape", [])) == 2]


@pytest.fixture
def odd_checkpoint(tmp_path):
    shapes = {"a_emb": (7, 33), "b_emb": (5, 47), "narrow_emb": (3, 31), "dense": (3, 35)}
    save_file({name: gaussians(*shape) for name, shape in shapes.items()}, tmp_path / "in")
    return tmp_path / "in"


@pytest.mark.parametrize(
    "flags",
    [["-m", "narrow*=8", "-m", "*emb", "--bits", "int8_inline"], ["-m", "?_emb=int8_inline"]],
)
def test_quantize_writes_inline_rows_as_version_2(odd_checkpoint, flags):
    out = odd_checkpoint.with_name("out")
    table = result_of("quantize", odd_checkpoint, out, *flags)["tables"][0]
    assert (table["format"], table["bytes_after"]) == ("int8_inline", 7 * 33)
    weight = load_file(odd_checkpoint)["a_emb"]
    difference = dequantize_inline(load_file(out)["a_emb"]) - weight
    error = np.linalg.norm(difference) / np.linalg.norm(weight)
    assert table["relative_error"] == pytest.approx(error, rel=1e-3) and error < 0.011
    with safe_open(out, "np") as file:
        assert file.metadata()["quantjit.version"] == "2"


@pytest.mark.parametrize(
    ("format", "dtype"),
    [("float8_e4m3", ml_dtypes.float8_e4m3fn), ("float8_e5m2", ml_dtypes.float8_e5m2)],
)
def test_quantize_writes_float8_rows_as_version_2(odd_checkpoint, format, dtype):
    out = odd_checkpoint.with_name("out")
    table = result_of("quantize", odd_checkpoint, out, "--bits", format)["tables"][0]
    assert (table["format"], table["bytes_after"]) == (format, 7 * 33)
    expected = load_file(odd_checkpoint)["a_emb"].astype(dtype).view(np.uint8)
    assert np.array_equal(load_file(out)["a_emb"], expected)
    with safe_open(out, "np") as file:
        assert file.metadata()["quantjit.version"] == "2"


def test_padding_is_hidden_and_made_afresh(odd_checkpoint):
    first, second = odd_checkpoint.with_name("first"), odd_checkpoint.with_name("second")
    result_of("quantize", odd_checkpoint, first, "-m", "?_emb=int8_inline")
    assert result_of("quantize", first, second, "-m", "dense=4")["tensors_copied"] == 3
    for path in (first, second):
        assert [start % 64 for start in starts_of_matrices(path)] == [0] * 4
        assert "__padding__.0" in load_file(path)
    formats = {entry["name"]: entry["format"] for entry in result_of("inspect", second)["entries"]}
    inline = "int8_inline"
    assert formats == {"a_emb": inline, "b_emb": inline, "dense": "int4", "narrow_emb": "F32"}
    assert np.array_equal(load_file(second)["b_emb"], load_file(first)["b_emb"])


def test_a_table_too_narrow_for_inline_rows_is_named(odd_checkpoint):
    out = odd_checkpoint.with_name("out")
    process = run("quantize", odd_checkpoint, out, "--bits", "int8_inline")
    assert process.returncode == 1 and not out.exists()
    assert "'narrow_emb': dim is 31, but int8_inline needs at least 32" in process.stderr


def test_quantize_reads_shards(tmp_path):
    for name in ("a", "b"):
        save_file({f"{name}.emb": gaussians(5, 4)}, tmp_path / f"{name}.safetensors")
    index = {"weight_map": {"a.emb": "a.safetensors", "b.emb": "b.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert len(result_of("quantize", tmp_path, tmp_path / "out")["tables"]) == 2


def test_quantize_streams_and_numbers_a_bad_row_in_the_whole_table(tmp_path):
    rows = 2_000_000
    size = rows * 512
    header = json.dumps(
        {"emb": {"dtype": "F32", "shape": [rows, 128], "data_offsets": [0, size]}}
    ).encode()
    with open(tmp_path / "in", "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + size)

    def limit_private_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (128 << 20, 128 << 20))

    arguments = ["quantize", tmp_path / "in", tmp_path / "out", "-b", "2", "-j", "2"]
    assert run(*arguments, preexec_fn=limit_private_memory).returncode == 0
    written = (tmp_path / "out").stat()
    with open(tmp_path / "in", "r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(np.float32("nan").tobytes())
    assert "'emb': row 1999999 cannot be stored" in run(*arguments).stderr
    assert (tmp_path / "out").stat() == written and len(list(tmp_path.iterdir())) == 2


def test_progress_appears_on_a_terminal(checkpoint):
    screen, terminal = pty.openpty()
    subprocess.run([TOOL, "quantize", checkpoint, f"{checkpoint}.out"], stderr=terminal, check=True)
    assert b"% of " in os.read(screen, 4096)


def test_names_are_escaped(tmp_path):
    name = 'emb\x1b[2J\x9b"\n\u202e'
    save_file({name: gaussians(2, 2)}, tmp_path / "in")
    assert result_of("inspect", tmp_path / "in")["entries"][0]["name"] == name
    for command in (["inspect", tmp_path / "in"], ["quantize", tmp_path / "in", tmp_path / "out"]):
        for flags in ([], ["--json"]):
            text = run(*command, *flags).stdout
            assert "emb" in text and text.isascii() and "\x1b" not in text


def test_exit_codes(checkpoint):
    assert [
        run(*words).returncode for words in (["--help"], [], ["quantize", "a"], ["inspect", "gone"])
    ] == [0, 2, 2, 1]
    assert "would replace the input" in run("quantize", checkpoint, checkpoint).stderr
    failure = run("quantize", checkpoint, f"{checkpoint}.out", "-m", "nothing*", "--json")
    assert failure.returncode == 1 and "matches 'nothing*'" in json.loads(failure.stdout)["error"]


def test_safetensors_opens_every_kind_of_entry():
    tensors = load_file(Path(__file__).parent.parent / "data/version1.safetensors")
    assert tensors["linear.2.weight"].shape == (19, 23) and tensors["conv.weight"].shape == (
        6,
        2,
        2,
        3,
    )


def test_safetensors_opens_version_2():
    tensors = load_file(Path(__file__).parent.parent / "data/version2.safetensors")
    assert tensors["inline"].shape == (3, 33) and not tensors["__padding__.0"].any()


def test_a_table_of_raw_features_stays_float_unless_a_format_is_given(tmp_path):
    save_file({"emb": gaussians(200, 8) * np.float32([1e4] * 3 + [1] + [1e4] * 4)}, tmp_path / "in")
    report = result_of("quantize", tmp_path / "in", tmp_path / "out")
    assert report["tables"] == [] and "emb stays float" in report["notes"][0]
    (table,) = result_of("quantize", tmp_path / "in", tmp_path / "out", "--bits", 8)["tables"]
    assert table["relative_error"] < 0.01 < 10 < table["worst_column_error"]
    assert table["worst_column"] == 3


def test_quantize_gives_the_true_reason_for_a_refusal(tmp_path):
    tensors = {"emb": np.zeros((4, 8), ml_dtypes.float8_e4m3fn)}
    save_file(tensors | {"fc.weight": np.zeros((1, 2**24 + 1), np.float16)}, tmp_path / "in")
    command = "quantize", tmp_path / "in", tmp_path / "out"
    assert "F8_E4M3" in run(*command, "--match", "emb").stderr
    assert str(2**24) in run(*command, "--linear", "fc.weight").stderr
