"""A data set: every usable image of a source at one shape, with its label, by index."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

from stylegan.config.data import DataConfig
from stylegan.console import progress
from stylegan.data.cache import NOT_CACHED, Entry, PixelCache, RowReader, checksum_of, digest_of
from stylegan.data.decoding import Content, Decoded, Target, UnreadableImageError, decode, quiet_pillow
from stylegan.data.info import DatasetInfo
from stylegan.data.labels import Labels
from stylegan.data.limits import refusing_past_memory
from stylegan.data.report import Report
from stylegan.data.sources import Source, open_source
from stylegan.data.target import choose_target
from stylegan.data.values import NOMINAL, Storage, spanning
from stylegan.errors import InputError, StyleGANError

_TRIED_IMAGES = 16


class Dataset:
    """Images and labels by index. Made by `open_dataset`; safe to read from several threads."""

    def __init__(self, info: DatasetInfo, labels: Labels, pixels: "_Pixels") -> None:
        self.info = info
        self._labels = labels
        self._pixels = pixels

    def __len__(self) -> int:
        return self.info.count

    def images(self, indices: ArrayLike) -> NDArray[np.uint8]:
        """A new array [n, height, width, channels] for n indices."""
        return self._pixels.load(np.asarray(indices, np.intp))

    def labels(self, indices: ArrayLike) -> NDArray[np.float32]:
        """[n, label_dim] for n indices: one-hot for classes, vectors as they were given, and empty without labels."""
        return self._labels.vectors(indices)


def open_dataset(config: DataConfig, *, write_cache: bool = True) -> Dataset:
    """Find, check and decode the images, and log a summary. Raises InputError if they cannot be trained on.

    Args:
        config: Where the images are. A resolution, channels or labels left as None follow the images.
        write_cache: If false, the images are listed and only a few are decoded, which is quick. A damaged file
            then goes unnoticed until it is asked for, and the fingerprint is empty.
    """
    with quiet_pillow(), refusing_past_memory(config.path):
        return dataset_of(open_source(config), config, write_cache, functools.cache(lambda: open_source(config)))


def dataset_of(
    source: Source, config: DataConfig, write_cache: bool, reopen: Callable[[], Source] | None = None
) -> Dataset:
    """With `reopen`, a source that is all in the cache is let go, since its list of files is large."""
    target = choose_target(source, config, write_cache=write_cache)
    report = Report(source, target, config)
    used: Sequence[int]
    if write_cache:
        cache = PixelCache(target)
        found = _read_all(source, target, cache, report)
        used = sorted(found)
        labels = report.conclude(used)
        entries = [found[index] for index in used]
        fingerprint = _fingerprint(entries, labels, report)
        is_cached = all(entry.row != NOT_CACHED for entry in entries)
        pixels = _Pixels(reopen if reopen and is_cached else lambda: source, target, used, entries, cache.reader)
    else:
        with source.map(lambda content: decode(content, target).traits, source.sample(_TRIED_IMAGES)) as outcomes:
            report.traits.update((index, each) for index, each in outcomes if not isinstance(each, Exception))
        used = range(len(source.names))
        labels = report.conclude(used, decoded=False)
        fingerprint = ""
        pixels = _Pixels(lambda: source, target, used, [], None)
    info = DatasetInfo(
        width=target.width,
        height=target.height,
        channels=target.channels,
        label_dim=labels.dim,
        class_names=labels.class_names,
        count=len(used),
        fingerprint=fingerprint,
        range=next(iter(report.ranges.values()), None),
        vector_names=labels.vector_names,
        label_sample=labels.sample(),
    )
    return Dataset(info, labels, pixels)


def _read_all(source: Source, target: Target, cache: PixelCache, report: Report) -> dict[int, Entry]:
    """An entry for each readable image, by its index in the source. Only what the cache lacks is read or decoded."""
    found: dict[int, Entry] = {}

    def use(index: int, entry: Entry) -> None:
        storage, seen = entry.traits.values.storage, entry.traits.values.range
        nominal, is_strict = NOMINAL[storage], report.config.legacy and report.config.range is None
        if is_strict and storage <= Storage.FLOAT_FILE and spanning([seen, nominal]) != nominal:
            report.skip(index, f"its values run from {seen}, outside {nominal}, and data.range is not set")
        else:
            found[index] = entry
            report.use(index, entry.traits)

    def decode_if_new(content: Content) -> tuple[bytes, Decoded | None]:
        digest = digest_of(content, target)
        # An array's digest is that of its pixels, which do not tell its values.
        return digest, None if isinstance(content, bytes) and cache.by_digest(digest) else decode(content, target)

    new = []
    for index in range(len(source.names)):
        if entry := cache.by_stamp(source.stamp(index)):
            use(index, entry)
        else:
            new.append(index)
    if not new:
        return found
    with (
        cache.writing(),
        progress("Decoding images", len(new)) as advance,
        source.map(decode_if_new, new, result_bytes=math.prod(target.shape)) as outcomes,
    ):
        for done, (index, outcome) in enumerate(outcomes, 1):
            if isinstance(outcome, UnreadableImageError):
                report.skip(index, str(outcome))
            else:
                use(index, cache.add(source.stamp(index), *outcome, still_to_come=len(new) - done))
            advance(1)
    return found


def _fingerprint(entries: Sequence[Entry], labels: Labels, report: Report) -> str:
    """Holds no path or date, so it survives moving, copying and zipping the data. Checkpoints store it."""
    target = report.target
    settings = f"{target.width} {target.height} {target.channels} {target.fit} {target.background}"
    for storage, (black, white) in sorted(report.ranges.items()):
        if storage <= Storage.FLOAT_FILE and (black, white) != NOMINAL[storage]:  # A deep array's digest shows it.
            settings += f" {black} {white}"
    fingerprint = xxhash.xxh3_128(settings.encode())
    fingerprint.update(b"".join(entry.digest for entry in entries))
    fingerprint.update(labels.values.tobytes())
    return fingerprint.hexdigest()


class _Pixels:
    """Takes each image from the cache, or decodes it anew if it is not there or is damaged."""

    def __init__(
        self,
        source: Callable[[], Source],
        target: Target,
        used: Sequence[int],
        entries: Sequence[Entry],
        reader: RowReader | None,
    ) -> None:
        self._source, self._target, self._used, self._reader = source, target, np.array(used), reader
        self._rows = np.array([entry.row for entry in entries], np.int64)
        self._checksums = np.array([entry.checksum for entry in entries], np.uint64)

    def load(self, indices: NDArray[np.intp]) -> NDArray[np.uint8]:
        images = np.empty((len(indices), *self._target.shape), np.uint8)
        absent = [place for place, index in enumerate(indices) if not self._read_cached(images[place], index)]
        if absent:
            images[absent] = self._decode(indices[absent])
        return images

    def _has_row(self, index: int) -> bool:
        return bool(self._rows.size and self._rows[index] != NOT_CACHED)

    def _read_cached(self, image: NDArray[np.uint8], index: int) -> bool:
        if not (self._reader and self._has_row(index)):
            return False
        return self._reader.read_into(image, int(self._rows[index]), int(self._checksums[index]))

    def _decode(self, indices: NDArray[np.intp]) -> list[NDArray[np.uint8]]:
        source = self._source()
        changed = StyleGANError(f"The images in {source.path} have changed since the start. Run the command again.")
        if self._used[-1] >= len(source.names):
            raise changed
        images = _decode_again(source, self._target, self._used[indices].tolist())
        for index, image in zip(indices, images, strict=True):
            if self._has_row(index) and checksum_of(image) != self._checksums[index]:
                raise changed
        return images


def _decode_again(source: Source, target: Target, indices: Sequence[int]) -> list[NDArray[np.uint8]]:
    images = []
    with source.map(lambda content: decode(content, target), indices, result_bytes=math.prod(target.shape)) as outcomes:
        for index, outcome in outcomes:
            if isinstance(outcome, UnreadableImageError):
                raise InputError(f"Cannot read {source.names[index]} in {source.path}: {outcome}.") from outcome
            images.append(outcome.pixels)
    return images
