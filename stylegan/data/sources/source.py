"""`Source`, the interface through which the rest of the package reads images of any storage format."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from stylegan.data.decoding import Content, UnreadableImageError, unreadable_on_failure
from stylegan.data.labels import Labels
from stylegan.data.threads import parallel_map

Result = TypeVar("Result")

_SAMPLED_BYTES = 256 * 1024 * 1024
_FEWEST_SAMPLED = 16


@dataclasses.dataclass(frozen=True)
class Source:
    """The images at one path, listed in a fixed order but not yet read."""

    path: str
    """As the user gave it."""
    names: Sequence[str]
    """What to call each image in a message."""
    read: Callable[[int], Content]
    """Reads one image. Safe to call from several threads."""
    stamp: Callable[[int], str]
    """Identifies an image without reading it, by its path, size and dates. It changes when the image may have."""
    labels: Labels
    typical_bytes: int
    """The mean size of an image as stored."""
    left_out: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Images that are not in `names`, each with the reason."""
    ignored: Mapping[str, int] = dataclasses.field(default_factory=dict)
    """How many files of each extension are not images."""
    companions: Sequence[str] = ()
    """What was left out for only accompanying the images, as in "8 masks such as a_mask.png"."""
    place: str = ""
    """Where the images are and which of them are taken. It names their cache, and stays the same as they change."""
    remote: bool = False
    """Whether each read is a request over the network."""

    def map(
        self, function: Callable[[Content], Result], indices: Iterable[int], *, result_bytes: int = 0
    ) -> contextlib.AbstractContextManager[Iterator[tuple[int, Result | UnreadableImageError]]]:
        """Read the images at `indices` on threads, and apply `function` to the content of each.

        Returns a context manager for an iterator of (index, result), in order. For an image that cannot be read, the
        result is an UnreadableImageError.
        """

        def attempt(index: int) -> tuple[int, Result | UnreadableImageError]:
            try:
                with unreadable_on_failure():
                    return index, function(self.read(index))
            except UnreadableImageError as reason:
                return index, reason

        return parallel_map(attempt, indices, item_bytes=self.typical_bytes + result_bytes, remote=self.remote)

    def sample(self, most: int) -> list[int]:
        """Up to `most` evenly spaced image indices. There are fewer if the images are large."""
        count = len(self.names)
        wanted = min(count, most, max(_FEWEST_SAMPLED, _SAMPLED_BYTES // max(self.typical_bytes, 1)))
        return np.linspace(0, count - 1, wanted).round().astype(int).tolist()


@dataclasses.dataclass(frozen=True)
class Names(Sequence[str]):
    """A lazy sequence of image names, such as "image 7", each computed from its index by `name_of`."""

    length: int
    name_of: Callable[[int], str]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return self.name_of(range(self.length)[index])


def file_stamp(status: os.stat_result) -> str:
    """A file's size, mtime and ctime as a string, which changes whenever the file is written.

    The ctime catches a program that restores the modification time.
    """
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
