"""`report.html`: a run on one page that needs no other file. Its size does not grow with the run."""

import dataclasses
import datetime
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from stylegan.checkpoint import Kept, kept_in
from stylegan.config import keys
from stylegan.errors import StyleGANError
from stylegan.io.atomic import write_atomically
from stylegan.tracking.charts import Points, chart
from stylegan.tracking.events import Event, Events, now
from stylegan.tracking.gallery import Gallery
from stylegan.tracking.health import higher_is_better
from stylegan.tracking.history import SCORES, History, Row, score_at
from stylegan.tracking.pages import render

_ROWS_SAMPLED = 1000
_MOST_LISTED = 20
_CHARTS = {
    "Losses": ["loss/G", "loss/D", "loss/heads"],
    "Discriminator's logits": ["logits/real", "logits/fake"],
    "Overfitting and augmentation": ["signs/real", "augment/p"],
    "R1 penalty": ["loss/r1"],
    "Path length": ["pl_mean", "loss/pl"],
    "Distance consistency": ["loss/consistency"],
    "Reconstruction": ["loss/reconstruction"],
    "Speed": ["images/s"],
    "Seconds waited for saves": ["time/saving"],
    "Skipped updates": ["skipped_updates"],
}
_USES = {True: "resume or sample", False: "sample"}
_STILLS = {"reals.png": "Training images", "augmented.png": "Training images, augmented"}


@dataclasses.dataclass(frozen=True)
class Status:
    step: int
    last_step: int
    is_training: bool


class Report:
    def __init__(self, folder: Path, config: dict[str, Any], class_names: list[str]) -> None:
        self._folder, self._class_names, self._gallery = folder, class_names, Gallery(folder / "samples")
        self._sections = [yaml.safe_dump(dict([each]), sort_keys=False, allow_unicode=True) for each in config.items()]
        self._kept: list[Kept] = []

    def write(self, status: Status, history: History, scored: Sequence[Row], events: Events) -> None:
        rows, starts = history.sample(_ROWS_SAMPLED), events.of("start")[::-1]
        problem = self._list_checkpoints()
        snapshots = {each.step for each in self._kept if each.step is not None and not each.can_resume}
        uses = {each.step: _USES[each.can_resume] for each in sorted(self._kept, key=lambda each: each.can_resume)}
        previews = self._gallery.previews(status.step, snapshots)
        urls = self._gallery.embed([*previews.values(), *_STILLS])
        latest_warnings = {warning["topic"]: warning for warning in events.of("warning")}
        page = render(
            "report.html",
            title=self._folder.name,
            summary=_summary(status, rows),
            warnings=sorted(latest_warnings.values(), key=lambda warning: -warning["step"]),
            previews=[
                (step, urls[name], uses.get(step, "not kept")) for step, name in previews.items() if name in urls
            ],
            stills=[(caption, urls[name]) for name, caption in _STILLS.items() if name in urls],
            classes=self._class_names,
            charts=_charts(rows, scored, events, status.step),
            scores=_scores(scored),
            checkpoints=[
                (each.file_name, _step(each.step), score_at(scored, each.step), _USES[each.can_resume])
                for each in self._kept
            ],
            listing_problem=problem,
            parent=_parent(starts),
            changes=[
                (key, _step(change["step"]), keys.shown(values["before"]), keys.shown(values["after"]))
                for change in events.of("change")[::-1]
                for key, values in change["values"].items()
            ],
            starts=[(start.get("date"), f"{start['step']:,}") for start in starts],
            config=self._sections,
            most_listed=_MOST_LISTED,
        )
        write_atomically(self._folder / "report.html", page.encode(errors="replace"))

    def _list_checkpoints(self) -> str | None:
        """Returns why not, if they cannot be listed. The last listing then stands."""
        try:
            self._kept = sorted(kept_in(self._folder), key=lambda each: not each.can_resume)
        except (OSError, StyleGANError) as error:
            return str(error)
        return None


def _step(step: int | None) -> str:
    return "unknown" if step is None else f"{step:,}"


def _parent(starts: Sequence[Event]) -> str | None:
    if not (parent := next((start["parent"] for start in starts if "parent" in start), None)):
        return None
    details = [f"{word} {parent[key]}" for key, word in (("run_id", "run"), ("step", "step")) if parent.get(key)]
    verb = "Branched off" if parent["key"] == "checkpoint.resume_from" else "Fine-tuned from"
    return f"{verb} {parent['source']}" + (f" ({', '.join(details)})." if details else ".")


def _summary(status: Status, rows: Sequence[Row]) -> str:
    state = "Finished" if status.step >= status.last_step else "Training" if status.is_training else "Stopped"
    parts = [state, f"step {status.step:,} of {status.last_step:,}"]
    if last := next((row for row in reversed(rows) if "kimg" in row and "time" in row), None):
        parts += [f"{last['kimg']:,.1f} kimg", f"trained for {datetime.timedelta(seconds=round(last['time']))}"]
    return " · ".join([*parts, f"as of {now()}"])


def _charts(rows: Sequence[Row], scored: Sequence[Row], events: Events, step: int) -> list[str]:
    figures = [
        (f"Score, {'higher' if higher_is_better(name) else 'lower'} is better", {name: _points(scored, name)})
        for name in _score_names(scored)
    ]
    ratios = [(event["step"], event["ratio"]) for event in events.of("diversity")]
    figures.append(("Diversity", {"samples / reals": ratios}))
    for title, names in _CHARTS.items():
        curves = {name: _points(rows, name) for name in names}
        if any(value for points in curves.values() for _, value in points):  # A term that is turned off stays at 0.
            figures.append((title, curves))
    known = {"step", "kimg", "time", *_score_names(rows), *itertools.chain(*_CHARTS.values())}
    others = dict.fromkeys(name for row in rows for name in row if name not in known)  # such as a callback's
    figures += [(name, {name: _points(rows, name)}) for name in others]
    step = max([step, *(int(row["step"]) for row in rows[-1:])])
    restarts = [start["step"] for start in events.of("start") if 0 < start["step"] <= step]
    return [chart(title, curves, restarts, step) for title, curves in figures]


def _scores(scored: Sequence[Row]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for name in _score_names(scored):
        if points := _points(scored, name):
            step, best = (max if higher_is_better(name) else min)(points, key=lambda point: point[1])
            rows.append((name, f"{points[-1][1]:.4g}", f"{best:.4g}", f"{step:,.0f}"))
    return rows


def _score_names(scored: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in scored for name in row if name.startswith(SCORES)))


def _points(rows: Sequence[Row], name: str) -> Points:
    return [(row["step"], row[name]) for row in rows if name in row and math.isfinite(row[name])]
