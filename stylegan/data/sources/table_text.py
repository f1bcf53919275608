"""Parsing the text of a label table into rows. It may be CSV, TSV or similar, space-separated, or JSON Lines."""

import collections
import csv
import io
import itertools
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from stylegan.data import limits
from stylegan.data.phrases import listed
from stylegan.data.sources.columns import as_number, find_column, folded
from stylegan.errors import InputError

_FILE_COLUMNS = (
    *("file_name", "image_file_name", "file", "file_path", "path", "image", "image_path", "image_name", "image_file"),
    *("image_id", "image_index", "img", "img_path", "img_name", "fname", "id", "name"),
)
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20
_SPACED_CELL = re.compile(r'"([^"]*)"(?!\S)|(\S+)')
_PATH_WITH_SPACES = re.compile(r"""([^",;|]*?\.(?:jpe?g|png|webp|tiff?|bmp|gif|avif|heic|npy))(?!\S)""", re.IGNORECASE)


class NotALabelTableError(InputError):
    """A table has no column of file names, or no column of labels."""


class Row(NamedTuple):
    file: str
    cells: dict[str, Any]


class _Layout(NamedTuple):
    delimiter: str
    header: list[str]
    file_column: str
    lines_before: int
    """How many lines come before the first row of an image."""


def parse_table(content: bytes, shown: str, image_column: str | None, is_image: Callable[[str], bool]) -> Iterator[Row]:
    """Parse a label table into rows, each with a file name and its other cells.

    `is_image(cell)` says whether a cell names one of the images. It is used to find the rows of a table that has no
    header.
    """
    extension = posixpath.splitext(shown)[1].lower()
    if extension in (".xlsx", ".xls", ".ods", ".numbers", ".parquet"):
        raise InputError(f"{shown} is not a text file. Save it as CSV in UTF-8.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{shown} is not UTF-8 text (at byte {error.start:,}). Save it as UTF-8.") from error
    if not text.strip():
        raise NotALabelTableError(f"{shown} is empty. Add a row for each image.")
    wanted = [image_column] if image_column else _FILE_COLUMNS
    if extension in (".jsonl", ".ndjson"):
        return _json_lines(text, shown, wanted)
    lines = io.StringIO(text, newline="").readlines()
    try:
        layout = _layout_by_header(lines, wanted) or (None if image_column else _layout_by_rows(lines, is_image))
    except csv.Error as error:
        raise InputError(f"{shown} is not valid CSV: {error}.") from error
    if layout is None:
        first_line = text.lstrip().partition("\n")[0].strip()[:200]
        if "," not in first_line and (find_column(wanted, [first_line]) or is_image(first_line)):
            raise NotALabelTableError(f"{shown} has file names, but no column of labels. Add one called label.")
        raise _no_file_column(shown, first_line.split(",") if first_line else [], wanted)
    if twice := [name for name, count in collections.Counter(map(folded, layout.header)).items() if name and count > 1]:
        raise InputError(f"{shown} has two columns called {twice[0]}. Rename one.")
    return _rows(lines[layout.lines_before :], shown, layout)


def _no_file_column(place: str, columns: Sequence[str], wanted: Sequence[str]) -> NotALabelTableError:
    return NotALabelTableError(
        f"{place} has no column called {wanted[0]}, but {listed(map(repr, columns)) or 'none at all'}. Give it a "
        "header with that name over the file names, or name their column in data.image_column."
    )


def _json_lines(text: str, shown: str, wanted: Sequence[str]) -> Iterator[Row]:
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
        yield Row(str(cells.pop(key)), cells)


def _layout_by_header(lines: Sequence[str], wanted: Sequence[str]) -> _Layout | None:
    """Find a table's header and delimiter, by looking for a line with one of the column names in `wanted`."""
    for delimiters in _DELIMITERS, " ":
        for number, line in enumerate(lines[:_TITLE_ROWS]):
            for header, delimiter in _splits(line, delimiters):
                # A title or a comment may have the word "image" in it, but the row below has other cells.
                below = next((each for each in lines[number + 1 : number + _TITLE_ROWS] if each.strip()), "")
                fits = delimiter != " " or (len(_split(below, " ")) >= len(header) and find_column(wanted, header[:1]))
                if fits and (key := find_column(wanted, header)):
                    return _Layout(delimiter, header, key, number + 1)
    return None


def _layout_by_rows(lines: Sequence[str], is_image: Callable[[str], bool]) -> _Layout | None:
    """Work out a table's delimiter and columns from the first line that starts with an image's name.

    This is for a table whose header does not name the column of files. The line above the rows may still name the other
    columns, as in CelebA.
    """
    for number, line in enumerate(lines):
        for cells, delimiter in _splits(line, f"{_DELIMITERS} "):
            if is_image(cells[0]):
                while number and _is_like(_split(lines[number - 1], delimiter), cells):
                    number -= 1  # The first rows may be of images that are not here.
                above = _split(lines[number - 1].rstrip(f"{delimiter}\r\n"), delimiter) if number else []
                while len(cells) > 2 and not cells[-1] and len(cells) > len(above):
                    cells.pop()  # A delimiter at the end of each line.
                lacks_first = len(above) == len(cells) - 1 and delimiter in " \t" and as_number(cells[1]) is not None
                if _are_names(above) and (len(above) == len(cells) or lacks_first):
                    names = above[1 - len(cells) :]
                elif len(cells) == 2 or (delimiter == " " and as_number(cells[1]) is None):
                    names = ["label"]
                else:
                    names = [str(column + 1) for column in range(1, len(cells))]
                return _Layout(delimiter, ["file_name", *names], "file_name", number)
    return None


def _are_names(cells: Sequence[str]) -> bool:
    return bool(cells) and not cells[0].startswith("#") and all(as_number(cell) is None for cell in cells)


def _is_like(cells: Sequence[str], row: Sequence[str]) -> bool:
    """Whether `cells` is a data row like `row`, and so not a header.

    Its first cell must have the same file extension as that of `row`. If `row` has no extension, `cells` must end in a
    number.
    """
    extension = posixpath.splitext(row[0])[1]
    return len(cells) > 1 and (cells[0].endswith(extension) if extension else as_number(cells[-1]) is not None)


def _splits(line: str, delimiters: str) -> list[tuple[list[str], str]]:
    """Split a line by each delimiter that occurs in it. Returns (cells, delimiter) pairs, the most cells first.

    The split by spaces always comes last.
    """
    splits = ((_split(line, delimiter), delimiter) for delimiter in delimiters)
    return sorted((each for each in splits if len(each[0]) > 1), key=lambda each: (each[1] == " ", -len(each[0])))


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter != " ":
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    path = _PATH_WITH_SPACES.match(line := line.strip())
    rest = [quoted or plain for quoted, plain in _SPACED_CELL.findall(line, path.end() if path else 0)]
    return [path[1], *rest] if path else rest


def _rows(lines: Sequence[str], shown: str, layout: _Layout) -> Iterator[Row]:
    header, key, is_spaced = layout.header, layout.file_column, layout.delimiter == " "
    unread = enumerate(lines, layout.lines_before + 1)
    number = 0

    def counted_lines() -> Iterator[str]:
        nonlocal number
        for number, line in unread:  # noqa: B007
            yield line

    rows: Iterator[list[str]] = (_split(line, " ") for line in counted_lines() if line.strip() and line[0] != "#")
    if not is_spaced:
        rows = csv.reader(counted_lines(), delimiter=layout.delimiter, skipinitialspace=True, strict=True)
    try:
        for values in rows:
            if is_spaced and len(header) == 2 and len(values) > 2 and as_number(values[1]) is None:
                values = [values[0], " ".join(values[1:])]
            # Among spaces, a cell that is missing would shift the others into the wrong columns.
            if any(value.strip() for value in values[len(header) :]) or (is_spaced and 1 < len(values) < len(header)):
                advice = "give each row as many" if is_spaced else "quote those with a comma"
                raise csv.Error(f"it has {len(values)} cells under a header of {len(header)}; {advice}")
            cells = dict(itertools.zip_longest(header, values[: len(header)], fillvalue=""))
            cells.pop("", None)
            if (name := cells.pop(key).strip()) and name != key:  # Tables that were joined repeat their header.
                yield Row(name, cells)
    except csv.Error as error:
        kind = "a table divided by spaces" if is_spaced else "valid CSV"
        raise InputError(f"{shown}, line {number:,}, is not {kind}: {error}.") from error
