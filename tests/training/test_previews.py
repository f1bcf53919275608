"""Previews cost the training thread little, none is lost, and their number is bounded."""

import contextlib
import threading

import pytest

import stylegan
from stylegan import images
from stylegan.checkpoint import kept_in
from stylegan.run_files import RunFiles, preview_step
from stylegan.training import preview_files
from tests import fake
from tests.tiny import PATIENCE_SECONDS

THINNING = {"train.steps": 40, "log.preview_steps": 1, "log.previews": 4, "checkpoint.snapshots": 7}


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(preview_files, "_THINNING_SECONDS", PATIENCE_SECONDS)


class StoreCatchesUp(stylegan.Callback):
    """The fake step outruns any store, and each snapshot that waits to be sent would keep its preview too."""

    def on_step(self, step):
        if step == self.run.last_step:
            self.run.dir.checkpoints.flush()


def steps_in(folder):
    return {preview_step(path.name) for path in folder.glob("step*.png")}


def test_previews_thin_out_in_the_folder_and_the_store_but_every_snapshot_keeps_its_own(fake_workplace):
    fake_workplace.train_here(
        THINNING | {"checkpoint.dir": "store", "checkpoint.every_steps": 10}, callbacks=[StoreCatchesUp()]
    )
    kept = steps_in(fake_workplace.run / "samples")
    snapshots = {each.step for each in kept_in(fake_workplace.run) if not each.can_resume}
    assert len(snapshots) == 7 and {1, 40} <= snapshots <= kept and len(kept) <= 4 + 7 + 1
    assert steps_in(fake_workplace.path / "store/record/samples") == kept


@pytest.mark.parametrize(("most", "expected"), [(2, {3, 20, 26}), (None, {3, *range(20, 27)})])
def test_thinning_deletes_only_what_the_run_recorded_and_can_be_turned_off(fake_resumable, most, expected):
    files = RunFiles(fake_resumable.run)
    files.preview(3).write_bytes(files.reals.read_bytes())
    fake_resumable.train_here(THINNING | {"train.steps": 26, "log.previews": most, "checkpoint.snapshots": 0})
    assert steps_in(files.samples) == expected


@pytest.mark.parametrize("ending", ["stop", "error"])
def test_training_goes_on_while_a_preview_is_encoded_and_its_end_waits_for_it(fake_workplace, monkeypatch, ending):
    encode, take_step = images.encode_png, fake.FakeStep.__call__
    is_drawn, went_on, waited = threading.Event(), threading.Event(), []

    def slow_encode(*arguments):
        if is_drawn.is_set():
            waited.append(went_on.wait(PATIENCE_SECONDS / 10))
        return encode(*arguments)

    def step(self, state, batch, step):
        if step == 7:
            went_on.set()
            if ending == "error":
                raise ZeroDivisionError
        return take_step(self, state, batch, step)

    class Stop(stylegan.Callback):
        def on_step(self, step):
            is_drawn.set()
            if step == 8:
                self.run.request_stop()

    monkeypatch.setattr(images, "encode_png", slow_encode)
    monkeypatch.setattr(fake.FakeStep, "__call__", step)
    with contextlib.suppress(ZeroDivisionError):
        fake_workplace.train_here({"log.preview_steps": 5}, callbacks=[Stop()])
    assert waited == [True, True] and steps_in(fake_workplace.run / "samples") == {5}
