"""The page of `stylegan compare`: one HTML file with several runs' config differences, curves and previews."""

import dataclasses
import datetime
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stylegan.config import keys, load_config
from stylegan.config.metrics import PREFIXES, format_score, is_score
from stylegan.errors import InputError, cause_of
from stylegan.locations import expand_home
from stylegan.run_files import RunFiles
from stylegan.tracking.charts import Points, overlay, points_of
from stylegan.tracking.events import Event, Events
from stylegan.tracking.gallery import Gallery
from stylegan.tracking.history import History, Row, best_row, score_names
from stylegan.tracking.pages import render
from stylegan.tracking.privacy import without_paths

MOST_RUNS = 8  # The page has one colour for each.
_ROWS_SAMPLED = 1000
_AXES = "step", "kimg", "time"
_TIME_UNITS = {"hours": 3600, "minutes": 60, "seconds": 1}


@dataclasses.dataclass(frozen=True)
class _Run:
    files: RunFiles
    config: dict[str, Any]
    rows: list[Row]
    scored: list[Row]
    events: Events

    def values_of(self, key: str) -> list[tuple[int, Any]]:
        """Each value that a config key has had, with the step after which it applied."""
        changes = [(each["step"], each["values"][key]) for each in self.events.of("change") if key in each["values"]]
        first = changes[0][1]["before"] if changes else self.config[key]
        return list(({0: first} | {step: values["after"] for step, values in changes}).items())

    def problems(self) -> list[Event]:
        """The run's divergence, and its latest warning on each topic. Each has a `step` and a `message`."""
        warnings = list({warning["topic"]: warning for warning in self.events.of("warning")}.values())
        if diverged := self.events.diverged():
            warnings.append(diverged | {"message": f"Training has diverged: {diverged['cause']}."})
        return warnings

    def at(self, steps: Sequence[float], axis: str) -> list[float]:
        """The run's `kimg` or `time`, as `axis` says, interpolated at each of `steps`."""
        known = np.array([(0, 0, 0), *points_of(self.rows, axis)])
        return np.interp(steps, known[:, 0], known[:, 1]).tolist()

    def curve(self, metric: str, axis: str, unit: float) -> Points:
        points = points_of(self.scored if is_score(metric) else self.rows, metric)
        places = self.at([step for step, *_ in points], axis)
        return [(place / unit, value, error) for place, (_, value, error) in zip(places, points, strict=True)]

    def end(self, axis: str) -> float:
        return max((value for _, value, _ in points_of(self.rows, axis)), default=0)

    def previews(self) -> list[dict[str, Any]]:
        gallery = Gallery(self.files)
        names = gallery.previews(int(self.end("step")))
        urls = gallery.embed(list(names.values()))
        return [
            {"step": step, "kimg": kimg, "url": urls[name]}
            for (step, name), kimg in zip(names.items(), self.at(list(names), "kimg"), strict=True)
            if name in urls
        ]


def comparison_page(folders: Sequence[str]) -> str:
    """Build the HTML page that compares these runs. It holds no training image and no file path.

    The runs are only read, so they may still be training.
    """
    folders = list(dict.fromkeys(folders))
    if not 2 <= len(folders) <= MOST_RUNS:
        raise InputError(f"Give from 2 to {MOST_RUNS} different run folders to compare, not {len(folders)}.")
    runs = dict(zip(_short_names(folders), map(_read, folders), strict=True))
    scores = score_names(row for run in runs.values() for row in run.scored)
    logged = {name for run in runs.values() for row in run.rows for name in row}
    others = (name for name in logged if name not in _AXES and not name.startswith(PREFIXES))
    metrics = scores + sorted(others, key=lambda name: (not name.startswith("loss/"), name))
    longest = max(run.end("time") for run in runs.values())
    unit = next((unit for unit, seconds in _TIME_UNITS.items() if longest >= 2 * seconds), "seconds")
    previews = {name: run.previews() for name, run in runs.items()}
    return render(
        "comparison.html",
        title=" · ".join(runs),
        names=list(runs),
        problems=[(name, problem) for name, run in runs.items() for problem in run.problems()],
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
    files = RunFiles(Path(expand_home(name)))
    try:
        if not files.config.is_file():
            raise InputError("It is not a run folder on this machine, since it has no config.yaml.")
        history, config = History(files.metrics), keys.values_of(load_config(files.config))
        (events := Events(files.events)).load()
        return _Run(files, config, history.sample(_ROWS_SAMPLED), history.scored(), events)
    except (OSError, InputError) as error:
        raise InputError(f"Cannot compare {name}: {cause_of(error)}") from error


def _short_names(folders: Sequence[str]) -> list[str]:
    """A label for each run: its folder's name without the path. Equal names are numbered in the order given."""
    names = [Path(folder).resolve().name for folder in folders]
    return [f"{name} ({number})" if names.count(name) > 1 else name for number, name in enumerate(names, 1)]


def _results(runs: Sequence[_Run], scores: Sequence[str]) -> dict[str, list[str]]:
    def best(run: _Run, score: str) -> str:
        row = best_row(run.scored, score)
        return f"{format_score(row, score)} at step {row['step']:,.0f}" if row else "–"

    return {
        "Steps": [f"{run.end('step'):,.0f}" for run in runs],
        "kimg": [f"{run.end('kimg'):,.1f}" for run in runs],
        "Trained for": [str(datetime.timedelta(seconds=round(run.end("time")))) for run in runs],
        **{f"Best {score}": [best(run, score) for run in runs] for score in scores},
    }


def _differences(runs: Sequence[_Run]) -> dict[str, list[str]]:
    """The keys that differ between the runs or changed during one, with values such as `0.002, 0.1 after step 300`."""

    def shown(values: list[tuple[int, Any]]) -> str:
        texts = ((step, keys.shown(without_paths(value))) for step, value in values)
        return ", ".join(f"{text} after step {step:,}" if step else text for step, text in texts)

    values = {key: [run.values_of(key) for run in runs] for key in runs[0].config if key != "run_dir"}
    return {
        key: list(map(shown, each))
        for key, each in values.items()
        if each.count(each[0]) < len(each) or len(each[0]) > 1
    }


def _charts(runs: dict[str, _Run], metrics: Sequence[str], axis: str, unit: float) -> list[str]:
    figures = {metric: {name: run.curve(metric, axis, unit) for name, run in runs.items()} for metric in metrics}
    return [
        overlay(metric, curves, max(run.end(axis) for run in runs.values()) / unit)
        for metric, curves in figures.items()
        if any(value for points in curves.values() for _, value, _ in points)  # A term that is off stays at 0.
    ]
