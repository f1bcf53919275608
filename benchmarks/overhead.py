"""What `train.py` costs beyond its steps: the wait for the first one, cold and on a restart, and its speed.

    python benchmarks/overhead.py

It trains the quickstart, whose short steps make any overhead count most. The trainer, with its data, logs, previews
and checkpoints, takes turns with a loop of bare steps on one batch.
Any further flag goes to the trainer.
"""

import argparse
import json
import os
import shlex
import signal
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

_TURN_SECONDS, _BARE_STEPS_A_TURN, _FIRST_STEPS = 2, 16, 10  # R1 comes once in 16 steps.


class Trainer(subprocess.Popen[bytes]):
    """The quickstart, from wherever it was up to `steps`."""

    def __init__(self, folder: Path, steps: int, flags: list[str]) -> None:
        self._metrics, self._started = folder / "metrics.jsonl", time.time()
        self._before = self.last_row()
        command = [sys.executable, "-m", "stylegan", "train", "--config", "quickstart", "--run_dir", str(folder)]
        super().__init__([*command, *flags, "--train.steps", str(steps)], stderr=subprocess.DEVNULL)

    def last_row(self) -> dict[str, float]:
        lines = self._metrics.read_text().split("\n")[:-1] if self._metrics.exists() else []
        return json.loads(lines[-1]) if lines else {"step": 0, "time": 0}

    def progress(self) -> tuple[float, float]:
        """The steps of this start so far, and their seconds by the trainer's clock."""
        row = self.last_row()
        return row["step"] - self._before["step"], row["time"] - self._before["time"]

    def seconds_to_first_step(self) -> float:
        """Waits for the first row."""
        while not self.progress()[0]:
            if self.poll():
                sys.exit(f"The trainer failed: {shlex.join(map(str, self.args))}")
            time.sleep(0.05)
        return time.time() - self._started - self.progress()[1]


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


def ratio_to_bare_steps(trainer: Trainer, steps: int, bare: Callable[[int], float]) -> float:
    """The trainer is frozen during the bare turns, which are short so that both meet the same drift in speed."""
    turns, frozen = [], 0.0
    while trainer.poll() is None:
        time.sleep(_TURN_SECONDS)
        trainer.send_signal(signal.SIGSTOP)
        started = time.perf_counter()
        try:
            if trainer.progress()[0] < steps:
                turns.append(bare(_BARE_STEPS_A_TURN))
                frozen += time.perf_counter() - started
        finally:
            trainer.send_signal(signal.SIGCONT)
    taken, seconds = trainer.progress()
    return (seconds - frozen) / taken / (statistics.mean(turns) / _BARE_STEPS_A_TURN)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=500, help="in each round, which is a restart")
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["STYLEGAN_CACHE"], folder = scratch, Path(scratch) / "run"
        with Trainer(folder, _FIRST_STEPS, flags) as trainer:
            print(f"First step, cold: {trainer.seconds_to_first_step():.1f} s")
        bare, restarts, ratios = bare_loop(), [], []
        for number in range(1, options.rounds + 1):
            with Trainer(folder, _FIRST_STEPS + number * options.steps, flags) as trainer:
                restarts.append(trainer.seconds_to_first_step())
                ratios.append(ratio_to_bare_steps(trainer, options.steps, bare))
    for name, values in (("First step on a restart, s", restarts), ("Time of train.py / bare steps", ratios)):
        print(f"{name}: median {statistics.median(values):.3f}, from {min(values):.3f} to {max(values):.3f}")


if __name__ == "__main__":
    main()
