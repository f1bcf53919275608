"""Where the labels of image files come from: a table, a dataset.json, files beside each image, or class folders."""

import logging
import posixpath
from collections.abc import Sequence
from typing import Any, NamedTuple

from stylegan.config.data import DataConfig
from stylegan.data import limits
from stylegan.data.labels import Labels, no_labels
from stylegan.data.sources import dataset_json, tables, tars
from stylegan.data.sources.class_folders import folder_labels, has_class_folders
from stylegan.data.sources.columns import Table, label_columns, read_columns
from stylegan.data.sources.places import find_file
from stylegan.data.sources.tables import NotALabelTableError, TableFile
from stylegan.data.sources.trees import File, Tree, normalised, shared_folder
from stylegan.errors import InputError

log = logging.getLogger(__name__)


class Labelled(NamedTuple):
    names: Sequence[str]
    """The images that have a label, in their order."""
    labels: Labels
    files: Sequence[File] = ()
    """What was read for them."""
    origin: str = ""


def find_labels(tree: Tree, names: Sequence[str], others: Sequence[File], config: DataConfig) -> Labelled:
    """The labels of the images called `names`, among whose `others` files the label files may be."""
    if config.labels is False:
        return Labelled(names, no_labels(len(names)))
    if config.label_table and config.class_level:
        raise InputError("data.label_table and data.class_level both say where the labels are. Keep one.")
    found = None
    if config.label_table:
        found = _from_named_table(config.label_table, tree, names, config)
    elif not config.class_level:
        found = _from_dataset_json(tree, names, others)
        found = found or (None if config.legacy else _from_metadata(tree, names, others, config))
        found = found or (_from_sidecars(tree, names, others, config) if tree.is_tar else None)
    if found:
        return found
    if config.label_columns:
        log.warning(f"data.label_columns has no effect, since {tree.shown} has no table. Name one in data.label_table.")
    return Labelled(names, folder_labels(_without_shards(tree, names), tree.shown, config))


def _without_shards(tree: Tree, names: Sequence[str]) -> Sequence[str]:
    """A shard is neither a class nor a split."""
    if not tree.is_tar:
        return names
    return ["/".join(part for part in name.split("/") if not tars.SUFFIX.search(part)) for name in names]


def _called(files: Sequence[File], *names: str) -> list[File]:
    return [file for file in files if posixpath.basename(file.name).lower() in names]


def _from_named_table(location: str, tree: Tree, names: Sequence[str], config: DataConfig) -> Labelled:
    found = find_file(location)
    name = normalised(location)
    inside = [file for file in tree.files if f"/{file.name}".endswith(f"/{name}")]
    if not found and len(inside) != 1:
        raise InputError(f"data.label_table is {location}, but there is no such file, here or in {tree.shown}.")
    holder, file = found or (tree, inside[0])
    # Its paths start at its own folder if that is among the images.
    place = posixpath.join(holder.root, file.stored_name)
    own = [
        each for each in tree.files if each.size == file.size and posixpath.join(tree.root, each.stored_name) == place
    ]
    folder = posixpath.dirname(own[0].name) if own else ""
    if not any(image.startswith(f"{folder}/") for image in names):
        folder = ""
    table = TableFile(holder.locate(file), folder, holder.read_labels(file))
    if file.extension == ".json":
        return Labelled(*dataset_json.read_labels(table.content, table.shown, folder, names), own, file.name)
    return Labelled(*tables.read_tables([table], names, config), own, file.name)


def _from_dataset_json(tree: Tree, names: Sequence[str], others: Sequence[File]) -> Labelled | None:
    """The outermost one that has all the images beside or below it."""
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
    labelled = dataset_json.read_labels(tree.read_labels(file), tree.locate(file), posixpath.dirname(file.name), names)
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
    """WebDataset's: the files of one sample share their path up to the first dot of the name."""
    folder, slash, base = name.rpartition("/")
    return folder + slash + base.partition(".")[0]


def _from_sidecars(tree: Tree, names: Sequence[str], others: Sequence[File], config: DataConfig) -> Labelled | None:
    """WebDataset's labels: a class in KEY.cls, or a field of KEY.json."""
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
    rows, labels = read_columns(table, columns, config.label_separator)
    return Labelled([images[row] for row in rows], labels, list(files.values()), origin)
