"""Finding the patterns by which file names pair up, such as X.jpg with X_mask.png, or images/X with labels/X.

A path is treated as a set of words: its folders, and the runs of letters and of digits in its file name. Two paths pair
up if they differ in only a few words, and a pattern is such a difference that recurs. No particular word, such as
"mask", is treated specially.
"""

import collections
import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Words = frozenset[str]

_WORD = re.compile(r"[^\W\d_]+|\d+")
_SAMPLED_NAMES = 128
_MOST_CANDIDATES = 2000
_MOST_DIFFERING_WORDS = 4
_MOST_PATTERNS = 8
_FEWEST_PAIRS = 3
_NEARLY_ALL = 0.9


class Pattern(NamedTuple):
    """A recurring difference between paired paths, such as images/X and labels/X.

    `first` holds the words found only in the first path of each pair, and `second` those found only in the second.
    """

    first: Words
    second: Words
    pairs: list[tuple[int, int]]
    """Some of the pairs, as indices of the paths."""
    is_complete: bool
    """Whether nearly every path of either kind has a partner."""

    def reversed(self) -> "Pattern":
        return Pattern(self.second, self.first, [(b, a) for a, b in self.pairs], self.is_complete)

    def folders(self) -> tuple[str, str] | None:
        """If the paired paths differ only in one folder, its two names, such as ("images", "labels"), or else None."""
        words = [*self.first, *self.second]
        is_two_folders = len(self.first) == len(self.second) == 1 and all(word.endswith("/") for word in words)
        return (words[0][:-1], words[1][:-1]) if is_two_folders else None


def find_patterns(names: Sequence[str]) -> list[Pattern]:
    """Find the commonest patterns by which these paths pair up. It uses a sample of them, and takes linear time."""
    indices = np.linspace(0, len(names) - 1, min(len(names), _SAMPLED_NAMES)).round().astype(int).tolist()
    sample = {index: _words(names[index]) for index in indices}
    holders: dict[str, list[int]] = {word: [] for words in sample.values() for word in words}
    for index, name in enumerate(names):
        for word in _words(name):
            if word in holders:
                holders[word].append(index)

    pairs: dict[tuple[Words, Words], set[tuple[int, int]]] = collections.defaultdict(set)
    for index, words in sample.items():
        # Look for a partner among the paths that share this path's rarest word, ignoring words that no other has.
        lists = (holders[word] for word in sorted(words) if 1 < len(holders[word]) <= _MOST_CANDIDATES)
        for other in min(lists, key=len, default=[]):
            if other != index and (found := _difference(names[index], words, names[other])):
                in_order = sorted(found[0]) < sorted(found[1])
                pairs[found if in_order else (found[1], found[0])].add((index, other) if in_order else (other, index))

    def pattern(first: Words, second: Words) -> Pattern:
        paired = {index for pair in pairs[first, second] for index in pair}
        has_partner = [index in paired for index, words in sample.items() if first <= words or second <= words]
        is_complete = sum(has_partner) >= _NEARLY_ALL * len(has_partner)
        return Pattern(first, second, sorted(pairs[first, second]), is_complete)

    # Classes that number their files alike give many patterns, which must not crowd out one within a folder.
    frequent = [key for key, found in pairs.items() if len(found) >= min(_FEWEST_PAIRS, len(names) // 2)]
    frequent.sort(key=lambda key: (bool(_folders_in(key[0]) and _folders_in(key[1])), -len(pairs[key])))
    return [pattern(*key) for key in frequent[:_MOST_PATTERNS]]


def all_second(pattern: Pattern, names: Sequence[str]) -> set[int]:
    """The indices of all paths that are the second of a pair under `pattern`, such as every X_mask.png.

    If nearly all paths with the words `pattern.second` have a partner, those without one are included too.
    """
    by_extension = any(word.startswith(".") for word in pattern.second)
    words = [_words(name) | _extension(name) if by_extension else _words(name) for name in names]
    known = set(words)
    marked = {index for index, each in enumerate(words) if pattern.second <= each}
    paired = {index for index in marked if (partner := words[index] - pattern.second | pattern.first) in known
              and partner != words[index]}  # fmt: skip
    return marked if pattern.second and not by_extension and len(paired) >= _NEARLY_ALL * len(marked) else paired


def is_mere_numbering(pattern: Pattern, names: Sequence[str]) -> bool:
    """Whether the pairs may be a coincidence, because both groups of files are simply numbered from 0 or 1."""
    shared = (_words(names[first]) & _words(names[second]) for first, second in pattern.pairs)
    numbers = [max((float(word) for word in words if word.isdecimal()), default=np.inf) for words in shared]
    return max(numbers) <= 2 * len(names) + 10 and 2 * min(numbers) <= max(numbers) + 1


def _words(name: str) -> Words:
    """Split a path into words: its folders, each ending in a slash, and the runs of letters or digits in its stem."""
    *folders, file = name.split("/")
    return frozenset([f"{folder}/" for folder in folders] + _WORD.findall(file.rpartition(".")[0] or file))


def _extension(name: str) -> Words:
    return frozenset({posixpath.splitext(name)[1] or "."})


def _folders_in(words: Words) -> int:
    return sum(word.endswith("/") for word in words)


def _difference(name: str, words: Words, other: str) -> tuple[Words, Words] | None:
    """The words found only in the path `name`, and those found only in `other`. None if the paths cannot be a pair."""
    others = _words(other)
    if words == others:
        return None if _extension(name) == _extension(other) else (_extension(name), _extension(other))
    sides = words - others, others - words
    is_another_number = all(any(map(str.isdecimal, side)) for side in sides)
    is_small = all(len(side) <= _MOST_DIFFERING_WORDS and _folders_in(side) <= 1 for side in sides)
    return sides if is_small and not is_another_number else None
