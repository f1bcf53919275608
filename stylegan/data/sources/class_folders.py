"""Class labels from folder names. This tells class folders from wrappers, splits (train/) and parts (part1/)."""

import collections
import itertools
import logging
import re
from collections.abc import Collection, Sequence

from stylegan.config.data import DataConfig
from stylegan.data.labels import Labels, labels_from_names, lookalikes, no_labels
from stylegan.data.phrases import counted, listed
from stylegan.data.sources.companions import Companions
from stylegan.data.sources.trees import shared_folder
from stylegan.errors import InputError

log = logging.getLogger(__name__)

# NVIDIA's tool and FFHQ fill folders such as 00000 in turn, and cameras fill ones such as 100APPLE.
_OVERFLOW_FOLDER = re.compile(r"[0-9]{5}|[1-9][0-9]{2}[A-Z_][A-Z0-9_]{4}")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")
_NUMBER = re.compile(r"[0-9]{1,18}")
# Only their names tell train/ and val/ from cat/ and dog/, or part_1/ and part_2/ from grade_1/ and grade_2/.
_SPLIT = re.compile(r"(train(ing|val)?|val(id(ation)?)?|test(ing)?)(set)?|dev|eval|pred|holdout|unlabell?ed")
_PART = re.compile(r"part|batch|shard|chunk|fold|split|set|data|images?")
_CLASS = re.compile(r"class|label")
_FEWEST_FOR_IDENTIFIERS = 20
_FEWEST_IN_A_PART = 3
_MOST_VERSIONS = 5  # More folders are classes even if their files pair up, as letters do with a file for each font.

Folders = tuple[str, ...]


def folder_labels(names: Sequence[str], shown: str, config: DataConfig, companions: Companions) -> Labels:
    """Label each image by its class folder: the outermost folder that is not a wrapper, a split or a part.

    Raises InputError if the folders may not be classes, unless `data.labels` or `data.class_level` says that they are.
    """
    paths, level = _folders(names), config.class_level
    depths = dict.fromkeys(paths, level - 1) if level else _class_depths(set(paths))
    class_of = {path: path[depth] for path, depth in depths.items() if depth < len(path)}
    classes, required = set(class_of.values()), bool(config.labels or level)
    outermost = sorted({path[0] for path in depths if path})
    if len(classes) < 2:
        if level:
            raise InputError(f"data.class_level is {level}, but {shown} has fewer than two folders at that level.")
        if required and _are_parts(outermost):
            return folder_labels(names, shown, config.model_copy(update={"class_level": 1}), companions)
        return _without_classes(names, outermost, "splits or parts of one set")
    if not required and all(map(_OVERFLOW_FOLDER.fullmatch, classes)):
        return no_labels(len(names))
    if loose := [name for name, path in zip(names, paths, strict=True) if path not in class_of]:
        problem = f"{shown} has {counted(len(loose), 'image')} outside its class folders: {listed(loose)}."
        if required:
            raise InputError(f"{problem} Move each into one, or set data.labels to false.")
        log.warning(
            f"{problem} So all the images are used without labels. For classes, move each image into a folder, or "
            "give only the folder that holds the classes."
        )
        return no_labels(len(names))
    if not required and len(classes) == len(names) >= (2 if companions.indices else _FEWEST_FOR_IDENTIFIERS):
        return _without_classes(names, sorted(classes), "names of the one image in each")
    labels = [class_of[path] for path in paths]
    if not level:
        _refuse_if_in_doubt(names, labels, depths, shown, companions, is_confirmed=required)
    return labels_from_names(labels, shown)


def has_class_folders(names: Sequence[str]) -> bool:
    depths = _class_depths(set(_folders(names)))
    classes = {path[depth] if depth < len(path) else "" for path, depth in depths.items()}
    return len(classes) > 1 and all(classes) and not all(map(_OVERFLOW_FOLDER.fullmatch, classes))


def _without_classes(names: Sequence[str], folders: Sequence[str], role: str) -> Labels:
    if len(folders) > 1:
        log.info(f"The folders {listed(folders)} are taken as {role}. If they are classes, set data.class_level to 1.")
    return no_labels(len(names))


def _folders(names: Sequence[str]) -> list[Folders]:
    """Split each file's path into a tuple of folder names, leaving out the leading folders that all paths share."""
    start = len(shared_folder(names))
    return [tuple(name[start:].split("/")[:-1]) for name in names]


def _class_depths(paths: Collection[Folders]) -> dict[Folders, int]:
    """Map each tuple of folder names to the index of its class folder, or to its length if it has no class."""
    children: dict[Folders, set[str]] = collections.defaultdict(set)
    for path in paths:
        for depth, name in enumerate(path):
            children[path[:depth]].add(name)
    parents = {each for each, names in children.items() if len(names) > 1 and not _only_divide(names)}
    depths = {path: next((n for n in range(len(path)) if path[:n] in parents), len(path)) for path in paths}
    # A split may hold only one class, which then has no sibling there. It is known by its name in another split.
    classes = {path[depth] for path, depth in depths.items() if depth < len(path)}
    wrappers = {name for path, depth in depths.items() for name in (*path[:depth], *path[depth + 1 :]) if path[depth:]}
    if not classes:
        classes = {path[-1] for path in paths if path[1:]}
        classes = set() if _only_divide(classes) else classes
    for path in [path for path, depth in depths.items() if depth == len(path)]:
        known = (n for n in reversed(range(1, len(path))) if path[n] in classes)
        is_new_class = classes and path[1:] and path[-1] not in wrappers and not _splits_in(path[-1])
        depths[path] = next(known, len(path) - bool(is_new_class))
    return depths


def _words(name: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(name)}


def _splits_in(name: str) -> set[str]:
    return set(filter(_SPLIT.fullmatch, _words(name)))


def _only_divide(siblings: Collection[str]) -> bool:
    """Whether sibling folders are named as splits or parts of one data set, and so are not classes.

    True for train2017 and val2017, and for seg_train and test_seg. False for bullet_train and steam_train.
    """
    rest = {frozenset(itertools.filterfalse(_PART.fullmatch, _words(name) - _splits_in(name))) for name in siblings}
    return (len(rest) == 1 and all(map(_splits_in, siblings))) or _are_parts(siblings)


def _are_parts(siblings: Collection[str]) -> bool:
    """Whether sibling folders are named as numbered parts, such as part1 and part2, or leaves_batch_01 and 02."""
    words = _numbered_alike(siblings)
    return any(map(_PART.fullmatch, words)) and not any(map(_CLASS.fullmatch, words))


def _numbered_alike(names: Collection[str]) -> set[str]:
    """If the names differ only in their numbers, the words that they share. Otherwise an empty set."""
    is_alike = len(names) > 1 and len({_NUMBER.sub("0", name) for name in names}) == 1
    return _words(min(names)) if is_alike else set()


def _refuse_if_in_doubt(
    names: Sequence[str],
    labels: Sequence[str],
    depths: dict[Folders, int],
    shown: str,
    companions: Companions,
    *,
    is_confirmed: bool,
) -> None:
    """Raise InputError if the folders chosen as classes may not be classes, or may be at the wrong level.

    `is_confirmed` means that the user asked for labels. Then only the level is checked.
    """
    classes, level = sorted(set(labels)), min(depths.values()) + 1
    opening = f"The folders {listed(classes)} of {shown} may be its classes, but"
    inner: dict[str, set[str]] = {name: set() for name in classes}
    for path, depth in depths.items():
        inner[path[depth]].update(path[depth + 1 : depth + 2])
    shared = set.intersection(*inner.values())
    if len(shared) > 1 and not _only_divide(shared) and not all(map(str.isdecimal, shared)):
        raise InputError(
            f"{opening} each of them holds {listed(sorted(shared))}. Set data.class_level to {level} for the outer "
            f"folders or to {level + 1} for the inner ones, or set data.labels to false."
        )
    if not is_confirmed and (doubt := _doubt(names, labels, depths, companions)):
        raise InputError(
            f"{opening} {doubt}. If they are classes, set data.labels to true. To train on them all as one set, set "
            f"data.labels to false. To take only some, give a folder or a pattern, such as FOLDER/{classes[-1][:5]}*."
        )


def _doubt(
    names: Sequence[str], labels: Sequence[str], depths: dict[Folders, int], companions: Companions
) -> str | None:
    """A reason to doubt that the folders in `labels` are classes, as a phrase for an error message, or None."""
    classes = set(labels)
    splits = sorted(filter(_splits_in, classes))
    if len({word for name in splits for word in _splits_in(name)}) > 1 and len(splits) * 2 >= len(classes):
        return f"{listed(splits)} look like splits"
    twins = next((each for each in companions.twins if classes.issuperset(each)), None)
    if twins and len(classes) <= _MOST_VERSIONS:
        return f"the files in {twins[0]} and {twins[1]} have the same names, and so may be versions of the same images"
    parents = collections.defaultdict(set)
    for path, depth in depths.items():
        parents[path[depth]].add(path[:depth])
    if alike := next(
        (each for each in lookalikes(sorted(classes)) if parents[each[0]].isdisjoint(parents[each[1]])), None
    ):
        return f"{alike[0]} and {alike[1]} may be one class that is spelt another way in each split"
    if len({path[:depth] for path, depth in depths.items()}) == len(classes) == len(depths):
        return "each is the only folder in its split"
    words = _numbered_alike(classes)
    if len(min(words, key=len, default="")) > 1 and not any(map(_CLASS.fullmatch, words)) and _counts_on(names, labels):
        return "they are numbered, and so are their files from one to the next, as in the parts of one set"
    return None


def _counts_on(names: Sequence[str], labels: Sequence[str]) -> bool:
    """Whether the files are numbered in one sequence across the folders, such as 1-100 in one and 101-200 in the next.

    The file names must differ only in their number, and the folders' ranges must not overlap.
    """
    numbers, forms = collections.defaultdict(list), set()
    for name, label in zip(names, labels, strict=True):
        stem = name.rpartition("/")[2].partition(".")[0]
        forms.add(_NUMBER.sub("0", stem))
        numbers[label].append([int(number) for number in _NUMBER.findall(stem)])
    runs = sorted((min(each), max(each)) for each in numbers.values())
    is_numbered = len(forms) == 1 and all(len(low) == 1 for low, _ in runs)
    has_enough = len(names) >= _FEWEST_IN_A_PART * len(runs)
    return is_numbered and has_enough and all(before[1] < after[0] for before, after in itertools.pairwise(runs))
