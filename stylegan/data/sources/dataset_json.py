"""The label file of NVIDIA's data sets: {"labels": [["00000/img00000000.png", 6], ...]} or {"labels": null}.

Ours may add "class_names", a list that names the class numbers. NVIDIA's trainers pass over that key.
"""

import json
import logging
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stylegan.data.labels import Labels, labels_from_names, labels_from_numbers, no_labels
from stylegan.data.phrases import counted, listed
from stylegan.data.sources.trees import normalised
from stylegan.errors import InputError

log = logging.getLogger(__name__)

NAME = "dataset.json"
_FORM = '{"labels": [["00000/img00000000.png", 6], ...]} or {"labels": null}'
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")

Label = float | str | list[float]


def read_labels(content: bytes, path: Path, folder: str, images: Sequence[str]) -> tuple[list[str], Labels]:
    """Those of `images` that the file covers, and their labels.

    Args:
        content: The bytes of the file.
        path: What to call it in a message.
        folder: Where it lies in its folder or zip.
        images: Paths from the top of that folder or zip.
    """
    document = _parse(content, path)
    if document["labels"] is None:
        return list(images), no_labels(len(images))
    entries = _entries(document["labels"], path)
    labels = _labels(entries, _class_names(document, path), path)

    known = set(images)
    rows, missing = {}, []
    for row, name in enumerate(entries):
        # A path may start at the file's own folder, or at the top of the zip that wraps it.
        if image := next((image for image in (f"{folder}/{name}", name) if image in known), None):
            rows[image] = row
        else:
            missing.append(name)
    if not rows:
        raise InputError(
            f"{path} names none of the images. It lists {listed(missing, 3)}, but the images are "
            f"{listed(images, 3)}. Its paths must start at its own folder."
        )
    if missing:
        log.warning(f"{path} lists {counted(len(missing), 'image')} that cannot be found: {listed(missing)}.")
    labelled = [image for image in images if image in rows]
    return labelled, labels.subset([rows[image] for image in labelled])


def dump_labels(images: Sequence[str], labels: Labels) -> str:
    """The text of a dataset.json for these images."""
    document: dict[str, Any] = {
        "labels": list(zip(images, labels.values.tolist(), strict=True)) if labels.dim else None
    }
    if labels.class_names:
        document["class_names"] = labels.class_names
    return json.dumps(document)


def _parse(content: bytes, path: Path) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, value in pairs:
            if key in members and members[key] != value:
                raise InputError(f'{path} gives two different values for "{key}". Keep one.')
            members[key] = value
        return members

    try:
        document = json.loads(content, object_pairs_hook=without_repeats)  # Given bytes, it handles a BOM.
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (at byte {error.start:,}). Save it as UTF-8.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}. Expected {_FORM}.") from error
    if not isinstance(document, dict) or "labels" not in document:
        raise InputError(f'{path} has no "labels" key at its top level. Expected {_FORM}.')
    return document


def _entries(pairs: Any, path: Path) -> dict[str, Label]:
    """The label of each path. An entry whose label is null or blank counts as absent."""
    if isinstance(pairs, dict):
        pairs = [list(pair) for pair in pairs.items()]
    if not isinstance(pairs, list):
        raise InputError(f'{path}: "labels" is {_shown(pairs)}. Expected {_FORM}.')
    entries: dict[str, Label] = {}
    for number, pair in enumerate(pairs, 1):
        if not (isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str)):
            raise InputError(f"{path}: entry {number:,} is {_shown(pair)}, not a path and a label. Expected {_FORM}.")
        name, value = normalised(pair[0]), pair[1]
        if value is None or (isinstance(value, str) and not value.strip()):
            continue
        label = _label(value)
        if label is None:
            raise InputError(
                f"{path}: the label of {name} is {_shown(value)}, not a class number, a name or a list of numbers."
            )
        if name in entries and entries[name] != label:
            raise InputError(f"{path} gives {name} two labels, {_shown(entries[name])} and {_shown(label)}. Keep one.")
        entries[name] = label
    if not entries:
        raise InputError(f'{path} labels no image. Add labels, or write {{"labels": null}}.')
    return entries


def _label(value: Any) -> Label | None:
    if isinstance(value, list):
        numbers = [number for number in map(_number, value) if number is not None]
        return numbers if value and len(numbers) == len(value) else None
    number = _number(value)
    if number is None and isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())
    return number


def _number(value: Any) -> float | None:
    """A number, perhaps written as a string. A class called "nan", "Infinity" or "1_2" stays a name."""
    if isinstance(value, str):
        return float(value) if _NUMBER.fullmatch(value.strip()) else None
    return float(str(value)) if type(value) in (int, float) else None


def _class_names(document: dict[str, Any], path: Path) -> list[str]:
    names = document.get("class_names") or []
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise InputError(f'{path}: "class_names" must be a list of distinct names, but is {_shown(names)}.')
    return names


def _labels(entries: dict[str, Label], class_names: list[str], path: Path) -> Labels:
    """Classes come from all the entries, so that they stay the same when an image goes missing."""
    examples = {_kind(label): name for name, label in entries.items()}
    if len(examples) > 1:
        kinds = listed((f"{name} has {kind}, {_shown(entries[name])}" for kind, name in examples.items()), 3, "; ")
        raise InputError(f"{path} mixes kinds of label: {kinds}. Use one kind for all.")
    values: list[Any] = list(entries.values())
    if not isinstance(values[0], str):
        return labels_from_numbers(np.array(values), str(path), class_names)
    if not class_names:
        return labels_from_names(values)
    numbers = {name: number for number, name in enumerate(class_names)}
    if unknown := sorted(set(values) - set(numbers)):
        raise InputError(f'{path} uses labels that are not among its "class_names": {listed(unknown)}.')
    return labels_from_numbers(np.array([numbers[name] for name in values]), str(path), class_names)


def _kind(label: Label) -> str:
    if isinstance(label, list):
        return f"a vector of length {len(label)}"
    return "a name" if isinstance(label, str) else "a number"


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else f"{text[:57]}..."
