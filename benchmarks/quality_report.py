"""The table, the chart and the grids of a time-to-quality comparison."""

import itertools
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from stylegan.images import grid

_COLOURS = "#c2410c", "#1d4ed8", "#15803d", "#7e22ce", "#0e7490", "#a16207", "#be185d"
_PANEL, _MARGIN, _TITLE = (380, 260), 50, 24


class Point(NamedTuple):
    recipe: str
    kimg: float
    seconds: float
    kid: float
    precision: float
    recall: float
    copies: float


Curves = dict[str, list[Point]]


def report(points: list[Point], samples: dict[str, np.ndarray], folder: Path) -> str:
    """Draws curves.png and samples.png, and returns Markdown. Every recipe but `fast` is a baseline."""
    curves = {name: list(own) for name, own in itertools.groupby(points, lambda point: point.recipe)}
    draw_curves(curves).save(folder / "curves.png", optimize=True)
    draw_samples(samples).save(folder / "samples.png", optimize=True)
    row = "| {} | {:g} | {:,.0f} | {:.2f} | {:.2f} | {:.2f} | {:.1%} |"
    table = ["| Recipe | kimg | Seconds | KID | Precision | Recall | Copies |", "|---" * 7 + "|"]
    target = min((curve[-1] for name, curve in curves.items() if name != "fast"), key=lambda point: point.kid)
    verdict = f"`fast` has not reached the last KID of `{target.recipe}`."
    if reached := reaching(curves["fast"], target.kid):
        share = reached.seconds / target.seconds
        verdict = (
            f"`fast` has the last KID of `{target.recipe}` from {reached.kimg:g} kimg on, in {share:.0%} of its time."
        )
    return "\n".join([*table, *(row.format(*point) for point in points), "", verdict])


def reaching(curve: list[Point], kid: float) -> Point | None:
    """The first point from which the curve stays at or below `kid`."""
    return min(itertools.takewhile(lambda point: point.kid <= kid, reversed(curve)), default=None)


def draw_curves(curves: Curves) -> Image.Image:
    """KID against seconds and against images, on axes that start at 0."""
    (width, height), points = _PANEL, [point for curve in curves.values() for point in curve]
    picture = Image.new("RGB", (2 * (width + 2 * _MARGIN), height + 2 * _MARGIN), "white")
    draw, kids = ImageDraw.Draw(picture), _ticks(max(point.kid for point in points))
    for panel, axis in enumerate(("seconds", "kimg")):
        left, bottom = _MARGIN + panel * (width + 2 * _MARGIN), _MARGIN + height
        amounts = _ticks(max(getattr(point, axis) for point in points))
        across, up = width / amounts[-1], height / kids[-1]
        for kid in kids:
            draw.line([left, bottom - kid * up, left + width, bottom - kid * up], "#dddddd")
            draw.text((left - 6, bottom - kid * up), f"{kid:g}", "black", anchor="rm", font_size=13)
        for amount in amounts:
            draw.text((left + amount * across, bottom + 6), f"{amount:,g}", "black", anchor="mt", font_size=13)
        draw.text((left, _MARGIN - _TITLE), f"KID against {axis}", "black", font_size=15)
        for line, ((name, curve), colour) in enumerate(zip(curves.items(), itertools.cycle(_COLOURS))):
            places = [(left + getattr(point, axis) * across, bottom - point.kid * up) for point in curve]
            draw.line(places, colour, 2)
            for place in places:
                draw.circle(place, 3, colour)
            draw.text((left + width, _MARGIN + 4 + 17 * line), name, colour, anchor="ra", font_size=14)
    return picture


def draw_samples(samples: dict[str, np.ndarray]) -> Image.Image:
    """Grids of ten columns, one below the other, each under its title."""
    strips = []
    for title, images in samples.items():
        pixels = grid(np.broadcast_to(images[..., :3], (*images.shape[:3], 3)), 10)
        heading = Image.new("RGB", (pixels.shape[1], _TITLE), "white")
        ImageDraw.Draw(heading).text((2, 4), title, "black", font_size=14)
        strips += [np.asarray(heading), pixels]
    return Image.fromarray(np.concatenate(strips))


def _ticks(most: float) -> np.ndarray:
    gap = next(gap for gap in 10.0 ** math.floor(math.log10(most / 5)) * np.array([1, 2, 5, 10]) if 6 * gap >= most)
    return gap * np.arange(math.ceil(most / gap) + 1)
