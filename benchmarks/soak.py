"""Put a real run through faults at random, and check that it ends in the same bits as one that met none.

    python benchmarks/soak.py --faults 1000 --dir soak

The run has the real step, with both penalties and ADA, and keeps its checkpoints in a bucket on moto's S3 server in
this process. The faults are signals, a flipped byte in a checkpoint, a full disk, a frozen or refusing store, and a
deleted run folder. The three that last may overlap the others. Run the same command again to continue a soak that
was cut off. It needs Linux.
"""

import argparse
import collections
import contextlib
import json
import logging
import os
import pickle
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from soak_store import Store
from soak_trainer import STOPPING, Trainer

import stylegan
from stylegan.checkpoint import kept_in, read_checkpoint
from stylegan.run_files import preview_step

TIMINGS = "time", "time/saving", "images/s"
LASTING = "full disk", "frozen store", "refusing store"
OTHER_FAULTS = "deleted run folder", *["flipped byte"] * 2, *LASTING * 6
STEP_SECONDS = 0.1  # Steps as slow as a large model's, so that faults fall among the saves and not after thousands.
CALM_SECONDS = 2  # now and then, so that saves reach the bucket and the run gets on


class Soak:
    def __init__(self, options: argparse.Namespace, store: Store, counts: dict[str, int]) -> None:
        self.options, self.store, self.counts = options, store, collections.Counter(counts)
        self.run, self.trainer = options.dir / "run", Trainer(options.dir / "trainers.log", is_plain=options.plain)
        self.rng, self.active = random.Random(options.seed + self.counts.total()), set[str]()
        self.starts, self.furthest, self.slowest_stop = 0, 0, 0.0
        self.has_been_stopped = True
        self.may_give_up = False  # A trainer with nowhere to save, or none to start from, is meant to.

    def one_fault(self) -> None:
        kind = self._next_kind()
        if self.trainer.status is not None and self.active and kind != "flipped byte":
            return
        if kind != "flipped byte":
            self._ensure_training(for_sure=kind != "SIGKILL" or self.rng.random() > 0.2)
        elif not self._flip_a_byte():
            return
        self.trainer.log.write(f"--- {kind} at step {self.trainer.step}\n".encode())
        self.counts[kind] += 1
        if kind in LASTING:
            outlasts_the_time_limit = kind == "frozen store" and self.rng.random() < 0.15
            with self._lasting(kind):
                time.sleep(3.5 if outlasts_the_time_limit else self.rng.uniform(0.1, 0.8))
                if self.rng.random() < 0.3:
                    self.one_fault()
        elif kind != "flipped byte":
            time.sleep(self.rng.uniform(0, 0.8))
            self.has_been_stopped = True
            if kind == "SIGKILL":
                self.trainer.kill()
            else:
                self._stop(signal.Signals.__members__.get(kind, signal.SIGTERM))
            if kind == "deleted run folder":
                shutil.rmtree(self.run)
        self.furthest = max(self.furthest, self.trainer.step)

    def finish(self, run: Path, steps: int, bucket: str | None) -> dict[str, Any]:
        """Train to the end in a new process. Returns the metrics, the pictures and the checkpoint's leaves."""
        self.trainer.kill()
        self.trainer.start({"run_dir": str(run), "train.steps": steps, "checkpoint.dir": bucket}, pause=0)
        while (status := self.trainer.wait()) == 75:  # A busy machine can miss the store's time limit.
            self.trainer.start({"run_dir": str(run), "train.steps": steps, "checkpoint.dir": bucket}, pause=0)
        if status:
            sys.exit(f"The trainer failed. See {self.trainer.log.name}.")
        saved = read_checkpoint(bucket or run, ignore=["meta", "config"])
        rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        leaves = jax.tree.leaves_with_path(saved)
        return {
            **{jax.tree_util.keystr(path): np.asarray(leaf).tobytes() for path, leaf in leaves},
            **{f"metrics line {n}": row | dict.fromkeys(TIMINGS) for n, row in enumerate(rows, 1)},
            **{path.name: path.read_bytes() for path in run.glob("samples/*")},
            "temporary files": list(run.rglob("*.partial")),
        }

    def _next_kind(self) -> str:
        """Signals are drawn whenever they have fallen behind their share."""
        signals = sum(count for kind, count in self.counts.items() if kind.startswith("SIG"))
        is_behind = signals < self.options.signals * (self.counts.total() + 4)
        if self.rng.random() > (0.7 if is_behind else 0):
            return self.rng.choice([each for each in OTHER_FAULTS if each not in self.active])
        return "SIGKILL" if self.rng.random() < self.options.kills else self.rng.choice(list(STOPPING)).name

    def _ensure_training(self, *, for_sure: bool) -> None:
        if (status := self.trainer.status) is None:
            return
        if not (self.has_been_stopped or (self.may_give_up and status in (1, 75))):
            sys.exit(f"The trainer ended by itself, with status {status}. See {self.trainer.log.name}.")
        self.starts, self.may_give_up, self.has_been_stopped = self.starts + 1, False, False
        settings = {"run_dir": str(self.run), "train.steps": 10**9, "checkpoint.dir": self.store.url}
        self.trainer.start(settings, STEP_SECONDS)
        if not for_sure:
            return time.sleep(self.rng.uniform(0, 1.5))
        while not self.trainer.step:
            if self.trainer.status is not None:
                self.may_give_up = self.trainer.status == 75  # A busy machine can miss the store's time limit.
                return self._ensure_training(for_sure=True)
            time.sleep(0.05)

    def _stop(self, number: signal.Signals) -> None:
        """The start must end within a minute, and with its last step saved unless it had nowhere to put it."""
        began = time.monotonic()
        self.trainer.send_signal(number)
        status = self.trainer.wait(60)
        self.slowest_stop = max(self.slowest_stop, time.monotonic() - began)
        name = f"ckpt_{self.trainer.step}.pickle"
        is_saved = (self.run / "unsent" / name).exists() or name in self.store.objects()
        if status is None or not (self.may_give_up or (status == STOPPING[number] and is_saved)):
            sys.exit(f"After {number.name} the status was {status}, and {name} saved: {is_saved}.")

    @contextlib.contextmanager
    def _lasting(self, kind: str) -> Iterator[None]:
        self.active.add(kind)
        # A store that has just come back may still be busy with a call from before.
        self.may_give_up |= "full disk" in self.active and (len(self.active) > 1 or self.store.was_down_lately())
        if kind == "full disk":
            self.trainer.limit_files(self.rng.choice([0, self.rng.randrange(20_000)]))
            yield
            self.trainer.limit_files(resource.RLIM_INFINITY)
        else:
            how = "frozen" if kind == "frozen store" else self.rng.choice(["closed", "busy"])
            with self.store.being(how):
                yield
        self.active.remove(kind)

    def _flip_a_byte(self) -> bool:
        """In the newest checkpoint here or in the bucket, as long as the bucket has a whole one besides."""
        stored = {name: content for name, content in self.store.objects().items() if step_of(name)}
        names = [*stored, *(str(path) for path in self.run.glob("unsent/ckpt_*.pickle"))]
        victim = max(names, key=step_of, default="")
        if not any(step_of(name) < step_of(victim) and is_whole(content) for name, content in stored.items()):
            return False
        with contextlib.suppress(FileNotFoundError):
            content = bytearray(stored.get(victim) or Path(victim).read_bytes())
            content[self.rng.randrange(len(content))] ^= 1 << self.rng.randrange(8)
            if victim in stored:
                self.store.put(victim, bytes(content))
            else:
                with Path(victim).open("r+b") as file:
                    file.write(content)
            return True
        return False


def step_of(name: str) -> int:
    number = Path(name).name.removeprefix("ckpt_").removesuffix(".pickle")
    return int(number) if number.isdigit() else 0


def is_whole(content: bytes) -> bool:
    with tempfile.NamedTemporaryFile() as file, contextlib.suppress(stylegan.InputError):
        Path(file.name).write_bytes(content)
        return bool(read_checkpoint(file.name))
    return False


def soak(options: argparse.Namespace) -> bool:
    folder, progress = options.dir, options.dir / "progress.pickle"
    objects, counts, tally = pickle.loads(progress.read_bytes()) if progress.exists() else ({}, {}, (0, 0, 0, 0, 0))
    shutil.rmtree(folder / "run", ignore_errors=True)  # It may be ahead of the bucket that was kept.
    trial = Soak(options, Store(objects), counts)
    trainer = trial.trainer
    trial.starts, trial.furthest, trial.slowest_stop, trainer.processes, trainer.cpu_seconds = tally
    try:
        while (done := trial.counts.total()) < options.faults:
            print(f"{done} faults, step {trial.furthest}", file=sys.stderr, flush=True)
            trial.one_fault()
            if trainer.status is not None:
                cpu_seconds = trainer.cpu_seconds + time.process_time()
                tally = trial.starts, trial.furthest, trial.slowest_stop, trainer.processes, cpu_seconds
                progress.with_suffix(".new").write_bytes(pickle.dumps((trial.store.objects(), trial.counts, tally)))
                progress.with_suffix(".new").replace(progress)
            elif trial.rng.random() < 0.1:
                time.sleep(CALM_SECONDS)
        trainer.kill()
        steps = max(trial.furthest, trainer.step) + 10
        ours = trial.finish(trial.run, steps, trial.store.url)
        shutil.rmtree(folder / "undisturbed", ignore_errors=True)
        theirs = trial.finish(folder / "undisturbed", steps, None)
    finally:
        trainer.kill()
    # Faults change the order in which snapshots arrive, and so which stay. Each keeps its preview from thinning.
    for run, files, others in ((trial.run, ours, theirs), (folder / "undisturbed", theirs, ours)):
        snapshots = {each.step for each in kept_in(run) if not each.can_resume}
        for name in files.keys() - others.keys():
            if preview_step(name) in snapshots:
                del files[name]
    different = sorted(key for key in ours.keys() | theirs.keys() if ours.get(key) != theirs.get(key))
    kinds = ", ".join(f"{count} {kind}" for kind, count in trial.counts.most_common())
    print(f"{done} faults over {steps} steps, {trial.starts} starts and {trainer.processes} processes: {kinds}.")
    print(f"The slowest exit after a signal took {trial.slowest_stop:.1f} s.")
    print(f"All of it took {trainer.cpu_seconds + time.process_time():.0f} CPU seconds.")
    print(f"Of {len(theirs)} leaves, lines and pictures, {len(different)} differ.", *different[:10], sep="\n")
    return not different


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--signals", type=float, default=0.21, help="the share of the faults that are signals")
    parser.add_argument("--kills", type=float, default=0.15, help="the share of those that are SIGKILL")
    parser.add_argument("--plain", action="store_true", help="leave out the penalties and ADA, for a quicker check")
    parser.add_argument("--seed", type=int, default=0, help="chooses the faults and their moments")
    parser.add_argument("--dir", type=Path, required=True, help="for the two runs, their log and the soak's progress")
    options = parser.parse_args()
    options.dir = options.dir.absolute()
    options.dir.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("JAX_NUM_CPU_DEVICES", "1")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the trainer is ended too
    return not soak(options)


if __name__ == "__main__":
    sys.exit(main())
