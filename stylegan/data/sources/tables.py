"""Reading labels from tables that have a row for each image, and matching those rows to the image files."""

import collections
import functools
import logging
import posixpath
from collections.abc import Sequence
from typing import Any, NamedTuple

from stylegan.config.data import DataConfig
from stylegan.data import limits
from stylegan.data.labels import Labels
from stylegan.data.phrases import counted, listed
from stylegan.data.sources.columns import (
    Table,
    folded,
    label_columns,
    no_label_column,
    read_columns,
    refuse_unless_confirmed,
)
from stylegan.data.sources.table_text import NotALabelTableError, parse_table
from stylegan.data.sources.trees import normalised
from stylegan.errors import InputError

log = logging.getLogger(__name__)

METADATA = "metadata.csv", "metadata.jsonl"
_MULTI_LABEL_SHARE = 0.1  # Of the images. Where fewer have several rows, those may be slips.


class TableFile(NamedTuple):
    shown: str
    folder: str
    """Where it lies among the images, and so where its paths start."""
    content: bytes


def read_tables(
    tables: Sequence[TableFile], images: Sequence[str], config: DataConfig, *, by_name_only: bool = False
) -> tuple[list[str], Labels]:
    """Read labels from tables, such as one per split. Returns the images that have a label, and their labels.

    With `by_name_only`, the label column must be configured or have a usual name such as `label`. It is never guessed.
    """
    rows: dict[str, list[dict[str, Any]]] = collections.defaultdict(list)
    columns: dict[str, str] = {}
    finder, missing = _Finder(images), []
    for file in tables:
        parsed = list(parse_table(file.content, file.shown, config.image_column, finder.knows))
        for image, row in zip(finder.find([row.file for row in parsed], file), parsed, strict=True):
            cells = {columns.setdefault(folded(name) or name, name): cell for name, cell in row.cells.items()}
            if image is None:
                missing.append(row.file)
            elif cells not in rows[image][-1:]:
                rows[image].append(cells)
    origin = tables[0].shown if len(tables) == 1 else f"{tables[0].shown} and {counted(len(tables) - 1, 'other table')}"
    names = [image for image in images if image in rows]
    table = Table(
        origin, list(columns.values()), lambda column: [rows[name][0].get(column) for name in names], names.__getitem__
    )
    chosen = label_columns(table, config, by_name_only=by_name_only or not rows)
    if not rows and (chosen or not by_name_only):
        raise InputError(
            f"{origin} names none of the images. It lists {listed(missing, 3) or 'nothing'}, but the images are "
            f"{listed(images, 3)}. Mend its paths, or name the column that holds them in data.image_column."
        )
    if not chosen:
        raise NotALabelTableError(no_label_column(table))
    if missing:
        log.warning(f"{origin} lists {counted(len(missing), 'image')} that cannot be found: {listed(missing)}.")
    _join_repeats(rows, chosen, origin, config)
    labelled, labels = read_columns(table, chosen, config)
    return [names[row] for row in labelled], labels


def _join_repeats(
    rows: dict[str, list[dict[str, Any]]], columns: Sequence[str], origin: str, config: DataConfig
) -> None:
    """Where several rows give one image different labels, merge those labels into a list in its first row."""
    repeated = [
        image
        for image, (first, *others) in rows.items()
        if any(row.get(column) != first.get(column) for row in others for column in columns)
    ]
    for image in repeated:
        cells = [row.get(columns[0]) for row in rows[image]]
        if len(columns) > 1 or any(isinstance(cell, list) or "[" in str(cell) for cell in cells):
            raise InputError(f"{origin} gives {image} two different labels. Keep one row for it.")
        rows[image][0][columns[0]] = cells
    if 0 < len(repeated) < _MULTI_LABEL_SHARE * len(rows):
        problem = (
            f"{origin} has rows with different labels for {counted(len(repeated), 'image')}: {listed(repeated, 3)}."
        )
        remedy = "If each image has one class, remove the extra rows"
        refuse_unless_confirmed(config, problem, remedy, "give an image several labels")


class _Finder:
    """Matches the file names in a table to the images, even if they lack folders or an extension, or differ in case."""

    def __init__(self, images: Sequence[str]) -> None:
        self._images, self._known = images, set(images)

    def find(self, cells: Sequence[str], table: TableFile) -> list[str | None]:
        paths = [normalised(cell.strip()) for cell in cells]
        exact = [self._exactly(path, table.folder) for path in paths]
        taken = set(exact)
        return [image or self._loosely(path, table, taken) for image, path in zip(exact, paths, strict=True)]

    def knows(self, cell: str) -> bool:
        """Whether some image has this file name, with or without its extension."""
        return _endings(normalised(cell))[-1] in self._by_ending

    @functools.cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        by_ending = collections.defaultdict(list)
        for image in self._images:
            for ending in _endings(image):
                for spelling in {ending, posixpath.splitext(ending)[0]}:
                    by_ending[spelling].append(image)
        return dict(by_ending)

    def _exactly(self, path: str, folder: str) -> str | None:
        image = posixpath.normpath(posixpath.join(folder, path))
        return image if image in self._known else None

    def _loosely(self, path: str, table: TableFile, taken: set[str | None]) -> str | None:
        for cut, ending in enumerate(_endings(path)):
            found = [
                image
                for image in self._by_ending.get(ending, ())
                if image.startswith(posixpath.join(table.folder, "")) and image not in taken
                # Folders may be cut from a cell only if they lie above the data, and so contradict none of its own.
                if not cut or image.count("/") == ending.count("/")
            ]
            if len(found) > 1:
                raise InputError(f"{table.shown} lists {path}, which may be {listed(found, 3)}. Give its whole path.")
            if found:
                return found[0]
        return None


def _endings(path: str) -> list[str]:
    """The suffixes of a path, with case and whitespace normalised: `a/b/c` gives `a/b/c`, `b/c` and `c`."""
    parts = " ".join(path.casefold().split()).split("/")[-2 * limits.MAX_DEPTH :]
    return ["/".join(parts[start:]) for start in range(len(parts))]
