"""`report.html`: a run on one page that needs no other file. Its size does not grow with the run."""

import dataclasses
import datetime
import math
import string
from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from stylegan.checkpoint import stores
from stylegan.checkpoint.folder import UNKNOWN_STEP, Folder, despite_rotation
from stylegan.errors import StyleGANError
from stylegan.files import write_atomically
from stylegan.tracking.charts import Points, chart
from stylegan.tracking.events import Events, now
from stylegan.tracking.gallery import Gallery
from stylegan.tracking.health import higher_is_better
from stylegan.tracking.history import SCORES, History, Row

_ROWS_SAMPLED = 1000
_MOST_LISTED = 20
_CHARTS = {
    "Losses": ["loss/G", "loss/D"],
    "Discriminator's logits": ["logits/real", "logits/fake"],
    "Overfitting and augmentation": ["signs/real", "augment/p"],
    "R1 penalty": ["loss/r1"],
    "Path length": ["pl_mean", "loss/pl"],
    "Distance consistency": ["loss/consistency"],
    "Speed": ["images/s"],
    "Seconds waited for saves": ["time/saving"],
    "Skipped updates": ["skipped_updates"],
}
_STILLS = {"reals.png": "Training images", "augmented.png": "Training images, augmented"}


@dataclasses.dataclass(frozen=True)
class Standing:
    step: int
    last_step: int
    is_training: bool


class Report:
    def __init__(self, folder: Path, config: dict[str, Any], class_names: list[str]) -> None:
        self._folder, self._class_names, self._gallery = folder, class_names, Gallery(folder / "samples")
        self._sections = [yaml.safe_dump(dict([each]), sort_keys=False, allow_unicode=True) for each in config.items()]
        self._checkpoint_dir = config["checkpoint"]["dir"] or folder / "checkpoints"

    def write(self, standing: Standing, history: History, scored: Sequence[Row], events: Events) -> None:
        rows, starts = history.sample(_ROWS_SAMPLED), events.of("start")[::-1]
        template = string.Template(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
        page = template.substitute(
            name=escape(self._folder.name),
            standing=escape(_summary(standing, rows)),
            warnings=_warnings(events),
            pictures=self._pictures(standing.step),
            classes=escape(self._classes()),
            charts=_charts(rows, scored, events, standing.step),
            scores=_scores(scored),
            checkpoints=self._checkpoints(),
            starts=_table(["Date", "From step"], [(start.get("date"), f"{start['step']:,}") for start in starts]),
            config="".join(f"<pre>{escape(section)}</pre>" for section in self._sections),
        )
        write_atomically(self._folder / "report.html", page.encode(errors="replace"))

    def _pictures(self, last_step: int) -> str:
        previews = self._gallery.previews(last_step)
        urls = self._gallery.embed([*previews.values(), *_STILLS])
        frames = [(f"Step {step:,}", urls[name]) for step, name in previews.items() if name in urls]
        figures = [
            f'<figure><figcaption><b>{caption}</b></figcaption><img alt="{caption}" src="{urls[name]}"></figure>'
            for name, caption in _STILLS.items()
            if name in urls
        ]
        if frames:
            last = len(frames) - 1
            images = "".join(
                f'<img alt="{label}" src="{url}"{" hidden" * (index < last)}>'
                for index, (label, url) in enumerate(frames)
            )
            slider = f'<input type="range" aria-label="Preview" autocomplete="off" max="{last}" value="{last}">'
            caption = f"<figcaption><b>{frames[last][0]}</b>{slider}</figcaption>"
            figures.insert(0, f'<figure id="previews">{caption}{images}</figure>')
        return "".join(figures)

    def _classes(self) -> str:
        names, more = self._class_names[:_MOST_LISTED], len(self._class_names) - _MOST_LISTED
        if not names:
            return ""
        ending = f" and {more:,} more" if more > 0 else ""
        return f"A row of a preview shows one class, in this order as far as there is room: {', '.join(names)}{ending}."

    def _checkpoints(self) -> str:
        try:
            entries = despite_rotation(Folder(stores.store_at(self._checkpoint_dir)).entries)
        except (OSError, StyleGANError) as error:
            return f"<p>They could not be listed: {escape(str(error))}</p>"
        entries.sort(key=lambda entry: entry.name is None)  # The best stays in sight, however old it is.
        rows = [(entry.file_name, "unknown" if entry.step == UNKNOWN_STEP else f"{entry.step:,}") for entry in entries]
        return _table(["File", "Step"], rows)


def _summary(standing: Standing, rows: Sequence[Row]) -> str:
    state = "Finished" if standing.step >= standing.last_step else "Training" if standing.is_training else "Stopped"
    parts = [state, f"step {standing.step:,} of {standing.last_step:,}"]
    if last := next((row for row in reversed(rows) if "kimg" in row and "time" in row), None):
        parts += [f"{last['kimg']:,.1f} kimg", f"trained for {datetime.timedelta(seconds=round(last['time']))}"]
    return " · ".join([*parts, f"as of {now()}"])


def _warnings(events: Events) -> str:
    latest = {warning["topic"]: warning for warning in events.of("warning")}
    return "".join(
        f'<p class="warning"><b>Step {warning["step"]:,}.</b> {escape(warning["message"])}</p>'
        for warning in sorted(latest.values(), key=lambda warning: -warning["step"])
    )


def _charts(rows: Sequence[Row], scored: Sequence[Row], events: Events, step: int) -> str:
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
    step = max([step, *(int(row["step"]) for row in rows[-1:])])
    restarts = [start["step"] for start in events.of("start") if 0 < start["step"] <= step]
    return "".join(chart(title, curves, restarts, step) for title, curves in figures)


def _scores(scored: Sequence[Row]) -> str:
    rows = []
    for name in _score_names(scored):
        if points := _points(scored, name):
            step, best = (max if higher_is_better(name) else min)(points, key=lambda point: point[1])
            rows.append((name, f"{points[-1][1]:.4g}", f"{best:.4g}", f"{step:,.0f}"))
    return f"<div><h2>Scores</h2>{_table(['Score', 'Latest', 'Best', 'At step'], rows)}</div>" if rows else ""


def _score_names(scored: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in scored for name in row if name.startswith(SCORES)))


def _points(rows: Sequence[Row], name: str) -> Points:
    return [(row["step"], row[name]) for row in rows if name in row and math.isfinite(row[name])]


def _table(headings: list[str], rows: Sequence[Iterable[object]]) -> str:
    if not rows:
        return "<p>None yet.</p>"
    lines = ["".join(f"<th>{heading}</th>" for heading in headings)]
    lines += ["".join(f"<td>{escape(str(cell))}</td>" for cell in row) for row in rows[:_MOST_LISTED]]
    more = f"<p>And {len(rows) - _MOST_LISTED:,} earlier.</p>" if len(rows) > _MOST_LISTED else ""
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>{more}"
