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

# Marks a place in a tree that has no value. None cannot do that, because a tree may hold None.
ABSENT: Any = object()


@dataclasses.dataclass(frozen=True)
class KeyData:
    """A typed JAX PRNG key in host memory: the name of its implementation, and its raw data."""

    impl: str
    data: np.ndarray


def array_in(leaf: Any) -> np.ndarray | None:
    """The leaf itself if it is a NumPy array, its raw data if it is a PRNG key, and otherwise None."""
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
    """Yield each leaf of a tree with its path, depth first. This is the order in which a file stores them."""
    if type(tree) in CONTAINERS:
        for key, child in children(tree).items():
            yield from leaves(child, join(path, key))
    else:
        yield path, tree


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """A new tree with `function` applied to each leaf, in the same order as `leaves`."""
    if type(tree) not in CONTAINERS:
        return function(tree)
    return with_children(tree, {key: map_leaves(function, child) for key, child in children(tree).items()})


def matches(path: str, patterns: Iterable[str]) -> bool:
    """Whether any pattern matches this path or one of its ancestors. `*` stands for any text."""
    literal = (pattern.replace("[", "[[]") for pattern in patterns)
    return any(fnmatchcase(f"{path}/", f"{pattern}/*") for pattern in literal)


def as_patterns(patterns: str | Iterable[str] | None) -> tuple[str, ...]:
    """The patterns as a tuple. A single string is one pattern, and None gives an empty tuple."""
    return (patterns,) if isinstance(patterns, str) else tuple(patterns or ())


class Selection:
    """A filter on a checkpoint's paths: keep what matches `only` (all, if None), except what matches `ignore`."""

    def __init__(self, only: Iterable[str] | None = None, ignore: Iterable[str] | None = None) -> None:
        self.only = None if only is None else as_patterns(only)
        self.ignore = as_patterns(ignore)

    @property
    def is_everything(self) -> bool:
        return self.only is None and not self.ignore

    def wants(self, path: str) -> bool:
        return (self.only is None or matches(path, self.only)) and not matches(path, self.ignore)

    def prune(self, tree: Any, path: str) -> Any:
        """The selected part of `tree`, which is at `path`, or ABSENT if nothing in it is selected.

        A list or tuple keeps its length, with ABSENT in place of each unselected item.
        """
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
        """This selection without the patterns in `only` that match nothing in the tree."""
        return self if self.only is None else Selection(set(self.only) - set(self.unmatched(tree)), self.ignore)

    def unmatched(self, tree: dict[str, Any]) -> list[str]:
        """The patterns in `only` that name nothing in the tree."""
        paths = (pattern for pattern in self.only or () if pattern not in tree)  # An entry's name needs no search.
        return [pattern for pattern in paths if Selection([pattern]).prune(tree, "") is ABSENT]
