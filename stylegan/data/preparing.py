"""Writing any source as NVIDIA's data set zip: uncompressed PNGs of one shape, and a dataset.json."""

import contextlib
import io
import math
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stylegan.config.data import DataConfig
from stylegan.console import progress
from stylegan.data.decoding import Content, Traits, UnreadableImageError, decode, quiet_pillow
from stylegan.data.limits import refusing_past_memory
from stylegan.data.report import Report
from stylegan.data.sources import dataset_json, open_source
from stylegan.data.target import read_with_target
from stylegan.errors import InputError, StyleGANError
from stylegan.io.atomic import replacing

_IMAGES_A_FOLDER = 1000


def write_zip(config: DataConfig, dest: Path, *, overwrite: bool = False, max_images: int | None = None) -> int:
    """Convert the images as training would, and return how many were written. `dest` appears whole or not at all."""
    _check_destination(dest, Path(config.path), overwrite)

    def write(report: Report) -> int:
        count = len(report.source.names)
        with _published_when_whole(dest) as file, zipfile.ZipFile(file, "w") as archive:
            names = _write_images(archive, report, min(count, max_images or count))
            labels = report.conclude(list(report.traits))
            archive.writestr(_member(dataset_json.NAME), dataset_json.dump_labels(names, labels))
        return len(names)

    with quiet_pillow(), refusing_past_memory(config.path):
        return read_with_target(open_source(config), config, write)


def _check_destination(dest: Path, source: Path, overwrite: bool) -> None:
    if dest.suffix.lower() != ".zip" or os.path.isdir(dest):  # noqa: PTH112 (Path raises where it may not look.)
        raise InputError(f"The destination must be a file whose name ends in .zip, not {dest}.")
    if os.path.lexists(dest):
        if dest.resolve() == source.resolve():
            raise InputError(f"{dest} is the source itself. Give another destination.")
        if not overwrite:
            raise InputError(f"{dest} exists already. Give another destination, or --overwrite.")


def _write_images(archive: zipfile.ZipFile, report: Report, count: int) -> list[str]:
    source, target = report.source, report.target

    def convert(content: Content) -> tuple[Traits, bytes]:
        pixels, traits, _ = decode(content, target)
        png = io.BytesIO()
        Image.fromarray(pixels[..., 0] if target.channels == 1 else pixels).save(png, "PNG", compress_level=0)
        return traits, png.getvalue()

    names: list[str] = []
    takes_part = count < len(source.names) and source.labels.class_names
    order = _in_proportion(source.labels.values) if takes_part else range(len(source.names))
    with (
        progress("Converting images", count) as advance,
        source.map(convert, order, result_bytes=math.prod(target.shape)) as outcomes,
    ):
        for index, outcome in outcomes:
            if isinstance(outcome, UnreadableImageError):
                report.skip(index, str(outcome))
                continue
            traits, png = outcome
            report.use(index, traits)
            names.append(f"{len(names) // _IMAGES_A_FOLDER:05d}/img{len(names):08d}.png")
            archive.writestr(_member(names[-1]), png)
            advance(1)
            if len(names) == count:
                break
    return names


def _in_proportion(classes: NDArray[np.int64]) -> list[int]:
    """An order of the images that interleaves the classes, so that its first n keep their proportions."""
    by_class, sizes = np.argsort(classes, kind="stable"), np.bincount(classes)
    ranks = np.arange(len(classes)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return by_class[np.argsort(ranks / sizes[classes[by_class]], kind="stable")].tolist()


def _member(name: str) -> zipfile.ZipInfo:
    """A zip entry without a date, so that the same images always give the same zip."""
    member = zipfile.ZipInfo(name)
    member.external_attr = 0o100644 << 16
    return member


@contextlib.contextmanager
def _published_when_whole(dest: Path) -> Iterator[IO[bytes]]:
    with contextlib.ExitStack() as stack:
        try:
            dest.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(stack.enter_context(replacing(dest, durable=True)).open("xb"))
        except OSError as error:
            raise InputError(f"Cannot write in {dest.parent}: {error.strerror}.") from error
        try:
            with stack.pop_all():
                yield file
        except OSError as error:
            raise StyleGANError(f"Cannot write {dest}: {error.strerror}. No partial file is left.") from error
