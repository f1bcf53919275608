"""Measuring how varied a generator's samples are compared with real images, and whether they have collapsed.

All images are uint8 [N, H, W, C]. Each measure is a ratio to the same measure of real images, so a perfect generator
has about 1 on any data: photos, line art, or ten images.
"""

import dataclasses
import statistics
from collections.abc import Mapping

import numpy as np

COLLAPSED = 0.02  # for `spread` and `contrast`
FEW_PICTURES = 0.2  # for `pictures`
_SAME_PICTURE = 0.1  # Two samples count as one if they are this close, as a share of the gap between real neighbours.


@dataclasses.dataclass(frozen=True)
class Variety:
    """How varied one preview's samples are, as ratios to real images. A ratio is None if it cannot be computed.

    Attributes:
        spread: How far the samples lie from their mean picture.
        ratio: The diversity: how far a sample lies from its nearest neighbour. It is near 0 in a collapse, but also
            for a generator that has learnt a small data set by heart, so it only ever causes a warning.
        pictures: How many different pictures there are among the samples.
        contrast: How much the pixels vary within each sample.
        by_class: Whether `spread`, `ratio` and `pictures` are medians of values measured within each class.
        collapsed_classes: The names of the classes whose own samples have collapsed.
    """

    spread: float | None = None
    ratio: float | None = None
    pictures: float | None = None
    contrast: float | None = None
    by_class: bool = False
    collapsed_classes: tuple[str, ...] = ()

    @classmethod
    def of_event(cls, event: Mapping[str, object]) -> "Variety":
        """Rebuild the measures from a preview's `diversity` event in events.jsonl."""
        return cls(**{field.name: event[field.name] for field in dataclasses.fields(cls) if field.name in event})  # type: ignore[arg-type]

    @property
    def collapse(self) -> str | None:
        """How the samples have collapsed, as a clause for a message. None if they have not."""
        start = f"the samples have collapsed{' within their classes' if self.by_class else ''}, to"
        if self.contrast is not None and self.contrast < COLLAPSED:
            return f"the samples have collapsed, to flat pictures with {self.contrast:.1%} of the real images' contrast"
        if self.spread is not None and self.spread < COLLAPSED:
            return f"{start} {self.spread:.1%} of the real images' spread"
        if self.pictures is not None and self.pictures <= FEW_PICTURES:
            return f"{start} {self.pictures:.0%} as many different pictures as the real images have"
        return None


def measure(
    fakes: np.ndarray, reals: np.ndarray, classes: Mapping[str, tuple[np.ndarray, np.ndarray]] | None = None
) -> Variety:
    """Measure the variety of generated samples, relative to the same number of real images.

    `classes` has the samples and real images of each class, by name. They are compared class by class, because a
    generator that draws one picture for each class still has a wide spread over all of them.
    """
    of_reals = _contrast(reals)
    contrast = round(_contrast(fakes) / of_reals, 4) if of_reals else None
    each = {name: variety for name, images in (classes or {}).items() if (variety := _compare(*images))}
    if not each:
        return dataclasses.replace(_compare(fakes, reals) or Variety(), contrast=contrast)
    medians = {
        name: statistics.median_low(getattr(variety, name) for variety in each.values())
        for name in ("spread", "ratio", "pictures")
    }
    collapsed = tuple(name for name, variety in each.items() if variety.collapse)
    return Variety(**medians, contrast=contrast, by_class=True, collapsed_classes=collapsed)


def _compare(fakes: np.ndarray, reals: np.ndarray) -> Variety | None:
    """Measure the samples' spread, diversity and distinct pictures relative to `reals`. None with too few images."""
    of_fakes, of_reals = _coarse(fakes), _coarse(reals)
    distinct_reals = np.unique(of_reals, axis=0)  # A grid repeats the images of a small data set.
    if len(fakes) < 2 or len(distinct_reals) < 2:
        return None
    distances, real_distances = _distances(of_fakes), _distances(distinct_reals)
    real_gap = _typical_gap(real_distances)
    different, real_different = (
        _count_different(each, _SAME_PICTURE * real_gap) for each in (distances, real_distances)
    )
    return Variety(
        spread=round(float(np.sqrt(of_fakes.var(axis=0).sum() / of_reals.var(axis=0).sum())), 4),
        ratio=round(_typical_gap(distances) / real_gap, 4),
        pictures=round(different / real_different, 4),
    )


def _subsampled(pixels: np.ndarray) -> np.ndarray:
    return pixels[:, :: max(pixels.shape[1] // 64, 1), :: max(pixels.shape[2] // 64, 1)].astype(np.float32)


def _contrast(pixels: np.ndarray) -> float:
    return float(_subsampled(pixels).std(axis=(1, 2)).mean())


def _coarse(pixels: np.ndarray) -> np.ndarray:
    """Reduce each picture to 8 × 8 and flatten it, to [N, features], so that pixel noise does not count as variety."""
    pixels = _subsampled(pixels)
    for axis in (1, 2):
        regions = np.array_split(pixels, min(8, pixels.shape[axis]), axis)
        pixels = np.stack([region.mean(axis) for region in regions], axis)
    return pixels.reshape(len(pixels), -1)


def _distances(points: np.ndarray) -> np.ndarray:
    return np.stack([np.linalg.norm(points - point, axis=1) for point in points])


def _typical_gap(distances: np.ndarray) -> float:
    """The median distance from a picture to its nearest neighbour."""
    return float(np.median(np.partition(distances, 1, axis=1)[:, 1]))


def _count_different(distances: np.ndarray, radius: float) -> int:
    """Count distinct pictures: one counts if it is further than `radius` from every one counted before it."""
    counted: list[int] = []
    for index, row in enumerate(distances):
        if (row[counted] > radius).all():
            counted.append(index)
    return len(counted)
