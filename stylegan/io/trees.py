"""Plain trees, which are what a file holds: dicts, lists and tuples of arrays and built-in scalars.

`jax.tree` does not serve here, because it sorts a dict's keys and fails on keys of mixed types.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

CONTAINERS = (dict, list, tuple)
SCALARS = (type(None), bool, int, float, complex, str, bytes)

# Stands where a tree has no value, since None is a value.
ABSENT: Any = object()


@dataclasses.dataclass(frozen=True)
class KeyData:
    """A typed PRNG key on the host."""

    impl: str
    data: np.ndarray


def array_in(leaf: Any) -> np.ndarray | None:
    """The array that a leaf is or wraps, if any."""
    if isinstance(leaf, KeyData):
        return leaf.data
    return leaf if isinstance(leaf, np.ndarray) else None


def join(path: str, key: Any) -> str:
    """The path of a child, such as `state_G/opt_state/0/mu`."""
    return f"{path}/{key}" if path else str(key)


def children(container: Any) -> dict[Any, Any]:
    """A container's values by key or position."""
    return container if type(container) is dict else dict(enumerate(container))


def with_children(container: Any, values: dict[Any, Any]) -> Any:
    """A container of the same type that holds `values`."""
    return values if type(container) is dict else type(container)(values.values())


def leaves(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf with its path, in the order of the file."""
    if type(tree) in CONTAINERS:
        for key, child in children(tree).items():
            yield from leaves(child, join(path, key))
    else:
        yield path, tree


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """A new tree with `function` applied to each leaf, in the order of the file."""
    if type(tree) not in CONTAINERS:
        return function(tree)
    return with_children(tree, {key: map_leaves(function, child) for key, child in children(tree).items()})


def matches(path: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern names this path or one above it. `*` stands for any text."""
    literal = (pattern.replace("[", "[[]") for pattern in patterns)
    return any(fnmatchcase(f"{path}/", f"{pattern}/*") for pattern in literal)


def as_patterns(patterns: str | Iterable[str] | None) -> tuple[str, ...]:
    """Take a lone string as one pattern, not as its letters."""
    return (patterns,) if isinstance(patterns, str) else tuple(patterns or ())


class Selection:
    """The part of a checkpoint that `only` and `ignore` ask for."""

    def __init__(self, only: Iterable[str] | None = None, ignore: Iterable[str] | None = None) -> None:
        self.only = None if only is None else as_patterns(only)
        self.ignore = as_patterns(ignore)

    @property
    def is_everything(self) -> bool:
        return self.only is None and not self.ignore

    def wants(self, path: str) -> bool:
        return (self.only is None or matches(path, self.only)) and not matches(path, self.ignore)

    def prune(self, tree: Any, path: str) -> Any:
        """The wanted part of a tree, or ABSENT. A list or tuple keeps its length, with ABSENT in the gaps."""
        if self.is_everything:
            return tree
        if type(tree) not in CONTAINERS or not tree:
            return tree if self.wants(path) else ABSENT
        pruned = {key: self.prune(child, join(path, key)) for key, child in children(tree).items()}
        kept = {key: child for key, child in pruned.items() if child is not ABSENT}
        if not kept:
            return ABSENT
        return with_children(tree, kept if type(tree) is dict else pruned)

    def within(self, tree: dict[str, Any]) -> "Selection":
        """Without the patterns that name nothing in the tree."""
        return self if self.only is None else Selection(set(self.only) - set(self.unmatched(tree)), self.ignore)

    def unmatched(self, tree: dict[str, Any]) -> list[str]:
        """The patterns in `only` that name nothing in the tree."""
        return [pattern for pattern in self.only or () if Selection([pattern]).prune(tree, "") is ABSENT]
