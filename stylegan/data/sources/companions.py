"""Finding companions: masks, thumbnails and other files that accompany an image, and are not to be trained on.

First, files are paired with images by their names. Then the pixels of a few of the pairs are compared.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from stylegan.config.data import DataConfig
from stylegan.data.findings import remembered
from stylegan.data.phrases import counted
from stylegan.data.sources import likeness
from stylegan.data.sources.pairing import Pattern, all_second, find_patterns, is_mere_numbering
from stylegan.data.sources.source import Source
from stylegan.data.sources.trees import shared_folder
from stylegan.errors import InputError

_COMPARED_PAIRS = 16
_FEWEST_BY_NAME = 5  # Two folders may each hold an a.png and a b.png by chance.


@dataclasses.dataclass
class Companions:
    indices: set[int] = dataclasses.field(default_factory=set)
    """The indices of the files to leave out."""
    described: list[str] = dataclasses.field(default_factory=list)
    """A phrase for the summary about each kind of companion that was found."""
    twins: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    """Pairs of folders that hold versions of the same images, neither of which is left out."""


class _Verdict(NamedTuple):
    kind: str | None
    """What the second image of each pair seems to be, if not an image like the first."""
    is_reversed: bool
    """Whether `kind` describes the first image of each pair instead."""
    belong_together: bool


def find_companions(files: Source, config: DataConfig, *, write_cache: bool) -> Companions:
    """Find the masks, thumbnails and similar files among `files`, which are to be left out of training.

    Raises InputError if it cannot tell whether some files are masks or a class of drawings.
    """
    found, names = Companions(), files.names
    masked_folders: set[str] = set()
    twins: list[tuple[tuple[str, str], bool]] = []
    for pattern in [] if config.companions else find_patterns(names):
        pairs = [pair for pair in pattern.pairs if found.indices.isdisjoint(pair)]
        if len(pairs) < len(pattern.pairs) / 4:  # An earlier pattern has explained most of these files.
            continue
        compared = pairs[:: max(len(pairs) // _COMPARED_PAIRS, 1)][:_COMPARED_PAIRS]
        inputs = ["companions", *map(files.stamp, itertools.chain(*compared))]
        verdict = _Verdict(*remembered(inputs, functools.partial(_judge, files, compared), write=write_cache))
        pattern = pattern._replace(pairs=pairs)
        pattern = pattern.reversed() if verdict.is_reversed else pattern
        are_pairs = verdict.belong_together or _pairs_by_name(pattern, names)
        if verdict.kind == "mask" and not are_pairs and pattern.is_complete:
            are_pairs = _settle(pattern, files, config)
        if verdict.kind and are_pairs:
            indices = all_second(pattern, names) - found.indices
            found.indices |= indices
            found.described.append(f"{counted(len(indices), verdict.kind)} such as {names[pattern.pairs[0][1]]}")
            masked_folders.update(pattern.folders() or ())
        elif (folders := pattern.folders()) and pattern.is_complete:
            twins.append((folders, are_pairs))
    # If one of three folders that are numbered alike was taken for masks, all three may be classes after all.
    found.twins = [folders for folders, are_pairs in twins if are_pairs or masked_folders.intersection(folders)]
    return found


def _judge(files: Source, pairs: Sequence[tuple[int, int]]) -> _Verdict:
    with files.map(likeness.look_at, sorted({*itertools.chain(*pairs)})) as outcomes:
        looks = {index: look for index, look in outcomes if isinstance(look, likeness.Look)}
    seen = [(looks[a], looks[b]) for a, b in pairs if a in looks and b in looks]
    if not seen:
        return _Verdict(None, False, False)
    together = len(seen) > 1 and likeness.belong_together(seen)
    tests = {"thumbnail": likeness.are_thumbnails, "mask": likeness.are_masks}
    if len(seen) >= 3:
        tests["grey map"] = likeness.are_grey_maps
    for (kind, test), is_reversed in itertools.product(tests.items(), (False, True)):
        if test([(b, a) for a, b in seen] if is_reversed else seen):
            return _Verdict(kind, is_reversed, together or kind == "thumbnail")
    return _Verdict(None, False, together)


def _pairs_by_name(pattern: Pattern, names: Sequence[str]) -> bool:
    """Whether the file names alone show that the pairs are real, and not a coincidence.

    They do if one name extends the other (X.jpg and X_mask.png), or if several pairs share names that are more than a
    running number.
    """
    if all(word.startswith(".") for word in pattern.first):
        return True
    return len(pattern.pairs) >= _FEWEST_BY_NAME and not is_mere_numbering(pattern, names)


def _settle(pattern: Pattern, files: Source, config: DataConfig) -> bool:
    """Decide whether to leave out images that look like masks, but are tied to the photos only by their numbering.

    The answer comes from `data.companions`, or from a config that makes their folder a class. Otherwise this raises
    InputError.
    """
    if config.companions is False:
        return True
    image, mask = (files.names[index] for index in pattern.pairs[0])
    level, folders = config.class_level or int(bool(config.labels)), pattern.folders()
    if (
        level
        and folders
        and mask.removeprefix(shared_folder(files.names)).split("/")[level - 1 : level] == [folders[1]]
    ):
        return False
    raise InputError(
        f"In {files.path}, images such as {mask} have only a few flat values, and are named like those such as "
        f"{image}. If they are masks, set data.companions to false to leave them out. If they are images to train on, "
        "set data.companions to true."
    )
