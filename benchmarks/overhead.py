"""What `train.py` costs beyond its steps: the wait for the first one, cold and on a restart, and its speed.

    python benchmarks/overhead.py

It trains the quickstart, whose short steps make any overhead count most. The trainer, with its data, logs, previews
and checkpoints, takes turns with a loop of bare steps on one batch.
Any further flag goes to the trainer.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax

from stylegan import load_config, parallel, runtime
from stylegan.config import keys
from stylegan.data import batches
from stylegan.gan.config import Hyperparameters, StepConfig
from stylegan.gan.initialization import initial_state
from stylegan.gan.step import TrainingStep
from stylegan.training.resolved_config import resolve


def run_trainer(folder: Path, steps: int, flags: list[str], trained: float = 0) -> tuple[float, float]:
    """Train up to `steps`. Returns the seconds until training began, and `trained` plus those of training."""
    command = [sys.executable, "-m", "stylegan", "train", "--config", "quickstart", "--run_dir", str(folder)]
    started = time.time()
    subprocess.run([*command, *flags, "--train.steps", str(steps)], check=True, stderr=subprocess.DEVNULL)
    last_row = json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])
    until_last_row = (folder / "metrics.jsonl").stat().st_mtime - started
    return until_last_row - (last_row["time"] - trained), last_row["time"]


def bare_loop() -> Callable[[int], float]:
    """A function that takes so many steps, and returns the seconds."""
    runtime.reuse_freed_memory()
    runtime.cache_compilations()
    config, dataset = resolve(keys.values_of(load_config("quickstart")))
    step_config = StepConfig.from_config(config, dataset.info.label_dim)
    with batches(dataset, seed=0, start=0, batch=step_config.batch, mirror=False) as stream:
        batch = next(stream)
    take_step = TrainingStep(step_config, Hyperparameters.from_config(config))
    state = take_step(parallel.replicate(initial_state(step_config, seed=0)), batch, 0)

    def run(steps: int) -> float:
        nonlocal state
        started = time.perf_counter()
        for step in range(steps):
            state = take_step(state, batch, step)
        jax.block_until_ready(state)
        return time.perf_counter() - started

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=250, help="in each turn")
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["STYLEGAN_CACHE"], folder = scratch, Path(scratch) / "run"
        cold, trained = run_trainer(folder, options.steps, flags)
        bare, restarts, ratios = bare_loop(), [], []
        for turn in range(2, options.rounds + 2):
            wait, total = run_trainer(folder, turn * options.steps, flags, trained)
            restarts.append(wait)
            ratios.append((total - trained) / bare(options.steps))
            trained = total
    print(f"First step, cold: {cold:.1f} s")
    for name, values in (("First step on a restart, s", restarts), ("Time of train.py / bare steps", ratios)):
        print(f"{name}: median {statistics.median(values):.2f}, from {min(values):.2f} to {max(values):.2f}")


if __name__ == "__main__":
    main()
