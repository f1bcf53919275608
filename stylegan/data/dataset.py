"""A data set: every usable image of a source at one shape, with its label, by index."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

from stylegan.config.data import DataConfig
from stylegan.console import progress
from stylegan.data.cache import NOT_CACHED, Entry, PixelCache, digest_of
from stylegan.data.cache_limit import trim_cache
from stylegan.data.cache_rows import checksum_of
from stylegan.data.decoding import Content, Decoded, Target, UnreadableImageError, decode, quiet_pillow
from stylegan.data.info import DatasetInfo
from stylegan.data.labels import Labels
from stylegan.data.limits import refusing_past_memory
from stylegan.data.report import Report
from stylegan.data.sketch import sketch_of
from stylegan.data.sources import Source, open_source
from stylegan.data.target import derived_keys, read_with_target
from stylegan.data.values import NOMINAL, Storage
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
        """Load the images at n indices into a new array [n, height, width, channels]."""
        return self._pixels.load(np.asarray(indices, np.intp))

    def labels(self, indices: ArrayLike) -> NDArray[np.float32]:
        """The labels at n indices, [n, label_dim]: one-hot for classes, vectors as given, and empty without labels."""
        return self._labels.vectors(indices)

    def of_class(self, label: int) -> NDArray[np.intp]:
        """The indices of one class's images. Empty where the labels are not classes."""
        return np.flatnonzero(self._labels.values == label) if self.info.class_names else np.empty(0, np.intp)


def open_dataset(config: DataConfig, *, write_cache: bool = True) -> Dataset:
    """Find, check and decode the images, and log a summary. Raises InputError if they cannot be trained on.

    Args:
        config: Where the images are. A resolution, channels or labels left as None follow the images.
        write_cache: If false, the images are listed and only a few are decoded, which is quick. A damaged file
            then goes unnoticed until it is asked for, and the fingerprint is empty.
    """
    reopen = functools.partial(open_source, config, write_cache=write_cache)
    with quiet_pillow(), refusing_past_memory(config.path):
        return dataset_of(reopen(), config, write_cache, functools.cache(reopen))


def dataset_of(
    source: Source, config: DataConfig, write_cache: bool, reopen: Callable[[], Source] | None = None
) -> Dataset:
    """Build a Dataset from an open source, decoding and caching its images if `write_cache` is true.

    A source's list of files is large. With `reopen`, it is freed once all the images are cached, and is made again only
    if the cache turns out to be damaged.
    """
    return read_with_target(
        source, config, lambda report: _dataset(report, write_cache, reopen), write_cache=write_cache
    )


def _dataset(report: Report, write_cache: bool, reopen: Callable[[], Source] | None) -> Dataset:
    source, target = report.source, report.target
    used: Sequence[int]
    entries: list[Entry] = []
    if write_cache:
        cache = PixelCache(target, source.place)
        found = _read_all(cache, report)
        if smaller := cache.start_again_if_wasteful(found.values()):
            cache, found = smaller, _read_all(smaller, report)
        used = sorted(found)
        labels = report.conclude(used)
        entries = [found[index] for index in used]
        fingerprint = _fingerprint(entries, labels, report)
        is_cached = all(entry.row != NOT_CACHED for entry in entries)
        pixels = _Pixels(reopen if reopen and is_cached else lambda: source, target, used, entries, cache)
    else:
        with source.map(lambda content: decode(content, target).traits, source.sample(_TRIED_IMAGES)) as outcomes:
            for index, traits in outcomes:
                if not isinstance(traits, UnreadableImageError):
                    report.use(index, traits)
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
        pixel_art=target.pixel_art,
        label_sample=labels.sample(),
        sketch=_sketches(entries),
        derived_keys=derived_keys(source, target, report.config),
    )
    return Dataset(info, labels, pixels)


def _read_all(cache: PixelCache, report: Report) -> dict[int, Entry]:
    """Read and decode the images that the cache lacks. Returns the cache entry of each readable image, by index."""
    source, target = report.source, report.target
    found: dict[int, Entry] = {}

    def use(index: int, entry: Entry) -> None:
        report.use(index, entry.traits)
        found[index] = entry

    def decode_if_new(content: Content) -> tuple[bytes, Decoded | None]:
        digest = digest_of(content, target)
        if not isinstance(content, bytes):  # An array's digest is of its 8-bit pixels, which do not tell its values.
            return digest, decode(content, target)
        return digest, None if cache.by_digest(digest) else cache.copy_by_digest(digest) or decode(content, target)

    new = []
    for index in range(len(source.names)):
        if entry := cache.by_stamp(source.stamp(index)):
            use(index, entry)
        else:
            new.append(index)
    trim_cache(room_for=max(len(source.names) - cache.rows(), 0) * math.prod(target.shape))
    if not new:
        return found
    with cache.writing(), progress("Decoding images", len(new)) as advance:
        unread = []
        for done, index in enumerate(new, 1):
            if copy := cache.copy_by_stamp(source.stamp(index)):
                use(index, cache.add(source.stamp(index), *copy, still_to_come=len(new) - done))
                advance(1)
            else:
                unread.append(index)
        with source.map(decode_if_new, unread, result_bytes=math.prod(target.shape)) as outcomes:
            for done, (index, outcome) in enumerate(outcomes, 1):
                if isinstance(outcome, UnreadableImageError):
                    report.skip(index, str(outcome))
                else:
                    use(index, cache.add(source.stamp(index), *outcome, still_to_come=len(unread) - done))
                advance(1)
    return found


def _sketches(entries: Sequence[Entry]) -> tuple[str, ...]:
    """Two sketches (samples of hashes) for comparing data sets: one of the stored files, and one of their pixels.

    The first stays the same when a setting or the decoder changes, and the second when the images are stored in another
    format.
    """
    by_file = sketch_of(entry.array_hash or int.from_bytes(entry.digest[:8]) for entry in entries)
    return (by_file, sketch_of(entry.checksum for entry in entries)) if entries else ()


def _fingerprint(entries: Sequence[Entry], labels: Labels, report: Report) -> str:
    """A hash of the images, their order and their labels. It holds no path or date, so moving the data keeps it."""
    target = report.target
    settings = f"{target.width} {target.height} {target.channels} {target.fit} {target.background}{target.treatments}"
    for storage, (black, white) in sorted(report.ranges.items()):
        if storage <= Storage.FLOAT_FILE and (black, white) != NOMINAL[storage]:  # An array's range is in its digest.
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
        cache: PixelCache | None,
    ) -> None:
        self._source, self._target, self._used = source, target, np.array(used)
        self._reader = cache.reader if cache else None
        self._lease = cache.lease if cache else None  # Keeps the cache's files from being deleted.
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
