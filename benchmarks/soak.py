"""Put a real run through faults at random, and check that it ends in the same bits as one that met none.

    python benchmarks/soak.py --faults 300 --dir soak

The run keeps its checkpoints in a bucket, on moto's S3 server in this process. The faults are SIGKILL, SIGTERM, a
flipped byte in a checkpoint, a full disk, a frozen or refusing store, and a deleted run folder. The three that last
may overlap the others. Run the same command again to continue a soak that was cut off. It needs Linux.
"""

import argparse
import collections
import contextlib
import json
import logging
import multiprocessing
import os
import pickle
import random
import resource
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from soak_store import Store

import stylegan
from stylegan.checkpoint import read_checkpoint

TIMINGS = "time", "time/saving", "images/s"
SETTINGS = {
    "data": {"path": "fashion-mnist-2k", "resolution": 8},
    "model": {"z_dim": 8, "w_dim": 8, "mapping_layers": 1, "channel_base": 64, "channel_max": 8},
    "train": {"batch": 8, "r1_gamma": 0, "pl_weight": 0, "style_mixing": 0},  # Each start traces the step again.
    "augment": {"mode": "none"},
    "checkpoint": {"every_steps": 11, "timeout_seconds": 3, "snapshots": 5},
    "log": {"every_steps": 1, "preview_steps": 25},
}
LASTING = "full disk", "frozen store", "refusing store"
ENDING = "SIGKILL", "SIGTERM", "deleted run folder"
KINDS = *ENDING, *(*LASTING, "flipped byte") * 6
STEP_SECONDS = 0.15  # Steps as slow as a large model's, so that faults fall among the saves and not after thousands.
CALM_SECONDS = 4  # now and then, so that saves reach the bucket and the run gets on
# Trainers are forked from a process that has done the imports, but has not started JAX.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["__main__", "stylegan.training.trainer", "s3fs"])


class Pace(stylegan.Callback):
    def __init__(self, reached: Any, pause: float) -> None:
        self.reached, self.pause = reached, pause

    def on_step(self, step: int) -> None:
        self.reached.value = step
        time.sleep(self.pause)


def train(settings: dict[str, Any], pace: Pace, console: Any) -> None:
    os.dup2(console.fileno(), 2)  # A pipe, since a file would be full along with the disk.
    sys.dont_write_bytecode = True  # Python would leave it cut short.
    try:
        stylegan.train(stylegan.load_config("auto", SETTINGS | settings), callbacks=[pace])
    except stylegan.StyleGANError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)


class Soak:
    def __init__(self, folder: Path, store: Store, seed: int) -> None:
        self.run, self.store, self.log = folder / "run", store, (folder / "trainers.log").open("ab", buffering=0)
        self.rng, self.counts, self.active = random.Random(seed), collections.Counter[str](), set[str]()
        self.reached, self.furthest, self.slowest_stop = PROCESSES.RawValue("i", 0), 0, 0.0
        self.trainer: Any = None
        self.may_give_up = False  # A trainer with nowhere to save, or none to start from, is meant to.
        self.reader, self.console = PROCESSES.Pipe(duplex=False)
        threading.Thread(target=self._copy_console, daemon=True).start()

    def one_fault(self) -> None:
        kind = self.rng.choice([each for each in KINDS if each not in self.active])
        is_training = self.trainer and self.trainer.is_alive()
        if not is_training and self.active and kind != "flipped byte":
            return
        if kind != "flipped byte":
            self._ensure_training(for_sure=kind != "SIGKILL" or self.rng.random() > 0.2)
        elif not self._flip_a_byte():
            return
        self.log.write(f"--- {kind} at step {self.reached.value}\n".encode())
        if kind in LASTING:
            with self._lasting(kind):
                time.sleep(self.rng.uniform(0.3, 4 if kind == "frozen store" else 1.5))
                if self.rng.random() < 0.4:
                    self.one_fault()
        elif kind in ENDING:
            time.sleep(self.rng.uniform(0, 1))
            self._terminate() if kind == "SIGTERM" else self.kill()
            if kind == "deleted run folder":
                shutil.rmtree(self.run)
        self.counts[kind] += 1
        self.furthest = max(self.furthest, self.reached.value)

    def kill(self) -> None:
        if self.trainer:
            self.trainer.kill()
            self.trainer.join()
        self.trainer = None

    def finish(self, run: Path, steps: int, bucket: str | None) -> dict[str, Any]:
        """Train to the end. Returns the checkpoint's leaves outside `meta` and `config`, the metrics and pictures."""
        self._start({"run_dir": str(run), "train.steps": steps, "checkpoint.dir": bucket}, pause=0)
        self.trainer.join()
        if self.trainer.exitcode:
            sys.exit(f"The trainer failed. See {self.log.name}.")
        saved = read_checkpoint(bucket or run, ignore=["meta", "config"])
        rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        leaves = jax.tree.leaves_with_path(saved)
        return {
            **{jax.tree_util.keystr(path): np.asarray(leaf).tobytes() for path, leaf in leaves},
            **{f"metrics line {n}": row | dict.fromkeys(TIMINGS) for n, row in enumerate(rows, 1)},
            **{path.name: path.read_bytes() for path in run.glob("samples/*")},
            "temporary files": list(run.rglob("*.partial")),
        }

    def _ensure_training(self, *, for_sure: bool) -> None:
        if self.trainer and self.trainer.is_alive():
            return
        if self.trainer and not (self.may_give_up and self.trainer.exitcode in (1, 75)):
            sys.exit(f"The trainer ended by itself, with status {self.trainer.exitcode}. See {self.log.name}.")
        self.counts["starts"] += 1
        self.reached.value, self.may_give_up = 0, False
        self._start({"run_dir": str(self.run), "train.steps": 10**9, "checkpoint.dir": self.store.url}, STEP_SECONDS)
        if not for_sure:
            return time.sleep(self.rng.uniform(0, 3))
        while not self.reached.value:
            if not self.trainer.is_alive():
                self.may_give_up = self.trainer.exitcode == 75  # A busy machine can miss the store's time limit.
                return self._ensure_training(for_sure=True)
            time.sleep(0.05)

    def _start(self, settings: dict[str, Any], pause: float) -> None:
        self.trainer = PROCESSES.Process(target=train, args=(settings, Pace(self.reached, pause), self.console))
        self.trainer.start()

    def _terminate(self) -> None:
        """It must exit 75 within a minute, and with its last step saved unless it had nowhere to put it."""
        trainer, self.trainer, began = self.trainer, None, time.monotonic()
        trainer.terminate()
        trainer.join(60)
        self.slowest_stop = max(self.slowest_stop, time.monotonic() - began)
        name = f"ckpt_{self.reached.value}.pickle"
        is_saved = (self.run / "unsent" / name).exists() or name in self.store.objects()
        if trainer.is_alive() or not (self.may_give_up or (trainer.exitcode == 75 and is_saved)):
            trainer.kill()
            sys.exit(f"After SIGTERM the status was {trainer.exitcode}, and {name} saved: {is_saved}.")

    @contextlib.contextmanager
    def _lasting(self, kind: str) -> Iterator[None]:
        def limit_files(size: int) -> None:
            if self.trainer and self.trainer.is_alive():
                with contextlib.suppress(ProcessLookupError):
                    resource.prlimit(self.trainer.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

        self.active.add(kind)
        # A store that has just come back may still be busy with a call from before.
        self.may_give_up |= "full disk" in self.active and (len(self.active) > 1 or self.store.was_down_lately())
        if kind == "full disk":
            limit_files(self.rng.choice([0, self.rng.randrange(20_000)]))
            yield
            limit_files(resource.RLIM_INFINITY)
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

    def _copy_console(self) -> None:
        while text := os.read(self.reader.fileno(), 2**16):
            self.log.write(text)


def step_of(name: str) -> int:
    number = Path(name).name.removeprefix("ckpt_").removesuffix(".pickle")
    return int(number) if number.isdigit() else 0


def is_whole(content: bytes) -> bool:
    with tempfile.NamedTemporaryFile() as file, contextlib.suppress(stylegan.InputError):
        Path(file.name).write_bytes(content)
        return bool(read_checkpoint(file.name))
    return False


def soak(folder: Path, faults: int, seed: int) -> bool:
    progress = folder / "progress.pickle"
    objects, counts, furthest, slowest = pickle.loads(progress.read_bytes()) if progress.exists() else ({}, {}, 0, 0)
    shutil.rmtree(folder / "run", ignore_errors=True)  # It may be ahead of the bucket that was kept.
    trial = Soak(folder, Store(objects), seed + sum(counts.values()))
    trial.counts.update(counts)
    trial.furthest, trial.slowest_stop = furthest, slowest
    try:
        while (done := trial.counts.total() - trial.counts["starts"]) < faults:
            print(f"{done} faults, step {trial.furthest}", file=sys.stderr, flush=True)
            trial.one_fault()
            if trial.trainer and trial.rng.random() < 0.15:
                time.sleep(CALM_SECONDS)
            if trial.trainer is None:
                kept = trial.store.objects(), trial.counts, trial.furthest, trial.slowest_stop
                progress.with_suffix(".new").write_bytes(pickle.dumps(kept))
                progress.with_suffix(".new").replace(progress)
        trial.kill()
        steps = max(trial.furthest, trial.reached.value) + 10
        ours = trial.finish(trial.run, steps, trial.store.url)
        shutil.rmtree(folder / "undisturbed", ignore_errors=True)
        theirs = trial.finish(folder / "undisturbed", steps, None)
    finally:
        trial.kill()
    different = sorted(key for key in ours.keys() | theirs.keys() if ours.get(key) != theirs.get(key))
    starts, kinds = trial.counts.pop("starts"), ", ".join(f"{n} {kind}" for kind, n in trial.counts.most_common())
    print(f"{done} faults over {steps} steps and {starts} starts: {kinds}.")
    print(f"The slowest exit after SIGTERM took {trial.slowest_stop:.1f} s.")
    print(f"Of {len(theirs)} leaves, lines and pictures, {len(different)} differ.", *different[:10], sep="\n")
    return not different


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0, help="chooses the faults and their moments")
    parser.add_argument("--dir", type=Path, required=True, help="for the two runs, their log and the soak's progress")
    options = parser.parse_args()
    options.dir.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("JAX_NUM_CPU_DEVICES", "1")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the trainer is ended too
    return not soak(options.dir.absolute(), options.faults, options.seed)


if __name__ == "__main__":
    sys.exit(main())
