"""Several runs on one page that needs no other file: how they differ, their curves, and their previews."""

import dataclasses
import datetime
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stylegan.config import keys, load_config
from stylegan.errors import InputError, cause_of
from stylegan.locations import expand_home
from stylegan.tracking.charts import Points, overlay
from stylegan.tracking.gallery import Gallery
from stylegan.tracking.health import higher_is_better
from stylegan.tracking.history import SCORES, History, Row
from stylegan.tracking.pages import render

MOST_RUNS = 8  # There are so many colours.
_ROWS_SAMPLED = 1000
_AXES = "step", "kimg", "time"
_TIME_UNITS = {"hours": 3600, "minutes": 60, "seconds": 1}


@dataclasses.dataclass(frozen=True)
class _Run:
    folder: Path
    config: dict[str, Any]
    rows: list[Row]
    scored: list[Row]

    def at(self, steps: Sequence[float], axis: str) -> list[float]:
        """`kimg` or `time` at those steps."""
        known = np.array([(0.0, 0.0), *_by_step(self.rows, axis)])
        return np.interp(steps, known[:, 0], known[:, 1]).tolist()

    def curve(self, metric: str, axis: str, unit: float) -> Points:
        points = _by_step(self.scored if metric.startswith(SCORES) else self.rows, metric)
        places = self.at([step for step, _ in points], axis)
        return [(place / unit, value) for place, (_, value) in zip(places, points, strict=True)]

    def end(self, axis: str) -> float:
        return max((value for _, value in _by_step(self.rows, axis)), default=0)

    def previews(self) -> list[dict[str, Any]]:
        gallery = Gallery(self.folder / "samples")
        names = gallery.previews(int(self.end("step")))
        urls = gallery.embed(list(names.values()))
        return [
            {"step": step, "kimg": kimg, "url": urls[name]}
            for (step, name), kimg in zip(names.items(), self.at(list(names), "kimg"), strict=True)
            if name in urls
        ]


def comparison_page(folders: Sequence[str]) -> str:
    """The HTML. It only reads the runs, so they may be training."""
    if not 2 <= len(set(folders)) <= MOST_RUNS:
        raise InputError(f"Give from 2 to {MOST_RUNS} different run folders to compare, not {len(set(folders))}.")
    runs = dict(zip(_short_names(folders), map(_read, folders), strict=True))
    scores = list(dict.fromkeys(name for run in runs.values() for row in run.scored for name in row))
    scores = [name for name in scores if name.startswith(SCORES)]
    others = [name for run in runs.values() for row in run.rows for name in row if name not in _AXES]
    metrics = list(dict.fromkeys(scores + sorted(set(others), key=lambda name: (not name.startswith("loss/"), name))))
    longest = max(run.end("time") for run in runs.values())
    unit = next((unit for unit, seconds in _TIME_UNITS.items() if longest >= 2 * seconds), "seconds")
    previews = {name: run.previews() for name, run in runs.items()}
    return render(
        "comparison.html",
        title=" · ".join(runs),
        names=list(runs),
        results=_results(list(runs.values()), scores),
        differences=_differences(list(runs.values())),
        previews=previews,
        stops=sorted({preview["kimg"] for each in previews.values() for preview in each}),
        sections={
            "Against images, in thousands": _charts(runs, metrics, "kimg", 1),
            f"Against training time, in {unit}": _charts(runs, metrics, "time", _TIME_UNITS[unit]),
        },
    )


def _read(name: str) -> _Run:
    folder = Path(expand_home(name))
    try:
        if not (folder / "config.yaml").is_file():
            raise InputError("It is not a run folder on this machine, since it has no config.yaml.")
        history, config = History(folder / "metrics.jsonl"), keys.values_of(load_config(folder / "config.yaml"))
        return _Run(folder, config, history.sample(_ROWS_SAMPLED), history.scored())
    except (OSError, InputError) as error:
        raise InputError(f"Cannot compare {name}: {cause_of(error)}") from error


def _short_names(folders: Sequence[str]) -> list[str]:
    names = [Path(folder).name for folder in folders]
    return names if all(names) and len(set(names)) == len(set(folders)) else list(folders)


def _by_step(rows: Sequence[Row], name: str) -> Points:
    values = ((row["step"], row.get(name)) for row in rows)
    return [(step, value) for step, value in values if isinstance(value, int | float) and math.isfinite(value)]


def _results(runs: Sequence[_Run], scores: Sequence[str]) -> dict[str, list[str]]:
    def best(run: _Run, score: str) -> str:
        if not (points := _by_step(run.scored, score)):
            return "–"
        step, value = (max if higher_is_better(score) else min)(points, key=lambda point: point[1])
        return f"{value:.4g} at step {step:,.0f}"

    return {
        "Steps": [f"{run.end('step'):,.0f}" for run in runs],
        "kimg": [f"{run.end('kimg'):,.1f}" for run in runs],
        "Trained for": [str(datetime.timedelta(seconds=round(run.end("time")))) for run in runs],
        **{f"Best {score}": [best(run, score) for run in runs] for score in scores},
    }


def _differences(runs: Sequence[_Run]) -> dict[str, list[str]]:
    values = {key: [run.config[key] for run in runs] for key in runs[0].config if key != "run_dir"}
    return {key: list(map(keys.shown, each)) for key, each in values.items() if each.count(each[0]) < len(each)}


def _charts(runs: dict[str, _Run], metrics: Sequence[str], axis: str, unit: float) -> list[str]:
    figures = {metric: {name: run.curve(metric, axis, unit) for name, run in runs.items()} for metric in metrics}
    return [
        overlay(metric, curves, max(run.end(axis) for run in runs.values()) / unit)
        for metric, curves in figures.items()
        if any(value for points in curves.values() for _, value in points)  # A term that is turned off stays at 0.
    ]
