"""What must remain in a folder, whatever happens to its writer."""

import contextlib
import itertools
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, settings, strategies
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from stylegan.checkpoint import PROTECTED_STEPS, Checkpointer, kept_in, read_checkpoint
from stylegan.checkpoint.encoding import encode
from stylegan.checkpoint.folder import Folder
from stylegan.checkpoint.retention import Policy, Retention
from stylegan.checkpoint.thinning import thinned
from stylegan.errors import InputError
from stylegan.io.mounts import DriveStore
from stylegan.io.stores import DiskStore


class Crash(BaseException):
    pass


@contextlib.contextmanager
def crashing_after(changes):
    """Cut the writer off before one of its changes to the folder."""
    left = itertools.count(changes, -1)

    def or_crash(change):
        def changed(*arguments):
            if next(left) <= 0:
                raise Crash
            change(*arguments)

        return changed

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Crash):
        for name in ("write", "move", "delete"):
            patch.setattr(DiskStore, name, or_crash(getattr(DiskStore, name)))
        yield


CHANGES = strategies.sampled_from([0, 1, 2, 99, 99, 99])


class Saves(RuleBasedStateMachine):
    """The model is `self.required`: the newest two, every multiple of 10, and what the newest protects."""

    def __init__(self):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.folder, self.weights, self.required = Path(self.scratch.name), {}, set()
        self.draws, self.is_tidy = itertools.count(), True

    def teardown(self):
        self.scratch.cleanup()

    def writer(self):
        return Checkpointer(self.folder, keep=2, keep_period=10, background=False)

    def present(self):
        return sorted(each.step for each in kept_in(self.folder))

    @rule(ahead=strategies.integers(1, 4), marks=strategies.lists(strategies.integers(0, 8), max_size=3), at=CHANGES)
    def save(self, ahead, marks, at):
        before = self.present()
        step, weights = max(before, default=0) + ahead, next(self.draws)
        marks = [step - back for back in marks]
        self.is_tidy = False
        with crashing_after(at), self.writer() as writer:
            writer.save(step, {"weights": np.full(4, weights)}, meta={PROTECTED_STEPS: marks})
            self.is_tidy = True
        if at:
            steps, self.weights[step] = [*before, step], weights
            protected = {max(each for each in steps if each <= mark) for mark in marks if steps[0] <= mark}
            self.required = {*steps[-2:], *(each for each in steps if each % 10 == 0), *protected}

    @precondition(lambda self: self.required)
    @rule(choice=strategies.integers(0, 5), at=CHANGES)
    def go_back(self, choice, at):
        before = self.present()
        step, ever = before[choice % len(before)], len(list(self.folder.rglob("*.pickle")))
        with crashing_after(at), self.writer() as writer:
            writer.rewind(step)
        later = [each for each in before if each > step]
        assert len(list(self.folder.rglob("*.pickle"))) == ever
        self.required = {*(set(before) - set(later)), *later[at:]}

    @precondition(lambda self: len(self.required) > 1)
    @rule()
    def damage_the_newest(self):
        self.required = set(self.present()[:-1])
        (self.folder / kept_in(self.folder)[0].file_name).write_bytes(b"")
        with self.writer() as writer:
            assert writer.restore().step == max(self.required)

    @invariant()
    def all_that_is_required_is_whole_and_nothing_else_stays(self):
        present = set(self.present())
        assert present == self.required if self.is_tidy else present >= self.required
        for step in self.required:
            assert read_checkpoint(f"{self.folder}:{step}")["weights"][0] == self.weights[step]
        if self.required:
            assert read_checkpoint(self.folder)["step"] == max(self.required)


TestSaves = Saves.TestCase
TestSaves.settings = settings(
    max_examples=15, stateful_step_count=20, derandomize=True, phases=[Phase.generate], database=None, deadline=None
)


def test_a_damaged_protected_checkpoint_does_not_displace_the_one_before(tmp_path, flip, listing):
    def save(step, *marks):
        with Checkpointer(tmp_path, keep=1) as writer:
            writer.save(step, {"weights": np.zeros(5000)}, meta={PROTECTED_STEPS: list(marks)})

    for step, marks in {1: [1], 2: [1, 2], 3: [1, 2]}.items():
        save(step, *marks)
    flip(tmp_path / "protected/ckpt_2.pickle")
    save(4, 2)
    assert listing(tmp_path) == ["ckpt_2.pickle.damaged", "ckpt_4.pickle", "protected"]
    assert listing(tmp_path / "protected") == [".ckpt_1.pickle.spared", "ckpt_1.pickle"]


def test_a_save_deletes_and_replaces_only_its_own_runs_checkpoints(tmp_path, listing):
    with Checkpointer(tmp_path, keep=1) as writer:
        for step, run_id in enumerate(["theirs", None, "ours", "ours"]):
            writer.save(step, meta={"run_id": run_id})
        for run_id in ("theirs", "ours", "ours"):
            writer.save(3, name="best", meta={"run_id": run_id})
    assert listing(tmp_path) == ["ckpt_0.pickle", "ckpt_1.pickle", "ckpt_3.pickle", "ckpt_best.pickle", "superseded-1"]
    assert read_checkpoint(tmp_path / "superseded-1/ckpt_best.pickle")["meta"]["run_id"] == "theirs"


def test_on_a_drive_that_uploads_later_a_checkpoint_stays_until_its_successor_is_old(tmp_path, fill, listing):
    paths = fill(tmp_path, 1, 2, 3, 4, keep=1, keep_minutes=30)
    assert len(listing(tmp_path)) == 4
    for path in paths[:2]:
        os.utime(path, (time.time() - 31 * 60,) * 2)
    fill(tmp_path, 5, keep=1, keep_minutes=30)
    assert listing(tmp_path) == [f"ckpt_{step}.pickle" for step in (2, 3, 4, 5)]


def snapshot(step, size, run_id=None):
    tree = {"format_version": 1, "step": step, "meta": {"run_id": run_id}, "ema": np.ones(size)}
    return tree, encode(tree)


def test_another_runs_snapshots_are_neither_thinned_nor_replaced(tmp_path):
    retention = Retention(Folder(DiskStore(tmp_path)), Policy(2, snapshots=2, snapshot_bytes=1e6))
    for step, run_id in [(2, "theirs"), (3, "theirs"), *((step, "ours") for step in (1, 3, 4, 5))]:
        retention.receive_snapshot(*snapshot(step, 2, run_id))
    left = {(file["meta"]["run_id"], file["step"]) for file in map(read_checkpoint, tmp_path.rglob("*.pickle"))}
    assert left == {("theirs", 2), ("theirs", 3), ("ours", 1), ("ours", 5)}


def test_on_google_drive_a_file_is_emptied_before_it_goes_to_the_trash(tmp_path):
    store = DriveStore(tmp_path / "drive")
    store.write("snapshots/ema_1.pickle", [b"weights"])
    (tmp_path / "trash").hardlink_to(store.locate("snapshots/ema_1.pickle"))
    store.delete("snapshots/ema_1.pickle")
    assert store.names("snapshots") == [] and (tmp_path / "trash").read_bytes() == b""


def test_snapshots_thin_out_toward_the_past():
    kept = []
    for step in range(1, 3001):
        kept = thinned([*kept, step], 20)
    gaps = np.diff(kept)
    assert (len(kept), kept[0], kept[-1]) == (20, 1, 3000) and gaps[-1] == 1 and gaps.max() < 600


@pytest.mark.parametrize(("count", "megabytes", "kept"), [(3, 1.0, 3), (20, 0.25, 2), (20, 0.05, 0)])
def test_snapshots_are_bounded_in_number_and_in_bytes(tmp_path, count, megabytes, kept):
    retention = Retention(Folder(DiskStore(tmp_path)), Policy(2, snapshots=count, snapshot_bytes=megabytes * 1e6))
    for step in range(1, 7):
        retention.receive_snapshot(*snapshot(step, 12_500))
    assert len(list(tmp_path.glob("snapshots/*"))) == kept


def test_a_snapshot_opens_by_its_step_but_is_never_resumed(tmp_path, fill):
    fill(tmp_path, 10, 30)
    retention = Retention(Folder(DiskStore(tmp_path)), Policy(2, snapshots=9, snapshot_bytes=1e6))
    for step in (10, 20, 40):
        retention.receive_snapshot(*snapshot(step, 2))
    kept = [(each.step, each.can_resume) for each in kept_in(tmp_path)]
    assert kept == [(40, False), (30, True), (20, False), (10, True), (10, False)]
    assert ["weights" in read_checkpoint(f"{tmp_path}:{step}") for step in (10, 20)] == [True, False]
    with pytest.raises(InputError, match="generator alone of steps 20, 40"):
        read_checkpoint(f"{tmp_path}:25")
    with Checkpointer(tmp_path) as writer:
        assert writer.restore().step == 30
        with pytest.raises(InputError, match=r"It has steps 10, 30\. Of step 20 it has only the generator"):
            writer.rewind(20)
        writer.rewind(10)
    assert [each.step for each in kept_in(tmp_path)] == [10, 10]
