"""Runs the command-line tool."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np

TOOL = Path(os.environ["QUANTJIT_TOOL"])


def run(*arguments, program=TOOL, **options):
    return subprocess.run(
        [program, *map(str, arguments)], capture_output=True, text=True, **options
    )


def result_of(*arguments):
    process = run(*arguments, "--json")
    assert (process.returncode, process.stderr) == (0, "")
    return json.loads(process.stdout)


def gaussians(*shape):
    return np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
