"""Which folders are classes, and which only wrap the images or divide them into splits."""

import collections
import logging
import re
from collections.abc import Collection, Sequence

from stylegan.config.data import DataConfig
from stylegan.data.labels import Labels, labels_from_names, no_labels
from stylegan.data.phrases import counted, listed
from stylegan.data.sources.trees import shared_folder
from stylegan.errors import InputError

log = logging.getLogger(__name__)

# NVIDIA's tool and FFHQ fill folders such as 00000 in turn, and cameras fill ones such as 100APPLE.
_OVERFLOW_FOLDER = re.compile(r"[0-9]{5}|[1-9][0-9]{2}[A-Z_][A-Z0-9_]{4}")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")
_LEGACY_SPLITS = frozenset({"train", "training", "val", "valid", "validation", "test", "testing"})
_SPLITS = (
    _LEGACY_SPLITS
    | {"trainval", "dev", "eval", "pred", "holdout"}
    | {"unlabeled", "unlabelled", "trainset", "testset", "valset"}
)
_WRAPPERS = frozenset(
    {"image", "images", "img", "imgs", "jpeg", "jpg", "png", "photos", "pictures", "data", "dataset", "files"}
    | {"set", "split", "part", "batch", "fold", "shard", "chunk"}
)
_COMPANIONS = frozenset({"mask", "masks", "labels", "annotations", "thumbnails", "thumbs"})
_FEWEST_FOR_IDENTIFIERS = 20

Folders = tuple[str, ...]


def folder_labels(names: Sequence[str], shown: str, config: DataConfig) -> Labels:
    """Each image's class is its outermost folder, below any that wrap the images or that name a split."""
    paths, level = _folders(names), config.class_level
    find_depths = _legacy_depths if config.legacy else _class_depths
    depths = dict.fromkeys(paths, level - 1) if level else find_depths(set(paths))
    class_of = {path: path[depth] for path, depth in depths.items() if depth < len(path)}
    classes, required = set(class_of.values()), bool(config.labels or level)
    if len(classes) < 2 or (not required and all(map(_OVERFLOW_FOLDER.fullmatch, classes))):
        if level:
            raise InputError(f"data.class_level is {level}, but {shown} has fewer than two folders at that level.")
        if len(divisions := sorted({path[0] for path in depths if path})) > 1 and not classes:
            log.info(
                f"The folders {listed(divisions)} are taken as splits. If they are classes, set data.class_level to 1."
            )
        return no_labels(len(names))
    if loose := [name for name, path in zip(names, paths, strict=True) if path not in class_of]:
        problem = f"{shown} has {counted(len(loose), 'image')} outside its class folders: {listed(loose)}."
        if required:
            raise InputError(f"{problem} Move each into one, or set data.labels to false.")
        log.warning(
            f"{problem} So the folders are not used as classes. If they should be, move each image into one, or "
            "give only the folder that holds them."
        )
        return no_labels(len(names))
    if not (level or config.legacy) and (doubt := _doubt(depths, classes, len(names))):
        log.warning(
            f"The folders {listed(sorted(classes))} of {shown} are taken as classes, but {doubt}. Give a folder "
            "further in, choose the level of the classes with data.class_level, or set data.labels to false."
        )
    return labels_from_names([class_of[path] for path in paths], shown)


def has_class_folders(names: Sequence[str]) -> bool:
    depths = _class_depths(set(_folders(names)))
    classes = {path[depth] if depth < len(path) else "" for path, depth in depths.items()}
    return len(classes) > 1 and all(classes) and not all(map(_OVERFLOW_FOLDER.fullmatch, classes))


def _folders(names: Sequence[str]) -> list[Folders]:
    """Those of each file, below the ones that hold them all."""
    start = len(shared_folder(names))
    return [tuple(name[start:].split("/")[:-1]) for name in names]


def _class_depths(paths: Collection[Folders]) -> dict[Folders, int]:
    """How many folders of each path come before its class."""
    children: dict[Folders, set[str]] = collections.defaultdict(set)
    for path in paths:
        for depth, name in enumerate(path):
            children[path[:depth]].add(name)
    holds_classes = {parent for parent, names in children.items() if not _only_divide(names)}
    # The vehicles called train may be the only class in one split.
    classes = {name for parent in holds_classes for name in children[parent] if len(parent) == 1}
    holds_classes |= {parent for parent, names in children.items() if len(parent) == 1 and names <= classes & _SPLITS}
    return {path: next((n for n in range(len(path)) if path[:n] in holds_classes), len(path)) for path in paths}


def _legacy_depths(paths: Collection[Folders]) -> dict[Folders, int]:
    """The same under `data.legacy`, which passes over one level at most."""
    return dict.fromkeys(paths, int(all(path[0].lower() in _LEGACY_SPLITS for path in paths if path)))


def _words(name: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(name)}


def _only_divide(siblings: Collection[str]) -> bool:
    """True of train2017 and val2017, and of seg_train and seg_test, but not of bullet_train and steam_train."""
    words = [_words(name) for name in siblings]
    rest = {frozenset(each - _SPLITS - _WRAPPERS) for each in words}
    return len(rest) == 1 and all(each & (_SPLITS if any(rest) else _SPLITS | _WRAPPERS) for each in words)


def _doubt(depths: dict[Folders, int], classes: Collection[str], images: int) -> str | None:
    """Why these folders may be something else than classes."""
    words = {name: _words(name) for name in sorted(classes)}
    splits = [name for name, each in words.items() if each & _SPLITS]
    if len({word for name in splits for word in words[name] & _SPLITS}) > 1 and len(splits) * 2 >= len(classes):
        return f"{listed(splits)} look like splits"
    if odd := [name for name, each in words.items() if each and (each <= _COMPANIONS or each <= {"images", "imgs"})]:
        return f"{listed(odd)} may be no class"
    inner: dict[str, set[str]] = collections.defaultdict(set)
    by_split: dict[Folders, set[str]] = collections.defaultdict(set)
    for path, depth in depths.items():
        by_split[path[:depth]].add(path[depth])
        inner[path[depth]].update(path[depth + 1 : depth + 2])
    shared = set.intersection(*inner.values())
    if len(shared) > 1 and not _only_divide(shared) and not all(map(str.isdecimal, shared)):
        return f"each of them holds {listed(sorted(shared))}, which may be the real ones"
    if len(by_split) > 1 and sum(map(len, by_split.values())) == len(classes):
        return "none of them is in more than one split"
    if len(classes) == images >= _FEWEST_FOR_IDENTIFIERS:
        return "each holds only one image"
    return None
