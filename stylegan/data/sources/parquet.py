"""Hugging Face's parquet files: a row for each image, with the bytes of its file in one column."""

import bisect
import contextlib
import dataclasses
import itertools
import json
import logging
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stylegan.config.data import DataConfig
from stylegan.data import limits
from stylegan.data.decoding import Content, UnreadableImageError, as_array_if_mnist, unreadable_on_failure
from stylegan.data.labels import Labels, labels_from_numbers, labels_from_tags, no_labels
from stylegan.data.phrases import listed
from stylegan.data.sources.columns import Table, find_column, label_columns, no_label_column, read_columns
from stylegan.data.sources.source import Names, Source, file_stamp
from stylegan.data.sources.spool import Spool
from stylegan.data.sources.trees import File, Tree
from stylegan.errors import InputError, StyleGANError

log = logging.getLogger(__name__)

_BATCH_BYTES = 16 * 1024 * 1024
_MOST_BATCH_ROWS = 64
_BUFFER_BYTES = 1024 * 1024
_ROW_BYTES = 100  # A row costs at least this to list, however well it is packed.
_VALUE_BYTES = 8


@dataclasses.dataclass(eq=False)
class _File:
    path: Path
    shown: str
    stamp: str
    footer: Any
    """The parsed metadata. It describes every row group, so parsing it for each would take quadratic time."""
    spooled_bytes: int = 0


class _RowGroup(NamedTuple):
    """One row group of a parquet file: a block of rows that are read together."""

    file: _File
    number: int
    first_row: int
    """The number of its first row, counted within its file."""
    rows: int
    unpacked_bytes: int


def open_parquet(tree: Tree, files: Sequence[File], config: DataConfig) -> Source:
    assert tree.on_disk is not None
    paths = {tree.locate(file): tree.on_disk(file) for file in files}
    if len(files) > 1:
        log.info(f"Reading {listed(file.name for file in files)}. A pattern such as train-* takes one split.")
    with _opened(*next(iter(paths.items()))) as first:
        schema = first.schema_arrow
    image_column = _image_column(schema, config)
    groups = [group for shown, path in paths.items() for group in _row_groups(shown, path, image_column)]
    images = _Images(groups, image_column)
    if not images.count:
        raise InputError(f"{config.path} has no rows.")
    limits.check(config.path, images.count, limits.MAX_IMAGES, "images")

    def cells(column: str) -> list[Any]:
        return [cell for shown, path in paths.items() for cell in _column(shown, path, column)]

    others = [field.name for field in schema if not _holds_images(field.type)]
    labelled, labels = _labels(Table(config.path, others, cells, images.name), images.count, schema, config)
    rows = np.asarray(labelled)
    unlabelled = np.setdiff1d(np.arange(images.count), rows, assume_unique=True).tolist()
    is_mnist = False
    with contextlib.suppress(UnreadableImageError), unreadable_on_failure():
        is_mnist = not isinstance(as_array_if_mnist(images.read(0)), bytes)

    def read(index: int) -> Content:
        content = images.read(rows[index])
        return as_array_if_mnist(content) if is_mnist else content

    return Source(
        path=config.path,
        names=Names(len(rows), lambda index: images.name(rows[index])),
        read=read,
        stamp=lambda index: f"{images.stamp(int(rows[index]))} {is_mnist}",
        labels=labels,
        typical_bytes=sum(group.unpacked_bytes for group in groups) // images.count,
        left_out=dict.fromkeys(map(images.name, unlabelled), "it has no label"),
    )


@contextlib.contextmanager
def _opened(shown: str, path: Path, footer: Any = None) -> Iterator[Any]:
    try:
        with pq.ParquetFile(
            path, metadata=footer, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        ) as file:
            yield file
    except (StyleGANError, MemoryError):
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{shown} is damaged, unfinished or no parquet file: {str(error).strip()}") from error


def _holds_images(kind: Any) -> bool:
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind))


def _image_column(schema: Any, config: DataConfig) -> str:
    columns = [field.name for field in schema if _holds_images(field.type)]
    wanted = [config.image_column] if config.image_column else columns if len(columns) == 1 else ["image", "img"]
    if column := find_column(wanted, columns):
        return column
    if not columns:
        raise InputError(
            f"{config.path} has no column with the bytes of images. Its columns are: {listed(schema.names)}."
        )
    raise InputError(
        f"{config.path} has no image column {wanted[0]!r}. Set data.image_column to one of: {listed(columns)}."
    )


def _row_groups(shown: str, path: Path, image_column: str) -> list[_RowGroup]:
    status, groups, first_row, cost = path.stat(), [], 0, 0
    with _opened(shown, path) as file:
        _require(file, image_column, shown)
        owner = _File(path, shown, f"{path} {file_stamp(status)} {image_column}", file.metadata)
        for number in range(owner.footer.num_row_groups):
            group = owner.footer.row_group(number)
            chunks = [group.column(index) for index in range(group.num_columns)]
            unpacked = sum(chunk.total_uncompressed_size for chunk in chunks)
            cost += unpacked + _VALUE_BYTES * sum(chunk.num_values for chunk in chunks) + _ROW_BYTES * group.num_rows
            if group.num_rows:
                limits.check(f"A row of {shown}", unpacked // group.num_rows, limits.MAX_IMAGE_BYTES, "bytes")
                groups.append(_RowGroup(owner, number, first_row, group.num_rows, unpacked))
            first_row += group.num_rows
    limits.check_expansion(shown, status.st_size, cost)
    return groups


def _require(file: Any, column: str, shown: str) -> None:
    if column not in file.schema_arrow.names:
        raise InputError(
            f"{shown} has no column {column!r}, as the first file has. Give only the files of one data set."
        )


def _column(shown: str, path: Path, column: str) -> list[Any]:
    with _opened(shown, path) as file:
        _require(file, column, shown)
        return file.read([column], use_threads=False).column(0).to_pylist()


class _Images:
    """Random access to the images in parquet files, by row number.

    A row group is unpacked to a temporary file when one of its images is first read.
    """

    def __init__(self, groups: Sequence[_RowGroup], column: str) -> None:
        self._groups, self._column = groups, column
        *self._starts, self.count = itertools.accumulate((group.rows for group in groups), initial=0)
        self._spool, self._lock = Spool(), threading.Lock()
        self._offsets: dict[_RowGroup, np.ndarray] = {}

    def name(self, row: int) -> str:
        group, within = self._locate(row)
        return f"row {group.first_row + within} of {group.file.shown}"

    def stamp(self, row: int) -> str:
        group, within = self._locate(row)
        return f"{group.file.stamp} {group.first_row + within}"

    def read(self, row: int) -> bytes:
        group, within = self._locate(row)
        with self._lock:
            if group not in self._offsets:
                self._offsets[group] = self._unpack(group)
        start, end = self._offsets[group][within : within + 2].tolist()
        if start == end:
            raise UnreadableImageError("the row holds no bytes of an image, at most a path")
        return self._spool.read(start, end - start)

    def _locate(self, row: int) -> tuple[_RowGroup, int]:
        index = bisect.bisect_right(self._starts, row) - 1
        return self._groups[index], row - self._starts[index]

    def _unpack(self, group: _RowGroup) -> np.ndarray:
        """Copy a row group's images to the temporary file. Returns the offset of each, and then the end of the last."""
        offsets = [self._spool.append(b"")]
        batch_rows = min(max(_BATCH_BYTES * group.rows // max(group.unpacked_bytes, 1), 1), _MOST_BATCH_ROWS)
        owner, packed_bytes = group.file, group.file.path.stat().st_size
        with _opened(owner.shown, owner.path, owner.footer) as file:
            for batch in file.iter_batches(batch_rows, [group.number], [self._column], use_threads=False):
                for cell in batch.column(0).to_pylist():
                    content = (cell["bytes"] if isinstance(cell, dict) else cell) or b""
                    offsets.append(self._spool.append(content) + len(content))
                    owner.spooled_bytes += len(content)
                # Parquet stores equal values once, so its own sizes do not bound this.
                limits.check_expansion(owner.shown, packed_bytes, owner.spooled_bytes)
        return np.array(offsets)


def _labels(table: Table, count: int, schema: Any, config: DataConfig) -> tuple[Sequence[int], Labels]:
    """Read the labels of a parquet table. Returns the indices of the rows to use, and their labels."""
    if config.labels is False or not (table.columns or config.label_columns):
        return range(count), no_labels(count)
    names = _class_names(schema)
    columns = label_columns(table, config, by_name_only=bool(names)) or (list(names) if len(names) == 1 else [])
    if not columns:
        log.warning(no_label_column(table))
        return range(count), no_labels(count)
    if len(columns) > 1 or columns[0] not in names:
        return read_columns(table, columns, config)
    classes, cells, origin = names[columns[0]], table.cells(columns[0]), f"The column {columns[0]!r} of {table.origin}"
    limits.check(origin, len(classes), limits.MAX_CLASSES, "classes")
    rows = [row for row, cell in enumerate(cells) if cell not in (None, -1)]  # A test split's labels are often -1.
    if not rows:
        raise InputError(f"{origin} labels no image. Set data.labels to false.")
    if not isinstance(cells[rows[0]], list):
        return rows, labels_from_numbers(np.array([cells[row] for row in rows]), origin, classes)
    labels_from_numbers(np.array([number for row in rows for number in cells[row]]), origin, classes)  # Checks them.
    return rows, labels_from_tags([[classes[number] for number in cells[row]] for row in rows], origin, classes)


def _class_names(schema: Any) -> dict[str, list[str]]:
    """The class names of each `ClassLabel` column, or column of lists of them, from the Hugging Face metadata."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        items = {
            name: each[0] if isinstance(each, list) else each.get("feature", each) for name, each in features.items()
        }
        return {
            name: list(map(str, item["names"]))
            for name, item in items.items()
            if item.get("_type") == "ClassLabel" and name in schema.names
        }
    except (TypeError, LookupError, ValueError, AttributeError, RecursionError):
        return {}
