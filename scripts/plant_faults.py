"""Plants faults in a copy of the source, one at a time, and checks that the tests catch each.

It needs an x86-64 host and `scripts/setup build cross`, and takes up to a minute per fault.
"""

import argparse
import os
import re
import shutil
import subprocess
from pathlib import Path

import faults
import isa_faults
from faults import Fault

ROOT = Path(__file__).resolve().parent.parent
COPY = ROOT / "build/faults"
GPU_PROGRAM = "cuda/cuda_test"


def folder_for(fault: Fault) -> Path:
    return COPY / ("aarch64" if fault.isa.startswith("neon") else "host")


def programs_for(fault: Fault) -> list[str]:
    if fault.gpu_tests:
        return [GPU_PROGRAM]
    return ["kernels_test"] if fault.isa else ["kernels_test", "model_test"]


def build(fault: Fault) -> None:
    targets = ["cuda_test", "cuda_emulator"] if fault.gpu_tests else programs_for(fault)
    subprocess.run(
        ["ninja", *targets], cwd=folder_for(fault), check=True, stdout=subprocess.DEVNULL
    )


def failed_test(result: subprocess.CompletedProcess[str]) -> str:
    failed = re.findall(r"\[  FAILED  \] ([^\s,]+)", result.stdout)
    started = re.findall(r"RUN +\] (\S+)", result.stdout)
    if not started:
        raise SystemExit(f"no test started:\n{result.stdout}{result.stderr}")
    # After a crash, no test is marked as failed.
    return str(failed[0] if failed else started[-1])


def first_failure(fault: Fault) -> str | None:
    build(fault)
    tests = folder_for(fault) / "test"
    environment = os.environ | {"LD_LIBRARY_PATH": str(tests / "cuda/emulator")}
    on_isa = ["bash", "-c", 'source scripts/common.sh; test_on_isa "$@"', "bash", fault.isa]
    for program in programs_for(fault):
        command = [*(on_isa if fault.isa else []), str(tests / program), "--gtest_fail_fast"]
        command += ["--gtest_color=no", f"--gtest_filter={fault.gpu_tests or '*'}"]
        result = subprocess.run(
            command, cwd=ROOT, env=environment, capture_output=True, text=True, errors="replace"
        )
        if result.returncode != 0:
            return failed_test(result)
    return None


def configure(folder: Path) -> None:
    options = ["BUILD_TESTS=ON", "BUILD_TOOL=OFF", "BUILD_EXAMPLES=OFF", "INSTALL=OFF"]
    options += ["BUILD_ONNXRUNTIME=OFF", f"ASMJIT_DIR={ROOT}/build/deps/asmjit"]
    options.append(f"CPUINFO_DIR={ROOT}/build/deps/cpuinfo")
    command = ["cmake", "-GNinja", f"-B{folder}", "-DCMAKE_CXX_FLAGS_RELEASE=-O1"]
    command += ["-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_UNITY_BUILD_BATCH_SIZE=6"]
    if folder.name == "aarch64":
        command.append(f"--toolchain={ROOT}/cmake/cross.cmake")
        options.append("CROSS_ARCH=aarch64")
    command += [f"-DQUANTJIT_{option}" for option in options]
    subprocess.run(command, cwd=COPY, check=True, stdout=subprocess.DEVNULL)


def prepare(chosen: list[Fault]) -> None:
    for fault in chosen:
        if (ROOT / "src" / fault.file).read_text().count(fault.right) != 1:
            raise SystemExit(f"{fault.file} no longer has exactly one {fault.right!r}")
    for name in ("src", "include", "test", "cmake"):
        shutil.rmtree(COPY / name, ignore_errors=True)
        shutil.copytree(ROOT / name, COPY / name, copy_function=shutil.copy)
    shutil.copy(ROOT / "CMakeLists.txt", COPY)
    for folder in set(map(folder_for, chosen)):
        configure(folder)
    for fault in {(fault.gpu_tests, fault.isa): fault for fault in chosen}.values():
        if test := first_failure(fault):
            raise SystemExit(f"{test} fails without any fault")


def is_caught(fault: Fault) -> bool:
    path = COPY / "src" / fault.file
    source = path.read_text()
    path.write_text(source.replace(fault.right, fault.wrong))
    test = first_failure(fault)
    path.write_text(source)
    print(f"{fault.name:42}", f"caught by {test}" if test else "SURVIVED", flush=True)
    return test is not None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only faults whose names match")
    pattern = parser.parse_args().pattern
    chosen = [
        fault for fault in faults.FAULTS + isa_faults.FAULTS if re.search(pattern, fault.name)
    ]
    prepare(chosen)
    caught = sum(map(is_caught, chosen))
    print(f"{caught} of {len(chosen)} caught")
    raise SystemExit(caught != len(chosen))


if __name__ == "__main__":
    main()
