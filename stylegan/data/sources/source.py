"""What every kind of source looks like to the rest of the package."""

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
    """A cheap mark that differs between any two images anywhere, and changes whenever the image may have."""
    labels: Labels
    typical_bytes: int
    """The mean size of an image as stored."""
    left_out: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Images that are not in `names`, each with the reason."""
    ignored: Mapping[str, int] = dataclasses.field(default_factory=dict)
    """How many files of each extension are not images."""
    remote: bool = False
    """Whether each read is a request over the network."""

    def map(
        self, function: Callable[[Content], Result], indices: Iterable[int], *, result_bytes: int = 0
    ) -> contextlib.AbstractContextManager[Iterator[tuple[int, Result | UnreadableImageError]]]:
        """Each index in order, with the result for its content or the reason why there is none."""

        def attempt(index: int) -> tuple[int, Result | UnreadableImageError]:
            try:
                with unreadable_on_failure():
                    return index, function(self.read(index))
            except UnreadableImageError as reason:
                return index, reason

        return parallel_map(attempt, indices, item_bytes=self.typical_bytes + result_bytes, remote=self.remote)

    def sample(self, most: int) -> list[int]:
        """Indices spread over the source, and fewer where the images are large."""
        count = len(self.names)
        wanted = min(count, most, max(_FEWEST_SAMPLED, _SAMPLED_BYTES // max(self.typical_bytes, 1)))
        return np.linspace(0, count - 1, wanted).round().astype(int).tolist()


@dataclasses.dataclass(frozen=True)
class Names(Sequence[str]):
    """The names of images that have only numbers, made when they are asked for."""

    length: int
    name_of: Callable[[int], str]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return self.name_of(range(self.length)[index])


def file_stamp(status: os.stat_result) -> str:
    """Changes when a file is written, even by a program that puts its modification time back."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
