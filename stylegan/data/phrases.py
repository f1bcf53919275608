"""Formatting counts and lists for messages."""

from collections.abc import Iterable, Mapping


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """A number with its noun in the singular or plural, as in `1 image` or `2,000 images`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(items: Iterable[str], limit: int = 10, separator: str = ", ") -> str:
    """Join the first `limit` items into one string, ending in `and N more` if there are others."""
    shown = list(items)
    if len(shown) > limit:
        shown[limit:] = [f"and {len(shown) - limit:,} more"]
    return separator.join(shown)


def tallied(counts: Mapping[str, int]) -> str:
    """Format counts by kind as one string, as in `1 .mov, 2,000 .txt`."""
    return listed(f"{count:,} {kind}" for kind, count in sorted(counts.items()))
