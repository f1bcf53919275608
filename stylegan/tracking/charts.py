"""Line charts as inline SVG, each a few kilobytes however many points it is given."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from stylegan.config.metrics import ERROR, is_score, score_of
from stylegan.tracking.history import Row
from stylegan.tracking.pages import render

Points = list[tuple[float, float, float]]  # x, y, and the standard error of y or 0

MOST_POINTS = 200
_MOST_DOTS = 40
_WIDTH, _HEIGHT = 340, 180
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 324, 8, 160


@dataclasses.dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    start: float  # Where `low` and `high` are drawn.
    end: float
    is_log: bool = False

    def place(self, values: np.ndarray) -> np.ndarray:
        scale = np.log if self.is_log else np.positive
        share = (scale(values) - scale(self.low)) / (scale(self.high) - scale(self.low))
        return self.start + share * (self.end - self.start)

    def ticks(self) -> list[tuple[float, float]]:
        """A few round values on the axis, each with its position in the figure."""
        if self.is_log:
            decades = np.arange(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)))
            values = np.outer(10.0**decades, [1, 2, 5] if len(decades) <= 3 else [1]).ravel()
        else:
            least = (self.high - self.low) / 5
            gap = next(gap for gap in 10.0 ** math.floor(math.log10(least)) * np.array([1, 2, 5, 10]) if gap >= least)
            values = gap * np.arange(math.floor(self.low / gap), math.ceil(self.high / gap) + 1)
        values = values[(self.low <= values) & (values <= self.high)]
        return list(zip(values, self.place(values), strict=True))


def chart(title: str, curves: dict[str, Points], restarts: list[int], last_step: int) -> str:
    """Draw one run's named curves against the step, with a dashed line at each restart. "" if there are no points."""
    may_be_log = all(_may_be_logarithmic(name) for name, points in curves.items() if points)
    return _figure(title, curves, restarts, max(last_step, 5), may_be_log)


def overlay(metric: str, curves: dict[str, Points], end: float) -> str:
    """A figure of one metric in several runs. The horizontal axis goes from 0 to `end`."""
    return _figure(metric, curves, [], end or 1, _may_be_logarithmic(metric))


def points_of(rows: Sequence[Row], name: str) -> Points:
    """A metric's points against the step. Rows that lack it, or hold no finite number for it, are left out."""
    points = ((row["step"], row.get(name), row.get(name + ERROR, 0)) for row in rows)
    return [(x, y, error) for x, y, error in points if isinstance(y, int | float) and math.isfinite(y)]


def _may_be_logarithmic(name: str) -> bool:
    """Whether a metric may be drawn on a log axis. On a linear axis, a FID that falls from 400 to 5 soon looks flat."""
    return name == "loss/r1" or (is_score(name) and score_of(name).logarithmic)


def _figure(title: str, curves: dict[str, Points], restarts: list[int], end: float, may_be_log: bool) -> str:
    lines = {name: _averaged(np.array(points, float)) for name, points in curves.items() if points}
    if not lines:
        return ""
    _, values, errors = np.concatenate(list(lines.values())).T
    x, y = _Axis(0, end, _LEFT, _RIGHT), _value_axis(values, errors, may_be_log)
    return render(
        "chart.html",
        title=title,
        curves=[
            {"name": name, "colour": colour, "latest": points[-1][1], **_drawn(lines[name], x, y)}
            for colour, (name, points) in enumerate(curves.items())
            if points
        ],
        restarts=np.unique(x.place(np.array(restarts)).round().astype(int)).tolist(),
        **{"x": x, "y": y, "width": _WIDTH, "height": _HEIGHT, "most_dots": _MOST_DOTS},
    )


def _drawn(line: np.ndarray, x: _Axis, y: _Axis) -> dict[str, list[list[float]]]:
    """The figure coordinates of a line's points, as (x, y), and of its error bars, as (x, one end, the other end)."""
    across, values, errors = x.place(line[:, 0]), line[:, 1], line[:, 2]
    ends = [y.place(np.clip(values + sign * errors, y.low, y.high)) for sign in (-1, 1)]
    return {
        "places": np.stack([across, y.place(values)], 1).round(1).tolist(),
        "bars": np.stack([across, *ends], 1)[errors > 0].round(1).tolist(),
    }


def _averaged(points: np.ndarray) -> np.ndarray:
    """Reduce points, [N, 3], to at most MOST_POINTS by taking the means of consecutive ones."""
    edges = np.linspace(0, len(points), min(len(points), MOST_POINTS) + 1).round().astype(int)
    return np.add.reduceat(points, edges[:-1]) / np.diff(edges)[:, None]


def _value_axis(values: np.ndarray, errors: np.ndarray, may_be_log: bool) -> _Axis:
    low, high = float((values - errors).min()), float((values + errors).max())
    if may_be_log and 0 < 20 * values.min() < values.max():
        return _Axis(max(low, values.min() / 2) / 1.1, high * 1.1, _BOTTOM, _TOP, is_log=True)
    margin = max(0.05 * (high - low), 0.01 * abs(high)) or 1
    return _Axis(low - margin, high + margin, _BOTTOM, _TOP)
