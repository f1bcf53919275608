"""TIFF files of many pages, such as the slices of a scan. Each page is an image."""

import contextlib
import dataclasses
import io
import itertools
import threading
import weakref
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stylegan.console import progress
from stylegan.data import limits
from stylegan.data.decoding import Content, UnreadableImageError, check_pixels, unreadable_on_failure
from stylegan.data.deep_colour import is_deep_colour, lower_bytes
from stylegan.data.findings import remembered
from stylegan.data.sources.source import Names, Source
from stylegan.data.sources.trees import File, Tree
from stylegan.data.threads import parallel_map
from stylegan.errors import InputError

_OTHER_FORMATS = frozenset({".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".avif", ".heic", ".npy"})
_SUBFILE_TYPE, _PREVIEW_OR_MASK = 254, 0b101  # TIFF's tag NewSubfileType, and its bits for pages that are no image.


def with_every_page(source: Source, tree: Tree, files: Sequence[File], *, write_cache: bool) -> Source:
    """Replace each multi-page TIFF in the source with one image per page. Each page gets its file's label."""
    candidates = [index for index, file in enumerate(files) if file.extension not in _OTHER_FORMATS]

    def find() -> list[tuple[int, list[int]]]:
        counting = parallel_map(lambda index: _pages(tree, files[index]), candidates, item_bytes=0, remote=tree.remote)
        stacks = []
        with progress("Counting pages", len(candidates)) as advance, counting as results:
            for index, pages in zip(candidates, results, strict=True):
                stacks += [(index, pages)] * (len(pages) > 1)
                advance(1)
        return stacks

    inputs = itertools.chain(["pages"], (f"{index} {source.stamp(index)}" for index in candidates))
    if not candidates or not (stacks := dict(remembered(inputs, find, write=write_cache))):
        return source
    images = [(index, page) for index in range(len(files)) for page in stacks.get(index, [None])]
    limits.check(tree.shown, len(images), limits.MAX_IMAGES, "images")
    reader = _PageReader(tree)

    def read(number: int) -> Content:
        index, page = images[number]
        return source.read(index) if page is None else reader.read(files[index], page)

    def page_of(number: int) -> str:
        return "" if (page := images[number][1]) is None else f", page {page + 1}"

    return dataclasses.replace(
        source,
        names=Names(len(images), lambda number: source.names[images[number][0]] + page_of(number)),
        read=read,
        stamp=lambda number: source.stamp(images[number][0]) + page_of(number),
        labels=source.labels.subset([index for index, _ in images]),
        typical_bytes=source.typical_bytes * len(files) // len(images),
    )


def _pages(tree: Tree, file: File) -> list[int]:
    """The page numbers of a TIFF, without its previews and masks. Empty if the file cannot be opened as a TIFF."""
    pages: list[int] = []
    with contextlib.suppress(UnreadableImageError), unreadable_on_failure(), tree.open(file) as stream:
        image: Any = Image.open(stream, formats=["TIFF"])
        for page in itertools.count():
            try:
                image.seek(page)
            except EOFError:
                break
            except Exception:  # A damaged page is listed, so that reading it fails and names it.
                return [*pages, page]
            if page == limits.MAX_PAGES:
                raise InputError(f"{tree.locate(file)} is above the limit of {page:,} pages. Divide it into several.")
            if not image.tag_v2.get(_SUBFILE_TYPE, 0) & _PREVIEW_OR_MASK:
                pages.append(page)
    return pages


class _PageReader:
    """Reads pages of multi-page TIFFs. It keeps the last file open, since seeking a page scans all those before it."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self._lock = tree, threading.Lock()
        self._file: File | None = None
        self._images: list[Any] = []
        self._streams = contextlib.ExitStack()
        weakref.finalize(self, self._streams.close)

    def read(self, file: File, page: int) -> NDArray[Any]:
        with self._lock:
            if file != self._file:
                self._streams.close()
                self._file, self._images = (
                    None,
                    [Image.open(each, formats=["TIFF"]) for each in self._two_streams(file)],
                )
                self._file = file
            image, second = self._images
            image.seek(page)
            check_pixels(image)
            if is_deep_colour(image):
                second.seek(page)
                return np.asarray(image.convert("RGB"), np.uint16) << 8 | np.asarray(lower_bytes(second))
            if image.mode in ("L", "F") or image.mode.startswith("I"):
                return np.asarray(image)
            return np.asarray(
                image.convert("RGBA" if image.has_transparency_data else "L" if image.mode == "1" else "RGB")
            )

    def _two_streams(self, file: File) -> list[IO[bytes]]:
        """Open a file twice. A 16-bit colour page is read once for its upper bytes, and once for its lower bytes."""
        if self._tree.on_disk and not self._tree.remote:
            return [self._streams.enter_context(self._tree.open(file)) for _ in range(2)]
        content = self._tree.read(file)
        return [io.BytesIO(content), io.BytesIO(content)]
