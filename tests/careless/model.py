"""What must hold after each command of a careless user, worked out without the run's own records."""

import contextlib
import dataclasses
from pathlib import Path
from typing import NamedTuple

import stylegan
from stylegan.checkpoint import read_checkpoint
from stylegan.config import keys
from stylegan.interop import read_network
from tests.tiny import CONFIG, contents

_TAGS = {}  # by the hash of a file
SETTINGS = keys.flatten(CONFIG) | {"checkpoint.every_steps": 2, "checkpoint.snapshots": 2, "log.preview_steps": 4}


class Tag(NamedTuple):
    """Where a state came from. The fake step writes it into `w_avg`, so that every file carries it."""

    step: int
    lineage: int  # the number of the command that took the first step
    command: int  # the number of the one that took the last
    data: int
    is_ruined: int

    @classmethod
    def of(cls, entries):
        return cls(*map(int, entries["w_avg"][: len(cls._fields)]))


@dataclasses.dataclass(frozen=True)
class Command:
    folder: str
    store: str | None = None
    steps: int = 3
    data: str = "photos"
    keep: int | None = None
    lr: float | None = None
    go_back_to: int | None = None

    def config(self):
        flags = {"checkpoint.dir": self.store, "checkpoint.keep": self.keep, "train.lr": self.lr}
        given = {"run_dir": self.folder, "data.path": self.data, "train.steps": self.steps} | flags
        return keys.build(SETTINGS | {key: value for key, value in given.items() if value is not None})


@dataclasses.dataclass
class Folder:
    """What the model knows of a run folder. It goes along when the folder is moved or copied."""

    last: Command
    lineage: int | None = None  # once a command has surely saved there
    keep: int | None = None  # the least that the run's `checkpoint.keep` can be
    home: str | None = None  # where the run knows itself to be
    copy_of: str | None = None  # until it, or its original, is trained, moved or deleted


class Model:
    def __init__(self):
        self.folders, self.keep_in_store, self.pinned = {}, {}, set()
        self.data = {"photos": 1, "others": 2}  # which set of images is in each folder

    def forget(self, folder):
        for each in self.folders.values():
            each.copy_of = None if each.copy_of == folder else each.copy_of
        return self.folders.pop(folder)

    def check(self, command, known, outcome, taken, files_before, is_disturbed):
        """`known` is the command's folder as it was, and `taken` has the tag of each step that the command took."""
        files, first = world(), taken[0] if taken else None
        assert outcome != "refused" or files == files_before, "Bad input has changed a file."
        for other in set(self.folders) - {command.folder}:
            theirs = [{p: c for p, c in each.items() if p.parts[0] == other} for each in (files, files_before)]
            assert theirs[0] == theirs[1], f"The folder {other} has changed."
        if first and known and known.lineage and command.go_back_to != 0:
            assert first.lineage == known.lineage, "The folder has begun anew, or has taken another run's weights."
        if first and known and known.copy_of and (command.store or "").startswith("mnt"):
            assert command.store != self.folders[known.copy_of].last.store, "A copy has used its original's store."

        states, keep = tags_in(files), self.least_keep(command, known)
        for lost in tags_in(files_before) - states | set(taken[-1:] if outcome == "stopped" else ()) - states:
            newer = {tag.step for tag in states if tag.lineage == lost.lineage and tag.step > lost.step}
            is_saved_again = any(tag[:2] == lost[:2] for tag in states) and lost.is_ruined
            assert is_saved_again or len(newer) >= (1 if lost.is_ruined else keep), f"{lost} has been lost."
            assert lost not in self.pinned, f"{lost}, which the user had protected, has been deleted."

        if outcome == "finished" and not is_disturbed:
            tag = Tag.of(read_checkpoint(command.folder, only=["w_avg"]))
            assert tag.step >= command.steps and not tag.is_ruined and tag.data == self.data[command.data]
        for name, folder in self.folders.items():
            with contextlib.suppress(stylegan.InputError):
                tag = Tag.of(read_network(name, only=["w_avg"]))
                assert not tag.is_ruined, f"Sampling {name} takes a ruined state."
                assert name == command.folder or folder.lineage in (None, tag.lineage), f"{name} gives {tag}."

    def least_keep(self, command, known):
        if command.keep:
            return command.keep
        return min(filter(None, [known and known.keep, self.keep_in_store.get(command.store)]), default=2)

    def learn(self, command, known, outcome, taken):
        if outcome == "refused":
            return
        keep = self.least_keep(command, known)
        if not taken:  # It may have ended before the run took note of the flag.
            keep = min(keep, self.least_keep(dataclasses.replace(command, keep=None), known))
        folder = self.folders[command.folder] = dataclasses.replace(known or Folder(command), last=command, keep=keep)
        if taken or outcome != "killed":  # A kill before the first step may have come before any write.
            folder.home = command.folder
        elif folder.home != command.folder:
            folder.home = None
        if (command.store or "").startswith("mnt"):
            is_sure = taken and outcome in ("finished", "stopped")
            self.keep_in_store[command.store] = (
                keep if is_sure else min(keep, 2, self.keep_in_store.get(command.store, 2))
            )
        if command.go_back_to == 0:
            folder.lineage = None
        if taken and outcome in ("finished", "stopped"):
            folder.lineage = taken[-1].lineage
        for each in self.folders.values():
            each.copy_of = None if each is folder or each.copy_of == command.folder else each.copy_of


def world():
    return {
        path: content
        for top in Path().iterdir()
        if top.name not in ("photos", "others")
        for path, content in contents(top).items()
    }


def tags_in(files):
    return {tag_in(content, str(path)) for path, content in files.items() if path.match("ckpt_*.pickle")}


def tag_in(content, path):
    """Every byte of the file is checked."""
    if (key := hash(content)) not in _TAGS:
        _TAGS[key] = Tag.of(read_checkpoint(path))
    return _TAGS[key]
