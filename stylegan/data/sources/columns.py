"""Reading labels from the columns of a table, such as a CSV, JSON Lines or parquet file."""

import logging
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stylegan.config.data import NO_TABLE, DataConfig
from stylegan.data.labels import Labels, labels_from_names, labels_from_numbers, labels_from_tags, refuse_lookalikes
from stylegan.data.phrases import listed
from stylegan.errors import InputError

log = logging.getLogger(__name__)

_LABEL_COLUMNS = (
    *("label", "labels", "cls", "class", "classes", "classname", "labelname", "classid", "labelid"),
    *("category", "categories", "target", "tags"),
)
# Columns that describe an image, and do not classify it. pandas saves its index under no name.
_NO_LABEL = re.compile(r"|unnamed\d+|index|id|split|url|width|height|.*(text|captions?|prompt|description|path|name)")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9][0-9. ]*,[0-9]+([eE][-+]?[0-9]+)?")
_QUOTED = re.compile(r"""(['"])(.*?)\1""")
_TYPESET_DIGITS = str.maketrans("−０１２３４５６７８９", "-0123456789")
_MISSING = frozenset({"", "N/A", "n/a", "#N/A", "NA", "NaN", "nan", "NULL", "null"})
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_SEPARATORS = "[|;]"
_FEWEST_FOR_IDENTIFIERS = 20

Cell = float | str | list[float | str] | None


class Table(NamedTuple):
    """A table that may hold labels, with a row for each image."""

    origin: str
    """What to call it in a message."""
    columns: Sequence[str]
    """The names of the columns that might hold labels."""
    cells: Callable[[str], Sequence[Any]]
    """Reads one column."""
    row_name: Callable[[int], str]


def folded(column: str) -> str:
    """Normalise a column's name by dropping case and punctuation, so that `File Name` equals `file_name`."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFC", column).casefold()))


def find_column(wanted: Sequence[str], columns: Sequence[str]) -> str | None:
    """The column that matches the earliest name in `wanted`, ignoring case and punctuation. None if none matches."""
    spellings = {folded(column): column for column in reversed(columns)}
    found = (name if name in columns else spellings.get(folded(name) or name) for name in wanted)
    return next(filter(None, found), None)


def as_number(value: Any) -> float | None:
    """Convert a number or a numeric string to a float. Return None for anything else.

    "nan", "Infinity" and "1_2" give None, since they may be class names.
    """
    if isinstance(value, str):
        return float(value) if _NUMBER.fullmatch(value.strip()) else None
    return float(str(value)) if type(value) in (int, float) else None


def label_columns(table: Table, config: DataConfig, *, by_name_only: bool = False) -> list[str]:
    """Choose the columns that hold the labels. Returns an empty list if that is unclear.

    They are `data.label_columns` if it is set, or else a column with a usual name such as `label`. Failing that, and
    unless `by_name_only` is set, they are guessed from the columns that are not captions, paths or the like.
    """
    if config.label_columns:
        found = {name: find_column([name], table.columns) for name in config.label_columns}
        if absent := [repr(name) for name, column in found.items() if column is None]:
            raise InputError(
                f"{table.origin} has no column {listed(absent)}. Set data.label_columns to one or more of: "
                f"{listed(table.columns, 50) or 'none'}."
            )
        return list(filter(None, found.values()))
    if column := find_column(_LABEL_COLUMNS, table.columns):
        return [column]
    others = [] if by_name_only else [column for column in table.columns if not _NO_LABEL.fullmatch(folded(column))]
    if len(others) == 1:
        cells = table.cells(others[0])
        is_flat = not any(isinstance(cell, dict | bytes) for cell in cells)
        is_identifier = len(cells) >= _FEWEST_FOR_IDENTIFIERS and len(set(map(str, cells))) > len(cells) / 2
        is_vector = any(isinstance(cell, list) for cell in cells)
        if not is_flat or (is_identifier and not is_vector):
            return []
        if config.label_table in (None, NO_TABLE):  # A table that was named is meant to give labels.
            problem = f"{table.origin} has no column called label, but {others[0]!r} may be one."
            refuse_unless_confirmed(config, problem, "To train without labels, set data.labels to false", "use it")
        return others
    flags = (_as_flag_or_number(_cell(value)) in (-1, 0, 1) for column in others for value in table.cells(column))
    return others if all(flags) else []


def refuse_unless_confirmed(config: DataConfig, problem: str, remedy: str, otherwise: str) -> None:
    """Raise InputError about an ambiguous table, or only log the problem if `data.labels` is true.

    `remedy` tells the user how to remove the ambiguity. `otherwise` says how the table is read if `data.labels` is
    true.
    """
    if not config.labels:
        raise InputError(f"{problem} {remedy}. To {otherwise}, set data.labels to true.")
    log.info(f"{problem} Since data.labels is true, the choice is to {otherwise}.")


def no_label_column(table: Table) -> str:
    return (
        f"It is not clear which column of {table.origin} is the label. Set data.label_columns to one or more of: "
        f"{listed(table.columns, 50) or 'none'}; or set data.labels to false."
    )


def read_columns(table: Table, columns: Sequence[str], config: DataConfig) -> tuple[list[int], Labels]:
    """Read labels from `columns`. Returns the indices of the rows that have a label, and those labels."""
    origin, separator = f"The column {columns[0]!r} of {table.origin}", config.label_separator
    cells = {column: _cells(table, column) for column in columns}
    if len(columns) > 1:
        return _vectors(table, cells)
    column = cells[columns[0]]
    if not any(cell not in (None, []) for cell in column):
        raise InputError(f"{origin} is empty. Add labels, or set data.labels to false.")
    rows = [row for row, cell in enumerate(column) if cell is not None]
    present: list[Any] = [column[row] for row in rows]
    if _are_vectors(present):
        return rows, labels_from_numbers(np.array(present), origin)
    if not separator and all(isinstance(cell, float) or _has_decimal_comma(cell) for cell in present):
        _refuse_decimal_comma(table, columns[0], column)
    numbers = [cell for cell in present if isinstance(cell, float)]
    if len(numbers) > len(present) / 2 and not all(number.is_integer() for number in numbers):
        return rows, _continuous(table, column, origin, config)

    pattern = re.compile(re.escape(separator) if separator else _SEPARATORS)
    tags = [_tags(cell, pattern) for cell in column]
    if any(len(each) > 1 or cell == [] for each, cell in zip(tags, column, strict=True)):
        if any(isinstance(item, float) and item % 1 for cell in present if isinstance(cell, list) for item in cell):
            raise InputError(f"{origin} holds vectors of different lengths. Give each image as many numbers.")
        labels = refuse_lookalikes(labels_from_tags(tags, origin), origin, is_confirmed=config.labels)
        return list(range(len(tags))), labels  # An empty cell means that no label applies.
    rows = [row for row in rows if tags[row]]
    labels = labels_from_names([tags[row][0] for row in rows], origin)
    if not separator:
        _question_lists(labels.class_names, origin, config)
    if 0 < len(words := [cell for cell in present if isinstance(cell, str)]) < len(present) / 2:
        problem = f"{origin} holds mostly numbers, but also {listed(map(repr, sorted(set(words))))}."
        refuse_unless_confirmed(config, problem, "Mend or empty those cells", "take them all as classes")
    return rows, refuse_lookalikes(labels, origin, is_confirmed=config.labels)


def _continuous(table: Table, column: Sequence[Cell], origin: str, config: DataConfig) -> Labels:
    """Read a column of real numbers as continuous labels, each a vector of length 1."""
    numbers = []
    for row, cell in enumerate(column):
        if isinstance(cell, float):
            numbers.append(cell)
        elif cell is not None:
            raise InputError(f"{origin} holds numbers, but has {cell!r} for {table.row_name(row)}. Mend or empty it.")
    if len(fractions := [number for number in numbers if number % 1]) < len(numbers) / 2:
        problem = f"{origin} holds mostly whole numbers, but also {listed(map(str, fractions), 3)}."
        remedy = "For classes, write whole numbers with no point or other mark"
        refuse_unless_confirmed(config, problem, remedy, "take it as a continuous value")
    return labels_from_numbers(np.array(numbers)[:, None], origin)


def _cells(table: Table, column: str) -> list[Cell]:
    cells = []
    for row, value in enumerate(table.cells(column)):
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str | int | float | None) for item in items):
            raise InputError(
                f"{table.origin}: {column!r} of {table.row_name(row)} is not a name, a number or a flat list of "
                "them. Set data.label_columns to another column, or data.labels to false."
            )
        cells.append(_cell(value))
    return cells


def _cell(value: Any) -> Cell:
    if isinstance(value, str) and (text := value.strip()).startswith("[") and text.endswith("]"):
        value = _items(text[1:-1].strip())
    if isinstance(value, list):
        return [item for item in map(_scalar, value) if item is not None]
    return _scalar(value)


def _items(text: str) -> list[str]:
    """Split the text of a list that Python, JSON or NumPy wrote in a CSV cell. NumPy writes no commas."""
    if text.startswith(("'", '"')):
        return [quoted[2] for quoted in _QUOTED.finditer(text)]
    return [item.strip(" '\"") for item in text.split("," if "," in text else None)]


def _scalar(value: Any) -> float | str | None:
    text = " ".join(unicodedata.normalize("NFC", str(value)).split())
    if value is None or text in _MISSING:
        return None
    if text.lower() in ("true", "false"):  # A spreadsheet writes them in capitals.
        return text.lower()
    number = as_number(text if text.isascii() else text.translate(_TYPESET_DIGITS))
    return text if number is None else number


def _as_flag_or_number(cell: Cell) -> float | None:
    return cell if isinstance(cell, float) else _TRUTH.get(cell.lower()) if isinstance(cell, str) else None


def _are_vectors(cells: Sequence[Cell]) -> bool:
    return all(
        isinstance(cell, list) and len(cell) == len(cells[0]) and all(isinstance(item, float) for item in cell)  # type: ignore[arg-type]
        for cell in cells
    )


def _vectors(table: Table, cells: Mapping[str, Sequence[Cell]]) -> tuple[list[int], Labels]:
    """Combine several columns into label vectors. Returns the indices of the rows used, and their labels.

    A row with an empty cell is left out.
    """
    numbers = np.empty((len(next(iter(cells.values()))), len(cells)))
    for place, (name, column) in enumerate(cells.items()):
        _refuse_decimal_comma(table, name, column)
        for row, cell in enumerate(column):
            number = _as_flag_or_number(cell)
            if number is None and cell is not None:
                raise InputError(
                    f"{table.origin}: {name!r} of {table.row_name(row)} is {cell!r}. Several columns make a vector, "
                    "so each must hold numbers, or true and false. For classes, name one column."
                )
            numbers[row, place] = np.nan if number is None else number
    rows = np.flatnonzero(~np.isnan(numbers).any(axis=1))
    if not rows.size:
        raise InputError(f"Every row of {table.origin} has an empty cell among {listed(cells)}. Write 0 for no.")
    return rows.tolist(), Labels(labels_from_numbers(numbers[rows], table.origin).values, vector_names=tuple(cells))


def _has_decimal_comma(cell: Cell) -> bool:
    return isinstance(cell, str) and bool(_DECIMAL_COMMA.fullmatch(cell))


def _refuse_decimal_comma(table: Table, name: str, column: Sequence[Cell]) -> None:
    for row, cell in enumerate(column):
        if _has_decimal_comma(cell):
            raise InputError(
                f"{table.origin}: {name!r} of {table.row_name(row)} is {cell!r}, which may be one number or two. "
                "Write numbers with a decimal point and no other mark, or set data.label_separator to a comma."
            )


def _tags(cell: Cell, separator: re.Pattern[str]) -> list[str]:
    """The distinct class names in a cell. 1 and 1.0 give the same name, since spreadsheets turn one into the other."""
    items = [] if cell is None else cell if isinstance(cell, list) else [cell]
    parts = (
        part for item in items for part in (map(_scalar, separator.split(item)) if isinstance(item, str) else [item])
    )
    return list(
        dict.fromkeys(f"{part:.15g}" if isinstance(part, float) else part for part in parts if part is not None)
    )


def _question_lists(classes: Sequence[str], origin: str, config: DataConfig) -> None:
    """Raise InputError if a class name may be a list of classes, such as `cat, dog` when `cat` is also a class.

    Setting `data.labels` to true accepts it as one class. Names are not split at commas or spaces by default, since
    many real names contain them.
    """
    known = set(classes)
    for name in classes:
        parts = [part.strip() for part in name.split("," if "," in name else None)]
        if len(parts) > 1 and (known.intersection(parts) if "," in name else known.issuperset(parts)):
            problem = f"{origin}: {name!r} may be one class or several."
            refuse_unless_confirmed(config, problem, "For several, set data.label_separator", "take it as one")
            return
