"""Label tables in CSV or JSON Lines, with a row for each image, as Hugging Face's image folders have them."""

import collections
import csv
import io
import itertools
import logging
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from stylegan.config.data import DataConfig
from stylegan.data import limits
from stylegan.data.labels import Labels
from stylegan.data.phrases import counted, listed
from stylegan.data.sources.columns import Table, find_column, folded, label_columns, no_label_column, read_columns
from stylegan.data.sources.trees import normalised
from stylegan.errors import InputError

log = logging.getLogger(__name__)

METADATA = "metadata.csv", "metadata.jsonl"
_FILE_COLUMNS = (
    *("file_name", "image_file_name", "file", "file_path", "path", "image", "image_path", "image_name", "image_file"),
    *("image_id", "image_index", "img", "img_path", "img_name", "fname", "id", "name"),
)
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20


class TableFile(NamedTuple):
    shown: str
    folder: str
    """Where it lies among the images, and so where its paths start."""
    content: bytes


class NotALabelTableError(InputError):
    """It has no column of file names, or none of labels."""


class _Row(NamedTuple):
    file: str
    cells: dict[str, Any]


def read_tables(
    tables: Sequence[TableFile], images: Sequence[str], config: DataConfig, *, by_name_only: bool = False
) -> tuple[list[str], Labels]:
    """Those of `images` that the tables label, and their labels. Each split of a data set may have its own table.

    With `by_name_only`, a column is never taken as the label merely because there is no other.
    """
    rows: dict[str, list[dict[str, Any]]] = collections.defaultdict(list)
    columns: dict[str, str] = {}
    finder, missing = _Finder(images), []
    for file in tables:
        parsed = list(_parse(file, config))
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
    _join_repeats(rows, chosen, origin)
    labelled, labels = read_columns(table, chosen, config.label_separator)
    return [names[row] for row in labelled], labels


def _join_repeats(rows: dict[str, list[dict[str, Any]]], columns: Sequence[str], origin: str) -> None:
    """Multi-label data may have a row for each image and label. The first row of an image gets all of its labels."""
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
    if repeated:
        log.warning(
            f"{origin} has rows with different labels for {counted(len(repeated), 'image')} ({listed(repeated, 3)}), "
            "so an image may have several labels. If it should have one, remove the extra rows."
        )


def _parse(file: TableFile, config: DataConfig) -> Iterator[_Row]:
    extension = posixpath.splitext(file.shown)[1].lower()
    if extension in (".xlsx", ".xls", ".ods", ".numbers", ".parquet"):
        raise InputError(f"{file.shown} is not a text file. Save it as CSV in UTF-8.")
    try:
        text = file.content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{file.shown} is not UTF-8 text (at byte {error.start:,}). Save it as UTF-8.") from error
    wanted = [config.image_column] if config.image_column else _FILE_COLUMNS
    parse = _json_lines if extension in (".jsonl", ".ndjson") else _csv_rows
    return parse(text, file.shown, wanted)


def _no_file_column(place: str, columns: Sequence[str], wanted: Sequence[str]) -> NotALabelTableError:
    return NotALabelTableError(
        f"{place} has no column called {wanted[0]}, but {listed(map(repr, columns)) or 'none at all'}. Give it a "
        "header with that name over the file names, or name their column in data.image_column."
    )


def _json_lines(text: str, shown: str, wanted: Sequence[str]) -> Iterator[_Row]:
    key = None
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        place = f"{shown}, line {number:,},"
        try:
            cells = limits.parse_json(line, place)
        except ValueError as error:
            raise InputError(
                f"{place} is not valid JSON: {getattr(error, 'msg', error)}. Write an object a line."
            ) from error
        if not isinstance(cells, dict):
            raise InputError(f'{place} is not an object such as {{"file_name": "a.png", "label": "cat"}}.')
        if key not in cells:
            earlier, key = key, find_column(wanted, list(cells))
            if key is None and earlier:
                raise InputError(f"{place} has no {earlier}, as the lines before it have. Add it, or remove the line.")
        if key is None:
            raise _no_file_column(place, list(cells), wanted)
        yield _Row(str(cells.pop(key)), cells)


def _csv_rows(text: str, shown: str, wanted: Sequence[str]) -> Iterator[_Row]:
    """The header is the first row with a column of file names, under the delimiter that gives it one."""
    lines = io.StringIO(text, newline="")
    try:
        for _ in range(_TITLE_ROWS):
            line = lines.readline()
            splits = [[name.strip() for name in next(_reader([line], each), [])] for each in _DELIMITERS]
            header = max(splits, key=lambda names: (find_column(wanted, names) is not None, len(names)))
            if (key := find_column(wanted, header)) and len(header) > 1:
                break
        else:
            first_line = text.lstrip().partition("\n")[0].strip()[:200]
            if "," not in first_line and find_column(wanted, [first_line]):
                raise NotALabelTableError(f"{shown} has file names, but no column of labels. Add one called label.")
            raise _no_file_column(shown, first_line.split(",") if first_line else [], wanted)
    except csv.Error as error:
        raise InputError(f"{shown} is not valid CSV: {error}.") from error
    if twice := [name for name, count in collections.Counter(map(folded, header)).items() if name and count > 1]:
        raise InputError(f"{shown} has two columns called {twice[0]}. Rename one.")

    lines_before = len(text[: lines.tell()].splitlines())
    reader = _reader(lines, _DELIMITERS[splits.index(header)], strict=True)
    try:
        for values in reader:
            if any(value.strip() for value in values[len(header) :]):
                raise csv.Error(f"it has {len(values)} cells under a header of {len(header)}; quote those with a comma")
            cells = dict(itertools.zip_longest(header, values[: len(header)], fillvalue=""))
            cells.pop("", None)
            if (name := cells.pop(key).strip()) and name != key:  # Tables that were joined repeat their header.
                yield _Row(name, cells)
    except csv.Error as error:
        raise InputError(f"{shown}, line {lines_before + reader.line_num:,}, is not valid CSV: {error}.") from error


def _reader(lines: Any, delimiter: str, *, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


class _Finder:
    """Finds the image that a cell means, though it may lack folders or the extension, or be in other letter case."""

    def __init__(self, images: Sequence[str]) -> None:
        self._images, self._known = images, set(images)
        self._by_ending: dict[str, list[str]] = collections.defaultdict(list)

    def find(self, cells: Sequence[str], table: TableFile) -> list[str | None]:
        paths = [normalised(cell.strip()) for cell in cells]
        exact = [self._exactly(path, table.folder) for path in paths]
        taken = set(exact)
        return [image or self._loosely(path, table, taken) for image, path in zip(exact, paths, strict=True)]

    def _exactly(self, path: str, folder: str) -> str | None:
        image = posixpath.normpath(posixpath.join(folder, path))
        return image if image in self._known else None

    def _loosely(self, path: str, table: TableFile, taken: set[str | None]) -> str | None:
        if not self._by_ending:
            for image in self._images:
                for ending in _endings(image):
                    for spelling in {ending, posixpath.splitext(ending)[0]}:
                        self._by_ending[spelling].append(image)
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
    """`a/b/c`, `b/c` and `c`, in one letter case and with one kind of space."""
    parts = " ".join(path.casefold().split()).split("/")[-2 * limits.MAX_DEPTH :]
    return ["/".join(parts[start:]) for start in range(len(parts))]
