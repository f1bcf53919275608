"""Where the labels of image files come from: a table, a dataset.json, files beside each image, or class folders."""

import fnmatch
import glob
import logging
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from stylegan.config.data import NO_TABLE, DataConfig
from stylegan.data import limits
from stylegan.data.labels import Labels, no_labels
from stylegan.data.sources import dataset_json, tables, tars
from stylegan.data.sources.class_folders import folder_labels, has_class_folders
from stylegan.data.sources.columns import Table, label_columns, read_columns
from stylegan.data.sources.companions import Companions
from stylegan.data.sources.places import find_file
from stylegan.data.sources.table_text import NotALabelTableError
from stylegan.data.sources.tables import TableFile
from stylegan.data.sources.trees import File, Tree, normalised, shared_folder
from stylegan.errors import InputError

log = logging.getLogger(__name__)


class Labelled(NamedTuple):
    names: Sequence[str]
    """The images that have a label, in their order."""
    labels: Labels
    files: Sequence[File] = ()
    """The label files that were read."""
    origin: str = ""


def find_labels(
    tree: Tree, names: Sequence[str], others: Sequence[File], config: DataConfig, companions: Companions
) -> Labelled:
    """Find the labels of the images whose paths are `names`. `others` are the other files, which may hold labels."""
    if config.labels is False:
        return Labelled(names, no_labels(len(names)))
    table = None if config.label_table == NO_TABLE else config.label_table
    if table and config.class_level:
        raise InputError("data.label_table and data.class_level both say where the labels are. Keep one.")
    found = None
    if table:
        found = _from_named_tables(table, tree, names, others, config)
    elif not config.class_level:
        found = _from_dataset_json(tree, names, others, config)
        found = found or (None if config.label_table else _from_metadata(tree, names, others, config))
        found = found or (_from_sidecars(tree, names, others, config) if tree.is_tar else None)
    if found:
        return found
    if config.label_columns:
        log.warning(f"data.label_columns has no effect, since {tree.shown} has no table. Name one in data.label_table.")
    return Labelled(names, folder_labels(_without_shards(tree, names), tree.shown, config, companions))


def _without_shards(tree: Tree, names: Sequence[str]) -> Sequence[str]:
    """The paths without the names of their tar shards, which would otherwise look like class folders."""
    if not tree.is_tar:
        return names
    return ["/".join(part for part in name.split("/") if not tars.SUFFIX.search(part)) for name in names]


def _called(files: Sequence[File], *names: str) -> list[File]:
    return [file for file in files if posixpath.basename(file.name).lower() in names]


def _from_named_tables(
    location: str, tree: Tree, names: Sequence[str], others: Sequence[File], config: DataConfig
) -> Labelled:
    """Read labels from the tables that `location`, the value of `data.label_table`, refers to.

    It is tried first as a path, a URL or a glob pattern. If that finds nothing, it is matched against the ends of the
    paths inside the data set.
    """
    paths = [location] if "://" in location or Path(location).is_file() else sorted(glob.glob(location))  # noqa: PTH207
    found = list(filter(None, map(find_file, paths)))
    ending = f"/{normalised(location)}"
    inside = (
        each
        for each in others
        if f"/{each.name}".endswith(ending) or fnmatch.fnmatchcase(f"/{each.name}", f"*{ending}")
    )
    if not (found := found or [(tree, file) for file in inside]):
        raise InputError(f"data.label_table is {location}, but there is no such file, here or in {tree.shown}.")
    limits.check(location, sum(file.size for _, file in found), limits.MAX_LABEL_FILE_BYTES, "bytes")
    in_tree = {posixpath.join(tree.root, file.stored_name): file for file in others}
    image_folders = {name[: slash.start()] for name in names for slash in re.finditer("/", name)}
    contents, own = [], []
    for holder, file in found:
        # A table's paths start at its own folder if that holds images.
        twin = in_tree.get(posixpath.join(holder.root, file.stored_name))
        folder = posixpath.dirname(twin.name) if twin else ""
        own += [twin] if twin else []
        contents.append(
            TableFile(holder.locate(file), folder if folder in image_folders else "", holder.read_labels(file))
        )
    first, origin = contents[0], posixpath.basename(found[0][1].name)
    if not origin.lower().endswith(".json"):
        return Labelled(*tables.read_tables(contents, names, config), own, origin)
    if len(contents) > 1:
        raise InputError(
            f"data.label_table names {len(contents):,} JSON files, but only one can be read. Give its path."
        )
    return Labelled(
        *dataset_json.read_labels(first.content, first.shown, first.folder, names, config.labels), own, origin
    )


def _from_dataset_json(tree: Tree, names: Sequence[str], others: Sequence[File], config: DataConfig) -> Labelled | None:
    """The labels in the outermost dataset.json whose folder holds all the images."""
    manifests = _called(others, dataset_json.NAME)
    if not manifests:
        return None
    shared = shared_folder(names)
    covering = [file for file in manifests if shared.startswith(shared_folder([file.name]))]
    if not covering:
        raise InputError(
            f"{tree.locate(manifests[0])} cannot label all of {tree.shown}, since some images lie outside its folder. "
            "Give that folder as the data, or set data.labels to false."
        )
    file = min(covering, key=lambda file: len(file.name))
    labelled = dataset_json.read_labels(
        tree.read_labels(file), tree.locate(file), posixpath.dirname(file.name), names, config.labels
    )
    return Labelled(*labelled, manifests, file.name)


def _from_metadata(tree: Tree, names: Sequence[str], others: Sequence[File], config: DataConfig) -> Labelled | None:
    files = _called(others, *tables.METADATA)
    if not files:
        return None
    limits.check(
        f"The metadata of {tree.shown}", sum(file.size for file in files), limits.MAX_LABEL_FILE_BYTES, "bytes"
    )
    contents = [TableFile(tree.locate(file), posixpath.dirname(file.name), tree.read_labels(file)) for file in files]
    has_folders = has_class_folders(_without_shards(tree, names))
    try:
        labelled = tables.read_tables(contents, names, config, by_name_only=has_folders)
    except NotALabelTableError as reason:
        if config.image_column or config.label_columns:
            raise
        log.warning(f"{reason} Until then the table is not used.")  # It may hold only captions.
        return None
    except InputError as error:
        instead = "set data.class_level to use the folders" if has_folders else "set data.labels to false"
        raise InputError(f"{error} To do without the table, {instead}.") from error
    return Labelled(*labelled, files, posixpath.basename(files[0].name))


def sample_key(name: str) -> str:
    """The key of the WebDataset sample that a file belongs to: its path up to the first dot of the file name."""
    folder, slash, base = name.rpartition("/")
    return folder + slash + base.partition(".")[0]


def _from_sidecars(tree: Tree, names: Sequence[str], others: Sequence[File], config: DataConfig) -> Labelled | None:
    """Read WebDataset labels, if any, from the file beside each image: KEY.cls, or a field of KEY.json."""
    by_name = {file.name: file for file in others}

    def beside(extension: str) -> dict[str, File]:
        keys = ((name, key) for name in names for key in (sample_key(name), posixpath.splitext(name)[0]))
        return {name: by_name[key + extension] for name, key in keys if key + extension in by_name}

    def fields(file: File) -> dict[str, Any]:
        try:
            text = tree.read_labels(file).decode("utf-8-sig")
            document = limits.parse_json(text, tree.locate(file)) if file.extension == ".json" else {"cls": text}
        except ValueError as error:
            raise InputError(f"Cannot read the label in {tree.locate(file)}: {error}.") from error
        return document if isinstance(document, dict) else {"label": document}

    files = (beside(".cls") if config.label_columns in (None, ["cls"]) else None) or beside(".json")
    if not files:
        return None
    images, first = list(files), next(iter(files.values()))
    origin = f"the {first.extension} files"

    def cells(column: str) -> list[Any]:
        return [fields(file).get(column) for file in files.values()]

    table = Table(f"{origin} of {tree.shown}", list(fields(first)), cells, images.__getitem__)
    columns = label_columns(table, config, by_name_only=True)
    if not columns:
        return None
    rows, labels = read_columns(table, columns, config)
    return Labelled([images[row] for row in rows], labels, list(files.values()), origin)
