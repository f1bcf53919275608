"""`report.html`: a one-page summary of a run, whose size does not grow with the run.

The page can be sent to someone else, because it holds no training image and no path. The pictures of real images are
only linked, so they show only while the page is in the run folder.
"""

import dataclasses
import datetime
import itertools
import shlex
from collections.abc import Sequence
from typing import Any

import yaml

from stylegan.checkpoint import Kept, kept_in
from stylegan.config import keys
from stylegan.config.metrics import (
    NEAREST_PAIRS,
    PREFIXES,
    describe_copy_check,
    format_score,
    higher_is_better,
    score_of,
)
from stylegan.errors import StyleGANError
from stylegan.io.atomic import write_atomically
from stylegan.run_files import RunFiles
from stylegan.tracking.charts import chart, points_of
from stylegan.tracking.events import Event, Events, now
from stylegan.tracking.gallery import Gallery
from stylegan.tracking.history import History, Row, best_row, score_names
from stylegan.tracking.pages import render
from stylegan.tracking.privacy import without_paths

_ROWS_SAMPLED = 1000
_MOST_LISTED = 20
_CHARTS = {
    "Losses": ["loss/G", "loss/D", "loss/heads", "loss/detail_D", "loss/detail_heads"],
    "Discriminator's logits": ["logits/real", "logits/fake"],
    "Overfitting and augmentation": ["signs/real", "augment/p"],
    "R1 penalty": ["loss/r1"],
    "Path length": ["pl_mean", "loss/pl"],
    "Distance consistency": ["loss/consistency"],
    "Reconstruction": ["loss/reconstruction", "loss/agreement"],
    "Speed": ["images/s"],
    "Seconds waited for saves": ["time/saving"],
    "Skipped updates": ["skipped_updates"],
}
_USES = {True: "resume or sample", False: "sample"}


@dataclasses.dataclass(frozen=True)
class Status:
    step: int
    last_step: int
    is_training: bool


class Report:
    """Writes the report of one run. `best` is the score that chooses its best checkpoint, such as `fid`."""

    def __init__(self, files: RunFiles, config: dict[str, Any], class_names: list[str], best: str) -> None:
        self._files, self._class_names, self._gallery = files, class_names, Gallery(files)
        sections = without_paths(config).items()
        self._sections = [yaml.safe_dump(dict([each]), sort_keys=False, allow_unicode=True) for each in sections]
        self._best, self._is_pixel_art = best, config.get("data", {}).get("pixel_art") is True
        self._kept: list[Kept] = []

    def write(self, status: Status, history: History, scored: Sequence[Row], events: Events) -> None:
        rows, starts, diverged = history.sample(_ROWS_SAMPLED), events.of("start")[::-1], events.diverged()
        is_listed = self._list_checkpoints()
        snapshots = {each.step for each in self._kept if each.step is not None and not each.can_resume}
        uses = {each.step: _USES[each.can_resume] for each in sorted(self._kept, key=lambda each: each.can_resume)}
        previews = self._gallery.previews(status.step, snapshots)
        urls = self._gallery.embed(list(previews.values()))
        latest_warnings = {warning["topic"]: warning for warning in events.of("warning")}
        page = render(
            "report.html",
            title=self._files.path.name,
            summary=_summary(status, rows, has_diverged=bool(diverged)),
            diverged=diverged,
            recovery=diverged and _recovery_flags(diverged),
            warnings=sorted(latest_warnings.values(), key=lambda warning: -warning["step"]),
            copy_check=next(filter(None, map(describe_copy_check, reversed(scored))), None),
            nearest_pairs=f"{self._files.samples.name}/{NEAREST_PAIRS}",
            previews=[
                (step, urls[name], uses.get(step, "not kept")) for step, name in previews.items() if name in urls
            ],
            stills=self._links_to_reals(),
            is_pixel_art=self._is_pixel_art,
            classes=self._class_names,
            charts=_charts(rows, scored, events, status.step),
            scores=_scores(scored),
            **self._checkpoints(scored),
            is_listed=is_listed,
            parent=_parent(starts),
            changes=[
                (key, _step(change["step"]), *(keys.shown(without_paths(values[when])) for when in ("before", "after")))
                for change in events.of("change")[::-1]
                for key, values in change["values"].items()
            ],
            starts=[(start.get("date"), f"{start['step']:,}") for start in starts],
            config=self._sections,
            most_listed=_MOST_LISTED,
        )
        write_atomically(self._files.report, page.encode(errors="replace"))

    def _links_to_reals(self) -> dict[str, str]:
        """Links to the grids of training images that exist, as paths relative to the report, keyed by caption."""
        files = self._files
        paths = {"Training images": files.reals, "Training images, augmented": files.augmented}
        return {caption: path.relative_to(files.path).as_posix() for caption, path in paths.items() if path.is_file()}

    def _list_checkpoints(self) -> bool:
        """Update the list of checkpoints, and return whether that worked. If not, the previous list stays."""
        try:
            self._kept = sorted(kept_in(self._files.path), key=lambda each: not each.can_resume)
        except (OSError, StyleGANError):
            return False
        return True

    def _checkpoints(self, scored: Sequence[Row]) -> dict[str, Any]:
        """The table of checkpoints, with a column for each score.

        The score that chooses the best checkpoint comes first, and the best step is marked.
        """
        latest = {score_of(name).name: name for row in scored for name in score_names([row])}
        names = {short: latest[short] for short in sorted(latest, key=lambda short: short != self._best)}
        best = best_row(scored, names[self._best]) if self._best in names else None
        by_step: dict[float | None, Row] = {row["step"]: row for row in scored}
        table = []
        for each in self._kept:
            row = by_step.get(each.step, {})
            step = _step(each.step) + (" (best)" if row is best else "")
            scores = [format_score(row, name) if name in row else "" for name in names.values()]
            table.append((each.file_name, step, *scores, _USES[each.can_resume]))
        return {"checkpoint_scores": list(names), "checkpoints": table}


def _step(step: int | None) -> str:
    return "unknown" if step is None else f"{step:,}"


def _parent(starts: Sequence[Event]) -> str | None:
    if not (parent := next((start["parent"] for start in starts if "parent" in start), None)):
        return None
    details = [f"{word} {parent[key]}" for key, word in (("run_id", "run"), ("step", "step")) if parent.get(key)]
    verb = "Branched off" if parent["key"] == "checkpoint.resume_from" else "Fine-tuned from"
    return f"{verb} {without_paths(parent['source'])}" + (f" ({', '.join(details)})." if details else ".")


def _recovery_flags(diverged: Event) -> str:
    """The flags of the recovery command that was printed on divergence, without those that name the run's files."""
    values = without_paths(diverged["values"])
    words = [word for key, value in values.items() for word in (f"--{key}", keys.shown(value))]
    step = diverged["go_back_to"]
    return shlex.join([*words, *(["--go-back-to", str(step)] if step else ["--start-over"])])


def _summary(status: Status, rows: Sequence[Row], *, has_diverged: bool) -> str:
    state = "Finished" if status.step >= status.last_step else "Training" if status.is_training else "Stopped"
    parts = ["Diverged" if has_diverged else state, f"step {status.step:,} of {status.last_step:,}"]
    if last := next((row for row in reversed(rows) if "kimg" in row and "time" in row), None):
        parts += [f"{last['kimg']:,.1f} kimg", f"trained for {datetime.timedelta(seconds=round(last['time']))}"]
    return " · ".join([*parts, f"as of {now()}"])


def _charts(rows: Sequence[Row], scored: Sequence[Row], events: Events, step: int) -> list[str]:
    figures = [
        (f"Score, {'higher' if higher_is_better(name) else 'lower'} is better", {name: points_of(scored, name)})
        for name in score_names(scored)
    ]
    previews = events.of("diversity")
    variety = {"diversity": points_of(previews, "ratio"), "spread": points_of(previews, "spread")}
    figures.append(("Variety (real images have 1)", variety))
    for title, names in _CHARTS.items():
        curves = {name: points_of(rows, name) for name in names}
        if any(value for points in curves.values() for _, value, _ in points):  # A term that is off stays at 0.
            figures.append((title, curves))
    known = {"step", "kimg", "time", *itertools.chain(*_CHARTS.values())}
    others = dict.fromkeys(name for row in rows for name in row if name not in known and not name.startswith(PREFIXES))
    figures += [(name, {name: points_of(rows, name)}) for name in others]  # such as a callback's
    step = max([step, *(int(row["step"]) for row in rows[-1:])])
    restarts = [start["step"] for start in events.of("start") if 0 < start["step"] <= step]
    return [chart(title, curves, restarts, step) for title, curves in figures]


def _scores(scored: Sequence[Row]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for name in score_names(scored):
        latest = next(row for row in reversed(scored) if name in row)
        best = best_row(scored, name) or latest
        rows.append((name, format_score(latest, name), format_score(best, name), f"{best['step']:,.0f}"))
    return rows
