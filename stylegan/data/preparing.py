"""Writing any source as NVIDIA's data set zip: uncompressed PNGs of one shape, and a dataset.json."""

import contextlib
import glob
import io
import math
import os
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from PIL import Image

from stylegan.config.data import DataConfig
from stylegan.console import progress
from stylegan.data.decoding import Decoded, Target, UnreadableImageError, decode, quiet_pillow, unreadable_on_failure
from stylegan.data.report import Report
from stylegan.data.sources import Source, dataset_json, open_source
from stylegan.data.target import choose_target
from stylegan.data.threads import parallel_map
from stylegan.errors import InputError, StyleGANError

_IMAGES_A_FOLDER = 1000


def write_zip(config: DataConfig, dest: Path, *, overwrite: bool = False) -> int:
    """Convert the images as training would, and return how many were written. `dest` appears whole or not at all."""
    _check_destination(dest, Path(config.path), overwrite)
    with quiet_pillow():
        source = open_source(config)
        target = choose_target(source, config)
        report = Report(source)
        with _published_when_whole(dest) as file, zipfile.ZipFile(file, "w") as archive:
            names = _write_images(archive, source, target, report)
            labels = report.conclude(target)
            archive.writestr(_member(dataset_json.NAME), dataset_json.dump_labels(names, labels))
    return len(names)


def _check_destination(dest: Path, source: Path, overwrite: bool) -> None:
    if dest.suffix.lower() != ".zip" or os.path.isdir(dest):  # noqa: PTH112 (Path raises where it may not look.)
        raise InputError(f"The destination must be a file whose name ends in .zip, not {dest}.")
    if os.path.lexists(dest):
        if dest.resolve() == source.resolve():
            raise InputError(f"{dest} is the source itself. Give another destination.")
        if not overwrite:
            raise InputError(f"{dest} exists already. Give another destination, or --overwrite.")


def _write_images(archive: zipfile.ZipFile, source: Source, target: Target, report: Report) -> list[str]:
    def convert(index: int) -> tuple[Decoded, bytes] | UnreadableImageError:
        try:
            with unreadable_on_failure():
                decoded = decode(source.read(index), target)
        except UnreadableImageError as reason:
            return reason
        png = io.BytesIO()
        pixels = decoded.pixels[..., 0] if target.channels == 1 else decoded.pixels
        Image.fromarray(pixels).save(png, "PNG", compress_level=0)
        return decoded, png.getvalue()

    names: list[str] = []
    count = len(source.names)
    with (
        progress("Converting images", count) as advance,
        parallel_map(convert, range(count), item_bytes=source.typical_bytes + math.prod(target.shape)) as outcomes,
    ):
        for index, outcome in enumerate(outcomes):
            if isinstance(outcome, UnreadableImageError):
                report.skip(index, str(outcome))
            else:
                decoded, png = outcome
                report.use(index, converted=decoded.converted, upscaled=decoded.upscaled)
                names.append(f"{len(names) // _IMAGES_A_FOLDER:05d}/img{len(names):08d}.png")
                archive.writestr(_member(names[-1]), png)
            advance(1)
    return names


def _member(name: str) -> zipfile.ZipInfo:
    """Undated, so that the same images always give the same zip."""
    member = zipfile.ZipInfo(name)
    member.external_attr = 0o100644 << 16
    return member


@contextlib.contextmanager
def _published_when_whole(dest: Path) -> Iterator[IO[bytes]]:
    """A hidden file that takes the name `dest` once it is on disk. One left by a killed run is removed."""
    partial = dest.with_name(f".{dest.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        dest.parent.mkdir(parents=True, exist_ok=True)
        for stale in dest.parent.glob(f".{glob.escape(dest.name)}.????????.partial"):
            stale.unlink(missing_ok=True)
        file = partial.open("xb")
    except OSError as error:
        raise InputError(f"Cannot write in {dest.parent}: {error.strerror}.") from error
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(dest)
    except OSError as error:
        raise StyleGANError(f"Cannot write {dest}: {error.strerror}. No partial file is left.") from error
    finally:
        partial.unlink(missing_ok=True)
