"""A careless user, whose commands run in this process with the fake step."""

import contextlib
import dataclasses
import functools
import os
import random
import shutil
import signal
import tempfile
import threading
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

import stylegan
from stylegan import parallel
from stylegan.checkpoint import outbox
from stylegan.io import atomic, locks
from stylegan.io.stores import DiskStore
from stylegan.tracking.display import Display
from stylegan.tracking.lines import Lines
from stylegan.tracking.report import Report
from tests import fake
from tests.careless.model import Command, Model, Tag, tag_in, world
from tests.tiny import CLASSES, At

FOLDERS, STORES, MOVES = ("a", "b", "c"), (None, None, "{}/ck", "mnt/one", "mnt/one", "mnt/two"), 12


class KilledError(Exception):
    pass


class Sequence:
    """One user, in the current folder."""

    def __init__(self, seed, counts):
        self.rng, self.counts, self.story = random.Random(seed), counts, []
        self.model = Model()
        self.number, self.taken, self.writes_left = 0, [], None
        self.last = None  # the command and its outcome, if nothing has happened since
        Path("mnt").mkdir()
        for name, seed in self.model.data.items():
            write_photos(name, seed)

    def play(self):
        slips = self.move, self.copy, self.delete, self.toggle_drive, self.swap_data, self.drop_a_photo, self.pin
        self.train()
        for _ in range(MOVES):
            move = self.rng.choices([self.train, self.repeat, *slips], [12, 4, 1, 2, 1, 2, 1, 1, 1])[0]
            if move in slips:
                self.last = None
            self.counts[move.__name__] += 1
            move()

    # The user's slips.

    def move(self, change=os.rename):
        if (old := self.any_folder()) and not Path(new := self.rng.choice(FOLDERS)).exists():
            self.story.append(f"{change.__name__} {old} {new}")
            change(old, new)
            known = self.model.folders[old] if change is shutil.copytree else self.model.forget(old)
            is_original = change is shutil.copytree and known.home == old and known.lineage
            self.model.folders[new] = dataclasses.replace(known, copy_of=old if is_original else None)

    def copy(self):
        self.move(shutil.copytree)

    def delete(self):
        if folder := self.any_folder():
            self.story.append(f"delete {folder}")
            shutil.rmtree(folder)
            self.model.forget(folder)

    def toggle_drive(self):
        """What is written to the bare mount point is hidden by the drive, and shows again without it."""
        self.story.append("mount or unmount")
        Path("hidden").mkdir(exist_ok=True)
        for old, new in (("mnt", "moving"), ("hidden", "mnt"), ("moving", "hidden")):
            Path(old).rename(new)
        self.model.keep_in_store = dict.fromkeys(self.model.keep_in_store, 1)

    def swap_data(self):
        self.story.append("swap the data")
        for old, new in (("photos", "moving"), ("others", "photos"), ("moving", "others")):
            Path(old).rename(new)
        self.model.data = dict(zip(self.model.data, reversed(self.model.data.values()), strict=True))

    def drop_a_photo(self):
        if len(photos := sorted(Path("photos").glob("*/*"))) > 9:
            self.story.append("drop a photo")
            self.rng.choice(photos).unlink()

    def pin(self):
        files = sorted(
            path for path in Path().rglob("ckpt_[0-9]*.pickle") if path.parent.name in ("checkpoints", "ck", "one")
        )
        if files and not (protected := (file := self.rng.choice(files)).parent / "protected" / file.name).exists():
            self.story.append(f"protect {file}")
            protected.parent.mkdir(exist_ok=True)
            self.model.pinned.add(tag_in(file.rename(protected).read_bytes(), str(protected)))

    def any_folder(self):
        return self.rng.choice([name for name in sorted(self.model.folders) if Path(name).exists()] or [None])

    # The user's commands.

    def train(self):
        rng = self.rng
        folder = (rng.random() < 0.75 and self.any_folder()) or rng.choice(FOLDERS)
        like = self.model.folders.get(folder) or self.model.folders.get(rng.random() < 0.5 and self.any_folder())
        command = like.last if like else Command(folder, (store := rng.choice(STORES)) and store.format(folder))
        changes = {
            "store": (0.08, [each and each.format(folder) for each in STORES]),
            "steps": (0.8, [command.steps + more for more in (-1, 1, 2, 3, 5)]),
            "data": (0.1, ["photos", "others", "nowhere"]),
            "keep": (0.4, [None, None, 1, 9]),
            "lr": (0.3, [None, 0.001, 0.002, 2.5]),
            "go_back_to": (0.3, [None, None, 0, rng.randrange(2, command.steps + 3, 2)]),
        }
        chosen = {name: rng.choice(values) for name, (chance, values) in changes.items() if rng.random() < chance}
        command = dataclasses.replace(command, folder=folder, **chosen)
        self.run(dataclasses.replace(command, steps=max(command.steps, 1)))

    def repeat(self):
        """As a scheduler does: the answer stays the same, and a run that was stopped goes on from there."""
        if not self.last:
            return
        command, before, taken_before = self.last
        after = self.run(command, accident="none")
        if before in ("finished", "refused", "diverged"):
            assert after == before and not (before == "finished" and self.taken)
        elif before == "stopped":
            assert after in ("finished", "diverged") and self.taken[0].step == taken_before[-1].step + 1
        elif before == "killed":
            assert after != "cut off"

    def run(self, command, accident=None):
        accident = accident or self.rng.choice([*["none"] * 6, "kill", "kill", "signal", "twin", "delete", "unmount"])
        self.story.append(f"{command}, with the accident {accident}")
        self.number, self.taken, self.command = self.number + 1, [], command
        files, known = world(), self.model.folders.get(command.folder)
        self.writes_left = self.rng.randrange(16) if accident == "kill" else None
        actions = {
            "signal": lambda: signal.raise_signal(signal.SIGTERM),
            "twin": functools.partial(self.start_a_twin, command),
            "delete": lambda: Path(command.folder).rename(f"moved away {self.number}"),
            "unmount": self.toggle_drive,
        }
        once = functools.cache(actions.get(accident, lambda: None))
        outcome = self.outcome_of(command, At(dict.fromkeys(range(self.rng.randint(1, command.steps), 99), once)))
        for thread in threading.enumerate():  # A kill would have ended these too.
            if thread.name in ("checkpoint sender", "store call", "preview fetcher"):
                thread.join(10)
        self.writes_left, is_disturbed = None, accident in ("delete", "unmount") and once.cache_info().misses
        self.story.append(f"  {outcome}, after the steps {[tag.step for tag in self.taken]}")
        self.counts[outcome] += 1

        assert outcome != "cut off" or is_disturbed
        self.model.check(command, known, outcome, self.taken, files, is_disturbed)
        self.model.learn(command, known, outcome, self.taken)
        if not Path(command.folder).exists() and command.folder in self.model.folders:
            self.model.forget(command.folder)
        self.last = None if is_disturbed else (command, outcome, self.taken)
        return outcome

    def outcome_of(self, command, *callbacks):
        try:
            assert stylegan.train(command.config(), go_back_to=command.go_back_to, callbacks=callbacks).finished
        except stylegan.Stopped:
            return "stopped"
        except (KilledError, stylegan.StyleGANError) as error:
            self.story.append(f"  {error}")
            if self.writes_left is not None and self.writes_left < 0:
                return "killed"
            return "refused" if error.exit_status == 2 else "diverged" if "diverged" in str(error) else "cut off"
        return "killed" if self.writes_left is not None and self.writes_left < 0 else "finished"

    def start_a_twin(self, command):
        taken = len(self.taken)
        assert self.outcome_of(dataclasses.replace(command, steps=99)) != "finished" and len(self.taken) == taken

    def after_a_step(self, state, step):
        """Returns the tag of the new state."""
        before, data = Tag.of({"w_avg": parallel.unreplicate(state.w_avg)}), self.model.data[self.command.data]
        assert step == 0 or before.data == data, "One run has been trained on two sets of data."
        is_ruined = parallel.unreplicate(state.statistics["loss/G"]) > 1000
        self.taken.append(Tag(step + 1, before.lineage if step else self.number, self.number, data, int(is_ruined)))
        return self.taken[-1]

    def before_a_write(self):
        if self.writes_left is not None:
            self.writes_left -= 1
        self.check_alive()

    def check_alive(self):
        if self.writes_left is not None and self.writes_left < 0:
            raise KilledError


def write_photos(folder, seed):
    for number, pixels in enumerate(np.random.default_rng(seed).integers(0, 256, (12, 8, 8, 3), np.uint8)):
        (file := Path(folder, CLASSES[number % 2], f"{number}.png")).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(file)


@contextlib.contextmanager
def watched(sequence):
    """Tag each state, let a kill stop the writes, and leave out what only takes time."""

    class TaggingStep(fake.FakeStep):
        def __call__(self, state, batch, step):
            sequence.check_alive()
            state = super().__call__(state, batch, step)
            w_avg = np.zeros(state.w_avg.shape[1:], np.float32)
            w_avg[: len(Tag._fields)] = sequence.after_a_step(state, step)
            return state.replace(w_avg=parallel.replicate(w_avg))

    def after(check, function):
        return lambda *arguments: check() or function(*arguments)

    changes = {name: after(sequence.before_a_write, getattr(DiskStore, name)) for name in ("write", "move", "delete")}
    with (
        fake.faking(TaggingStep),
        mock.patch.multiple(DiskStore, **changes),
        mock.patch.object(Lines, "write", after(sequence.check_alive, Lines.write)),
        mock.patch.object(fake, "STEP_SECONDS", 0),
        mock.patch.object(locks, "SECONDS_FOR_THIS_HOST", 0.01),
        mock.patch.object(outbox, "FIRST_PAUSE_SECONDS", 0.01),
        mock.patch.object(atomic.os, "fsync", lambda _: None),
        mock.patch.object(Report, "write", lambda *_: None),
        mock.patch.object(Display, "show", lambda *_, **__: None),
    ):
        yield


def play(seed, counts):
    """Raises AssertionError, with the story so far, if the trainer does what the model forbids."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sequence = Sequence(seed, counts)
        try:
            with watched(sequence):
                sequence.play()
        except Exception as error:
            error.add_note("\n".join([f"With the seed {seed}:", *sequence.story]))
            raise
