"""Plants faults in a copy of the source, one at a time, and checks that the tests catch each.

It needs an x86-64 host and `scripts/setup build`, and takes about a minute per fault.
"""

import argparse
import os
import re
import shutil
import subprocess
from pathlib import Path

from faults import FAULTS, Fault

ROOT = Path(__file__).resolve().parent.parent
COPY = ROOT / "build/faults"
PROGRAMS = ["kernels_test", "model_test"]
GPU_PROGRAM = "cuda/cuda_test"


def build(for_gpu: bool) -> None:
    targets = ["cuda_test", "cuda_emulator"] if for_gpu else PROGRAMS
    subprocess.run(
        ["ninja", "--quiet", "-C", str(COPY / "build"), *targets],
        check=True,
        stdout=subprocess.DEVNULL,
    )


def first_failure(gpu_tests: str = "") -> str | None:
    environment = os.environ | {"LD_LIBRARY_PATH": str(COPY / "build/test/cuda/emulator")}
    for program in [GPU_PROGRAM] if gpu_tests else PROGRAMS:
        command = [str(COPY / "build/test" / program), "--gtest_fail_fast", "--gtest_color=no"]
        command.append(f"--gtest_filter={gpu_tests or '*'}")
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, errors="replace"
        )
        if result.returncode != 0:
            # After a crash, no test is marked as failed.
            failed = re.findall(r"\[  FAILED  \] ([^\s,]+)", result.stdout)
            return str(failed[0] if failed else re.findall(r"RUN +\] (\S+)", result.stdout)[-1])
    return None


def prepare(faults: list[Fault]) -> None:
    for name in ("src", "include", "test", "cmake"):
        shutil.rmtree(COPY / name, ignore_errors=True)
        shutil.copytree(ROOT / name, COPY / name, copy_function=shutil.copy)
    shutil.copy(ROOT / "CMakeLists.txt", COPY)
    options = ["BUILD_TESTS=ON", "BUILD_TOOL=OFF", "BUILD_EXAMPLES=OFF", "INSTALL=OFF"]
    options += ["BUILD_ONNXRUNTIME=OFF", f"ASMJIT_DIR={ROOT}/build/deps/asmjit"]
    command = [
        "cmake",
        "-GNinja",
        "-Bbuild",
        "-DCMAKE_CXX_FLAGS_RELEASE=-O1",
        "-DCMAKE_UNITY_BUILD=ON",
        "-DCMAKE_UNITY_BUILD_BATCH_SIZE=6",
        *(f"-DQUANTJIT_{o}" for o in options),
    ]
    subprocess.run(command, cwd=COPY, check=True, stdout=subprocess.DEVNULL)
    for gpu_tests in {fault.gpu_tests for fault in faults}:
        build(bool(gpu_tests))
        if test := first_failure(gpu_tests):
            raise SystemExit(f"{test} fails without any fault")


def is_caught(fault: Fault) -> bool:
    path = COPY / "src" / fault.file
    source = path.read_text()
    if source.count(fault.right) != 1:
        raise SystemExit(f"{fault.file} no longer has exactly one {fault.right!r}")
    path.write_text(source.replace(fault.right, fault.wrong))
    build(bool(fault.gpu_tests))
    test = first_failure(fault.gpu_tests)
    path.write_text(source)
    print(f"{fault.name:36}", f"caught by {test}" if test else "SURVIVED", flush=True)
    return test is not None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only faults whose names match")
    chosen = [fault for fault in FAULTS if re.search(parser.parse_args().pattern, fault.name)]
    prepare(chosen)
    caught = sum(map(is_caught, chosen))
    print(f"{caught} of {len(chosen)} caught")
    raise SystemExit(caught != len(chosen))


if __name__ == "__main__":
    main()
