"""Line charts as inline SVG, each a few kilobytes however many points it is given."""

import dataclasses
import math

import numpy as np

from stylegan.tracking.pages import render

Points = list[tuple[float, float]]

MOST_POINTS = 200
_MOST_DOTS = 40
# A FID that falls from 400 to 5 would hide its later course on a linear axis.
_MAY_BE_LOGARITHMIC = "fid/", "kid/", "loss/r1"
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
        """A handful of round values, each with its place."""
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
    """A figure of (step, value) curves by name, with a dashed line at each restart. Empty if there are no points."""
    may_be_log = all(name.startswith(_MAY_BE_LOGARITHMIC) for name, points in curves.items() if points)
    return _figure(title, curves, restarts, max(last_step, 5), may_be_log)


def overlay(metric: str, curves: dict[str, Points], end: float) -> str:
    """A figure of one metric in several runs, against anything that goes from 0 to `end`."""
    return _figure(metric, curves, [], end or 1, metric.startswith(_MAY_BE_LOGARITHMIC))


def _figure(title: str, curves: dict[str, Points], restarts: list[int], end: float, may_be_log: bool) -> str:
    lines = {name: _averaged(np.array(points, float)) for name, points in curves.items() if points}
    if not lines:
        return ""
    x = _Axis(0, end, _LEFT, _RIGHT)
    y = _value_axis(np.concatenate([line[:, 1] for line in lines.values()]), may_be_log)
    places = {name: np.stack([x.place(line[:, 0]), y.place(line[:, 1])], 1).round(1) for name, line in lines.items()}
    return render(
        "chart.html",
        title=title,
        curves=[
            {"name": name, "colour": colour, "latest": points[-1][1], "places": places[name].tolist()}
            for colour, (name, points) in enumerate(curves.items())
            if points
        ],
        restarts=np.unique(x.place(np.array(restarts)).round().astype(int)).tolist(),
        **{"x": x, "y": y, "width": _WIDTH, "height": _HEIGHT, "most_dots": _MOST_DOTS},
    )


def _averaged(points: np.ndarray) -> np.ndarray:
    """[N, 2] as the means of at most MOST_POINTS stretches."""
    edges = np.linspace(0, len(points), min(len(points), MOST_POINTS) + 1).round().astype(int)
    return np.add.reduceat(points, edges[:-1]) / np.diff(edges)[:, None]


def _value_axis(values: np.ndarray, may_be_log: bool) -> _Axis:
    low, high = float(values.min()), float(values.max())
    if may_be_log and 0 < 20 * low < high:
        return _Axis(low / 1.1, high * 1.1, _BOTTOM, _TOP, is_log=True)
    margin = max(0.05 * (high - low), 0.01 * abs(high)) or 1
    return _Axis(low - margin, high + margin, _BOTTOM, _TOP)
