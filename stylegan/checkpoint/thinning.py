"""Choosing which snapshots or previews stay, when there is room for only a few."""

from collections.abc import Iterable

# Gaps grow as this power of their age. At 1, the whole first half of a long run would have a single snapshot.
_GROWTH = 0.75


def thinned(steps: Iterable[int], count: int) -> list[int]:
    """Choose at most `count` steps to keep, in order: the oldest, the newest, and others, denser near the newest."""
    kept = sorted(steps)

    def gap_without(index: int) -> float:
        return (kept[index + 1] - kept[index - 1]) / (kept[-1] - kept[index]) ** _GROWTH

    while len(kept) > count:
        del kept[min(range(1, len(kept) - 1), key=gap_without, default=0)]
    return kept
