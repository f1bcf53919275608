"""Train the same generator by `fast` and by plain StyleGAN2-ADA, and compare how soon each makes good pictures.

    python benchmarks/time_to_quality.py runs/quality --data TRAINING_IMAGES --held-out OTHER_IMAGES

Give --baseline several times to tune the baseline. The one that ends with the best KID sets the target. Seconds are
those of the processor, summed over its cores, or on an accelerator those of the clock. They leave compiling out.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import quality
from quality_report import Point, report

import stylegan
from stylegan import runtime
from stylegan.config import keys
from stylegan.data import open_dataset
from stylegan.metrics.set_scorer import open_like
from stylegan.training.resolved_config import resolve

_OF_BOTH = "model.", "data.", "run_dir", "seed", "checkpoint."
_BASELINE_BATCH = 16
_POINTS_A_CURVE = 8


class Stopwatch(stylegan.Callback):
    """Logs the seconds a step as `seconds/step`, so that they add up over several starts."""

    def on_start(self, step: int) -> None:
        self._clock = time.process_time if jax.default_backend() == "cpu" else time.monotonic
        self._before: tuple[int, float] | None = None

    def on_step(self, step: int) -> None:
        self._before = self._before or (step, self._clock())

    def on_log(self, step: int, metrics: dict[str, float]) -> None:
        if self._before and step > self._before[0]:
            metrics["seconds/step"] = (self._clock() - self._before[1]) / (step - self._before[0])
            self._before = step, self._clock()


def recipes(options: argparse.Namespace) -> dict[str, stylegan.Config]:
    given = {"data.path": options.data, "data.labels": options.labels, "data.mirror": options.mirror}
    given |= {"run_dir": str(options.folder / "fast"), "seed": options.seed, "checkpoint.keep_period": options.period}
    fast, _ = resolve(keys.values_of(stylegan.load_config("fast", given | {"train.kimg": options.fast_kimg})))
    shared = {key: value for key, value in keys.values_of(fast).items() if key.startswith(_OF_BOTH)}
    configs = {"fast": fast}
    for lr, gamma in options.baseline or [(0.008, 1)]:
        name = f"ada-lr{lr}-gamma{gamma}"
        own = {"run_dir": str(options.folder / name), "train.lr": lr, "train.r1_gamma": gamma, "augment.kimg": 100}
        own |= {"model.d_channel_base": None, "train.batch": _BASELINE_BATCH, "train.kimg": options.baseline_kimg}
        configs[name] = stylegan.load_config("auto", shared | own)
    return configs


def curve(name: str, run: Path, period: int, score: quality.Judge) -> list[Point]:
    """A point for each of a few kept checkpoints. Scores are kept in the run folder, for a restart."""
    rows: list[dict[str, Any]] = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    steps = [row["step"] for row in rows]
    seconds = np.cumsum(np.diff([0, *steps]) * [row.get("seconds/step", 0) for row in rows])
    kept = [index for index, step in enumerate(steps) if step % period == 0 or step == steps[-1]]
    points = []
    for index in sorted(kept[:: -max(len(kept) // _POINTS_A_CURVE, 1)]):
        if not (file := run / f"scores-{steps[index]}.json").exists():
            images = stylegan.load(f"{run}:{steps[index]}").images(range(quality.SAMPLES), noise_mode="random")
            file.write_text(json.dumps(score(images)))
        points.append(Point(name, rows[index]["kimg"], float(seconds[index]), **json.loads(file.read_text())))
    return points


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the runs and the pictures; an interrupted benchmark resumes")
    parser.add_argument("--data", required=True)
    parser.add_argument("--held-out", required=True)
    parser.add_argument("--labels", action="store_true", help="train class-conditional models")
    parser.add_argument("--no-mirror", dest="mirror", action="store_false")
    parser.add_argument("--baseline", nargs=2, type=float, action="append", metavar=("LR", "GAMMA"))
    parser.add_argument("--baseline-kimg", type=float, default=528)
    parser.add_argument("--fast-kimg", type=float, default=128)
    parser.add_argument("--period", type=int, default=500, help="steps between the checkpoints that may be scored")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    runtime.reuse_freed_memory()
    configs = recipes(options)
    runs = {name: stylegan.train(config, callbacks=[Stopwatch()]) for name, config in configs.items()}
    training = open_dataset(data := configs["fast"].data)
    score = quality.Judge(training, open_like(training, options.held_out, data), quality.Features())
    points = [point for name, run in runs.items() for point in curve(name, run.run_dir, options.period, score)]
    samples = {name: run.generator().images(range(40)) for name, run in runs.items()}
    print(report(points, samples, options.folder))


if __name__ == "__main__":
    main()
