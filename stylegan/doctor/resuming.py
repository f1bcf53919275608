"""Checking that a run resumed in a new process, which compiles afresh, ends bit-identical to an unbroken run."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import dill
import jax
import numpy as np

from stylegan.errors import StyleGANError

_HALFWAY, _END = 12, 20  # Both lazy penalties run in between.
_MOST_MINUTES = 15
_FLAGS = (
    *("--config", "quickstart", "--data.resolution", "16", "--train.steps", str(_END), "--train.pl_weight", "2"),
    *("--augment.mode", "ada", "--augment.p", "0.5", "--train.deterministic", "true"),
    *("--checkpoint.every_steps", str(_HALFWAY)),
)


def differences_after_resume() -> list[str]:
    """Train a small run, resume it from halfway, and return the names of the final checkpoint entries that differ.

    Both runs are subprocesses, so call this before JAX starts in this process and takes the devices.
    """
    with tempfile.TemporaryDirectory() as name:
        unbroken, resumed = Path(name, "unbroken"), Path(name, "resumed")
        expected = _train(unbroken)
        found = _train(resumed, "--checkpoint.resume_from", str(_checkpoint(unbroken, _HALFWAY)))
    return [name for name in expected if name not in ("meta", "config") and _bits(found[name]) != _bits(expected[name])]


def _train(run_dir: Path, *flags: str) -> dict[str, object]:
    command = [sys.executable, "-m", "stylegan", "train", *_FLAGS, "--run_dir", str(run_dir), *flags]
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", "WANDB_MODE": "disabled"}
    try:
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, errors="replace", timeout=60 * _MOST_MINUTES
        )
    except subprocess.TimeoutExpired:
        raise StyleGANError(f"Training {_END} small steps did not end in {_MOST_MINUTES} minutes.") from None
    if result.returncode:
        last_lines = "\n".join(result.stderr.splitlines()[-5:])
        raise StyleGANError(f"Training ended with status {result.returncode}:\n{last_lines}")
    return dill.loads(_checkpoint(run_dir, _END).read_bytes())


def _checkpoint(run_dir: Path, step: int) -> Path:
    return run_dir / "checkpoints" / f"ckpt_{step}.pickle"


def _bits(entry: object) -> list[bytes]:
    return [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(entry)]
