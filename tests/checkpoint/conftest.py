import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from stylegan.checkpoint import Checkpointer

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("STYLEGAN_CACHE", str(folder))
    return folder


@pytest.fixture
def fill():
    """Save the given steps in a folder. Each has `weights` that are all equal to its step, and a small `ema`."""

    def save_steps(directory, *steps, **settings):
        with Checkpointer(directory, **{"keep": None, **settings}) as checkpointer:
            return [
                checkpointer.save(step, {"weights": np.full(5000, step, np.float32), "ema": np.arange(3)})
                for step in steps
            ]

    return save_steps


@pytest.fixture
def flip():
    """Alter one byte in the middle of a file, which is inside the `weights` of `fill`."""

    def flip_byte(path):
        data = bytearray(Path(path).read_bytes())
        data[len(data) // 2] ^= 1
        Path(path).write_bytes(data)

    return flip_byte


@pytest.fixture
def listing():
    """The names in a folder, but for the lock file."""
    return lambda folder: sorted(path.name for path in Path(folder).iterdir() if path.suffix != ".lock")


@pytest.fixture
def python():
    """Start a script in a real process, with its output piped. It is killed after the test if it still runs."""
    processes = []

    def start(script, *arguments, wrapper=(), **environment):
        process = subprocess.Popen(
            [*wrapper, sys.executable, "-u", "-c", textwrap.dedent(script), *map(str, arguments)],
            env={**os.environ, "PYTHONPATH": str(REPOSITORY), "JAX_PLATFORMS": "cpu", **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        processes.append(process)
        return process

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def run_python(python):
    """Run a script to a successful end, and return what it printed."""

    def run(script, *arguments, **options):
        process = python(script, *arguments, **options)
        output, errors = process.communicate(timeout=300)
        assert process.returncode == 0, errors
        return output

    return run
