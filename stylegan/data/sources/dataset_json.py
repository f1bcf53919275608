"""The label file of NVIDIA's data sets: {"labels": [["00000/img00000000.png", 6], ...]} or {"labels": null}.

This package adds an optional key, "class_names": a list with the name of each class, or of each element of a label
vector. NVIDIA's trainers ignore that key.
"""

import json
import logging
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from stylegan.data import limits
from stylegan.data.labels import (
    Labels,
    labels_from_names,
    labels_from_numbers,
    labels_from_tags,
    no_labels,
    refuse_lookalikes,
)
from stylegan.data.phrases import counted, listed
from stylegan.data.sources.columns import as_number
from stylegan.data.sources.trees import normalised
from stylegan.errors import InputError

log = logging.getLogger(__name__)

NAME = "dataset.json"
_FORM = '{"labels": [["00000/img00000000.png", 6], ...]} or {"labels": null}'

Label = float | str | list[float] | list[str]


def read_labels(
    content: bytes, path: str, folder: str, images: Sequence[str], want_labels: bool | None
) -> tuple[list[str], Labels]:
    """Read a dataset.json. Returns the images that it labels, and their labels.

    Args:
        content: The bytes of the file.
        path: The file's name in messages.
        folder: The file's folder, relative to the top of the data set.
        images: The images' paths, relative to the top of the data set.
        want_labels: The value of `data.labels`. If true, class names that differ only in case or punctuation pass.
    """
    document = _parse(content, path)
    if document["labels"] is None:
        return list(images), no_labels(len(images))
    class_names = _class_names(document, path)
    entries = _entries(document["labels"], path, set(class_names))
    labels = _labels(entries, class_names, path)
    refuse_lookalikes(labels, path, is_confirmed=want_labels or bool(class_names))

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
    if names := labels.class_names or labels.vector_names:
        document["class_names"] = names
    return json.dumps(document)


def _parse(content: bytes, path: str) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, value in pairs:
            if key in members and members[key] != value:
                raise InputError(f'{path} gives two different values for "{key}". Keep one.')
            members[key] = value
        return members

    try:
        document = limits.parse_json(content, path, object_pairs_hook=without_repeats)  # Bytes may have a BOM.
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (at byte {error.start:,}). Save it as UTF-8.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}. Expected {_FORM}.") from error
    if not isinstance(document, dict) or "labels" not in document:
        raise InputError(f'{path} has no "labels" key at its top level. Expected {_FORM}.')
    return document


def _entries(pairs: Any, path: str, class_names: set[str]) -> dict[str, Label]:
    """Parse the file's "labels" value into a dict from image path to label. Null and blank labels are left out."""
    if isinstance(pairs, dict):
        pairs = [list(pair) for pair in pairs.items()]
    if not isinstance(pairs, list):
        raise InputError(f'{path}: "labels" is {_shown(pairs)}. Expected {_FORM}.')
    # Among classes called "1" to "9", the text "5" is the name of one, and the number 5 is the index of another.
    given = (pair[-1] for pair in pairs if isinstance(pair, list) and pair and pair[-1] is not None)
    are_names = all(isinstance(value, str) and value in class_names for value in given)
    entries: dict[str, Label] = {}
    for number, pair in enumerate(pairs, 1):
        if not (isinstance(pair, list) and len(pair) >= 2 and isinstance(pair[0], str)):
            raise InputError(f"{path}: entry {number:,} is {_shown(pair)}, not a path and a label. Expected {_FORM}.")
        name, value = normalised(pair[0]), pair[1] if len(pair) == 2 else pair[1:]
        if value is None or (isinstance(value, str) and not value.strip()):
            continue
        label = _name(value) if are_names and isinstance(value, str) else _label(value)
        if label is None:
            raise InputError(
                f"{path}: the label of {name} is {_shown(value)}, not a class number, a name, a vector of numbers "
                "or a list of names."
            )
        if name in entries and entries[name] != label:
            raise InputError(
                f"{path} gives {name} two labels, {_shown(entries[name])} and {_shown(label)}. Keep one. For several "
                'labels an image, give each image one vector, as in [1, 0, 1], or one list, as in ["cat", "dog"].'
            )
        entries[name] = label
    if not any(label != [] for label in entries.values()):
        raise InputError(f'{path} labels no image. Add labels, or write {{"labels": null}}.')
    return entries


def _label(value: Any) -> Label | None:
    if isinstance(value, list):
        numbers = [number for number in map(as_number, value) if number is not None]
        if len(numbers) == len(value):
            return numbers
        return [_name(item) for item in value] if all(isinstance(item, str) for item in value) else None
    number = as_number(value)
    return _name(value) if number is None and isinstance(value, str) else number


def _name(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def _class_names(document: dict[str, Any], path: str) -> list[str]:
    names = document.get("class_names") or []
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise InputError(f'{path}: "class_names" must be a list of distinct names, but is {_shown(names)}.')
    limits.check(path, len(names), limits.MAX_CLASSES, "classes")
    return names


def _labels(entries: dict[str, Label], class_names: list[str], path: str) -> Labels:
    """Convert all the entries of a dataset.json to Labels.

    Entries for missing images are included, so that deleting an image cannot remove a class.
    """
    examples = {_kind(label): name for name, label in entries.items()}
    if len(examples) > 1:
        kinds = listed((f"{name} has {kind}, {_shown(entries[name])}" for kind, name in examples.items()), 3, "; ")
        raise InputError(f"{path} mixes kinds of label: {kinds}. Use one kind for all.")
    values: list[Any] = list(entries.values())
    if not {"a name", "a list of names"} & examples.keys():
        labels = labels_from_numbers(np.array(values), path, class_names)
        is_named = not labels.class_names and len(class_names) == labels.dim
        return Labels(labels.values, vector_names=tuple(class_names)) if is_named else labels
    is_single = isinstance(values[0], str)
    spelt = {_name(name): name for name in class_names}
    if spelt and (unknown := sorted((set(values) if is_single else set().union(*values)) - spelt.keys())):
        raise InputError(f'{path} uses labels that are not among its "class_names": {listed(unknown)}.')
    if not is_single:
        return labels_from_tags(values, path, list(spelt))
    if not class_names:
        return labels_from_names(values, path)
    numbers = {name: number for number, name in enumerate(class_names)}
    return labels_from_numbers(np.array([numbers[spelt[name]] for name in values]), path, class_names)


def _kind(label: Label) -> str:
    if isinstance(label, list):
        return f"a vector of length {len(label)}" if label and isinstance(label[0], float) else "a list of names"
    return "a name" if isinstance(label, str) else "a number"


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else f"{text[:57]}..."
