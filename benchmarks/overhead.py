"""What the commands cost beyond their steps: the wait at a first start and at a restart, and the trainer's speed.

    python benchmarks/overhead.py
    python benchmarks/overhead.py --config fast --data.path DATA --data.resolution 64 --earlier DIR --steps 0

It measures `train` up to its first step, and the whole of `generate`, with an empty cache and then with a full one.
With --earlier, another checkout takes turns with this one. Then the trainer, with its data, logs, previews and
checkpoints, takes turns with a loop of bare steps on one batch. Any further flag goes to the trainer.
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
from typing import NamedTuple

import jax
import psutil

from stylegan import load_config, parallel, runtime
from stylegan.config import keys
from stylegan.data import batches
from stylegan.gan.config import Hyperparameters
from stylegan.gan.from_config import step_config_of
from stylegan.gan.initialization import initial_state
from stylegan.gan.step import TrainingStep
from stylegan.training.resolved_config import resolve

_TURN_SECONDS, _BARE_STEPS_A_TURN = 2, 16  # R1 comes once in 16 steps.


class Cost(NamedTuple):
    cpu_seconds: float  # user and system, of all threads
    peak_megabytes: float


class Command(subprocess.Popen[bytes]):
    """A command of the package in `checkout`, which keeps its cache in `folder`."""

    def __init__(self, checkout: Path, folder: Path, *words: str | Path) -> None:
        env = os.environ | {"PYTHONPATH": str(checkout), "STYLEGAN_CACHE": str(folder / "cache")}
        super().__init__([sys.executable, "-P", "-m", "stylegan", *words], env=env, stderr=subprocess.DEVNULL)

    def cost(self, *, wait: bool = False) -> Cost | None:
        """What the command has cost, or None if it is still running."""
        ended, status, usage = os.wait4(self.pid, 0 if wait else os.WNOHANG)
        if not ended:
            return None
        self.returncode = os.waitstatus_to_exitcode(status)
        if self.returncode not in (0, 75):
            self.fail()
        return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)

    def fail(self) -> None:
        sys.exit(f"This failed: {shlex.join(map(str, self.args))}")


class Trainer(Command):
    """The run in `folder`, from wherever it was."""

    def __init__(self, checkout: Path, folder: Path, *flags: str) -> None:
        self._metrics = folder / "run" / "metrics.jsonl"
        self._before = last_row(self._metrics)
        super().__init__(checkout, folder, "train", "--run_dir", folder / "run", *flags)

    def progress(self) -> tuple[float, float]:
        """The steps of this start so far, and their seconds by the trainer's clock."""
        row = last_row(self._metrics)
        return row["step"] - self._before["step"], row["time"] - self._before["time"]

    def has_stepped(self) -> bool:
        has_ended = self.poll() is not None
        if not (steps := self.progress()[0]) and has_ended:
            self.fail()
        return bool(steps)

    def cost(self, *, wait: bool = False) -> Cost | None:
        """The cost of the first step, or None before it. This stops the trainer, and the peak includes its save."""
        if not self.has_stepped():
            return None
        cpu = psutil.Process(self.pid).cpu_times()
        self.terminate()
        return super().cost(wait=True)._replace(cpu_seconds=cpu.user + cpu.system)


def last_row(metrics: Path) -> dict[str, float]:
    lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
    return json.loads(lines[-1]) if lines else {"step": 0, "time": 0}


def in_turns(start: Callable[[str], Command], names: list[str]) -> dict[str, Cost]:
    """Run a command for each name. All but one are frozen at any time, so that they meet the same drift in speed."""
    commands, costs = {}, {}
    while waiting := [name for name in names if name not in costs]:
        for name in waiting:
            command = commands[name] = commands.get(name) or start(name)
            os.kill(command.pid, signal.SIGCONT)
            until = time.monotonic() + _TURN_SECONDS
            while not (cost := command.cost()) and time.monotonic() < until:
                time.sleep(0.02)
            if cost:
                costs[name] = cost
            else:
                os.kill(command.pid, signal.SIGSTOP)
    return costs


def compare_starts(checkouts: dict[str, Path], scratch: Path, flags: list[str], rounds: int) -> None:
    def train(name: str) -> Command:
        return Trainer(checkouts[name], scratch / name, *flags, "--log.every_steps", "1")

    def generate(name: str) -> Command:
        words = "generate", "--network", scratch / name / "run", "--seeds", "0-7", "--outdir", scratch / name / "out"
        return Command(checkouts[name], scratch / name / "generating", *words)

    for start in (train, generate):
        for when in ("nothing cached", *["again"] * rounds):
            costs = in_turns(start, list(checkouts))
            figures = [f"{name} {seconds:.1f} CPU s and {peak:.0f} MB" for name, (seconds, peak) in costs.items()]
            if "earlier" in costs:
                figures.append(f"{costs['earlier'].cpu_seconds / costs['this'].cpu_seconds:.2f} times sooner")
            print(f"{start.__name__}, {when}: {', '.join(figures)}", flush=True)


def bare_loop(run: Path) -> Callable[[int], float]:
    """A function that takes so many steps, and returns the seconds."""
    runtime.reuse_freed_memory()
    runtime.cache_compilations()
    config, dataset = resolve(keys.values_of(load_config(run / "config.yaml")))
    step_config = step_config_of(config, dataset.info.label_dim)
    with batches(dataset, seed=0, start=0, batch=step_config.batch, mirror=False) as stream:
        batch = next(stream)
    take_step = TrainingStep(step_config, Hyperparameters.from_config(config))
    state = take_step(parallel.replicate(initial_state(step_config, seed=0)), batch, 0)

    def take(steps: int) -> float:
        nonlocal state
        started = time.perf_counter()
        for step in range(steps):
            state = take_step(state, batch, step)
        jax.block_until_ready(state)
        return time.perf_counter() - started

    return take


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
    parser.add_argument("--config", default="quickstart", help="Its short steps make any overhead count most.")
    parser.add_argument("--earlier", type=Path, metavar="DIR", help="another checkout of this project")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=500, help="beside bare steps in each round; 0 leaves that out")
    options, flags = parser.parse_known_args()
    flags, this = ["--config", options.config, *flags], Path(__file__).resolve().parents[1]
    checkouts = {"this": this} | ({"earlier": options.earlier.resolve()} if options.earlier else {})
    with tempfile.TemporaryDirectory() as scratch:
        compare_starts(checkouts, Path(scratch), flags, options.rounds)
        if not options.steps:
            return
        folder, ratios = Path(scratch) / "this", []
        os.environ["STYLEGAN_CACHE"] = str(folder / "cache")
        bare = bare_loop(folder / "run")
        for _ in range(options.rounds):
            last = last_row(folder / "run" / "metrics.jsonl")["step"] + options.steps
            with Trainer(this, folder, *flags, "--train.steps", str(last)) as trainer:
                while not trainer.has_stepped():
                    time.sleep(0.05)
                ratios.append(ratio_to_bare_steps(trainer, options.steps, bare))
    spread = f"from {min(ratios):.3f} to {max(ratios):.3f}"
    print(f"Time of train.py / bare steps: median {statistics.median(ratios):.3f}, {spread}")


if __name__ == "__main__":
    main()
