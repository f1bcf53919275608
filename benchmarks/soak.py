"""Kill a real run again and again, and check that it ends in the same bits as one that was never killed.

    python benchmarks/soak.py --kills 100

The run saves at every step. Half of the kills wait for a checkpoint's temporary file, a tenth come during start-up,
and the others come at a random moment of training. Each is SIGKILL.
"""

import argparse
import json
import pickle
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

TIMINGS = "time", "time/saving", "images/s"
EVERY_STEP = "--checkpoint.every_steps", "1", "--log.every_steps", "1", "--log.preview_steps", "5"


class Run:
    def __init__(self, folder: Path, config: str) -> None:
        self.folder, self._log = folder, folder.with_suffix(".log")
        flags = "--config", config, *EVERY_STEP, "--run_dir", str(folder)
        self._command = [sys.executable, "-m", "stylegan", "train", *flags]

    def step(self) -> int:
        return max((int(path.stem[5:]) for path in self.folder.glob("checkpoints/ckpt_*.pickle")), default=0)

    def temporaries(self) -> set[Path]:
        return set(self.folder.glob("checkpoints/.*.partial"))

    def kill_once(self, rng: random.Random) -> bool:
        """Start the trainer and kill it. Returns whether it died in the middle of a save."""
        stale, moment = self.temporaries(), rng.random()
        wanted = self.step() + rng.randint(1, 5)
        process = self._start(steps=10**9)
        try:
            if moment < 0.1:
                time.sleep(rng.uniform(0, 5))
            else:
                while process.poll() is None and self.step() < wanted:
                    time.sleep(0.005)
                if moment < 0.6:
                    while process.poll() is None and not self.temporaries():
                        pass
                else:
                    time.sleep(rng.uniform(0, 0.1))
            if process.poll() is not None:
                sys.exit(f"The trainer ended by itself:\n{self._log.read_text()}")
        finally:
            process.kill()
            process.wait()
        return bool(self.temporaries() - stale)

    def finish(self, steps: int) -> dict[str, Any]:
        """Train to the end. Returns the checkpoint's leaves outside `meta` and `config`, the metrics and pictures."""
        if self._start(steps).wait():
            sys.exit(f"The trainer failed:\n{self._log.read_text()}")
        saved = pickle.loads((self.folder / "checkpoints" / f"ckpt_{steps}.pickle").read_bytes())
        del saved["meta"], saved["config"]
        rows = map(json.loads, (self.folder / "metrics.jsonl").read_text().splitlines())
        return {
            **{
                jax.tree_util.keystr(path): np.asarray(leaf).tobytes()
                for path, leaf in jax.tree.leaves_with_path(saved)
            },
            **{f"metrics line {n}": row | dict.fromkeys(TIMINGS) for n, row in enumerate(rows, 1)},
            **{path.name: path.read_bytes() for path in self.folder.glob("samples/*")},
            "temporary files": self.temporaries(),
        }

    def _start(self, steps: int) -> subprocess.Popen[bytes]:
        with self._log.open("w") as log:
            return subprocess.Popen([*self._command, "--train.steps", str(steps)], stdout=log, stderr=log)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="chooses the moments")
    parser.add_argument("--config", default="quickstart", help="a config file or a preset")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        killed, unbroken = (Run(Path(scratch) / name, options.config) for name in ("killed", "unbroken"))
        rng, mid_save = random.Random(options.seed), 0
        for kill in range(1, options.kills + 1):
            mid_save += killed.kill_once(rng)
            print(f"kill {kill}: the newest checkpoint is step {killed.step()}", file=sys.stderr, flush=True)
        steps = killed.step() + 10
        ours, theirs = killed.finish(steps), unbroken.finish(steps)

    different = sorted(key for key in ours.keys() | theirs.keys() if ours.get(key) != theirs.get(key))
    print(f"{options.kills} kills over {steps} steps, {mid_save} of them in the middle of a save.")
    print(f"Of {len(theirs)} leaves, lines and pictures, {len(different)} differ.", *different[:10], sep="\n")
    return bool(different)


if __name__ == "__main__":
    sys.exit(main())
