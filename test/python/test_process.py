"""Life in a process: its end, its signals and its limits."""

import os
import signal
import subprocess
import sys
import time

import pytest

START = "import numpy as np, quantjit as qj, threading, time\n"


def python(code, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    return subprocess.Popen(
        [sys.executable, "-c", START + code],
        stdout=subprocess.PIPE,
        text=True,
        env=environment | variables,
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])  # The second is copied by Python code.
def test_a_daemon_thread_in_a_call_does_not_spoil_the_exit(dtype):
    code = f"""
layer, x = qj.Linear(np.ones((64, 256))), np.ones((512, 256), "{dtype}")
def serve():
    while True:
        layer(x)
for _ in range(4):
    threading.Thread(target=serve, daemon=True).start()
time.sleep(0.1)
"""
    assert [python(code).wait(60) for _ in range(3)] == [0] * 3


@pytest.mark.parametrize(
    ("variables", "threads"),
    [
        ({"QUANTJIT_NUM_THREADS": "1", "OMP_NUM_THREADS": "5"}, 1),
        ({"QUANTJIT_NUM_THREADS": "", "OMP_NUM_THREADS": "5,2"}, 5),
    ],
)
def test_the_environment_sets_the_threads(variables, threads):
    assert int(python("print(qj.get_num_threads())", **variables).communicate()[0]) == threads


def test_an_openmp_runtime_that_pins_the_main_thread_does_not_shrink_the_pool():
    code = "import ctypes, os\nctypes.CDLL('libgomp.so.1', os.RTLD_GLOBAL).omp_get_max_threads()\n"
    code += "print(len(os.sched_getaffinity(0)), qj.get_num_threads())"
    free, pinned = (
        python(code, **v).communicate()[0].split() for v in ({}, {"OMP_PROC_BIND": "close"})
    )
    assert pinned[1] == free[1]


def test_ctrl_c_ends_a_long_quantization():
    code = """
qj.set_num_threads(1)
weight = np.random.default_rng(0).random((1 << 19, 128), np.float32)
print(flush=True)
try:
    while True:
        qj.EmbeddingTable.quantize(weight, "int4", range_method="min_error")
except KeyboardInterrupt:
    print(time.thread_time())
"""
    process = python("import signal\nsignal.signal(2, signal.default_int_handler)\n" + code)
    process.stdout.readline()
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    # The whole call takes tens of seconds of the thread's own time, which no busy host inflates.
    assert float(process.communicate(timeout=300)[0]) < 5
