"""What every kind of source looks like to the rest of the package."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from stylegan.data.decoding import Content
from stylegan.data.labels import Labels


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


def file_stamp(status: os.stat_result) -> str:
    """Changes when a file is written, even by a program that puts its modification time back."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def padded_if_mnist(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """MNIST and its kin are 28 px on black. By convention they are padded to 32 px, since resizing would blur them."""
    return np.pad(pixels, 2) if pixels.shape == (28, 28) else pixels
