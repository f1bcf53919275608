"""The one tiny run that the tests share, so that its step is compiled once for each number of devices."""

import contextlib
import json
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
import yaml
from PIL import Image

import stylegan
from stylegan.config.derive import derive
from stylegan.gan.config import Hyperparameters
from stylegan.gan.from_config import step_config_of
from tests import forking
from tests.fake import faking

REPOSITORY = Path(__file__).parents[1]
CLASSES = "daisy", "rose"
# 22 images in batches of 8: most epochs end in the middle of a batch.
CONFIG = {
    "run_dir": "my run [1]",
    "data": {"path": "images", "resolution": 8, "mirror": True},
    "model": {"z_dim": 8, "w_dim": 8, "d_mapping_layers": 1, "channel_base": 64, "channel_max": 8},
    "train": {"steps": 20, "batch": 8},
    "augment": {"p": 0.5, "kimg": 1},
    "log": {"every_steps": 1},
}
AS_FORMAT_1 = {"model.d_mapping_layers": 8}  # With this, the model is that of tests/fixtures/format1.
PATIENCE_SECONDS = 600
TIMINGS = "time", "time/saving", "images/s"


def slow(*values):
    """One slow case of a parametrised test."""
    return pytest.param(*values, marks=pytest.mark.slow)


def tiny_step():
    """The tiny run's StepConfig and Hyperparameters."""
    config = derive(stylegan.load_config("auto", CONFIG | {"data.channels": 3}), 1)
    return step_config_of(config, label_dim=2), Hyperparameters.from_config(config)


def environment(devices):
    path = os.pathsep.join(filter(None, [str(REPOSITORY), os.environ.get("PYTHONPATH")]))
    python = {"PYTHONPATH": path, "PYTHONUNBUFFERED": ""}  # Buffers can lose or block a message, so they are on.
    return os.environ | python | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}


def limiting_files(size):
    """The first line of a script, after which no file may grow past `size`. Python would cut its bytecode short."""
    limit = f"resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))"
    return f"import resource, sys; sys.dont_write_bytecode = True; {limit}\n"


def leaves(checkpoint):
    """Every decoded leaf outside `meta` and `config`, read as a user without this package would read it."""
    saved = pickle.loads(Path(checkpoint).read_bytes())
    del saved["meta"], saved["config"]
    return {
        jax.tree_util.keystr(path): (leaf.dtype, leaf.shape, leaf.tobytes()) if isinstance(leaf, np.ndarray) else leaf
        for path, leaf in jax.tree.leaves_with_path(saved)
    }


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class At(stylegan.Callback):
    """Does something after some of the steps."""

    def __init__(self, actions):
        self.actions = actions

    def on_step(self, step):
        self.actions.get(step, lambda: None)()


class Workplace:
    """A user's folder with images and a config file. The run folder is relative, and its name is awkward.

    With `fake`, its trainer takes the step of `tests/fake.py`, and so starts several times sooner.
    """

    def __init__(self, path, devices=2, fake=False):
        self.path, self.devices, self.fake, self.run = path, devices, fake, path / CONFIG["run_dir"]
        if (path / "tiny.yaml").exists():
            return
        rng = np.random.RandomState(0)
        for number in range(22):
            file = path / "images" / CLASSES[number % 2] / f"{number:02}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.randint(0, 256, (8, 8, 3)).astype(np.uint8)).save(file)
        (path / "tiny.yaml").write_text(yaml.safe_dump(CONFIG))

    def checkpoint(self, step):
        return self.run / "checkpoints" / f"ckpt_{step}.pickle"

    def steps_saved(self):
        return sorted(int(path.stem.removeprefix("ckpt_")) for path in self.run.glob("checkpoints/ckpt_[0-9]*.pickle"))

    def rows(self):
        """The whole lines of metrics.jsonl, without their timings."""
        file = self.run / "metrics.jsonl"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [{k: v for k, v in json.loads(line).items() if k not in TIMINGS} for line in lines]

    def files(self):
        return contents(self.run)

    def train_here(self, overrides=None, **options):
        """In this process, which has two devices."""
        with contextlib.chdir(self.path), faking() if self.fake else contextlib.nullcontext():
            return stylegan.train(stylegan.load_config("tiny.yaml", overrides), **options)

    def train(self, *flags, **options):
        """Run train.py to its end. Returns the exit status and all that it printed."""
        with self.training(*flags, **options) as process:
            return process.finish()

    @contextlib.contextmanager
    def training(self, *flags, env=None, wrapper=(), **options):
        script = ["-m", "tests.fake"] if self.fake else [REPOSITORY / "train.py"]
        command = [*wrapper, sys.executable, *script, "--config", "tiny.yaml", *map(str, flags)]
        place = {"cwd": self.path, "env": environment(self.devices) | (env or {})}
        if self.fake and not wrapper and not options and forking.VARIABLES.issuperset(env or ()):
            process = ForkedTrainer(command, **place)
        else:
            piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            process = FreshTrainer(command, process_group=0, **place, **piped | options)
        with process:
            try:
                yield process
            finally:
                # The whole group, since the trainer may be the child of a wrapper.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


class Trainer:
    printed = ""

    def read_until(self, text):
        while text not in self.printed:
            line = self.stdout.readline()
            assert line, f"The trainer ended without saying {text!r}:\n{self.printed}"
            self.printed += line

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert self.poll() is None and time.monotonic() < deadline, self.finish()
            time.sleep(0.002)

    def finish(self):
        self.printed += self.stdout.read() if self.stdout and not self.stdout.closed else ""
        assert "Traceback" not in self.printed, self.printed
        return self.wait(PATIENCE_SECONDS), self.printed


class FreshTrainer(Trainer, subprocess.Popen):
    """In a new interpreter, with its own imports, hash seed and way out."""


class ForkedTrainer(Trainer, forking.Forked):
    """Some seconds sooner."""
